"""Trying again after a failure, with pauses that double."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

import msgspec

from .drivers import Flow, Pause

T = TypeVar("T")

_LONGEST_DOUBLING_S = 32
_JITTER = 0.25


class Backoff(msgspec.Struct):
    """An allowance of attempts, the first included, which the failures of one call use up."""

    attempts: int
    first_pause_s: float
    deadline: float
    """On the monotonic clock. No attempt starts after it."""
    as_asked: bool = False
    """Whether an error's `retry_after_ms` is the pause itself, and not just its least length."""
    failures: int = 0

    def pause_s(self, error: BaseException) -> float:
        asked_ms: int | None = getattr(error, "retry_after_ms", None)
        if self.as_asked and asked_ms is not None:
            return asked_ms / 1000
        doubled_s = self.first_pause_s * 2.0 ** min(self.failures - 1, 64)
        least_s = max((asked_ms or 0) / 1000, min(doubled_s, _LONGEST_DOUBLING_S))
        return least_s * random.uniform(1, 1 + _JITTER)

    def allows(self, pause_s: float) -> bool:
        return self.failures < self.attempts and time.monotonic() + pause_s < self.deadline


def retry(
    failure: BaseException,
    attempt: Callable[[], Flow[T]],
    backoff: Backoff,
    is_passing: Callable[[BaseException], bool],
) -> Flow[T]:
    """Repeat an attempt that has ended in `failure`, and raise the last error if none succeeds.

    The caller makes the first attempt, so that a success never pays for tenacity.
    """
    import tenacity  # Slow to import, which a hook would pay for at every turn.

    pauses: list[float] = []

    def draws_on_allowance(error: BaseException) -> bool:
        nonlocal failure
        failure = error
        backoff.failures += 1
        return is_passing(error)

    for trial in tenacity.Retrying(
        retry=tenacity.retry_if_exception(draws_on_allowance),
        wait=lambda _: backoff.pause_s(failure),
        stop=lambda state: not backoff.allows(state.upcoming_sleep),
        sleep=pauses.append,  # A flow must not block, so the pause is taken as a step.
        reraise=True,
    ):
        if pauses:
            yield from Pause(pauses.pop())
            if not backoff.allows(0):  # The pause ended late.
                break
        with trial:
            if trial.retry_state.attempt_number == 1:
                raise failure
            return (yield from attempt())
    raise failure
