"""A circuit breaker for one connection. It does no I/O, and times are given, in seconds.

An error does not say whose fault it is: a 403 may be a revoked key, or a firewall that dislikes one
row. So after a run of failures the circuit opens, and a probe asks about a harmless state. If the
probe is answered, the circuit closes. If not, the connection is down.
"""

from math import inf
from typing import Literal

from dsh_judgment._errors import failure
from dsh_judgment._wrappers.bill import reports_a_charge
from dsh_judgment_contract import JudgmentError

FAILURES_TO_OPEN = 12
_MOST_REJECTED = 200
"""Paid replies in a row. Probes may pass while no row can, which must not cost without end."""
_REST_S = 30
"""Between probes of a connection that is down, in a run that can go on without it."""


class Breaker:
    def __init__(self) -> None:
        self.state: Literal["closed", "open", "half-open"] = "closed"
        self.probe_at = -inf
        self.down: JudgmentError | None = None
        """Why requests are refused, once the last attempt at a probe has failed."""
        self.healthy_at = -inf
        """When the latest answered request was sent. `monotonic` is too coarse on Windows."""
        self._closed_at = -inf
        self._failures = self._probes_passed = self._rejected = 0
        """Since the last answer. A rejected reply is one that was paid for."""
        self._last_rejected = ""

    @property
    def only_probes_pass(self) -> bool:
        """Whether the run is in a block of bad rows, for which retries would be wasted."""
        return self._probes_passed > 1

    def answered(self, sent_at: float) -> None:
        self.healthy_at = max(self.healthy_at, sent_at)
        self._failures = self._probes_passed = self._rejected = 0

    def failed(self, error: JudgmentError, sent_at: float) -> None:
        if error.phase == "validate-response" and reports_a_charge(error):
            self._rejected, self._last_rejected = self._rejected + 1, str(error)
        # The last probe has already spoken for the requests that were sent before it.
        if self.state == "closed" and sent_at >= self._closed_at:
            self._failures += 1
            if self._failures >= FAILURES_TO_OPEN:
                self.state = "open"

    def probe_passed(self, sent_at: float) -> None:
        self.state, self.down, self._failures = "closed", None, 0
        self.healthy_at = self._closed_at = sent_at
        self._probes_passed += 1
        if self._rejected >= _MOST_REJECTED:
            self._rejected = 0
            reason = f"{_MOST_REJECTED} replies in a row were paid for and rejected"
            message = f"{reason}: {self._last_rejected}"
            self.probe_failed(failure("invalid-response", "validate-response", message), sent_at)

    def probe_failed(self, error: JudgmentError, now: float, pause_s: float | None = None) -> None:
        """`pause_s` is the pause before the probe's next attempt, or None if it has no other."""
        self.state = "open"
        self.down = error if pause_s is None else None
        self.probe_at = now + (_REST_S if pause_s is None else pause_s)

    def refuses(self, now: float) -> bool:
        return self.down is not None and (self.state == "half-open" or now < self.probe_at)
