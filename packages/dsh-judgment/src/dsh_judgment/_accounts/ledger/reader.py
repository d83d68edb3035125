"""Reading the ledger as a stream of calls."""

from collections.abc import Iterator, Mapping
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal

import msgspec

from dsh_support.accounts.entries import Columns, days
from dsh_support.files import StrPath, home_folder
from dsh_support.journal import read_journal

from .rows import Dispatch, Ending, Settled
from .writer import ledger_folder

_ROW: Any = Dispatch | Settled


class LedgerEntry(Columns, frozen=True, kw_only=True, rename="camel"):
    """One call. What is unknown is None. It holds no state, prompt, key or server's message."""

    id: str
    at: datetime
    """When it was sent."""
    purpose: str | None
    connection: str
    model: str
    fingerprint: str
    kind: Literal["ask", "health"] | None = None
    protocol: str | None = None
    endpoint: str | None = None
    questions: int | None = None
    outcome: Ending | Literal["unsettled"] = "unsettled"
    """`unsettled` while it is in flight, or if its process died."""
    error_code: str | None = None
    broken_rule: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    latency_ms: float | None = None
    request_id: str | None = None
    shifted: bool | None = None
    """For a fitted judge: whether its recent states had shifted away from its rows."""
    attribution: dict[str, str] = msgspec.field(default_factory=dict)


class Entry(msgspec.Struct, gc=False):
    """One call's two rows. `settled` is None while it is in flight, or if its process died.

    `dispatch` is None if that row could not be written.
    """

    dispatch: Dispatch | None
    settled: Settled | None
    row: Dispatch | Settled
    """The later of the two, for the fields that both have."""

    @property
    def began(self) -> datetime:
        return (self.dispatch or self.row).at

    @property
    def attribution(self) -> Mapping[str, str] | None:
        return self.dispatch.attribution if self.dispatch else None

    def joined(self) -> LedgerEntry:
        row, sent, settled = self.row, self.dispatch, self.settled
        usage, broken = (settled.usage, settled.validation) if settled else (None, None)
        return LedgerEntry(
            id=row.id,
            at=self.began,
            purpose=row.purpose,
            connection=row.connection,
            model=row.model,
            fingerprint=row.fingerprint,
            kind=sent.kind if sent else None,
            protocol=sent.protocol if sent else None,
            endpoint=sent.endpoint if sent else None,
            questions=sent.questions if sent else None,
            outcome=settled.outcome if settled else "unsettled",
            error_code=settled.error_code if settled else None,
            broken_rule=broken.rule if broken else None,
            input_tokens=usage.input_tokens if usage else None,
            output_tokens=usage.output_tokens if usage else None,
            cost_usd=usage.cost_usd if usage else None,
            latency_ms=usage.latency_ms if usage else None,
            request_id=settled.request_id if settled else None,
            shifted=settled.shifted if settled else None,
            attribution=dict(self.attribution or {}),
        )


def read_ledger(
    home: StrPath | None = None, *, since: date | None = None, until: date | None = None
) -> Iterator[LedgerEntry]:
    """Read the recorded calls lazily. Damaged lines are skipped.

    Each day's come in the order in which they ended, and then those that are unsettled.

    Args:
        home: The folder that holds the ledger, in place of `$DSH_HOME`.
        since: The first day to read, in UTC.
        until: The last day to read, in UTC.
    """
    return map(Entry.joined, read_entries(home_folder(home), since, until))


def read_entries(
    home: Path, since: date | None = None, until: date | None = None
) -> Iterator[Entry]:
    """The calls of the given UTC days, holding in memory only those that are not yet settled."""
    for path in days(ledger_folder(home), since, until):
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
