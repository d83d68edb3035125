"""Asking again after a passing fault."""

import time
from math import ceil

from msgspec.structs import replace

from dsh_judgment._client.core import settings_of
from dsh_judgment_contract import AsyncJudge, Judge, JudgmentError, Result

from .backoff import Backoff, is_passing
from .base import Ask, AsyncWrapper, J, SyncWrapper, Wrapper, check_positive
from .waiting import Flow

_PATIENCE_MS = 60_000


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

    def _answer(self, ask: Ask) -> Flow[Result]:
        started = time.monotonic()
        budget_ms, attempt = self._deadline_ms, ask
        if budget_ms and ask.is_well_formed():
            attempt = self._within(ask, budget_ms)
        deadline = started + (budget_ms or _PATIENCE_MS) / 1000
        backoff = None
        while True:
            try:
                result: Result = yield attempt.put_to(self.judge)
            except JudgmentError as error:
                if not is_passing(error):
                    raise
                backoff = backoff or Backoff(self._attempts, self._backoff_ms / 1000, deadline)
                if (pause_s := backoff.pause_after(error)) is None:
                    raise
                yield self._io.sleep(pause_s)
                if (left_ms := ceil((deadline - time.monotonic()) * 1000)) <= 0:
                    raise
                if budget_ms:
                    attempt = self._within(ask, left_ms)
            else:
                return result

    def _within(self, ask: Ask, left_ms: int) -> Ask:
        """A distant deadline must not lengthen the connection's own timeout."""
        usual_ms = ask.timeout_ms
        if usual_ms is None and (client := self._client()):
            usual_ms = settings_of(client, ask.purpose, ask.connection).timeout_ms
        return ask if usual_ms and usual_ms <= left_ms else replace(ask, timeout_ms=left_ms)


class Retrying(_Retrying[Judge], SyncWrapper):
    """Asks again after a rate limit, a timeout or an outage, and never after an invalid reply.

    `attempts` includes the first. Pauses start at `backoff_ms` and double, with jitter, and are
    never shorter than the server asks. A call's `timeout_ms` bounds each attempt, and `deadline_ms`
    all attempts and pauses together; without it, none starts after 60 s. The last error is raised.
    """


class AsyncRetrying(_Retrying[AsyncJudge], AsyncWrapper):
    """`Retrying` for asyncio."""
