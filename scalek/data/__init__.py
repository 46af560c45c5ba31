"""The input layer: any input becomes blocks of rows, and per-row results take the input's kind."""

from scalek.data.inputs import open_table
from scalek.data.points import Points, survey
from scalek.data.table import Table

__all__ = ["Points", "Table", "open_table", "survey"]
