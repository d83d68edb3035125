"""Reading CSV and its kin, as a spreadsheet exports them."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice, tee

from dsh_support.rows import MAX_LINE_CHARS, read_lines, row_error

from .damage import QuoteCheck, check_aligned
from .grid import HEAD_RECORDS, Record, filled, header_place, name_cells, named_in, without_repeats
from .source import SEPARATORS, Row, Source

# The first wins a tie: a semicolon file with decimal commas also splits evenly at its commas.
_DELIMITERS = "\t;,|"
_DECLARED = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


def read_delimited(source: Source, named: Sequence[str], required: Sequence[str]) -> Iterator[Row]:
    csv.field_size_limit(MAX_LINE_CHARS)
    with closing(read_lines(source.path, source.encoding)) as lines:
        sample, delimiter = list(islice(lines, HEAD_RECORDS)), source.delimiter
        if sample and (declared := _DECLARED.fullmatch(sample[0])):
            delimiter, sample[0] = delimiter or declared[1], ""
        delimiter = delimiter or _delimiter_of(sample, named, SEPARATORS[source.suffix])
        records = _records(source, chain(sample, lines), delimiter)
        head = list(islice(records, HEAD_RECORDS))
        if not head:
            return
        start = header_place([cells for _, cells in head], named)
        above, below = head[: start + 1], head[start + 1 :]
        rest = without_repeats(source.name, above, chain(below, records))
        aligned = check_aligned(source.name, head[start], below, rest, named)
        yield from name_cells(source.name, head[start:], aligned, named, required)


def _delimiter_of(sample: list[str], named: Sequence[str], usual: str) -> str:
    """The one that shows the named columns, and splits the most rows as it splits the header."""

    def fit(delimiter: str) -> tuple[int, bool, int, int]:
        split = csv.reader(sample, delimiter=delimiter, skipinitialspace=True)
        rows = [cells for cells in split if filled(cells)] or [[""]]
        rows = rows[header_place(rows, named) :]
        found, widths = named_in(rows[0], named), list(map(len, rows))
        if widths[0] > 1:
            return found, True, widths.count(widths[0]), widths[0]
        # A first line that is not split is a single column's name, or a title above a table.
        is_title = not found and len(widths) > 2 and len(set(widths[1:])) == 1 and widths[1] > 1
        return found, False, is_title, delimiter == usual

    return max(_DELIMITERS, key=fit)


def _records(source: Source, lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    lines, as_written = tee(lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    quotes, line = QuoteCheck(source.name, delimiter), 1
    try:
        for cells in reader:
            written = "".join(islice(as_written, reader.line_num + 1 - line))
            if cells and (cells[0].strip() or filled(cells)):
                if '"' in written:
                    quotes.add((line, cells), written)
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        cause = f"is not valid CSV ({error}); close each quote, and double those inside a cell"
        raise row_error(source.path, line, cause) from None
