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


def check_quotes(source: Source, record: Record, delimiter: str) -> None:
    """Refuse a record of several lines that is really several rows, joined by a stray quote."""
    start, cells = record
    texts = delimiter.join(cells).split("\n")
    lines = [text.split(delimiter) for text in texts if text.strip()]
    if len(lines) < 2 or not all(len(line) >= max(2, len(cells)) for line in lines):
        return
    # Text is full of commas, so only an id or a number on each line shows that these are rows.
    # It has few tabs, except those that indent it.
    is_tabbed = delimiter == "\t" and all(
        line[0].strip() and len(line) == len(lines[0]) for line in lines
    )
    if is_tabbed or any(_are_like_ids(line[end] for line in lines) for end in (0, -1)):
        cause = (
            f"has a quote that is closed on line {start + len(texts) - 1}, although the lines "
            "between look like rows; quote each cell that holds a quote, and double that quote. If "
            "they are one cell, save the file as .xlsx or JSON Lines"
        )
        raise row_error(source.path, start, cause)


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
    for line, cells in records:
        if len(cells) > last_name + 1:
            has_moved = len(cells) > widest and filled(cells[first_used + 1 :])
            if has_moved or filled(cells[last_name + 1 :]):
                raise stray_cell(source.name, line, header_line)
        if short and len(cells) <= last_name and _is_one_row(short[1], cells, last_name + 1):
            cause = f"seems to go on in line {line}; quote each cell that holds a line break"
            raise row_error(source.path, short[0], cause)
        short = (line, cells) if len(cells) <= last_name else None
        yield line, cells


def _is_one_row(first: Sequence[str], second: Sequence[str], width: int) -> bool:
    """Whether two short records make one whole row, and only the first begins with an id."""
    is_whole = len(first) + len(second) - 1 == width
    return is_whole and _are_like_ids(first[:1]) and not _are_like_ids([first[0], second[0]])


def _are_like_ids(cells: Iterable[str]) -> bool:
    """Whether they hold digits, and differ in nothing else, as T-9 and T-10 do."""
    shapes = {_DIGITS.sub("0", cell.strip()) for cell in cells}
    return len(shapes) == 1 and "0" in (shape := shapes.pop()) and " " not in shape
