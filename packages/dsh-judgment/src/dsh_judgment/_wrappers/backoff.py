"""Which failures are worth another attempt, and how long to pause before it."""

import random
import time

import tenacity

from dsh_judgment_contract import JudgmentError

_LONGEST_BACKOFF_S = 32
_JITTER = 0.25


def is_passing(error: BaseException) -> bool:
    """Asking again after an invalid reply would pick the sample that happens to pass."""
    return (
        isinstance(error, JudgmentError)
        and error.retryable
        and error.code not in ("invalid-response", "quota-exceeded")
    )


class Backoff:
    """The pauses of one call. Made at its first failure, so that a success costs nothing."""

    def __init__(self, attempts: int, first_s: float, deadline: float) -> None:
        """`deadline` is on the monotonic clock."""
        doubling = tenacity.wait_exponential(first_s, _LONGEST_BACKOFF_S)
        self._pauses: list[float] = []

        def pause_s(state: tenacity.RetryCallState) -> float:
            error = state.outcome and state.outcome.exception()
            asked_s = (getattr(error, "retry_after_ms", None) or 0) / 1000
            return max(asked_s, doubling(state)) * random.uniform(1, 1 + _JITTER)

        def is_spent(state: tenacity.RetryCallState) -> bool:
            too_late = time.monotonic() + state.upcoming_sleep >= deadline
            return too_late or state.attempt_number >= attempts

        retry = tenacity.retry_if_exception(is_passing)
        self._attempts = iter(tenacity.Retrying(self._pauses.append, is_spent, pause_s, retry))
        self._attempt = next(self._attempts)

    def pause_after(self, error: JudgmentError) -> float | None:
        """The seconds to wait before the next attempt, or None if there is to be none."""
        self._attempt.retry_state.set_exception((type(error), error, None))
        try:
            self._attempt = next(self._attempts)
        except (JudgmentError, tenacity.RetryError):
            return None
        return self._pauses.pop()
