"""Data files in, and label files out."""

from scalek.files.opening import open_data

__all__ = ["open_data"]
