"""How many requests may be open, and how soon the next may start. Times are given, in seconds.

The number of slots grows by one for each prompt answer, and shrinks when the server queues or times
out. After a 429, starts are also spaced a little above the rate at which requests were lately
admitted: a limit on the rate can be reached with one slot, and halving on each 429 would leave a
quarter of it unused.
"""

from math import exp, inf, sqrt

FIRST_SLOTS = 8
_MEMORY_S = 1.0
_SLOWEST_RATE = 2.0
_HEADROOM = 1.5
_QUIET_S = 1.5
_FORGOTTEN_S = 20.0
# Timers wake late, so a start may be backdated by this much to keep up the rate.
_SLACK_S = 0.05
_IDLE_S = 0.25
_QUEUEING_S = 2.0
_QUEUEING_FACTOR = 4
_NEAR_S = 0.03
_NEAR_SLOTS = 12
_MOST_RATE = 3000
"""About as many requests as one process can make in a second."""


class Pace:
    def __init__(self, most_slots: int, allowed_s: float = 0, *, steady: bool = False) -> None:
        """`steady` keeps every slot open, for a judge that is faster with more asks at once."""
        self.slots = most_slots if steady else min(FIRST_SLOTS, most_slots)
        self._steady = steady
        self._most_slots = most_slots
        self._fastest_s = self._turn_s = inf
        """The quickest answer, and the least time between two, which is long if requests queue."""
        self._allowed_s, self._timeout_s = allowed_s, 0.0
        """How long a request may take: as it is set, and as found once one has timed out."""
        self._admitted = 0.0
        """A count that fades over `_MEMORY_S`, as it stood at `_counted_at`."""
        self._limit_found = False
        """Whether a spaced request was refused. The first 429 may be due to a mere burst."""
        self._began_at = self._paced_since = inf
        self._counted_at = self._started_at = self._limited_at = -inf
        self._answered_at = self._halved_at = -inf

    def wait_s(self, now: float) -> float:
        return max(0.0, self._started_at + self._gap_s(now) - now)

    def start(self, now: float) -> None:
        self._began_at = min(self._began_at, now)
        # Time in which every row was pausing says nothing about what the server would admit.
        if _IDLE_S < (idle_s := now - self._started_at - self._gap_s(now)) < inf:
            self._counted_at = min(now, self._counted_at + idle_s)
            self._limited_at = min(now, self._limited_at + idle_s)
        self._started_at = min(now, max(self._started_at + self._gap_s(now), now - _SLACK_S))

    def admitted(self, now: float, took_s: float, *, answered: bool, growth: float = 1) -> None:
        """`growth` is the factor by which the slots have grown since the request was sent."""
        self._admitted, self._counted_at = self._count(now) + 1, now
        if answered and not self._steady:
            self._fastest_s = min(self._fastest_s, took_s)
            self._turn_s = min(self._turn_s, took_s, now - self._answered_at)
            self._answered_at = now
            usual_s, limit_s = 1.5 * self._fastest_s, self._timeout_s or self._allowed_s
            queueing = took_s > max(_QUEUEING_S, _QUEUEING_FACTOR * self._fastest_s)
            # With a short timeout, a queue makes requests time out before it is that long.
            queueing |= max(0.75 * self._timeout_s, usual_s) < took_s < self._timeout_s
            queueing |= took_s < self._timeout_s < (self.slots + 1) * self._turn_s
            # A near server is kept busy by a few slots. More would only add to an outage's waste.
            spare = took_s < _NEAR_S and self.slots > _NEAR_SLOTS + _MOST_RATE * self._fastest_s
            # Any queue has grown with the slots, and must stay well short of the timeout.
            full = took_s < limit_s and took_s * growth > max(limit_s / 2, usual_s)
            step = -1 if queueing or spare else 0 if full else 1
            self.slots = max(1, min(self.slots + step, self._most_slots))

    def refund(self, now: float) -> None:
        """A start sent nothing after all, as when the state was not valid."""
        self._started_at -= self._gap_s(now)

    def limited(self, now: float, took_s: float) -> None:
        self._paced_since = min(self._paced_since, now)
        self._limit_found |= now - took_s > self._paced_since + _IDLE_S
        self._limited_at = now

    def timed_out(self, now: float, took_s: float) -> None:
        self._timeout_s = max(self._timeout_s, took_s)
        if self._turn_s < inf:  # The server may yet work on the request, so the next must wait.
            self._started_at = max(self._started_at, now) + self._turn_s
        # One overload times out many requests, and must halve the slots only once.
        if now - took_s > self._halved_at:
            self.slots, self._halved_at = max(1, self.slots // 2), now
            self._steady = False

    def widen(self, slots: int) -> None:
        self.slots = min(max(self.slots, slots), self._most_slots)

    def _count(self, now: float) -> float:
        return self._admitted * exp((self._counted_at - now) / _MEMORY_S)

    def _gap_s(self, now: float) -> float:
        quiet_s = now - self._limited_at
        if quiet_s > _FORGOTTEN_S:
            return 0.0
        span_s = _MEMORY_S * (1 - exp((self._began_at - now) / _MEMORY_S))
        rate = self._count(now) / max(span_s, 0.001)
        # A square root keeps a run moving even if a fixed share of its requests is refused.
        headroom = max(_HEADROOM * sqrt(rate), _SLOWEST_RATE) * 2 ** max(0.0, quiet_s - _QUIET_S)
        return 1 / (rate + headroom + (0 if self._limit_found else 2 * rate))
