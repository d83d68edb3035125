"""From lines of cells to rows: finding the header, and naming each cell."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import TypeAlias

from dsh_support.rows import RowError
from dsh_support.spelling import suggestion

from .source import Row, find_name

Record: TypeAlias = tuple[int, list[str]]
"""The line on which some cells start, and the cells, of which at least one is filled."""

HEAD_RECORDS = 50
"""How many records may hold the header."""
_FENCE = "```"


def filled(cells: Iterable[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def named_in(cells: Sequence[str], named: Sequence[str]) -> int:
    folded = {cell.strip().casefold() for cell in cells}
    return sum(name.strip().casefold() in folded for name in named)


def header_place(head: Sequence[Sequence[str]], named: Sequence[str]) -> int:
    """The first record with the most named columns. Those above it are titles."""

    def evidence(place: int) -> int:
        found, width = named_in(head[place], named), filled(head[place])
        # Below a line that is as full, a single name is more likely a cell that happens to match.
        by_chance = found == 1 and place and filled(head[place - 1]) >= max(width, 2)
        return 0 if by_chance else found

    return max(range(len(head)), key=evidence, default=0)


def without_repeats(file: str, above: Sequence[Record], rest: Iterable[Record]) -> Iterator[Record]:
    """`rest`, less any repeats of `above`, the titles and the header, as on an export's pages."""
    if any(cells[0].startswith(_FENCE) for _, cells in above[:-1]):
        above = [(0, [_FENCE]), *above]  # A Markdown fence that a title opens is closed below.
    repeated = [_folded(cells) for _, cells in above]
    openings = {"", *repeated[-1], *(cells[0] for cells in repeated)}
    as_written = {cell.strip() for _, cells in above for cell in cells}
    for line, cells in rest:
        first = cells[0].strip()
        # One word in another case, such as "Feedback" below "feedback", is likelier a row.
        if first.casefold() not in openings or (len(repeated[-1]) == 1 and first not in as_written):
            yield line, cells
        elif (folded := _folded(cells)) not in repeated:
            if sorted(folded) == sorted(repeated[-1]):
                raise RowError(
                    f"{file}, line {line}: is a header with its columns in another order; give "
                    "the rows below it the first header's order, or put them in another file"
                )
            yield line, cells


def _folded(cells: Iterable[str]) -> list[str]:
    folded = [cell.strip().casefold() for cell in cells]
    while not folded[-1]:
        folded.pop()
    return folded


def name_cells(
    file: str,
    head: Sequence[Record],
    records: Iterable[Record],
    named: Sequence[str],
    required: Sequence[str],
) -> Iterator[Row]:
    """A row for each of the records. `head` is the header, and a sample of those records."""
    names = _column_names(file, head, named)
    for column in required:
        if find_name(column, names) is None:
            # The first line may be a title, so the names are taken from the widest.
            widest = max((cells for _, cells in head), key=filled)
            likely = names if filled(names) > 1 else widest
            raise no_column(file, column, [name.strip() for name in likely if name.strip()])
    whole_width = len(names) if all(names) else None
    # Unless a named column vouches for the header, a line with gaps may be a title.
    spare_width = len(names) if named_in(names, named) else 0
    for line, cells in records:
        if len(cells) == whole_width:
            yield Row(line, dict(zip(names, cells)))  # noqa: B905 - `strict` is slow
            continue
        pairs = list(zip_longest(names, cells, fillvalue=""))
        strays = [place for place, (name, cell) in enumerate(pairs) if cell.strip() and not name]
        if strays and len(cells) > spare_width:
            raise stray_cell(file, line, head[0][0])
        unnamed = {f"(column {place + 1})": cells[place] for place in strays}
        yield Row(line, {name: cell for name, cell in pairs if name} | unnamed)


def stray_cell(file: str, line: int, header_line: int) -> RowError:
    return RowError(
        f"{file}, line {line}: has a cell under no name in the header on line {header_line}; if "
        "that is a title, remove it or name a column below it. Otherwise name each column, and "
        "quote cells that hold the separator (--delimiter sets it)"
    )


def no_column(file: str, column: str, names: Sequence[str]) -> RowError:
    if not names:
        return RowError(f"{file}: has no rows with keys; leave out --column to use whole rows")
    return RowError(f"{file}: has no column {column!r}; {suggestion(column, names)}")


def _column_names(file: str, head: Sequence[Record], named: Sequence[str]) -> list[str]:
    line, header = head[0]
    names = [name.strip() for name in header]
    if not names[0] and any(cells[0].strip() for _, cells in head):
        names[0] = "(index)"  # pandas leaves this one unnamed
    taken, counts = set(names), Counter[str]()
    for place, name in enumerate(names):
        counts[name] += 1
        if name and counts[name] > 1:
            names[place] = f"{name} ({counts[name]})"
            if names[place] in taken or named_in([name], named):
                raise RowError(f"{file}, line {line}: names the column {name!r} twice; rename one")
    return names
