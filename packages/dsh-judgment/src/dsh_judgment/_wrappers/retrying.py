"""Asking again after a passing fault."""

import time
from math import ceil

from msgspec.structs import replace

from dsh_judgment._client.core import settings_of
from dsh_judgment_contract import AsyncJudge, Judge, JudgmentError, Result
from dsh_support.backoff import Backoff, retry
from dsh_support.drivers import Flow

from .base import Arguments, AsyncWrapper, J, Put, SyncWrapper, Wrapper, check_positive
from .bill import Bill

_PATIENCE_MS = 60_000


def is_passing(error: BaseException) -> bool:
    """Whether to ask again. Not after an invalid reply: that would favour lucky samples."""
    return (
        isinstance(error, JudgmentError)
        and error.retryable
        and error.code not in ("invalid-response", "quota-exceeded")
    )


class _Retrying(Wrapper[J]):
    def __init__(
        self, judge: J, *, attempts: int = 3, backoff_ms: int = 500, deadline_ms: int | None = None
    ) -> None:
        super().__init__(judge)
        check_positive(attempts=attempts, backoff_ms=backoff_ms)
        if deadline_ms is not None:
            check_positive(deadline_ms=deadline_ms)
        self._attempts = attempts
        self._backoff_ms = backoff_ms
        self._deadline_ms = deadline_ms

    def _answer(self, ask: Arguments) -> Flow[Result]:
        bill, allowed_ms = Bill(), self._deadline_ms or _PATIENCE_MS
        deadline = time.monotonic() + allowed_ms / 1000
        try:
            return (yield from self._attempt(ask, allowed_ms))
        except JudgmentError as error:
            if not is_passing(error):
                raise

            def again() -> Flow[Result]:
                left_ms = max(1, ceil((deadline - time.monotonic()) * 1000))
                return bill.pay_for(self._attempt(ask, left_ms))

            bill.add(error)
            backoff = Backoff(self._attempts, self._backoff_ms / 1000, deadline)
            return (yield from retry(error, again, backoff, is_passing))

    def _attempt(self, ask: Arguments, left_ms: int) -> Put:
        if self._deadline_ms and ask.is_well_formed():
            usual_ms = ask.timeout_ms
            if usual_ms is None and (client := self._client()):
                usual_ms = settings_of(client, ask.purpose, ask.connection).timeout_ms
            # A distant deadline must not lengthen the connection's own timeout.
            if usual_ms is None or left_ms < usual_ms:
                ask = replace(ask, timeout_ms=left_ms)
        return Put(ask, self.judge)


class Retrying(_Retrying[Judge], SyncWrapper):
    """Asks again after a rate limit, a timeout or an outage, and never after an invalid reply.

    The result, or the last error, has the usage of all attempts.

    Args:
        judge: The judge to ask.
        attempts: The most attempts, the first included.
        backoff_ms: The first pause. Pauses double up to 32 s, gain up to 25% of jitter, and are
            never shorter than the server's `Retry-After`.
        deadline_ms: A bound on all attempts and pauses together. Without it, no attempt starts
            after 60 s.

    Raises:
        ValueError: An option is not a number above 0.
    """


class AsyncRetrying(_Retrying[AsyncJudge], AsyncWrapper):
    """`Retrying` for asyncio."""
