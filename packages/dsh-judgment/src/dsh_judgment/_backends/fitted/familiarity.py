"""A sample of the rows' windows. A state far from all of them is unfamiliar."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from .arrays import Flags, Floats, steps

_BLOCK = 256
"""So many examples stay in the processor's cache while each window is compared with them."""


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

    def likenesses(self, vectors: Floats) -> Iterator[Floats]:
        """For each window, its likeness to every example."""
        blocks = [self.examples[step] for step in steps(len(self.examples), _BLOCK)]
        for step in steps(len(vectors), _BLOCK):
            # One product for each window, since a product of matrices would round by their sizes.
            columns = vectors[step, :, None]
            yield from np.concatenate([block @ columns for block in blocks], axis=1)[..., 0]

    def compare(self, likenesses: Iterator[Floats], count: int) -> tuple[Floats, Floats]:
        """Of the next `count` windows: the greatest likeness of each, and of each example.

        An example is compared only with the windows that are known.
        """
        by_window = np.empty(count, dtype=np.float32)
        by_example = np.full(len(self.examples), -1, dtype=np.float32)
        for index, likeness in enumerate(islice(likenesses, count)):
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
