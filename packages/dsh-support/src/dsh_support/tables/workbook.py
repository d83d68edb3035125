"""Reading a sheet of an Excel workbook. Each cell becomes text, as it would in a CSV export."""

import datetime
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, dropwhile, islice
from typing import TYPE_CHECKING, NamedTuple

from dsh_support.extras import needs
from dsh_support.rows import RowError, row_error
from dsh_support.spelling import suggestion

from .grid import HEAD_RECORDS, Record, filled, header_place, name_cells, named_in, without_repeats
from .source import Row, Source, find_name

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

_DIGITS_KEPT = 15
"""By Excel, which shows 0.1 + 0.2 as 0.3."""
_UNCALCULATED = "has a formula that was never calculated; open and save the file in a spreadsheet"


def read_workbook(
    source: Source, named: Sequence[str], required: Sequence[str]
) -> tuple[str, Iterator[Row]]:
    """The name of the file with its sheet, and the rows. A row's line is its number in Excel."""
    from .formulas import uncalculated_cells  # Its parsers would slow the start of every command.

    with needs("Reading a workbook", "python-calamine"):
        from python_calamine import CalamineError, CalamineWorkbook
    try:
        with CalamineWorkbook.from_path(source.name) as workbook:
            sheet = _choose_sheet(workbook, source, named)
    except CalamineError as error:
        raise RowError(
            f"{source.name}: is not a workbook that can be read ({error}); save it again as .xlsx "
            "with no password, or export it as CSV"
        ) from None
    name, records = f"{source.name}, sheet {sheet.name!r}", _records(sheet)
    if (top := _find_header(sheet, records, named)) is None:
        return name, iter(())
    rest = without_repeats(name, top.above, chain(top.below, records))
    whole = _filled_down(sheet, rest, header_line=top.header[0])
    rows = name_cells(name, [top.header, *top.below], whole, named, required)
    header_line, names = top.header
    columns = dict(enumerate(map(str.strip, names), sheet.start[1] if sheet.start else 0))
    faults: dict[int, dict[str, str]] = {}
    for line, place in uncalculated_cells(source.name, sheet.name):
        if line > header_line and (column := columns.get(place)):
            if not named or named_in([column], named):
                raise row_error(name, line, _UNCALCULATED)
            faults.setdefault(line, {})[column] = _UNCALCULATED  # The whole row may be used.
    return name, (Row(row.line, row.value, None, faults.get(row.line)) for row in rows)


def _choose_sheet(
    workbook: "CalamineWorkbook", source: Source, named: Sequence[str]
) -> "CalamineSheet":
    """The one asked for, or else the first visible one that has the named columns."""
    from python_calamine import SheetVisibleEnum

    if source.sheet is not None:
        if (name := find_name(source.sheet, workbook.sheet_names)) is None:
            hint = suggestion(source.sheet, workbook.sheet_names)
            raise RowError(f"{source.name}: has no sheet {source.sheet!r}; {hint}")
        return workbook.get_sheet_by_name(name, load_merged_cells=True)
    best, most = None, -2
    for each in workbook.sheets_metadata:
        if each.visible == SheetVisibleEnum.Visible and most < len(named):
            sheet = workbook.get_sheet_by_name(each.name, load_merged_cells=True)
            top = _find_header(sheet, _records(sheet), named)
            if (found := named_in(top.header[1], named) if top and top.below else -1) > most:
                best, most = sheet, found
    if best is None:
        raise RowError(f"{source.name}: has no visible sheet; name one with --sheet")
    return best


def _records(sheet: "CalamineSheet") -> Iterator[Record]:
    if sheet.start is None:
        return
    rows: Iterable[Sequence[object]] = sheet.iter_rows(preserve_errors=True)
    for line, values in enumerate(rows, 1):
        cells = [value if type(value) is str else _text(value) for value in values]
        if any(map(str.strip, cells)):
            yield line, cells


class _Top(NamedTuple):
    """The first records of a sheet."""

    above: list[Record]
    """The titles and the header's rows, as they are written."""
    header: Record
    below: list[Record]


def _find_header(
    sheet: "CalamineSheet", records: Iterator[Record], named: Sequence[str]
) -> _Top | None:
    """A lone cell that is merged across is always a title."""
    across = {top + 1 for (top, left), (_, right) in sheet.merged_cell_ranges if right > left}
    head = list(islice(records, HEAD_RECORDS))
    rest = list(dropwhile(lambda record: record[0] in across and filled(record[1]) == 1, head))
    if not rest:
        return None
    titles = len(head) - len(rest)
    first = last = titles + header_place([cells for _, cells in rest], named)
    while first > titles and _is_header_above(sheet, head[first - 1], head[first]):
        first -= 1
    while last + 1 < len(head) and _is_header_above(sheet, head[last], head[last + 1]):
        last += 1
    # In a header of several rows, a column's name is the lowest one written above it.
    columns = zip(*(cells for _, cells in reversed(head[first : last + 1])), strict=True)
    names = [next(filter(str.strip, column), "") for column in columns]
    return _Top(head[: last + 1], (head[last][0], names), head[last + 1 :])


def _is_header_above(sheet: "CalamineSheet", upper: Record, lower: Record) -> bool:
    """Whether merged cells make one header of these two rows."""
    margin = sheet.start[1] if sheet.start else 0
    grouped: set[int] = set()
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        if top < upper[0] < lower[0] <= bottom + 1:
            return True
        if top + 1 == upper[0] and right > left:
            grouped.update(range(left - margin, right - margin + 1))
    # Otherwise the lower row must name each column of a group, and no column that has a name.
    return bool(grouped) and all(
        bool(below.strip()) if place in grouped else not (above.strip() and below.strip())
        for place, (above, below) in enumerate(zip(upper[1], lower[1], strict=True))
    )


def _filled_down(
    sheet: "CalamineSheet", records: Iterable[Record], header_line: int
) -> Iterator[Record]:
    """A cell that is merged down several rows belongs to each of them."""
    margin = sheet.start[1] if sheet.start else 0
    last_lines: dict[int, dict[int, int]] = {}
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        if bottom > top >= header_line and 0 <= left - margin < sheet.width:
            last_lines.setdefault(top + 1, {})[left - margin] = bottom + 1
    merged: dict[int, tuple[int, str]] = {}
    for line, cells in records:
        for place, last in last_lines.get(line, {}).items():
            merged[place] = last, cells[place]
        for place, (last, text) in merged.items():
            if line <= last:
                cells[place] = text
        yield line, cells


def _text(value: object) -> str:
    match value:
        case bool():
            return "TRUE" if value else "FALSE"
        case float() if value.is_integer() and abs(value) <= 2**53:
            return str(int(value))
        case float():
            return f"{value:.{_DIGITS_KEPT}g}"
        case datetime.timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(getattr(value, "value", value))  # An error, such as #N/A, has a `value`.
