"""Adding calls up, in memory that does not grow with their number."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from dsh_judgment._answers.results import CallUsage
from dsh_support.accounts.totals import Durations, Spending, Tally

from .reader import Entry

_UNKNOWN = CallUsage(None, None, 0, None)


class Totals(Tally[Entry]):
    def __init__(self) -> None:
        self.unsettled = self.cancelled = self.shifted = 0
        self.spending = Spending()
        self.errors: Counter[str] = Counter()
        self.latencies = Durations()
        """Of the calls that ran to their end."""

    def add(self, entry: Entry) -> None:
        settled = entry.settled
        usage = settled.usage if settled else _UNKNOWN
        tokens_in = usage.input_tokens
        self.spending.add(tokens_in, usage.output_tokens, usage.cost_usd, tokens_in is not None)
        if settled is None:
            self.unsettled += 1
        elif settled.outcome == "cancelled":
            self.cancelled += 1
        else:
            if settled.error_code is not None:
                self.errors[settled.error_code] += 1
            self.shifted += bool(settled.shifted)
            self.latencies.add(usage.latency_ms)

    def document(self) -> dict[str, Any]:
        return {
            **self.spending.document("calls", "callsWithUnknown"),
            "errors": dict(self.errors.most_common()),
            "cancelled": self.cancelled,
            "unsettled": self.unsettled,
            **({"shifted": self.shifted} if self.shifted else {}),
            "latencyMs": self.latencies.document(),
        }


def rejections_by_option_count(entries: Iterable[Entry]) -> list[dict[str, Any]]:
    """For each size of distribution: the replies that held one, and those rejected for it.

    Those rejected for a noul, or as a whole, come last under the size None, out of all replies.
    """
    replies: Counter[int | None] = Counter()
    rules: defaultdict[int | None, Counter[str]] = defaultdict(Counter)
    sums: defaultdict[int | None, Counter[float]] = defaultdict(Counter)
    for entry in entries:
        settled = entry.settled
        if settled is None or not (settled.outcome == "ok" or settled.validation):
            continue
        counts = {None, *(entry.dispatch.option_counts if entry.dispatch else ())}
        if broken := settled.validation:
            counts.add(broken.option_count)
            rules[broken.option_count][broken.rule] += 1
            if broken.sum is not None:
                sums[broken.option_count][round(broken.sum, 4)] += 1
        replies.update(counts)
    sizes = sorted(count for count in replies if count is not None)
    return [
        {
            "optionCount": count,
            "replies": replies[count],
            "rejected": rules[count].total(),
            "rejectionRate": rules[count].total() / replies[count],
            "rules": dict(rules[count]),
            "sum": _spread(sums[count]),
        }
        for count in ([*sizes, None] if rules[None] else sizes)
    ]


def _spread(sums: Counter[float]) -> dict[str, float] | None:
    if not sums:
        return None
    mean = sum(value * times for value, times in sums.items()) / sums.total()
    return {"min": min(sums), "mean": round(mean, 4), "max": max(sums)}
