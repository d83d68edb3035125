"""Adding calls up, in memory that does not grow with their number."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from math import ceil
from typing import Any

from .reader import Entry
from .rows import RowUsage

_UNKNOWN = RowUsage(None, None, 0, None)


class Totals:
    def __init__(self) -> None:
        self.calls = self.unsettled = self.cancelled = self.unknown_usage = self.unknown_cost = 0
        self.input_tokens: int | None = None
        self.output_tokens: int | None = None
        self.cost_usd: float | None = None
        self.errors: Counter[str] = Counter()
        self._latencies: defaultdict[float, int] = defaultdict(int)

    def add(self, entry: Entry) -> None:
        self.calls += 1
        settled = entry.settled
        usage = settled.usage if settled else _UNKNOWN
        if usage.input_tokens is None:
            self.unknown_usage += 1
        else:
            self.input_tokens = (self.input_tokens or 0) + usage.input_tokens
        if usage.output_tokens is not None:
            self.output_tokens = (self.output_tokens or 0) + usage.output_tokens
        if usage.cost_usd is None:
            self.unknown_cost += 1
        else:
            self.cost_usd = (self.cost_usd or 0) + usage.cost_usd
        if settled is None:
            self.unsettled += 1
        elif settled.outcome == "cancelled":
            self.cancelled += 1
        else:
            if settled.error_code is not None:
                self.errors[settled.error_code] += 1
            # Three significant digits keep the histogram small.
            self._latencies[float(f"{usage.latency_ms:.3g}")] += 1

    def latency_ms(self, percentile: int) -> float | None:
        """By nearest rank, over the calls that ran to their end."""
        rank = ceil(sum(self._latencies.values()) * percentile / 100)
        for latency_ms in sorted(self._latencies):
            rank -= self._latencies[latency_ms]
            if rank <= 0:
                return latency_ms
        return None

    def document(self) -> dict[str, Any]:
        return {
            "calls": self.calls,
            "errors": dict(self.errors.most_common()),
            "cancelled": self.cancelled,
            "unsettled": self.unsettled,
            "inputTokens": self.input_tokens,
            "outputTokens": self.output_tokens,
            "costUsd": None if self.cost_usd is None else round(self.cost_usd, 12),
            "callsWithUnknownUsage": self.unknown_usage,
            "callsWithUnknownCost": self.unknown_cost,
            "latencyMs": {f"p{p}": self.latency_ms(p) for p in (50, 95, 99)},
        }

    def merge(self, other: "Totals") -> None:
        for name, theirs in vars(other).items():
            if isinstance(theirs, dict):
                for key, count in theirs.items():
                    getattr(self, name)[key] += count
            elif theirs is not None:
                setattr(self, name, (getattr(self, name) or 0) + theirs)


def total_by(entries: Iterable[Entry], by: str) -> dict[str | None, Totals]:
    """`by` is `day`, or a field that both rows have."""
    groups: defaultdict[str | None, Totals] = defaultdict(Totals)
    for entry in entries:
        groups[str(entry.began.date()) if by == "day" else getattr(entry.row, by)].add(entry)
    return dict(sorted(groups.items(), key=lambda group: group[0] or ""))


def rejections_by_option_count(entries: Iterable[Entry]) -> list[dict[str, Any]]:
    """For each size of distribution: the replies that held one, and those rejected for it."""
    replies: Counter[int] = Counter()
    rules: defaultdict[int, Counter[str]] = defaultdict(Counter)
    sums: defaultdict[int, Counter[float]] = defaultdict(Counter)
    for entry in entries:
        settled = entry.settled
        if settled is None or not (settled.outcome == "ok" or settled.validation):
            continue
        broken = settled.validation
        counts = set(entry.dispatch.option_counts if entry.dispatch else ())
        if broken and broken.option_count is not None:
            counts.add(broken.option_count)
            rules[broken.option_count][broken.rule] += 1
            if broken.sum is not None:
                sums[broken.option_count][round(broken.sum, 4)] += 1
        replies.update(counts)
    return [
        {
            "optionCount": count,
            "replies": replies[count],
            "rejected": rules[count].total(),
            "rejectionRate": rules[count].total() / replies[count],
            "rules": dict(rules[count]),
            "sum": _spread(sums[count]),
        }
        for count in sorted(replies)
    ]


def _spread(sums: Counter[float]) -> dict[str, float] | None:
    if not sums:
        return None
    mean = sum(value * times for value, times in sums.items()) / sums.total()
    return {"min": min(sums), "mean": round(mean, 4), "max": max(sums)}
