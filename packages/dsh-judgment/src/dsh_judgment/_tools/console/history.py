"""The ledger over time. A day's file is read again only when it has grown."""

from collections import defaultdict, deque
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any

from dsh_judgment._accounts.ledger.reader import Entry, read_entries
from dsh_judgment._accounts.ledger.totals import Totals
from dsh_judgment._accounts.ledger.writer import ledger_folder

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
_RECENT_CALLS = 20

PERIODS = {"day": (_HOUR, 24), "week": (6 * _HOUR, 28), "month": (_DAY, 30)}
"""The width of a step, and the number of steps."""


class _Day:
    def __init__(self, home: Path, day: date, size: int) -> None:
        self.size = size
        self.totals: defaultdict[tuple[str, int], Totals] = defaultdict(Totals)
        self.recent: defaultdict[tuple[str, bool], deque[Entry]] = defaultdict(
            lambda: deque(maxlen=_RECENT_CALLS)
        )
        for entry in read_entries(home, day, day):
            self.totals[entry.row.connection, entry.began.hour].add(entry)
            # Unsettled calls are read last, however old, and must not crowd out the newest.
            self.recent[entry.row.connection, entry.settled is None].append(entry)


class History:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._days: dict[date, _Day] = {}

    def view(self, period: str, connection: str | None) -> dict[str, Any]:
        width, count = PERIODS[period]
        now = datetime.now(UTC)
        today = now.replace(hour=0, minute=0, second=0, microsecond=0)
        start = today + ((now - today) // width - count + 1) * width
        steps, total = [Totals() for _ in range(count)], Totals()
        names: set[str] = set()
        recent: list[Entry] = []
        for days_ago in range((today.date() - start.date()).days + 1):
            midnight = today - days_ago * _DAY
            if (day := self._read(midnight.date())) is None:
                continue
            for (name, hour), totals in day.totals.items():
                if 0 <= (step := (midnight + hour * _HOUR - start) // width) < count:
                    names.add(name)
                    if connection in (None, name):
                        steps[step].merge(totals)
                        total.merge(totals)
            for (name, _), entries in day.recent.items():
                if connection in (None, name):
                    recent += (entry for entry in entries if entry.began >= start)
        recent.sort(key=lambda entry: entry.began, reverse=True)
        return {
            "connections": sorted(names),
            "total": total.document(),
            "steps": [{"at": start + i * width, **each.document()} for i, each in enumerate(steps)],
            "recent": [_call(entry) for entry in recent[:_RECENT_CALLS]],
        }

    def _read(self, day: date) -> _Day | None:
        try:
            size = (ledger_folder(self._home) / f"{day}.jsonl").stat().st_size
        except FileNotFoundError:
            return None
        if day not in self._days or self._days[day].size != size:
            self._days[day] = _Day(self._home, day, size)
        return self._days[day]


def _call(entry: Entry) -> dict[str, Any]:
    settled = entry.settled
    return {
        "id": entry.row.id,
        "at": entry.began,
        "connection": entry.row.connection,
        "purpose": entry.row.purpose,
        "kind": entry.dispatch and entry.dispatch.kind,
        "outcome": settled.outcome if settled else "unsettled",
        "errorCode": settled and settled.error_code,
        "rule": settled and settled.validation and settled.validation.rule,
        "usage": settled and settled.usage,
    }
