"""Refusing text tables that parse, but whose writer did not quote what needed it.

Such a file would lose rows, or have a part of a cell judged as the whole. Nothing is repaired,
since more than one reading fits.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from statistics import mode

from dsh_support.rows import row_error

from .grid import Record, filled, named_in, stray_cell
from .source import Source

_DIGITS = re.compile(r"\d+")
_WORD = re.compile(r"[\w-]+", re.ASCII)


def check_quotes(source: Source, record: Record, delimiter: str) -> None:
    """Refuse a record of several lines that is really several rows, joined by a stray quote."""
    start, cells = record
    texts = delimiter.join(cells).split("\n")
    separators = max(1, len(cells) - 1)
    if any(text.count(delimiter) < separators and text.strip() for text in texts):
        return
    lines = [text.split(delimiter) for text in texts if text.strip()]
    if len(lines) > 1 and _are_like_rows(lines, delimiter):
        cause = (
            f"has a quote that is closed on line {start + len(texts) - 1}, although the lines "
            "between look like rows; quote each cell that holds a quote, and double that quote. If "
            "they are one cell, save the file as .xlsx or JSON Lines"
        )
        raise row_error(source.path, start, cause)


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
    source: Source,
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
    for line, cells in records:
        if len(cells) > last_name + 1:
            has_moved = len(cells) > widest and filled(cells[first_used + 1 :])
            if has_moved or filled(cells[last_name + 1 :]):
                raise stray_cell(source.name, line, header_line)
        is_whole = len(cells) > last_name
        if short and not is_whole and _is_one_row(short[1], cells, last_name + 1):
            cause = f"seems to go on in line {line}; quote each cell that holds a line break"
            raise row_error(source.path, short[0], cause)
        # A run of short rows shows a writer that leaves out empty cells at the end.
        short = (line, cells) if was_whole and not is_whole else None
        was_whole = is_whole
        yield line, cells


def _is_one_row(first: Sequence[str], second: Sequence[str], width: int) -> bool:
    """Whether two short records make one whole row, and only the first begins with a number."""
    is_whole = len(first) + len(second) - 1 == width
    return is_whole and first[0].isdigit() and not second[0].isdigit()


def _are_like_ids(cells: Iterable[str]) -> bool:
    """Whether they hold digits, and differ in nothing else, as T-9 and T-10 do."""
    shapes = {_DIGITS.sub("0", cell.strip()) for cell in cells}
    return len(shapes) == 1 and "0" in (shape := shapes.pop()) and " " not in shape
