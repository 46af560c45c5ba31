"""One self-contained HTML page about a clustering."""

from scalek.report.page import write_report

__all__ = ["write_report"]
