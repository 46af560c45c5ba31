"""Data files in, and label files out."""

from scalek.files.opening import open_data
from scalek.files.writing import write_labels

__all__ = ["open_data", "write_labels"]
