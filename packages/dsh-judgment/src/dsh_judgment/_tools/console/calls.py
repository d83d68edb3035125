"""The ledger as calls: which of them a filter finds, and their totals over time."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from math import ceil
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

import msgspec

from dsh_judgment._accounts.ledger.reader import Entry
from dsh_judgment._accounts.ledger.rows import Dispatch, Settled
from dsh_judgment._accounts.ledger.totals import Totals
from dsh_support.pages import read_words
from dsh_support.pages.search import Finder, Query, Role, Summary, day_files, is_named

_LedgerRow: TypeAlias = Dispatch | Settled
Period: TypeAlias = Literal["day", "week", "month", "all"]
Wanted: TypeAlias = Literal["ok", "not-ok", "rejected", "error", "cancelled", "unsettled"]

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
_STEPS = {"day": (_HOUR, 24), "week": (6 * _HOUR, 28), "month": (_DAY, 30)}
"""The width of a step in the plots, and the number of steps."""
_MAX_STEPS = 60
_WORDS = read_words(Path(__file__).with_name("page"))


class CallQuery(Query, frozen=True, kw_only=True):
    period: Period = "day"
    """It ends with `until`, or else now."""
    connection: str = ""
    purpose: str = ""
    outcome: Wanted | None = None
    min_latency_ms: Annotated[float, msgspec.Meta(ge=0)] | None = None

    def finds(self, call: Entry) -> bool:
        row, settled, slow = call.row, call.settled, self.min_latency_ms
        return (
            is_named(self.connection, row.connection)
            and is_named(self.purpose, row.purpose)
            and (self.outcome is None or self.outcome in _outcomes(settled))
            and (slow is None or (settled is not None and settled.usage.latency_ms >= slow))
            and self.admits(call.attribution or {}, _texts(call) if self.text else ())
        )

    def timed(self, folder: Path) -> "_TimedQuery":
        now = datetime.now(UTC)
        today = _midnight(self.until or now.date())
        if self.period == "all":
            first = min(day_files(folder, self.since, today.date()), default=today.date())
            span = (today.date() - first).days + 1
            width = ceil(span / _MAX_STEPS) * _DAY
            start, steps = _midnight(first), ceil(span * _DAY / width)
        else:
            width, steps = _STEPS[self.period]
            end = today + (_DAY if self.until else ((now - today) // width + 1) * width)
            start = end - steps * width
        fields = msgspec.structs.asdict(self)
        fields["since"] = max(start.date(), self.since or date.min)
        return _TimedQuery(**fields, start=start, width=width, steps=steps)


class _TimedQuery(CallQuery, frozen=True, kw_only=True):
    """With its period as it now stands, in steps."""

    start: datetime
    width: timedelta
    steps: int


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def _outcomes(settled: Settled | None) -> tuple[Wanted, ...]:
    if settled is None:
        return "not-ok", "unsettled"
    if settled.validation:
        return "not-ok", "error", "rejected"
    return ("ok",) if settled.outcome == "ok" else ("not-ok", settled.outcome)


def _texts(call: Entry) -> tuple[str | None, ...]:
    """What a search looks in, which includes the page's own words for the call."""
    shown = call.joined()
    names = shown.id, shown.connection, shown.purpose, shown.model, shown.fingerprint
    outcome = [shown.error_code] if shown.error_code else _WORDS[f"outcome-{shown.outcome}"]
    kind = _WORDS["check"] if shown.kind == "health" else []
    shifted = _WORDS["shifted"] if shown.shifted else []
    return *names, shown.request_id, shown.endpoint, shown.broken_rule, *outcome, *kind, *shifted


def _call(rows: Sequence[_LedgerRow]) -> Entry:
    first, last = rows[0], rows[-1]
    dispatch = first if isinstance(first, Dispatch) else None
    return Entry(dispatch, last if isinstance(last, Settled) else None, last)


class _StepTotals(Totals):
    """With the replies that broke a rule, which are those that `ledger --rejections` counts."""

    def __init__(self) -> None:
        super().__init__()
        self.rejected = 0

    def add(self, entry: Entry) -> None:
        super().add(entry)
        self.rejected += "rejected" in _outcomes(entry.settled)

    def document(self) -> dict[str, Any]:
        return {**super().document(), "rejected": self.rejected}


class _Figures(Summary[_LedgerRow]):
    def __init__(self) -> None:
        self.steps: defaultdict[int, _StepTotals] = defaultdict(_StepTotals)
        self.routes: Counter[tuple[str, str | None]] = Counter()
        """The connections and purposes to choose from, whatever the other filters are."""

    def add(self, query: _TimedQuery, rows: Sequence[_LedgerRow]) -> bool:
        call = _call(rows)
        step = (call.began.astimezone(UTC) - query.start) // query.width
        if step < 0 and query.period != "all":
            return False
        self.routes[call.row.connection, call.row.purpose] += 1
        if is_found := query.finds(call):
            # Another machine's clock may be ahead.
            self.steps[max(0, min(step, query.steps - 1))].add(call)
        return is_found

    def merge(self, other: Self) -> None:
        self.routes += other.routes
        for step, totals in other.steps.items():
            self.steps[step].merge(totals)

    def document(self, query: _TimedQuery) -> dict[str, Any]:
        total = _StepTotals()
        for totals in self.steps.values():
            total.merge(totals)
        return {
            "connections": sorted({connection for connection, _ in self.routes}),
            "purposes": sorted({purpose for _, purpose in self.routes if purpose}),
            "total": total.document(),
            "steps": [
                {"at": query.start + step * query.width, **self.steps[step].document()}
                for step in range(query.steps)
            ],
        }


def _role(row: _LedgerRow) -> Role:
    is_dispatch = isinstance(row, Dispatch)
    return row.id, is_dispatch, not is_dispatch


CALLS = Finder(
    row_type=_LedgerRow, role_of=_role, summary=_Figures, shown=lambda rows: _call(rows).joined()
)
