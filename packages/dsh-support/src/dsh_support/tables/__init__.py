"""The one reader of users' rows: CSV, TSV, JSON Lines, a JSON array or an Excel workbook."""

from .grid import no_column
from .source import LINES_SUFFIXES, SEPARATORS, Row, Source, find_name, source_options
from .table import Table

__all__ = [
    "LINES_SUFFIXES",
    "SEPARATORS",
    "Row",
    "Source",
    "Table",
    "find_name",
    "no_column",
    "source_options",
]
