"""How well a scorer tells better answers from worse ones. Arithmetic only."""

from collections import defaultdict
from collections.abc import Sequence
from math import sqrt

import msgspec

_Z = 1.96


class ScoredPair(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    line: int
    source: str | None
    good_score: int | None
    bad_score: int | None
    good_chars: int
    bad_chars: int


class Ranking(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    pairs: int
    wins: int
    ties: int
    losses: int
    unscored: int
    win_rate: float
    accuracy: float
    """Wins, with half a point for a tie or an unscored pair, as a coin would earn."""
    interval: tuple[float, float]
    """The 95% Wilson interval of `accuracy`."""
    shorter_baseline: float
    """The accuracy of always choosing the shorter answer."""


class PassRate(msgspec.Struct, frozen=True):
    """The share of scored answers that reach a threshold. None if none was scored."""

    threshold: int
    good: float | None
    bad: float | None


def rank(pairs: Sequence[ScoredPair]) -> Ranking:
    margins = [
        pair.good_score - pair.bad_score
        for pair in pairs
        if pair.good_score is not None and pair.bad_score is not None
    ]
    wins, losses = sum(margin > 0 for margin in margins), sum(margin < 0 for margin in margins)
    shorter = sum(pair.good_chars < pair.bad_chars for pair in pairs)
    longer = sum(pair.good_chars > pair.bad_chars for pair in pairs)
    accuracy = _with_draws_halved(wins, losses, len(pairs))
    return Ranking(
        pairs=len(pairs),
        wins=wins,
        ties=len(margins) - wins - losses,
        losses=losses,
        unscored=len(pairs) - len(margins),
        win_rate=wins / len(pairs),
        accuracy=accuracy,
        interval=_wilson(accuracy, len(pairs)),
        shorter_baseline=_with_draws_halved(shorter, longer, len(pairs)),
    )


def rank_by_source(pairs: Sequence[ScoredPair]) -> dict[str, Ranking]:
    """A ranking for each source, which is the text before any `#`."""
    groups: dict[str, list[ScoredPair]] = defaultdict(list)
    for pair in pairs:
        if pair.source:
            groups[pair.source.partition("#")[0]].append(pair)
    return {source: rank(group) for source, group in groups.items()}


def pass_rate(pairs: Sequence[ScoredPair], threshold: int) -> PassRate:
    def share(scores: list[int | None]) -> float | None:
        known = [score for score in scores if score is not None]
        return sum(score >= threshold for score in known) / len(known) if known else None

    good, bad = [pair.good_score for pair in pairs], [pair.bad_score for pair in pairs]
    return PassRate(threshold, share(good), share(bad))


def _with_draws_halved(wins: int, losses: int, total: int) -> float:
    return (wins + (total - wins - losses) / 2) / total


def _wilson(rate: float, count: int) -> tuple[float, float]:
    centre = rate + _Z**2 / (2 * count)
    spread = _Z * sqrt(rate * (1 - rate) / count + _Z**2 / (4 * count**2))
    scale = 1 + _Z**2 / count
    return max(0.0, (centre - spread) / scale), min(1.0, (centre + spread) / scale)
