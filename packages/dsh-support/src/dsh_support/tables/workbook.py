"""Reading a sheet of an Excel workbook. Each cell becomes text, as it would in a CSV export."""

import datetime
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, islice
from typing import TYPE_CHECKING

from dsh_support.extras import needs
from dsh_support.rows import RowError
from dsh_support.spelling import suggestion

from .grid import HEAD_RECORDS, Record, filled, header_place, name_cells, named_in
from .source import Row, Source, find_name

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

_DIGITS_KEPT = 15
"""By Excel, which shows 0.1 + 0.2 as 0.3."""


def read_workbook(
    source: Source, named: Sequence[str], required: Sequence[str]
) -> tuple[str, Iterator[Row]]:
    """The name of the file with its sheet, and the rows. A row's line is its number in Excel."""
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
    records = _records(sheet)
    head = _from_header(sheet, records, named)
    merged = _MergedDown(sheet, below=head[0][0] if head else 0)
    name = f"{source.name}, sheet {sheet.name!r}"
    return name, name_cells(name, list(merged.fill(head)), merged.fill(records), named, required)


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
            head = _from_header(sheet, _records(sheet), named)
            if (found := named_in(head[0][1], named) if len(head) > 1 else -1) > most:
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


def _from_header(
    sheet: "CalamineSheet", records: Iterator[Record], named: Sequence[str]
) -> list[Record]:
    """The first records, less the titles. A lone cell that is merged across is always a title."""
    across = {top + 1 for (top, left), (_, right) in sheet.merged_cell_ranges if right > left}
    first = islice(records, HEAD_RECORDS)
    head = list(dropwhile(lambda record: record[0] in across and filled(record[1]) == 1, first))
    return head[header_place([cells for _, cells in head], named) :]


class _MergedDown:
    """A cell that is merged down several rows belongs to each of them."""

    def __init__(self, sheet: "CalamineSheet", below: int) -> None:
        margin = sheet.start[1] if sheet.start else 0
        self._last_lines: dict[int, dict[int, int]] = {}
        self._open: dict[int, tuple[int, str]] = {}
        for (top, left), (bottom, _) in sheet.merged_cell_ranges:
            if bottom > top >= below and 0 <= left - margin < sheet.width:
                self._last_lines.setdefault(top + 1, {})[left - margin] = bottom + 1

    def fill(self, records: Iterable[Record]) -> Iterator[Record]:
        for line, cells in records:
            for place, last in self._last_lines.get(line, {}).items():
                self._open[place] = last, cells[place]
            for place, (last, text) in self._open.items():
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
