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
    row, sent, settled = call.row, call.dispatch, call.settled
    texts: list[str | None] = [row.id, row.connection, row.purpose, row.model, row.fingerprint]
    if sent:
        texts += sent.endpoint, *(_WORDS["check"] if sent.kind == "health" else ())
    if settled is None:
        return *texts, *_WORDS["outcome-unsettled"]
    texts += [settled.error_code] if settled.error_code else _WORDS[f"outcome-{settled.outcome}"]
    texts += _WORDS["shifted"] if settled.shifted else ()
    return *texts, settled.request_id, settled.validation.rule if settled.validation else None


def _call(rows: Sequence[_LedgerRow]) -> Entry:
    first, last = rows[0], rows[-1]
    dispatch = first if isinstance(first, Dispatch) else None
    return Entry(dispatch, last if isinstance(last, Settled) else None, last)


class _Figures(Summary[_LedgerRow]):
    def __init__(self) -> None:
        self.steps: defaultdict[int, Totals] = defaultdict(Totals)
        self.rejected: Counter[int] = Counter()
        """The replies in each step that broke a rule, as `ledger --rejections` counts them."""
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
            step = max(0, min(step, query.steps - 1))
            self.steps[step].add(call)
            if call.settled and call.settled.validation:
                self.rejected[step] += 1
        return is_found

    def merge(self, other: Self) -> None:
        self.routes += other.routes
        self.rejected += other.rejected
        for step, totals in other.steps.items():
            self.steps[step].merge(totals)

    def document(self, query: _TimedQuery) -> dict[str, Any]:
        total = Totals()
        for totals in self.steps.values():
            total.merge(totals)
        return {
            "connections": sorted({connection for connection, _ in self.routes}),
            "purposes": sorted({purpose for _, purpose in self.routes if purpose}),
            "total": total.document() | {"rejected": self.rejected.total()},
            "steps": [
                {"at": query.start + step * query.width, "rejected": self.rejected[step]}
                | self.steps[step].document()
                for step in range(query.steps)
            ],
        }


def _role(row: _LedgerRow) -> Role:
    is_dispatch = isinstance(row, Dispatch)
    return row.id, is_dispatch, not is_dispatch


CALLS = Finder(
    row_type=_LedgerRow, role_of=_role, summary=_Figures, shown=lambda rows: _call(rows).joined()
)
