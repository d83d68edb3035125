"""Keeping each answer from being missed, which precision alone does not do.

An answer is missed when it is the right one and another is decided. If 2% of tickets are fraud, a
judge that calls them all routine is 98% precise, and misses every fraud. So each answer gets a
ceiling: another answer stands only where this one's probability is below it.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import count
from math import ceil, inf

import msgspec

from dsh_judgment._answers.kinds import Label

from .binomial import upper_tail

MISS_RATE = 0.1
"""The share of an answer's rows that may be decided as another answer."""
_RISK = 0.1
"""Miss rates are assured at 90% confidence. At 95%, a question of many options decides far less."""


class Judged(msgspec.Struct, gc=False):
    """A row that the judge answered."""

    label: Label
    pick: Label
    probabilities: Mapping[Label, float]

    def is_under(self, ceilings: Mapping[Label, float]) -> bool:
        return all(
            self.probabilities[each] < p for each, p in ceilings.items() if each != self.pick
        )


def find_ceilings(rows: Sequence[Judged], answers: Sequence[Label]) -> dict[Label, float]:
    """The ceiling of each answer that needs one."""
    found = {answer: _ceiling(rows, answer, len(answers)) for answer in answers}
    return {answer: ceiling for answer, ceiling in found.items() if ceiling < inf}


def _is_assured(missed: int, rows: int) -> bool:
    return upper_tail(rows - missed, rows, 1 - MISS_RATE) <= _RISK


ROWS_TO_ASSURE = next(rows for rows in count(2) if _is_assured(1, rows))
"""The fewest rows of an answer that assure its miss rate, with one of them missed.

One is allowed because a single mislabelled row would otherwise set the ceiling near 0.
"""


def _ceiling(rows: Sequence[Judged], answer: Label, answers: int) -> float:
    own = [row for row in rows if row.label == answer]
    missed = sorted(row.probabilities[answer] for row in own if row.pick != answer)
    if has_enough_rows := len(own) >= ROWS_TO_ASSURE:
        allowed = next(n for n in count(1) if not _is_assured(n + 1, len(own)))
    else:
        allowed = 1 if len(own) * MISS_RATE >= 1 else 0
    ceiling = missed[allowed] if allowed < len(missed) else inf
    if has_enough_rows:
        return ceiling
    # So few rows may not show how low this answer's probability can be. A new one is below all n
    # of them once in n + 1 times, so that share of the other rows is held back too, as a margin.
    # The answers that could stand in for one another divide the margin between them.
    others = sorted(row.probabilities[answer] for row in rows if row.pick != answer)
    margin = ceil(len(others) / (len(own) + 1) / max(1, answers - 1))
    kept = bisect_left(others, ceiling) - margin
    if kept <= 0:
        return 0.0 if others else inf
    # Rows that tie with the last one kept are kept too.
    return min(ceiling, next((p for p in others[kept:] if p > others[kept - 1]), inf))
