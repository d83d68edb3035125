"""Refusing text tables that parse, but whose writer did not quote what needed it.

Such a file would lose rows, or have a part of a cell judged as the whole. Nothing is repaired,
since more than one reading fits.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from statistics import mode

from dsh_support.rows import RowError, row_error

from .grid import Record, filled, named_in, stray_cell

_DIGITS = re.compile(r"\d+")
_WORD = re.compile(r"[\w-]+", re.ASCII)


class QuoteCheck:
    """Refuses a record of several lines that is really several rows, joined by a stray quote.

    Its own text cannot tell it from one valid cell, so it takes a second sign: lines that look like
    rows, or a bare quote anywhere in the file, which no program that quotes cells would write.
    """

    def __init__(self, file: str, delimiter: str) -> None:
        self._file = file
        self._delimiter = delimiter
        self._bare_quote_line: int | None = None
        self._suspect: Record | None = None

    def add(self, record: Record, written: str) -> None:
        """`written` is the record as it stands in the file."""
        line, cells = record
        if not self._bare_quote_line and any(_has_bare_quote(cell, written) for cell in cells):
            self._bare_quote_line = line
        texts = list(filter(str.strip, self._delimiter.join(cells).split("\n")))
        lines = [text.split(self._delimiter) for text in texts]
        if len(lines) > 1 and all(len(each) >= len(cells) for each in lines):
            if len(cells) > 1 and _are_like_rows(lines, self._delimiter):
                raise self._error(record, "the lines between look like rows")
            self._suspect = self._suspect or record
        if self._suspect and self._bare_quote_line:
            sign = f"line {self._bare_quote_line} has a quote as plain text"
            raise self._error(self._suspect, sign)

    def _error(self, record: Record, sign: str) -> RowError:
        start, cells = record
        end = start + "".join(cells).count("\n")
        cause = (
            f"has a quote that is closed on line {end}, although {sign}; quote each cell that "
            "holds a quote, and double that quote. If these lines are one cell, you can also save "
            "the file as .xlsx or JSON Lines"
        )
        return row_error(self._file, start, cause)


def _has_bare_quote(cell: str, written: str) -> bool:
    # Some exports write ="007" on purpose, so that a spreadsheet keeps the zeros.
    return '"' in cell and cell.replace('"', '""') not in written and not cell.startswith('="')


def _are_like_rows(lines: Sequence[Sequence[str]], delimiter: str) -> bool:
    """Text is full of commas, so it takes a column of ids, numbers or labels to show rows."""
    firsts, lasts = [line[0] for line in lines], [line[-1].rstrip() for line in lines]
    # Lines of text often end in a number, as in "$1,200", so the other signs need even widths.
    if any(len(line) != len(lines[0]) for line in lines):
        return _are_like_ids(firsts)
    if delimiter == "\t" and all(map(str.strip, firsts)):  # Text has few tabs, except to indent.
        return True
    # In text, a space or the end of the line follows a comma.
    is_tight = len(lines) > 2 and all(line[1][:1].strip() for line in lines)
    return any(
        _are_like_ids(column) or (is_tight and all(map(_WORD.fullmatch, column)))
        for column in (firsts, lasts)
    )


def check_aligned(
    file: str,
    header: Record,
    sample: Sequence[Record],
    records: Iterable[Record],
    named: Sequence[str],
) -> Iterator[Record]:
    """The records, unless a separator or a line break inside a cell has moved later cells."""
    header_line, names = header
    last_name = max(place for place, name in enumerate(names) if name.strip())
    first_used = next((place for place, name in enumerate(names) if named_in([name], named)), 0)
    # Some programs end every row, but not the header, with a separator.
    widest = max(len(names), mode([len(cells) for _, cells in sample] or [0]))
    short: Record | None = None
    was_whole = True
    tails = _TailCheck(file) if not named or named_in([names[last_name]], named) else None
    for line, cells in records:
        if len(cells) > last_name + 1:
            has_moved = len(cells) > widest and filled(cells[first_used + 1 :])
            if has_moved or filled(cells[last_name + 1 :]):
                raise stray_cell(file, line, header_line)
        is_whole = len(cells) > last_name
        if short and not is_whole and _is_one_row(short[1], cells, last_name + 1):
            raise _broken_row(file, short[0], line)
        if tails:
            tails.add(line, cells[0], is_whole)
        # A run of short rows shows a writer that leaves out empty cells at the end.
        short = (line, cells) if was_whole and not is_whole else None
        was_whole = is_whole
        yield line, cells


class _TailCheck:
    """Refuses a short line of text between rows that begin with ids.

    After a line break in the last cell, the row above still looks whole.
    """

    def __init__(self, file: str) -> None:
        self._file = file
        self._above = 0, ""
        self._tail_line: int | None = None

    def add(self, line: int, first: str, is_whole: bool) -> None:
        if is_whole:
            if self._tail_line and _are_like_ids([self._above[1], first]):
                raise _broken_row(self._file, self._above[0], self._tail_line)
            self._above, self._tail_line = (line, first), None
        elif first.strip() and not _are_like_ids([first]):
            self._tail_line = self._tail_line or line


def _broken_row(file: str, line: int, next_line: int) -> RowError:
    cause = f"seems to go on in line {next_line}; quote each cell that holds a line break"
    return row_error(file, line, cause)


def _is_one_row(first: Sequence[str], second: Sequence[str], width: int) -> bool:
    """Whether two short records make one whole row, and only the first begins with a number."""
    is_whole = len(first) + len(second) - 1 == width
    return is_whole and first[0].isdigit() and not second[0].isdigit()


def _are_like_ids(cells: Iterable[str]) -> bool:
    """Whether they hold digits, and differ in nothing else, as T-9 and T-10 do."""
    shapes = {_DIGITS.sub("0", cell.strip()) for cell in cells}
    return len(shapes) == 1 and "0" in (shape := shapes.pop()) and " " not in shape
