"""The two ways to wait, with threads and with tasks, behind the same names.

A flow yields whatever such a method returns and is sent its value. With threads the work is done
by then; with tasks it is an awaitable.
"""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Generator
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

from dsh_judgment_contract import Result
from dsh_support.drivers import adrive, drive

T = TypeVar("T")
Flow: TypeAlias = Generator[Any, Any, T]


class Flight:
    """One request that several callers wait for.

    `lead` and `follow` return when it has landed, and tell exactly one caller that it pays.
    """

    def __init__(self, landed: threading.Event | asyncio.Event) -> None:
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


def _as_it_is(value: T) -> T:
    return value


class Threads:
    sleep = staticmethod(time.sleep)
    event = threading.Event

    def run(self, flow: Flow[T]) -> T:
        return drive(flow, _as_it_is)

    def scope(self) -> object:
        """Callers can share a flight only within one scope."""
        return None

    def block(self, function: Callable[..., T], *args: object) -> T:
        return function(*args)

    def wait(self, event: Any, timeout_s: float) -> None:
        event.wait(timeout_s)

    def lead(self, flight: Flight, work: Flow[Result], close: Callable[[], None]) -> bool:
        try:
            self.run(flight.fly(work))
        finally:
            close()
            flight.landed.set()
        return True

    def follow(self, flight: Any) -> bool:
        flight.landed.wait()
        return False


class Tasks:
    sleep = staticmethod(asyncio.sleep)
    event = asyncio.Event
    scope = staticmethod(asyncio.get_running_loop)

    async def run(self, flow: Flow[T]) -> T:
        return await adrive(flow, _as_it_is)

    def block(self, function: Callable[..., T], *args: object) -> Awaitable[T]:
        return asyncio.to_thread(function, *args)

    async def wait(self, event: Any, timeout_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await event.wait()

    async def lead(self, flight: Flight, work: Flow[Result], close: Callable[[], None]) -> bool:
        def land(_: object) -> None:
            close()
            flight.landed.set()

        # In a task of its own, the request outlives a leader that is cancelled.
        flight.task = asyncio.create_task(self.run(flight.fly(work)))
        flight.task.add_done_callback(land)
        return await self.follow(flight)

    async def follow(self, flight: Any) -> bool:
        flight.waiting += 1
        try:
            await flight.landed.wait()
        except asyncio.CancelledError:
            flight.waiting -= 1
            if not flight.waiting:
                flight.task.cancel()
                await asyncio.wait([flight.task])
            raise
        pays, flight.paid = not flight.paid, True
        return pays
