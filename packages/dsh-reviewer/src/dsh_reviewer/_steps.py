"""Steps that call the user's own functions, each of which may be sync or async."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import TypeVar, cast

from dsh_support.drivers import Step, call_within, start_in_thread

T = TypeVar("T")


class BoundedCall(Step[T]):
    """A call to the user's scorer, sync or async, which raises `TimeoutError` if it hangs."""

    function: Callable[[], Awaitable[T] | T]
    timeout_s: float

    def run(self) -> T:
        return call_within(self.timeout_s, self._to_the_end)

    def _to_the_end(self) -> T:
        result = self.function()
        if not inspect.isawaitable(result):
            return result
        return asyncio.run(_within(self.timeout_s, result))

    async def arun(self) -> T:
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


class AgentCall(Step[object]):
    """A call to the agent, which may take as long as it likes."""

    function: Callable[[], object]

    def run(self) -> object:
        result = self.function()
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError("the agent is async; run it with AsyncReviewer")
        return result

    async def arun(self) -> object:
        return await _call_off_the_loop(self.function)


async def _within(timeout_s: float, awaitable: Awaitable[T]) -> T:
    async with asyncio.timeout(timeout_s):
        return await awaitable


async def _call_off_the_loop(function: Callable[[], Awaitable[T] | T]) -> T:
    if inspect.iscoroutinefunction(function):
        return await cast("Awaitable[T]", function())

    def call() -> Awaitable[T] | T:
        try:
            return function()
        except StopIteration as error:  # asyncio cannot carry this one, and would wait for ever.
            raise RuntimeError(repr(error)) from error

    # Not the loop's executor: hung calls would fill it, and then keep the process from ending.
    result = await asyncio.wrap_future(start_in_thread(call))
    return await result if inspect.isawaitable(result) else result
