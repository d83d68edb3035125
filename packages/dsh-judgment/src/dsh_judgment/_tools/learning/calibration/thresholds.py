"""Finding the threshold that gives a wanted precision."""

from bisect import bisect_left
from collections.abc import Iterable
from fractions import Fraction
from itertools import accumulate, count
from math import ceil, floor

from .binomial import RISK, upper_tail
from .figures import Advice, Cut, Share, Side

# Fixed before any row is seen, which is what lets Bonferroni's correction cover the choice.
GRID = (
    *(0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.55, 0.6, 0.65, 0.7),
    *(0.75, 0.8, 0.85, 0.9, 0.95, 0.97, 0.98, 0.99, 0.995, 0.999),
)
_MOST_ROWS = 2**20


class Ranking:
    """Answers in rising order of certainty. Each is a probability and whether the side is right.

    The side `no` is ranked by the negated probability of yes. Unlike 1 - p that is exact, so a
    threshold keeps precisely the rows that it is said to keep.
    """

    def __init__(self, side: Side, answers: Iterable[tuple[float, bool]], rows: int) -> None:
        self._side = side
        self._rows = rows
        self._sign = -1 if side == "no" else 1
        ranked = sorted((self._sign * probability, right) for probability, right in answers)
        self._certainties = [certainty for certainty, _ in ranked]
        self._right_before = list(accumulate((right for _, right in ranked), initial=0))

    def advise(self, wanted: float) -> Advice:
        assured = self._assured(wanted)
        more_rows = None if assured else self._more_rows_needed(wanted)
        return Advice(self._side, wanted, self._fitted(wanted), assured, more_rows)

    def _fitted(self, wanted: float) -> Cut | None:
        below = float("-inf")
        for certainty in dict.fromkeys(self._certainties):
            right, kept = self._kept(certainty)
            if right / kept >= wanted:
                return self._cut(_shortest_decimal(below, certainty))
            below = certainty
        return None

    def _assured(self, wanted: float) -> Cut | None:
        passing = (each for each in self._grid() if _is_assured(*self._kept(each), wanted))
        return next(map(self._cut, passing), None)

    def _more_rows_needed(self, wanted: float) -> int | None:
        """Supposing that new rows are kept, and are right, as often as these."""
        totals = [
            ceil(self._rows * needed / kept)
            for right, kept in set(map(self._kept, self._grid()))
            if right > kept * wanted and (needed := _kept_needed(right, kept, wanted))
        ]
        return min(totals) - self._rows if totals else None

    def _grid(self) -> list[float]:
        return [round(step - 1, 3) if self._side == "no" else step for step in GRID]

    def _kept(self, threshold: float) -> tuple[int, int]:
        """How many answers from the threshold up are right, and how many there are."""
        start = bisect_left(self._certainties, threshold)
        return self._right_before[-1] - self._right_before[start], len(self._certainties) - start

    def _cut(self, threshold: float) -> Cut:
        right, kept = self._kept(threshold)
        recall = None if self._side == "top" else right / self._right_before[-1]
        return Cut(abs(threshold), Share.of(right, kept), Share.of(kept, self._rows), recall)


def _is_assured(right: int, kept: int, wanted: float) -> bool:
    return upper_tail(right, kept, wanted) <= RISK / len(GRID)


def _kept_needed(right: int, kept: int, wanted: float) -> int | None:
    sizes = range(kept + 1, _MOST_ROWS)
    place = bisect_left(sizes, True, key=lambda n: _is_assured(n * right // kept, n, wanted))
    return sizes[place] if place < len(sizes) else None


def _shortest_decimal(above: float, at_most: float) -> float:
    """A number in this range that is short enough to copy into code."""
    digits = Fraction(repr(at_most))
    rounded = (floor(digits * 10**places) / 10**places for places in count(2))
    return next(float(number) for number in rounded if number > above)
