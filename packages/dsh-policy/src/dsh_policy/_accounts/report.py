"""How often the policy retried, with what result and what waste."""

from collections import Counter
from typing import Any

from dsh_support.accounts.reports import Report, listed, spending_cells, spending_gaps
from dsh_support.accounts.totals import Durations, Spending, Tally

from .journal import DecisionEntry

_ANSWERS = ("answer", "tool-call")


class Totals(Tally[DecisionEntry]):
    def __init__(self) -> None:
        self.retried = self.retries = self.answered = 0
        self.held_ms = 0.0
        self.outcomes: Counter[str] = Counter()
        self.wasted = Spending()
        self.holds = Durations()

    def add(self, entry: DecisionEntry) -> None:
        self.outcomes[entry.outcome] += 1
        self.held_ms += entry.held_ms
        self.holds.add(entry.held_ms)
        if entry.attempts > 1:
            self.retried += 1
            self.retries += entry.attempts - 1
            self.answered += entry.outcome in _ANSWERS
        if (lost := entry.wasted).attempts:
            self.wasted.add(lost.input_tokens, lost.output_tokens, lost.cost_usd, lost.complete)

    def document(self) -> dict[str, Any]:
        return {
            "requests": self.outcomes.total(),
            "retried": self.retried,
            "retries": self.retries,
            "answeredAfterRetry": self.answered,
            "outcomes": dict(self.outcomes.most_common()),
            "wasted": self.wasted.document("requests", "withUnknown"),
            "heldMs": {"total": round(self.held_ms, 1), **self.holds.document()},
        }


def _results(group: Totals) -> dict[str, object]:
    return {
        "requests": group.outcomes.total(),
        "retried": group.retried,
        "retries": group.retries,
        "then answered": group.answered,
        "outcomes": listed(dict(group.outcomes.most_common())),
    }


def _waste(group: Totals) -> dict[str, object]:
    return {
        **{f"wasted {name}": cell for name, cell in spending_cells(group.wasted).items()},
        "held s": f"{group.held_ms / 1000:.1f}",
        "p50 ms": group.holds.percentile(50),
        "p95": group.holds.percentile(95),
    }


REPORT = Report(
    events="decisions",
    groupings={
        "model": lambda entry: entry.model,
        "day": lambda entry: entry.at.date(),
        "rule": lambda entry: entry.rule,
    },
    tally=Totals,
    tables=[_results, _waste],
    gaps=lambda total: spending_gaps(total.wasted, "requests with a discarded attempt"),
)
