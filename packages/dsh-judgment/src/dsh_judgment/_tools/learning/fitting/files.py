"""One file of rows for `fit` or `pick`, and which of its columns make up a state."""

import codecs
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np

from dsh_judgment._questions.checks import option_text
from dsh_judgment._questions.content import as_text
from dsh_judgment._tools.batch.answers import columns_of, is_output, unescaped
from dsh_judgment._tools.inputs.states import is_blank
from dsh_support.rows import RowError
from dsh_support.tables import LINES_SUFFIXES, Row, Source, Table, find_name

PICKED, SUGGESTED = "picked", "suggested."
INFORMATIVE, RANDOM = "informative", "random"
UNNAMED = "state"
"""The column of a row that is a bare text or list."""

_MOST = 0.9
_FEWEST_IDENTIFIERS = 10


def tables_of(rows: Any, options: Source, named: Sequence[str]) -> list[Table]:
    """A table for each file or list of mappings. `options` say how the first file is read."""
    given = [rows] if isinstance(rows, str | os.PathLike) else list(rows)
    if not given or (given[0] is not rows and not all(map(_is_table, given))):
        return [_Mappings("rows", given, named)]
    tables: list[Table] = []
    for number, each in enumerate(given, 1):
        if isinstance(each, list | tuple):
            tables.append(_Mappings(f"rows {number}", each, named))
            continue
        # Whatever the encoding of the other files, `pick` writes UTF-8: JSON Lines, or with a BOM.
        is_later_json = bool(tables) and Path(each).suffix.lower() in LINES_SUFFIXES
        is_utf8 = not options.encoding or is_later_json or _has_bom(Path(each))
        encoding = None if is_utf8 else options.encoding
        sheet, delimiter = (None, None) if tables else (options.sheet, options.delimiter)
        tables.append(Table(Source(each, sheet, encoding, delimiter), named, required=False))
    return tables


def _is_table(given: object) -> bool:
    if isinstance(given, str):  # Iterating over a DataFrame gives the names of its columns.
        return given == "-" or bool(Path(given).suffix) or Path(given).exists()
    return isinstance(given, os.PathLike | list | tuple)


def _has_bom(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(3) == codecs.BOM_UTF8


class _Mappings(Table):
    """Rows in memory, whose lines count from 1."""

    def __init__(self, name: str, mappings: Iterable[object], named: Sequence[str]) -> None:
        super().__init__(Source(name), named, required=False)
        self._mappings = mappings

    def _read(self) -> Iterator[Row]:
        for line, mapping in enumerate(self._mappings, 1):
            if not isinstance(mapping, Mapping):
                raise RowError(
                    f"{self.name}, line {line}: is a {type(mapping).__name__}, not a mapping from "
                    'column to value; for a DataFrame, give frame.to_dict("records")'
                )
            yield Row(line, {str(column): _plain(cell) for column, cell in mapping.items()})


def _plain(cell: object) -> object:
    if isinstance(cell, np.generic | np.ndarray):
        cell = cell.tolist()
    if isinstance(cell, float) and math.isnan(cell):  # how pandas spells an empty cell
        return None
    if isinstance(cell, set | frozenset):
        return sorted(map(_plain, cell), key=str)
    return option_text(cell) if isinstance(cell, Enum) else cell


class File:
    """A table that has been read. Each row is a dict, without the columns that `pick` added."""

    def __init__(self, table: Table, columns: Sequence[str]) -> None:
        self.table = table
        self.rows: list[Row] = []
        self.marks: list[str | None] = []
        """For each row, how it was picked, if it was."""
        self.asked: set[str] = set()
        """The questions, lists and sets that the rows were picked for, in folded case."""
        table.required = columns
        for row in table:
            cells = self._input_of(row, columns)
            mark = _mark(cells)
            if mark:
                added = {name.casefold() for name in cells if _is_added(name)} - {PICKED}
                self.asked |= {name.removeprefix(SUGGESTED) for name in added}
                own = (name for name in cells if not _is_added(name))
                cells = {unescaped(name): unescaped(cells[name]) for name in own}
            self.rows.append(Row(row.line, cells, None, row.faults))
            self.marks.append(mark)
        self.names = list({name: None for row in self.rows for name in row.value})

    def _input_of(self, row: Row, columns: Sequence[str]) -> dict[str, Any]:
        """A row of a batch's output gives the columns that it came with, and any added since."""
        if not is_output(row.value):
            return row.value if isinstance(row.value, dict) else {UNNAMED: row.value}
        if not columns:
            cause = "is a batch's output; name the columns to judge with --column"
            raise self.table.error(row, cause)
        self.table.required = ()  # In JSON Lines, the columns are inside each row's input.
        return columns_of(row.value)

    def has(self, column: str) -> bool:
        return find_name(column, self.names) is not None

    def lacking(self, labels: Mapping[str, str]) -> dict[str, str]:
        return {name: column for name, column in labels.items() if not self.has(column)}

    def is_filled(self, column: str) -> bool:
        return self.has(column) and not all(is_blank(row.cell(column)) for row in self.rows)


def _is_added(column: str) -> bool:
    return column.casefold() == PICKED or column.casefold().startswith(SUGGESTED)


def _mark(cells: Mapping[str, Any]) -> str | None:
    added = {name.casefold(): cell for name, cell in cells.items() if _is_added(name)}
    mark = str(added.pop(PICKED, "")).strip().casefold()
    if mark in (INFORMATIVE, RANDOM):
        return mark
    # A row that has suggestions but has lost its mark cannot be trusted as a fair sample.
    return INFORMATIVE if added else None


def state_columns(files: Sequence[File], labels: Iterable[str]) -> tuple[list[str], list[str]]:
    """The columns to judge when none is named, and the identifiers that are left out."""
    withheld = list(labels)

    def own(file: File) -> list[str]:
        return [name for name in file.names if find_name(name, withheld) is None]

    largest = max(files, key=lambda file: len(file.rows))
    identifiers = _identifiers(largest.rows, own(largest))
    columns = [name for name in own(largest) if name not in identifiers]
    for file in files:
        theirs = [name for name in own(file) if find_name(name, identifiers) is None]
        if {name.casefold() for name in theirs} != {name.casefold() for name in columns}:
            raise RowError(
                f"{file.table.name} has the columns {theirs} to judge, but {largest.table.name} "
                f"has {columns}; name those that they share with --column"
            )
    if not columns:
        raise RowError(f"{largest.table.name}: has only columns of labels, and none to judge")
    return columns, identifiers


def _identifiers(rows: Sequence[Row], columns: Sequence[str]) -> list[str]:
    """Columns of codes, such as ids or times, with about as many values as the text has."""
    values = {
        name: {as_text(cell) for row in rows if not is_blank(cell := row.value.get(name))}
        for name in columns
    }
    codes = [name for name, each in values.items() if sum(map(_is_code, each)) >= _MOST * len(each)]
    texts = max((len(each) for name, each in values.items() if name not in codes), default=0)
    fewest = max(_MOST * texts, _FEWEST_IDENTIFIERS)
    # Where no other column varies enough to learn from, the codes are what is to be judged.
    return [name for name in codes if len(values[name]) >= fewest and texts >= _FEWEST_IDENTIFIERS]


def _is_code(text: str) -> bool:
    is_one_word = text.isascii() and len(text.split()) == 1
    return is_one_word or sum(map(str.isdigit, text)) >= sum(map(str.isalpha, text))
