"""A sample of the rows' windows. A state far from all of them is unfamiliar."""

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

    def compare(self, vectors: Floats) -> tuple[Floats, Floats]:
        """Each window's greatest likeness, and each example's to a window that is known."""
        by_window = np.empty(len(vectors), dtype=np.float32)
        by_example = np.full(len(self.examples), -1, dtype=np.float32)
        for step in steps(len(vectors)):
            # Not `@`, whose threads would spin on the other cores between calls.
            likeness = np.einsum("wd,ed->we", vectors[step], self.examples)
            by_window[step] = likeness.max(axis=1)
            known = likeness[by_window[step] >= self.window_floor]
            by_example = np.maximum(by_example, known.max(axis=0, initial=-1))
        return by_window, by_example

    def known(self, nearest: Floats) -> Flags | None:
        """The windows to judge by, from each one's greatest likeness. None if unfamiliar."""
        known = nearest >= self.window_floor
        if not known.any() or nearest[known].mean() < self.state_floor:
            return None
        return known if known.mean() >= 0.5 or nearest.max() >= self.lone_floor else None
