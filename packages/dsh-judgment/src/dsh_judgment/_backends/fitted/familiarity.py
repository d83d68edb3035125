"""A sample of the rows' windows. A state far from all of them is unfamiliar."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .arrays import Flags, Floats, steps


class Familiarity(NamedTuple):
    examples: Floats
    window_floor: float
    """A window less alike than this says nothing that the heads know how to weigh."""
    state_floor: float
    """For the mean likeness of the other windows."""
    lone_floor: float
    """For the best window where most are unknown, since one of many passes by chance."""
    percentiles: Sequence[float] = ()
    """The rows' own likeness, from the lowest to the 25th percentile, for noticing a shift."""
    row_count: int = 0
    """How many different rows those were measured on."""

    def compare(self, vectors: Floats) -> tuple[Floats, Floats]:
        """Each window's greatest likeness, and each example's to a window that is known."""
        by_window = np.empty(len(vectors), dtype=np.float32)
        by_example = np.full(len(self.examples), -1, dtype=np.float32)
        blocks = [self.examples[step] for step in steps(len(self.examples))]
        for index, vector in enumerate(vectors):
            likeness = np.concatenate([block @ vector for block in blocks])
            by_window[index] = likeness.max()
            if by_window[index] >= self.window_floor:
                np.maximum(by_example, likeness, out=by_example)
        return by_window, by_example

    def known(self, nearest: Floats) -> Flags | None:
        """The windows to judge by, from each one's greatest likeness. None if unfamiliar."""
        known = nearest >= self.window_floor
        count = np.count_nonzero(known)
        if not count or nearest[known].sum() < self.state_floor * count:
            return None
        return known if 2 * count >= len(known) or nearest.max() >= self.lone_floor else None
