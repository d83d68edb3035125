"""Steps that call the user's own functions, each of which may be sync or async."""

import asyncio
import inspect
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from typing import TypeVar, cast

from dsh_support.drivers import Flow, Step, start_in_thread
from dsh_support.forks import reset_after_fork

T = TypeVar("T")

HOST_LOOP: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("host_loop", default=None)
"""The loop that asked for a background review. An async scorer's connections belong to it."""

MAX_STUCK_CALLS = 32
_POLL_S = 0.05


class _LoopEndedError(Exception):
    """The host's loop cancelled a scorer's call, or closed under it."""


class StuckError(TimeoutError):
    """So many calls to a function have hung that no more threads are given to it."""


class _StuckCalls:
    """The threads that are still in a call which nobody waits for, since Python cannot end them.

    They are counted by the function's code, because hosts wrap one function anew for each call.
    """

    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[object] = Counter()

    @contextmanager
    def thread(self, function: Callable[..., object], call: Callable[[], T]) -> Iterator[Future[T]]:
        """Start `call`, which calls `function`. It is stuck if it outlasts the block."""
        inner = unwrapped(function)
        code = getattr(inner, "__code__", type(inner))
        if self._counts[code] >= MAX_STUCK_CALLS:
            raise StuckError(
                f"{self._counts[code]} earlier calls to it have timed out and are still running; "
                "give its own waits a timeout"
            )
        outcome = start_in_thread(call)
        try:
            yield outcome
        finally:
            if not outcome.done():
                self._add(code, 1)
                outcome.add_done_callback(lambda _: self._add(code, -1))

    def _add(self, code: object, change: int) -> None:
        with self._lock:
            self._counts[code] += change


_STUCK = _StuckCalls()


def unwrapped(function: Callable[..., object]) -> Callable[..., object]:
    """The user's own function, inside any `partial` and decorator."""
    inner: Callable[..., object] = inspect.unwrap(function)
    return unwrapped(inner.func) if isinstance(inner, partial) else inner


def is_async(function: Callable[..., object]) -> bool:
    while isinstance(function, partial):
        function = function.func
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


class BoundedCall(Step[T]):
    """A call to a scorer or a check, sync or async, which raises `TimeoutError` if it hangs."""

    function: Callable[[], Awaitable[T] | T]
    timeout_s: float

    def run(self) -> T:
        with _STUCK.thread(self.function, self._to_the_end) as outcome:
            return outcome.result(max(self.timeout_s, 0))

    def _to_the_end(self) -> T:
        with _without_exit():
            result = self.function()
            if not inspect.isawaitable(result):
                return result
            return await_from_thread(result, self.timeout_s)

    async def _ato_the_end(self) -> T:
        with _without_exit():
            return await _call_off_the_loop(self.function, is_bounded=True)

    async def arun(self) -> T:
        # A task of its own, so that a function which is slow to stop holds nobody up.
        task = asyncio.ensure_future(self._ato_the_end())
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            await asyncio.wait([task], timeout=self.timeout_s)
            if not task.done():
                raise TimeoutError
            if task.cancelled():
                raise RuntimeError("the function cancelled itself")
            return task.result()
        finally:
            task.cancel()


@contextmanager
def _without_exit() -> Iterator[None]:
    """A script that is used as a check may call `sys.exit`, which must not end its host."""
    try:
        yield
    except SystemExit as error:
        raise RuntimeError("the function called sys.exit") from error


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
        return await _call_off_the_loop(self.function, is_bounded=False)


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


async def _call_off_the_loop(function: Callable[[], Awaitable[T] | T], *, is_bounded: bool) -> T:
    if is_async(function):
        return await cast("Awaitable[T]", function())

    def call() -> Awaitable[T] | T:
        try:
            return function()
        except StopIteration as error:  # asyncio cannot carry this one, and would wait for ever.
            raise RuntimeError(repr(error)) from error

    # Not the loop's executor: hung calls would fill it, and then keep the process from ending.
    thread = _STUCK.thread(function, call) if is_bounded else nullcontext(start_in_thread(call))
    with thread as outcome:
        result = await asyncio.wrap_future(outcome)
    return await result if inspect.isawaitable(result) else result
