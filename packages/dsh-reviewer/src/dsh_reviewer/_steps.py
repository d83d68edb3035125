"""The waiting that the flows ask for. Each step knows how to block and how to be awaited."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Generator
from operator import methodcaller
from typing import Any, Protocol, TypeAlias, TypeVar

import msgspec

from dsh_support.drivers import adrive, call_within, drive, start_in_thread

T = TypeVar("T")


class Step(Protocol):
    def run(self) -> Any: ...
    async def arun(self) -> Any: ...


Flow: TypeAlias = Generator[Step, Any, T]

_RUN, _ARUN = methodcaller("run"), methodcaller("arun")


def run(flow: Flow[T]) -> T:
    return drive(flow, _RUN)


async def arun(flow: Flow[T]) -> T:
    return await adrive(flow, _ARUN)


class Pause(msgspec.Struct):
    seconds: float

    def run(self) -> None:
        time.sleep(self.seconds)

    async def arun(self) -> None:
        await asyncio.sleep(self.seconds)


class BoundedCall(msgspec.Struct):
    """A call to the user's scorer, sync or async, which raises `TimeoutError` if it hangs."""

    function: Callable[[], Any]
    timeout_s: float

    def run(self) -> Any:
        return call_within(self.timeout_s, self._to_the_end)

    def _to_the_end(self) -> Any:
        result = self.function()
        if not inspect.isawaitable(result):
            return result
        return asyncio.run(_within(self.timeout_s, result))

    async def arun(self) -> Any:
        # A task of its own, so that a scorer which is slow to stop holds nobody up.
        task = asyncio.ensure_future(_call_off_the_loop(self.function))
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            await asyncio.wait([task], timeout=self.timeout_s)
            if not task.done():
                raise TimeoutError
            if task.cancelled():
                raise RuntimeError("the scorer cancelled itself")
            return task.result()
        finally:
            task.cancel()


class AgentCall(msgspec.Struct):
    """A call to the agent, which may take as long as it likes."""

    function: Callable[[], Any]

    def run(self) -> Any:
        result = self.function()
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError("the agent is async; run it with AsyncReviewer")
        return result

    async def arun(self) -> Any:
        return await _call_off_the_loop(self.function)


async def _within(timeout_s: float, awaitable: Awaitable[T]) -> T:
    async with asyncio.timeout(timeout_s):
        return await awaitable


async def _call_off_the_loop(function: Callable[[], Any]) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function()

    def call() -> Any:
        try:
            return function()
        except StopIteration as error:  # asyncio cannot carry this one, and would wait for ever.
            raise RuntimeError(repr(error)) from error

    # Not the loop's executor: hung calls would fill it, and then keep the process from ending.
    result = await asyncio.wrap_future(start_in_thread(call))
    return await result if inspect.isawaitable(result) else result
