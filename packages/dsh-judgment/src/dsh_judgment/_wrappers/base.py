"""What every wrapper has in common: it is a judge, and all but `ask` goes straight through."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, ExitStack
from contextvars import ContextVar
from functools import partial
from math import inf
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

import msgspec

from dsh_judgment._client.core import Core
from dsh_judgment._client.kinds import check_kind
from dsh_judgment_contract import (
    ApiVersion,
    AsyncJudge,
    Health,
    Judge,
    JudgmentError,
    Questions,
    Result,
    State,
    Status,
)
from dsh_support.accounts.attribution import in_force
from dsh_support.closing import AsyncClosing, Closing
from dsh_support.drivers import Flow, Invoke, Step, arun, run

from .flights import Event

J = TypeVar("J", bound=Judge | AsyncJudge)


class Arguments(msgspec.Struct, frozen=True):
    """What a caller passed to `ask`."""

    state: State
    questions: Questions
    purpose: str | None
    connection: str | None
    timeout_ms: int | None
    attribution: Mapping[str, str] | None

    def fingerprint(self, judge: Judge | AsyncJudge) -> str:
        return judge.fingerprint(
            self.state, self.questions, purpose=self.purpose, connection=self.connection
        )

    def is_well_formed(self) -> bool:
        """Wrappers pass a malformed ask straight on, so that the judge says what is wrong."""
        tags = self.attribution
        return (self.timeout_ms is None or _is_positive(self.timeout_ms)) and (
            tags is None
            or (
                isinstance(tags, Mapping)
                and all(isinstance(text, str) for pair in tags.items() for text in pair)
            )
        )


class Put(Step[Result]):
    """Puts an ask to a judge, which is sync under `run` and async under `arun`."""

    ask: Arguments
    judge: Judge | AsyncJudge

    def call(self) -> Any:
        ask = self.ask
        return self.judge.ask(
            ask.state,
            ask.questions,
            purpose=ask.purpose,
            connection=ask.connection,
            timeout_ms=ask.timeout_ms,
            attribution=ask.attribution,
        )

    def run(self) -> Any:
        if (send := bulk_send.get()) is None or isinstance(self.judge, Wrapper):
            return self.call()
        return run(send(self, threading.Event))

    def arun(self) -> Any:
        if (send := bulk_send.get()) is None or isinstance(self.judge, Wrapper):
            return self.call()
        return arun(send(self, asyncio.Event))


Send: TypeAlias = Callable[[Put, Callable[[], Event]], Flow[Result]]
bulk_send = ContextVar[Send | None]("bulk_send", default=None)
"""Set by a bulk run. It takes each ask that leaves the last wrapper, to pace and retry it."""


class NotSent(JudgmentError):
    """Raised in place of a request when its bulk run has stopped, or its connection is down.

    A caller that only shares the request may be no part of that run, and asks for itself.
    """

    down: JudgmentError | None = None


def _is_positive(number: Any) -> bool:
    return type(number) in (int, float) and 0 < number < inf


def check_positive(**options: float) -> None:
    for name, value in options.items():
        if not _is_positive(value):
            raise ValueError(f"{name} must be a finite number above 0, not {value!r}")


class Wrapper(Generic[J]):
    api_version: ApiVersion = 1
    _is_async: ClassVar[bool]

    def __init__(self, judge: J, *others: J) -> None:
        self.judge = judge
        self._judges = (judge, *others)
        name = type(self).__name__
        twin = name.removeprefix("Async") if self._is_async else f"Async{name}"
        for each in self._judges:
            check_kind(each, self._is_async, twin)

    def fingerprint(
        self,
        state: State,
        questions: Questions,
        *,
        purpose: str | None = None,
        connection: str | None = None,
    ) -> str:
        """Return this request's fingerprint, which comes from the wrapped judge or judges."""
        return self._fingerprint(Arguments(state, questions, purpose, connection, None, None))

    def status(self) -> Status:
        """Return the wrapped judge's status."""
        return self.judge.status()

    def _fingerprint(self, ask: Arguments) -> str:
        return ask.fingerprint(self.judge)

    def _client(self) -> Core | None:
        """The judge inside all wrappers, if it is one of ours."""
        if isinstance(self.judge, Wrapper):
            return self.judge._client()
        return self.judge if isinstance(self.judge, Core) else None

    def _new_event(self) -> Event:
        return asyncio.Event() if self._is_async else threading.Event()

    def _event_loop(self) -> object:
        """Tasks can share a flight only within one event loop."""
        return asyncio.get_running_loop() if self._is_async else None

    def _answer(self, ask: Arguments) -> Flow[Result]:
        raise NotImplementedError

    def _probe(self, purpose: str | None, connection: str | None) -> Flow[Health]:
        for judge in self._judges:
            health: Health = yield from Invoke(
                partial(judge.health, purpose=purpose, connection=connection)
            )
            if not health.ok:
                break
        return health

    def _release(self) -> None:
        """Close what the wrapper itself has opened."""


class SyncWrapper(Wrapper[Judge], Closing):
    _is_async = False

    def ask(
        self,
        state: State,
        questions: Questions,
        *,
        purpose: str | None = None,
        connection: str | None = None,
        timeout_ms: int | None = None,
        attribution: Mapping[str, str] | None = None,
    ) -> Result:
        """As `Judge.ask`."""
        ask = Arguments(state, questions, purpose, connection, timeout_ms, in_force(attribution))
        return run(self._answer(ask))

    def health(self, *, purpose: str | None = None, connection: str | None = None) -> Health:
        """One real probe, which is never repeated, cached or merged."""
        return run(self._probe(purpose, connection))

    def close(self) -> None:
        """Close this judge, and each wrapped one that can be closed."""
        self._release()
        with ExitStack() as stack:
            for judge in reversed(self._judges):
                if close := getattr(judge, "close", None):
                    stack.callback(close)


class AsyncWrapper(Wrapper[AsyncJudge], AsyncClosing):
    _is_async = True

    async def ask(
        self,
        state: State,
        questions: Questions,
        *,
        purpose: str | None = None,
        connection: str | None = None,
        timeout_ms: int | None = None,
        attribution: Mapping[str, str] | None = None,
    ) -> Result:
        """As `AsyncJudge.ask`."""
        ask = Arguments(state, questions, purpose, connection, timeout_ms, in_force(attribution))
        return await arun(self._answer(ask))

    async def health(self, *, purpose: str | None = None, connection: str | None = None) -> Health:
        """One real probe, which is never repeated, cached or merged."""
        return await arun(self._probe(purpose, connection))

    async def aclose(self) -> None:
        """Close this judge, and each wrapped one that can be closed."""
        self._release()
        async with AsyncExitStack() as stack:
            for judge in reversed(self._judges):
                if aclose := getattr(judge, "aclose", None):
                    stack.push_async_callback(aclose)
