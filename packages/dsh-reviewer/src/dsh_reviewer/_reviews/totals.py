"""Whether reviewing helped, and what reviews and rewrites cost."""

from collections import Counter
from typing import Any

from dsh_support.accounts.totals import Spending, Tally

from .history import HistoryEntry, Superseded
from .results import Usage

_UNKNOWN = Usage(calls=1, complete=False)


class Totals(Tally[HistoryEntry]):
    """A turn is counted by its last review, which is any that does not steer."""

    def __init__(self) -> None:
        self.turns = self.passed = self.skipped = self.failed_revisions = self.revised = 0
        self.first_scored = self.first_passed = 0
        self.compared = self.improved = self.first_points = self.answer_points = 0
        self.capped: Counter[str] = Counter()
        self.unscored: Counter[str] = Counter()
        self.failed_checks: Counter[str] = Counter()
        self.reviews, self.rewrites = Spending(), Spending()

    def add(self, entry: HistoryEntry) -> None:
        if (usage := entry.usage).calls:
            self.reviews.add(
                usage.input_tokens, usage.output_tokens, usage.cost_usd, usage.complete
            )
        if entry.attempt > 1 and (used := entry.rewrite or _UNKNOWN).calls:
            self.rewrites.add(used.input_tokens, used.output_tokens, used.cost_usd, used.complete)
        if entry.check is not None and entry.error is None:
            self.failed_checks[entry.check] += 1
        if isinstance(entry, Superseded):
            return
        if entry.attempt == 1 and entry.decision in ("pass", "steer", "capped"):
            self.first_scored += 1
            self.first_passed += entry.decision == "pass"
        if entry.decision != "steer":
            self._end_turn(entry)

    def _end_turn(self, entry: HistoryEntry) -> None:
        self.turns += 1
        if entry.decision == "pass":
            self.passed += 1
        elif entry.decision == "capped":
            self.capped[entry.capped_by or "unknown"] += 1
        elif entry.decision == "unscored":
            self.unscored[entry.error or "unknown"] += 1
        elif entry.error:
            self.failed_revisions += 1
        else:
            self.skipped += 1
        if entry.attempt == 1:
            first = answer = entry.score
        else:
            self.revised += 1
            first = entry.first_score
            answer = entry.score if entry.decision == "pass" else entry.answer_score
        if first is not None and answer is not None:
            self.compared += 1
            self.improved += answer > first
            self.first_points += first
            self.answer_points += answer
        elif entry.attempt > 1 and entry.decision == "pass":
            self.improved += 1  # A draft that failed a check has no score to compare.

    def document(self) -> dict[str, Any]:
        return {
            "turns": self.turns,
            "passed": self.passed,
            "capped": dict(self.capped.most_common()),
            "unscored": dict(self.unscored.most_common()),
            "failedChecks": dict(self.failed_checks.most_common()),
            "failedRevisions": self.failed_revisions,
            "skipped": self.skipped,
            "firstPassRate": _ratio(self.first_passed, self.first_scored),
            "revised": self.revised,
            "improved": self.improved,
            "meanFirstScore": _ratio(self.first_points, self.compared),
            "meanAnswerScore": _ratio(self.answer_points, self.compared),
            "meanGain": _ratio(self.answer_points - self.first_points, self.compared),
            "turnsWithUnknownGain": self.turns - self.compared,
            "reviews": self.reviews.document("count", "withUnknown"),
            "rewrites": self.rewrites.document("count", "withUnknown"),
        }


def _ratio(part: int, whole: int) -> float | None:
    return round(part / whole, 4) if whole else None
