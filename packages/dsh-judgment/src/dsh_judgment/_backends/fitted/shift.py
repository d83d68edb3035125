"""Noticing that a judge's traffic has moved away from its rows, with no labels and no text.

There are two CUSUM tests. Each adds up what the states score above an allowance, and reports a
shift when that sum reaches a limit.

- Unfamiliar states. A state scores 1 if it is less familiar than every row, and that falls evenly
  to 0 at the rows' 25th percentile. States like the rows score 1/8 on average.
- A new subject. A state below that percentile scores 1 if it is clearly nearer to a recent state
  than to any example. About one in 50 states like the rows does.

Both allowances leave room for traffic on the same subjects from other writers.
"""

import logging
import threading
from collections import deque

import numpy as np

from dsh_support.forks import reset_after_fork

from .arrays import Floats
from .familiarity import Familiarity

_ALLOWANCES = 0.24, 0.055
_LIMIT = 13
_CLEARLY, _SAME = 0.03, 0.99
_EXAMPLES_FOR_EACH_RECENT = 16
_REMEMBERED = 64

_log = logging.getLogger("dsh_judgment")


class ShiftDetector:
    """Watches the states that one loaded judge is asked about. Safe across threads and forks."""

    def __init__(self, name: str, familiarity: Familiarity) -> None:
        self._name = name
        self._percentiles = np.array(familiarity.percentiles)
        self._scores = np.linspace(1, 0, len(self._percentiles))
        # Percentiles from few rows are rough, so the allowance grows by two standard errors.
        self._allowances = np.add(_ALLOWANCES, [0.5 / familiarity.row_count**0.5, 0])
        self._seen = deque[float](maxlen=_REMEMBERED)
        examples, width = familiarity.examples.shape
        self._recent = np.zeros((examples // _EXAMPLES_FOR_EACH_RECENT + 1, width), np.float32)
        self._count = 0
        self._sums = np.zeros(2)
        self._is_shifted = self._has_warned = False
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()

    def observe(self, vectors: Floats, nearest: Floats) -> bool:
        """Count one state, by its windows, and tell whether the traffic is now shifted."""
        likeness, middle = float(nearest.sum()) / len(nearest), len(nearest) // 2
        with self._lock:
            # The same likeness means the same state, and asking it again is no further evidence.
            if likeness not in self._seen:
                self._seen.append(likeness)
                score = np.interp(likeness, self._percentiles, self._scores)
                is_new_subject = score > 0 and (
                    nearest[middle] + _CLEARLY < (self._recent @ vectors[middle]).max() < _SAME
                )
                self._recent[self._count % len(self._recent)] = vectors[middle]
                self._count += 1
                # The cap lets a sum fall back to 0 soon after the traffic has returned.
                sums = self._sums + np.array([score, is_new_subject]) - self._allowances
                self._sums = sums.clip(0, _LIMIT)
                if (highest := float(self._sums.max())) in (0, _LIMIT):
                    self._is_shifted = highest == _LIMIT
            is_shifted = self._is_shifted
            is_news = is_shifted and not self._has_warned
            self._has_warned |= is_shifted
        if is_news:
            _log.warning(
                "The states that %s is asked about have shifted away from the rows that it was "
                "fitted on, so its thresholds may no longer hold. Label some recent states with "
                "`dsh-judgment pick`, and fit again.",
                self._name,
            )
        return is_shifted
