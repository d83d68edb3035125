"""Choosing how to read a file, and checking that it has what the caller named."""

from collections.abc import Iterator, Sequence

from dsh_support.rows import RowError

from .delimited import read_delimited
from .grid import no_column
from .json_values import read_json
from .source import SEPARATORS, Row, Source, find_name
from .workbook import read_workbook

MAX_COLUMNS = 1000

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_UNREAD_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".gz", ".zip")


class Table:
    """A file's rows, read as they are iterated. `named` columns show which line is the header.

    A fault of the file raises `RowError`, perhaps only after the last row, so read it all before
    paying for any. A fault of one row is in that row's `faults`.
    """

    def __init__(self, source: Source, named: Sequence[str] = (), *, required: bool = True) -> None:
        self.source = source
        self.name = source.name
        """With the sheet, once a workbook is open."""
        self.columns: list[str] | None = None
        """Known after the last row. None if the rows do not make a table."""
        self.required = named if required else ()
        """Columns that the file must have. Keys of JSON are checked after the last row."""
        self._named = named

    def __iter__(self) -> Iterator[Row]:
        names: dict[str, object] = {}
        all_objects, row = True, None
        for row in self._read():
            if type(row.value) is not dict:
                all_objects = False
            elif len(names) <= MAX_COLUMNS:
                names |= row.value
            yield row
        if row is None:
            raise RowError(f"{self.name}: has no rows")
        if len(names) > MAX_COLUMNS:
            return
        self.columns = list(names) if all_objects else None
        for column in self.required:
            if find_name(column, names) is None:
                raise no_column(self.name, column, list(names))

    def error(self, row: Row, cause: str) -> RowError:
        """For a fault that the caller finds in a row."""
        return RowError(f"{self.name}, line {row.line}: {cause}")

    def _read(self) -> Iterator[Row]:
        source = self.source
        if source.suffix in _WORKBOOK_SUFFIXES:
            self.name, rows = read_workbook(source, self._named, self.required)
            return rows
        if source.suffix in _UNREAD_SUFFIXES:
            raise RowError(f"{self.name}: cannot be read; save it as .xlsx, CSV or JSON Lines")
        if source.sheet is not None:
            raise RowError(f"{self.name}: is not an .xlsx workbook; leave out --sheet")
        if source.delimiter or source.suffix in SEPARATORS:
            return read_delimited(source, self._named, self.required)
        return read_json(source, has_columns=bool(self._named))
