"""Reading a batch's input, which is JSON Lines or a table as a spreadsheet exports it."""

import csv
import hashlib
import re
import tempfile
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import msgspec

from dsh_judgment._errors import failure
from dsh_judgment_contract import JudgmentError, State
from dsh_support.rows import MAX_LINE_CHARS, RowError, read_lines, read_rows, row_error
from dsh_support.spelling import suggestion

TABLE_SUFFIXES = {".csv": ",", ".tsv": "\t"}
LINES_SUFFIXES = (".jsonl", ".ndjson")

_WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers", ".parquet")
# The first wins a tie: a semicolon file with decimal commas also splits evenly at its commas.
_DELIMITERS = "\t;,|"
_DECLARED = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_SAMPLE_LINES = 50
_MOST_COLUMNS = 1000


class Input:
    """Reads a whole file once, so that a fault in it is found before anything is paid for.

    The rows wait in a nameless temporary file, which an edit to the input does not reach.
    """

    def __init__(self, path: Path, column: str | None, delimiter: str | None) -> None:
        self.count = 0
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `close`
        try:
            self._copy(path, delimiter)
            self.column = None if column is None else self._find(path, column)
        except BaseException:
            self.close()
            raise

    def rows(self) -> Iterator[Any]:
        """Several of these can be read at once."""
        position = 0
        for _ in range(self.count):
            self._spool.seek(position)
            line = self._spool.readline()
            position += len(line)
            yield msgspec.json.decode(line)

    def state_of(self, row: Any) -> State | JudgmentError:
        state = row
        if self.column is not None:
            state = row.get(self.column) if isinstance(row, dict) else None
        if isinstance(state, dict | list) or (isinstance(state, str) and state.strip()):
            return state
        subject = "the row" if self.column is None else f"the row's {self.column!r}"
        blank = state is None or isinstance(state, str)
        fault = "is missing or empty" if blank else "is not text, an object or a list"
        return failure("invalid-request", "validate-request", f"{subject} {fault}")

    def close(self) -> None:
        self._spool.close()

    def _copy(self, path: Path, delimiter: str | None) -> None:
        digest = hashlib.sha256()
        names: dict[str, None] = {}
        all_objects, row = True, None
        for row in _read(path, delimiter):
            line = msgspec.json.encode(row) + b"\n"
            self._spool.write(line)
            digest.update(line)
            self.count += 1
            if not isinstance(row, dict):
                all_objects = False
            elif len(names) <= _MOST_COLUMNS:
                names.update(dict.fromkeys(row))
        if not self.count:
            raise RowError(f"{path}: has no rows to judge")
        if self.count == 1 and isinstance(row, list) and path.suffix.lower() not in LINES_SUFFIXES:
            raise RowError(f"{path}: is one JSON array; write JSON Lines, with a row on each line")
        self.digest = digest.hexdigest()
        self._names = list(names)
        self.columns = self._names if all_objects and len(names) <= _MOST_COLUMNS else None
        """None if the rows do not make a table."""

    def _find(self, path: Path, column: str) -> str:
        if column in self._names or len(self._names) > _MOST_COLUMNS:
            return column
        if not self._names:
            raise RowError(f"{path}: has no rows with keys; leave out --column to judge whole rows")
        alike = [name for name in self._names if name.strip().lower() == column.strip().lower()]
        if len(alike) != 1:
            raise RowError(f"{path}: has no column {column!r}; {suggestion(column, self._names)}")
        return alike[0]


def _read(path: Path, delimiter: str | None) -> Iterator[Any]:
    suffix = path.suffix.lower()
    if suffix in _WORKBOOK_SUFFIXES:
        raise RowError(f"{path}: cannot be read; export it as CSV or JSON Lines")
    if delimiter or suffix in TABLE_SUFFIXES:
        return _read_table(path, delimiter)
    return _read_json_lines(path)


def _read_json_lines(path: Path) -> Iterator[Any]:
    row_type: Any = Any
    try:
        yield from (row for _, row in read_rows(path, row_type))
    except RowError as error:
        if path.suffix.lower() in (".json", *LINES_SUFFIXES):
            raise
        raise RowError(f"{error}. If it is a table with a header, give --delimiter") from None


def _read_table(path: Path, delimiter: str | None) -> Iterator[dict[str, str]]:
    csv.field_size_limit(MAX_LINE_CHARS)
    with closing(_text_lines(path)) as lines:
        sample = list(islice(lines, _SAMPLE_LINES))
        if sample and (declared := _DECLARED.fullmatch(sample[0])):
            delimiter, sample[0] = delimiter or declared[1], ""
        records = _records(path, chain(sample, lines), delimiter or _delimiter_of(sample))
        header_line, header = next(records, (0, []))
        names = _column_names(path, header_line, header)
        for line, cells in records:
            pairs = list(zip_longest(names, cells, fillvalue=""))
            if any(cell.strip() for name, cell in pairs if not name):
                cause = (
                    f"has a cell under no name in the header on line {header_line}; remove any "
                    "title above the header, name each column, and quote cells that hold the "
                    "separator (--delimiter sets it)"
                )
                raise row_error(path, line, cause)
            yield {name: cell for name, cell in pairs if name}


def _text_lines(path: Path) -> Generator[str, None, None]:
    for number, line in enumerate(read_lines(path), 1):
        try:
            line.encode()
        except UnicodeEncodeError:
            raise row_error(path, number, 'is not UTF-8 text; save it as "CSV UTF-8"') from None
        yield line


def _delimiter_of(sample: list[str]) -> str:
    """The one that splits the most rows into the same number of cells, the header included."""

    def fit(delimiter: str) -> tuple[bool, int, int]:
        rows = csv.reader(sample, delimiter=delimiter, skipinitialspace=True)
        widths = [len(cells) for cells in rows if any(map(str.strip, cells))] or [1]
        if widths[0] > 1:
            return True, widths.count(widths[0]), widths[0]
        # A first line that is not split is a single column's name, or a title above a table.
        rest = set(widths[1:])
        return False, len(widths) > 2 and len(rest) == 1 and rest != {1}, delimiter == ","

    return max(_DELIMITERS, key=fit)


def _records(path: Path, lines: Iterator[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, each with the line on which it starts."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        cause = f"is not valid CSV ({error}); close each quote, and double those inside a cell"
        raise row_error(path, line, cause) from None


def _column_names(path: Path, line: int, header: list[str]) -> list[str]:
    names = [name.strip() for name in header]
    if names and not names[0]:
        names[0] = "(index)"  # pandas leaves this one unnamed
    for name, count in Counter(names).items():
        if name and count > 1:
            raise row_error(path, line, f"names the column {name!r} twice; rename one")
    return names
