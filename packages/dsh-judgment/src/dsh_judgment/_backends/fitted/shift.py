"""Noticing that a judge's traffic has moved away from its rows, with no labels and no text.

This is a CUSUM test. A state scores 1 if it is less familiar than every row, and that falls evenly
to 0 at the rows' 25th percentile. So states like the rows score 1/8 on average. The test adds up
what each state scores above an allowance, and reports a shift when the sum reaches a limit.
"""

import logging
import threading
from collections import deque

import numpy as np

from dsh_support.forks import reset_after_fork

from .familiarity import Familiarity

_ALLOWANCE = 1 / 8 + 0.05
_LIMIT = 13
_REMEMBERED = 64

_log = logging.getLogger("dsh_judgment")


class ShiftDetector:
    """Watches the states that one loaded judge is asked about. Safe across threads and forks."""

    def __init__(self, name: str, familiarity: Familiarity) -> None:
        self._name = name
        self._percentiles = np.array(familiarity.percentiles)
        self._scores = np.linspace(1, 0, len(self._percentiles))
        # Percentiles from few rows are rough, so the allowance grows by two standard errors.
        self._allowance = _ALLOWANCE + 0.5 / familiarity.row_count**0.5
        self._recent = deque[float](maxlen=_REMEMBERED)
        self._sum = 0.0
        self._is_shifted = self._has_warned = False
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()

    def observe(self, likeness: float) -> bool:
        """Count one state, and tell whether the traffic is now shifted."""
        score = float(np.interp(likeness, self._percentiles, self._scores))
        with self._lock:
            # The same likeness means the same state, and asking it again is no further evidence.
            if likeness not in self._recent:
                self._recent.append(likeness)
                # The cap lets the sum fall back to 0 soon after the traffic has returned.
                self._sum = min(max(self._sum + score - self._allowance, 0), _LIMIT)
                if self._sum in (0, _LIMIT):
                    self._is_shifted = self._sum == _LIMIT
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
