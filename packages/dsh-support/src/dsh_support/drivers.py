"""Running logic that is written once, as a generator, from sync and from async code.

A flow does no I/O. It waits with `value = yield from step`, and `run` or `arun` takes the step.
Whatever goes wrong, cancellation included, is raised in the flow at that place.
"""

import contextvars
import threading
import time
from collections.abc import Awaitable, Callable, Generator
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, cast

import msgspec

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")
Flow: TypeAlias = Generator["Step[Any]", Any, T]


class Step(msgspec.Struct, Generic[T]):
    """One wait, which gives a `T`. It knows how to block and how to be awaited."""

    def run(self) -> T:
        raise NotImplementedError

    def arun(self) -> Awaitable[T]:
        raise NotImplementedError

    def __iter__(self) -> Flow[T]:
        value: T = yield self
        return value


class Invoke(Step[T]):
    """A call to a function that is sync under `run` and async under `arun`."""

    function: Callable[[], Awaitable[T] | T]

    def run(self) -> T:
        return cast("T", self.function())

    def arun(self) -> Awaitable[T]:
        return cast("Awaitable[T]", self.function())


class Pause(Step[None]):
    seconds: float

    def run(self) -> None:
        time.sleep(self.seconds)

    def arun(self) -> Awaitable[None]:
        import asyncio  # Slow to import, and sync programs never need it.

        return asyncio.sleep(self.seconds)


def run(flow: Flow[T]) -> T:
    try:
        step = next(flow)
        while True:
            try:
                value = step.run()
            except BaseException as error:
                step = flow.throw(error)
            else:
                step = flow.send(value)
    except StopIteration as end:
        result: T = end.value
        return result


async def arun(flow: Flow[T]) -> T:
    try:
        step = next(flow)
        while True:
            try:
                value = await step.arun()
            except BaseException as error:
                step = flow.throw(error)
            else:
                step = flow.send(value)
    except StopIteration as end:
        result: T = end.value
        return result


def call_within(timeout_s: float, function: Callable[[], T]) -> T:
    """Call a function that cannot be interrupted, and raise `TimeoutError` if it takes too long."""
    return start_in_thread(function).result(max(timeout_s, 0))


def start_in_thread(function: Callable[[], T]) -> "Future[T]":
    """Start a call in a daemon thread, which does not keep the process alive if it hangs."""
    from concurrent.futures import Future

    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def call() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(call,), daemon=True).start()
    return outcome
