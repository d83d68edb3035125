"""Reading the ledger as a stream of calls."""

from collections.abc import Iterator
from datetime import date, datetime
from pathlib import Path
from typing import Any

import msgspec

from dsh_support.journal import daily_files, read_journal

from .rows import Dispatch, Settled
from .writer import ledger_folder

_ROW: Any = Dispatch | Settled


class Entry(msgspec.Struct, gc=False):
    """One call. `settled` is None while it is in flight, or if its process died.

    `dispatch` is None if that row could not be written.
    """

    dispatch: Dispatch | None
    settled: Settled | None
    row: Dispatch | Settled
    """The later of the two, for the fields that both have."""

    @property
    def began(self) -> datetime:
        return (self.dispatch or self.row).at


def read_ledger(
    home: Path, since: date | None = None, until: date | None = None
) -> Iterator[Entry]:
    """The calls of the given UTC days, holding in memory only those that are not yet settled."""
    for path in daily_files(ledger_folder(home)):
        if str(since or date.min) <= path.stem <= str(until or date.max):
            yield from _read_day(path)


def _read_day(path: Path) -> Iterator[Entry]:
    pending: dict[str, Dispatch] = {}
    row: Dispatch | Settled
    for row in read_journal(path, _ROW):
        if isinstance(row, Dispatch):
            pending[row.id] = row
        else:
            yield Entry(pending.pop(row.id, None), row, row)
    for dispatch in pending.values():
        yield Entry(dispatch, None, dispatch)
