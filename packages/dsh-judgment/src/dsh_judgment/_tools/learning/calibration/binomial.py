"""Exact binomial tails and intervals."""

from math import exp, lgamma, log, log1p

RISK = 0.05
"""Every interval and assurance is at 95% confidence."""

_HALVINGS = 40


def upper_tail(hits: int, trials: int, chance: float) -> float:
    """The probability of `hits` or more, for a chance strictly between 0 and 1."""
    if hits <= 0:
        return 1.0
    if hits > trials:
        return 0.0
    if hits <= trials * chance:
        return 1 - _falling_tail(trials - hits + 1, trials, 1 - chance)
    return _falling_tail(hits, trials, chance)


def _falling_tail(hits: int, trials: int, chance: float) -> float:
    """Beyond the mean the terms only shrink, so the sum can stop when they no longer count."""
    ways = lgamma(trials + 1) - lgamma(hits + 1) - lgamma(trials - hits + 1)
    total = term = exp(ways + hits * log(chance) + (trials - hits) * log1p(-chance))
    odds = chance / (1 - chance)
    for count in range(hits, trials):
        term *= odds * (trials - count) / (count + 1)
        if total + term == total:
            break
        total += term
    return total


def interval(hits: int, trials: int) -> tuple[float, float]:
    """The two-sided Clopper-Pearson interval."""
    return _lower_limit(hits, trials), 1 - _lower_limit(trials - hits, trials)


def _lower_limit(hits: int, trials: int) -> float:
    if hits == 0:
        return 0.0
    low, high = 0.0, hits / trials
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        if upper_tail(hits, trials, middle) < RISK / 2:
            low = middle
        else:
            high = middle
    return low


def sign_test(wins: int, losses: int) -> float:
    """The two-sided p-value of McNemar's exact test."""
    return min(1.0, 2 * upper_tail(max(wins, losses), wins + losses, 0.5))
