"""How often one request of a bulk run is sent again, and after what pause."""

import time

from dsh_judgment._wrappers.retrying import is_passing
from dsh_judgment_contract import JudgmentError
from dsh_support.backoff import Backoff

from .breaker import Breaker

FIRST_PAUSE_S = 0.5
_PATIENCE_S = 600


class Retries:
    """Rate limits have an allowance of their own, apart from timeouts and outages."""

    def __init__(self, attempts: int, breaker: Breaker) -> None:
        self._attempts = attempts
        self._breaker = breaker
        self._faults: Backoff | None = None
        self._limits: Backoff | None = None
        self._healthy_at = breaker.healthy_at

    def pause_s(self, error: JudgmentError) -> float | None:
        """The pause before the next attempt, or None if there is no other."""
        if not is_passing(error):
            return None
        deadline = time.monotonic() + _PATIENCE_S
        # While other requests get through, a 429 is due to the pace, so its count starts again.
        if self._healthy_at != self._breaker.healthy_at:
            self._limits, self._healthy_at = None, self._breaker.healthy_at
        if error.code == "rate-limited":
            # By default the pauses add up to over a minute, and outlast a limit counted by minutes.
            fresh = Backoff(2 * self._attempts + 2, FIRST_PAUSE_S / 4, deadline)
            allowance = self._limits = self._limits or fresh
        else:
            fresh = Backoff(self._attempts, FIRST_PAUSE_S, deadline)
            allowance = self._faults = self._faults or fresh
        allowance.failures += 1
        pause_s = allowance.pause_s(error)
        return pause_s if allowance.allows(pause_s) else None
