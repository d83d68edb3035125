"""Steps that call the user's own functions, each of which may be sync or async."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import CancelledError, Future, wait
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

from dsh_support.drivers import Flow, Step, start_in_thread

from ._threads import THREADS

T = TypeVar("T")
R = TypeVar("R")

HOST_LOOP: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("host_loop", default=None)
"""The loop that asked for a background review. An async scorer's connections belong to it."""

_POLL_S = 0.05


class ContainedError(RuntimeError):
    """Stands for an exception that must not leave a thread. Its message is that one's name."""


class _LoopEndedError(Exception):
    """The host's loop cancelled a scorer's call, or closed under it."""


def unwrapped(function: Callable[..., object]) -> Callable[..., object]:
    """The user's own function, inside any `partial` and decorator."""
    inner: Callable[..., object] = inspect.unwrap(function)
    return unwrapped(inner.func) if isinstance(inner, partial) else inner


def code_of(function: Callable[..., object]) -> Hashable:
    """What stays the same when a host wraps one function anew for each call."""
    inner = unwrapped(function)
    code: Hashable = getattr(inner, "__code__", None) or inner.__class__.__qualname__
    return code


def is_async(function: Callable[..., object]) -> bool:
    while isinstance(function, partial):
        function = function.func
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


class BoundedCall(Step[T]):
    """A call to a scorer or a check, sync or async, which raises `TimeoutError` if it hangs."""

    function: Callable[[], Awaitable[T] | T]
    timeout_s: float
    source: Hashable = None
    """What a hung call is counted against. By default, the code of `function`."""

    def run(self) -> T:
        with self._in_thread(self._to_the_end) as outcome:
            return outcome.result(max(self.timeout_s, 0))

    def _to_the_end(self) -> T:
        result = self.function()
        return await_from_thread(result, self.timeout_s) if inspect.isawaitable(result) else result

    async def arun(self) -> T:
        deadline = time.monotonic() + self.timeout_s
        if is_async(self.function):
            result = self.function()
        else:
            with self._in_thread(self.function) as outcome:
                result = await _within(self.timeout_s, asyncio.wrap_future(outcome))
        if not inspect.isawaitable(result):
            return result
        # A task of its own, so that a function which is slow to stop holds nobody up.
        task = asyncio.ensure_future(_contain_exit(result))
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            await asyncio.wait([task], timeout=deadline - time.monotonic())
            if not task.done():
                raise TimeoutError
            if task.cancelled():
                raise RuntimeError("the function cancelled itself")
            return task.result()
        finally:
            task.cancel()

    def _in_thread(self, call: Callable[[], R]) -> AbstractContextManager[Future[R]]:
        # A script that is used as a check may call `sys.exit`, which must not end its host.
        contained = partial(_contain, call, SystemExit, CancelledError, asyncio.CancelledError)
        return THREADS.calling(contained, self.source or code_of(self.function))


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
        if is_async(self.function):
            result = self.function()
        else:
            # Not the loop's executor: hung calls would fill it, and keep the process from ending.
            result = await asyncio.wrap_future(start_in_thread(partial(_contain, self.function)))
        return await result if inspect.isawaitable(result) else result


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
        return await _contain_exit(awaitable)


async def _contain_exit(awaitable: Awaitable[T]) -> T:
    """A `SystemExit` that leaves a task stops the whole event loop, which is the host's."""
    try:
        return await awaitable
    except SystemExit as error:
        raise ContainedError(type(error).__name__) from error


def _contain(function: Callable[[], T], *kinds: type[BaseException]) -> T:
    kinds += (StopIteration,)  # asyncio cannot carry this one, and would wait for ever.
    try:
        return function()
    except kinds as error:
        raise ContainedError(type(error).__name__) from error
