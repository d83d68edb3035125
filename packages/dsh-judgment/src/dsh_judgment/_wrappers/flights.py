"""One request that several callers wait for, with threads or with tasks."""

import asyncio
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, Generic, TypeAlias, TypeVar

from dsh_judgment_contract import Result
from dsh_support.drivers import Flow, Step, arun, run
from dsh_support.forks import reset_after_fork

Event: TypeAlias = threading.Event | asyncio.Event


class Flight:
    def __init__(self, landed: Event) -> None:
        self.landed = landed
        self.outcome: Result | Exception | None = None
        """Stays None if the request was interrupted, and each caller then asks again."""
        self.task: asyncio.Task[None] | None = None
        self.waiting = 0
        self.paid = False

    def fly(self, work: Flow[Result]) -> Flow[None]:
        try:
            self.outcome = yield from work
        except Exception as error:
            self.outcome = error


F = TypeVar("F", bound=Flight)


class Flights(Generic[F]):
    """The flights that a caller can still join. A pickled or forked copy starts with none."""

    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.open: dict[Hashable, F] = {}

    def close(self, key: Hashable, flight: F) -> None:
        with self.lock:
            if self.open.get(key) is flight:
                del self.open[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


class Follow(Step[bool]):
    """Waits for a flight to land, and tells exactly one of its callers that it pays."""

    flight: Flight

    def run(self) -> bool:
        self.flight.landed.wait()
        return False

    async def arun(self) -> bool:
        flight = self.flight
        assert isinstance(flight.landed, asyncio.Event)
        flight.waiting += 1
        try:
            await flight.landed.wait()
        except asyncio.CancelledError:
            flight.waiting -= 1
            if flight.task and not flight.waiting:
                flight.task.cancel()
                await asyncio.wait([flight.task])
            raise
        pays, flight.paid = not flight.paid, True
        return pays


class Lead(Follow):
    """Also does the flight's work, and calls `close` before any caller wakes."""

    work: Flow[Result]
    close: Callable[[], None]

    def run(self) -> bool:
        try:
            run(self.flight.fly(self.work))
        finally:
            self._land()
        return True

    async def arun(self) -> bool:
        # In a task of its own, the request outlives a leader that is cancelled.
        self.flight.task = asyncio.create_task(arun(self.flight.fly(self.work)))
        self.flight.task.add_done_callback(self._land)
        return await super().arun()

    def _land(self, _: object = None) -> None:
        self.close()
        self.flight.landed.set()


class WaitFor(Step[None]):
    """Ends when the event is set or the time is up."""

    event: Event
    timeout_s: float

    def run(self) -> None:
        assert isinstance(self.event, threading.Event)
        self.event.wait(self.timeout_s)

    async def arun(self) -> None:
        assert isinstance(self.event, asyncio.Event)
        with suppress(TimeoutError):
            async with asyncio.timeout(self.timeout_s):
                await self.event.wait()
