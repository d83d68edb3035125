"""Adding events up, in memory that does not grow with their number."""

from bisect import bisect
from collections import defaultdict
from math import ceil
from typing import Any, Generic, Self, TypeVar

E = TypeVar("E")

_DECADES = [10.0**power for power in range(9)]
_SCALES = [10.0 ** (3 - power) for power in range(10)]


class Sums:
    """Numbers, tables of counts and other `Sums`, which can all be added to another's."""

    def merge(self, other: Self) -> None:
        for name, theirs in vars(other).items():
            ours = getattr(self, name)
            if isinstance(theirs, Sums):
                ours.merge(theirs)
            elif isinstance(theirs, dict):
                for key, count in theirs.items():
                    ours[key] += count
            elif theirs is not None:
                setattr(self, name, (ours or 0) + theirs)


class Tally(Sums, Generic[E]):
    """The figures of one group in a report."""

    def add(self, entry: E) -> None:
        raise NotImplementedError

    def document(self) -> dict[str, Any]:
        raise NotImplementedError


class Spending(Sums):
    """Tokens and dollars: the sum of what is known, and how many items were not."""

    def __init__(self) -> None:
        self.count = self.unknown_usage = self.unknown_cost = 0
        self.input_tokens: int | None = None
        self.output_tokens: int | None = None
        self.cost_usd: float | None = None

    def add(
        self, tokens_in: int | None, tokens_out: int | None, cost: float | None, is_whole: bool
    ) -> None:
        self.count += 1
        if not is_whole:
            self.unknown_usage += 1
        if tokens_in is not None:
            self.input_tokens = (self.input_tokens or 0) + tokens_in
        if tokens_out is not None:
            self.output_tokens = (self.output_tokens or 0) + tokens_out
        if cost is None:
            self.unknown_cost += 1
        else:
            self.cost_usd = (self.cost_usd or 0) + cost

    def document(self, count: str, unknown: str) -> dict[str, Any]:
        """`count` is the key for the number of items, and `unknown` begins those for the gaps."""
        return {
            count: self.count,
            "inputTokens": self.input_tokens,
            "outputTokens": self.output_tokens,
            "costUsd": None if self.cost_usd is None else round(self.cost_usd, 12),
            f"{unknown}Usage": self.unknown_usage,
            f"{unknown}Cost": self.unknown_cost,
        }


class Durations(Sums):
    def __init__(self) -> None:
        self._counts: defaultdict[float, int] = defaultdict(int)

    def add(self, milliseconds: float) -> None:
        # Three significant digits keep the histogram small. Formatting would take thrice as long.
        scale = _SCALES[bisect(_DECADES, milliseconds)]
        self._counts[round(milliseconds * scale) / scale] += 1

    def percentile(self, percent: int) -> float | None:
        """By nearest rank."""
        rank = ceil(sum(self._counts.values()) * percent / 100)
        for milliseconds in sorted(self._counts):
            rank -= self._counts[milliseconds]
            if rank <= 0:
                return float(f"{milliseconds:.3g}")
        return None

    def document(self) -> dict[str, float | None]:
        return {f"p{percent}": self.percentile(percent) for percent in (50, 95, 99)}
