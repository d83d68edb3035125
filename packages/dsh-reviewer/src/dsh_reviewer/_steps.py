"""Steps that call the user's own functions, each of which may be sync or async."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import wait
from contextlib import suppress
from contextvars import ContextVar
from typing import TypeVar, cast

from dsh_support.drivers import Flow, Step, call_within, start_in_thread

T = TypeVar("T")

HOST_LOOP: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("host_loop", default=None)
"""The loop that asked for a background review. An async scorer's connections belong to it."""

_POLL_S = 0.05


class _LoopEndedError(Exception):
    """The host's loop cancelled a scorer's call, or closed under it."""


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
        return await_from_thread(result, self.timeout_s)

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


def await_from_thread(awaitable: Awaitable[T], timeout_s: float) -> T:
    """On the host's loop while there is one, and otherwise on a loop of its own."""
    loop, call = HOST_LOOP.get(), _within(timeout_s, awaitable)
    if loop is None or loop.is_closed():
        return asyncio.run(call)
    deadline = time.monotonic() + timeout_s
    try:
        future = asyncio.run_coroutine_threadsafe(call, loop)
    except RuntimeError:  # It has closed just now.
        return asyncio.run(call)
    # A loop that closes tells nobody.
    while not loop.is_closed() and not wait([future], _POLL_S).done and not future.cancelled():
        if time.monotonic() > deadline:
            future.cancel()
            raise TimeoutError
    if not future.done() or future.cancelled():
        raise _LoopEndedError
    return future.result()


def despite_loop_ends(score: Callable[[], Flow[T]]) -> Flow[T]:
    """Ask again after a loop has cancelled its tasks, and once more after it has closed."""
    for _ in ("cancelled", "closed"):
        with suppress(_LoopEndedError):
            return (yield from score())
    return (yield from score())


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
