"""Finding the thresholds that give a wanted precision, and miss no answer too often.

Only the order of the probabilities is used, so a judge need not be calibrated.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from math import ceil, log
from typing import Any

from dsh_judgment._answers.kinds import Label
from dsh_judgment._answers.thresholds import Threshold, question_document
from dsh_judgment._questions.checks import check_questions
from dsh_judgment_contract import Questions

from .binomial import RISK, upper_tail
from .figures import Advice, AnswerFigures, Cut, Share, Side
from .misses import ROWS_TO_ASSURE, Judged, find_ceilings

# The shares of the answers, surest first, that may be tried.
_SHARES_KEPT = (
    *(1, 0.99, 0.98, 0.97, 0.95, 0.925, 0.9, 0.85, 0.8, 0.75),
    *(0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.15, 0.1, 0.05, 0.02),
)
_LEAST_GAP = 0.5
"""In errors that the wanted precision allows. Shares that are closer are all but the same test."""
_MOST_ROWS = 2**20


def fewest_rows(precision: float) -> int:
    """How many rows a threshold must keep, all of them right, for this precision to be assured."""
    return ceil(log(RISK) / log(precision))


def _shares_to_try(total: int, wanted: float) -> list[float]:
    """The widest first. They divide the risk, so each must be worth its part.

    A share is left out if it keeps too few rows to pass even with no error, or is too close to the
    last. Only the number of rows decides that, never which of them are right, which is what lets
    Bonferroni's correction cover the choice among the rest.
    """
    shares: list[float] = []
    for share in _SHARES_KEPT:
        can_pass = wanted ** ceil(total * share) <= RISK / (len(shares) + 1)
        is_apart = not shares or total * (shares[-1] - share) * (1 - wanted) >= _LEAST_GAP
        if can_pass and is_apart:
            shares.append(share)
    return shares


def advise(rows: Sequence[Judged], asked: int, precisions: Sequence[float]) -> list[Advice]:
    """The thresholds of one question. `asked` also counts the rows that were not answered."""
    answers = list(rows[0].probabilities)
    if any(row.probabilities.keys() != rows[0].probabilities.keys() for row in rows):
        answers = []  # Each row brought its own options, so no answer has a miss rate.
    ceilings = find_ceilings(rows, answers)
    # A noul's sides are apart, because the many right noes would hide the wrong yeses.
    sides: list[Side] = ["yes", "no"] if isinstance(rows[0].pick, bool) else ["top"]
    rankings = [_Ranking(side, rows, asked, ceilings) for side in sides]
    return [each.advise(wanted, answers) for each in rankings for wanted in precisions]


def assured_thresholds(
    questions: Questions, advice: Mapping[str, Iterable[Advice]]
) -> dict[str, Threshold]:
    """The thresholds to save, from each measured question's advice for one precision."""
    checked = check_questions(questions).checked
    found = {}
    for name, findings in advice.items():
        rule: dict[str, Any] = {}
        for each in findings:
            if each.assured:
                limits = {str(figures.answer): figures for figures in each.answers}.items()
                rule[each.side] = each.assured.threshold
                rule["ceilings"] = {key: it.ceiling for key, it in limits if it.ceiling is not None}
                rule["floors"] = {key: it.floor for key, it in limits if it.floor != 0}
        found[name] = Threshold(question_document(checked[name]), **rule)
    return found


class _Ranking:
    """The rows that one rule could decide, from the least sure to the surest."""

    def __init__(
        self, side: Side, rows: Sequence[Judged], asked: int, ceilings: Mapping[Label, float]
    ) -> None:
        self._side = side
        self._asked = asked
        self._ceilings = ceilings
        self._labelled = Counter(row.label for row in rows)
        picked = [row for row in rows if side == "top" or row.pick == (side == "yes")]
        self._rows = sorted((row for row in picked if row.is_under(ceilings)), key=self._certainty)
        self._certainties = list(map(self._certainty, self._rows))
        self._right_before = list(accumulate(map(_is_right, self._rows), initial=0))
        # A ceiling that was set just under a wrong row flatters these rows by about one error,
        # if the threshold would have kept that row. So each answer's surest such row is noted.
        hidden = (row for row in picked if not _is_right(row) and not row.is_under(ceilings))
        surest = {row.label: self._certainty(row) for row in sorted(hidden, key=self._certainty)}
        self._hidden_errors = sorted(surest.values())

    def advise(self, wanted: float, answers: Sequence[Label]) -> Advice:
        fitted, assured = self._widest(wanted), self._assured(wanted, len(self._rows))
        decided = self._from(assured)
        floors = self._floors(decided, wanted) if self._side == "top" and answers else {}
        decided = [row for row in decided if _meets(row, floors.get(row.pick, 0))]
        if not decided:  # Then nothing is missed, and only an answer with no rows needs a mention.
            answers = [answer for answer in answers if not self._labelled[answer]]
        return Advice(
            self._side,
            wanted,
            self._cut(fitted, self._from(fitted)),
            self._cut(assured, decided),
            self._more_rows_needed(wanted) if assured is None else None,
            self._figures(answers, decided, floors),
        )

    def _certainty(self, row: Judged) -> float:
        # The negated probability of yes is exact where 1 - p would round tiny values away.
        return -row.probabilities[True] if self._side == "no" else row.probabilities[row.pick]

    def _widest(self, wanted: float) -> float | None:
        """The lowest threshold that reaches the precision on these very rows."""
        for threshold in self._certainties:
            right, kept = self._kept(threshold)
            if right / kept >= wanted:
                return threshold
        return None

    def _assured(self, wanted: float, total: int) -> float | None:
        """The lowest threshold that passes its test, given `total` rows that fare as these do."""
        shares, count = _shares_to_try(total, wanted), len(self._rows)
        for share in shares:
            threshold = self._certainties[-ceil(count * share)]
            right, kept = self._evidence(threshold)
            trials = kept * total // count
            if upper_tail(trials * right // kept, trials, wanted) <= RISK / len(shares):
                return threshold
        return None

    def _from(self, threshold: float | None) -> list[Judged]:
        return [] if threshold is None else self._rows[bisect_left(self._certainties, threshold) :]

    def _kept(self, threshold: float) -> tuple[int, int]:
        """How many answers from the threshold up are right, and how many there are."""
        start = bisect_left(self._certainties, threshold)
        return self._right_before[-1] - self._right_before[start], len(self._rows) - start

    def _evidence(self, threshold: float) -> tuple[int, int]:
        """As `_kept`, less the errors that the ceilings hide."""
        right, kept = self._kept(threshold)
        hidden = len(self._hidden_errors) - bisect_left(self._hidden_errors, threshold)
        return max(0, right - hidden), kept

    def _more_rows_needed(self, wanted: float) -> int | None:
        """Supposing that new rows are kept, and are right, as often as these."""
        count = len(self._rows)
        totals = range(count + 1, _MOST_ROWS if count else 0)
        place = bisect_left(totals, True, key=lambda n: self._assured(wanted, n) is not None)
        if place == len(totals):
            return None
        return ceil(self._asked * totals[place] / count) - self._asked

    def _floors(self, decided: Iterable[Judged], wanted: float) -> dict[Label, float | None]:
        """A threshold of its own for each option that is clearly less precise than was wanted.

        It is the widest that reaches the precision on these rows, or None if none does.
        """
        by_pick = defaultdict(list)
        for row in decided:
            by_pick[row.pick].append(row)
        floors: dict[Label, float | None] = {}
        for pick, rows in by_pick.items():
            wrong = len(rows) - sum(map(_is_right, rows))
            if upper_tail(wrong, len(rows), 1 - wanted) <= RISK / len(by_pick):
                floors[pick] = _Ranking("top", rows, len(rows), {})._widest(wanted)
        return floors

    def _cut(self, threshold: float | None, kept: Sequence[Judged]) -> Cut | None:
        if threshold is None or not kept:
            return None
        right = sum(map(_is_right, kept))
        recall = None if self._side == "top" else right / self._labelled[self._side == "yes"]
        coverage = Share.of(len(kept), self._asked)
        return Cut(abs(threshold), Share.of(right, len(kept)), coverage, recall)

    def _figures(
        self,
        answers: Sequence[Label],
        decided: Sequence[Judged],
        floors: Mapping[Label, float | None],
    ) -> list[AnswerFigures]:
        """For the answers that this rule can miss. The rule for yes can miss only a no."""
        missed = Counter(row.label for row in decided if not _is_right(row))
        picked = Counter(row.pick for row in decided)
        right = Counter(row.pick for row in decided if _is_right(row))
        is_top = self._side == "top"
        return [
            AnswerFigures(
                answer=answer,
                missed=Share.of(missed[answer], rows) if (rows := self._labelled[answer]) else None,
                more_rows_needed=max(0, ROWS_TO_ASSURE - rows),
                precision=Share.of(right[answer], picked[answer]) if picked[answer] else None,
                ceiling=self._ceilings.get(answer) if is_top else None,
                floor=floors.get(answer, 0),
            )
            for answer in answers
            if is_top or answer != (self._side == "yes")
        ]


def _is_right(row: Judged) -> bool:
    return row.pick == row.label


def _meets(row: Judged, floor: float | None) -> bool:
    return floor is not None and row.probabilities[row.pick] >= floor
