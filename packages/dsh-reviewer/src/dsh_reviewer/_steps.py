"""The waiting that the flows ask for. Each step knows how to block and how to be awaited."""

import asyncio
import contextvars
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from typing import Any, Protocol, TypeAlias, TypeVar

import msgspec

from dsh_support.drivers import call_within

T = TypeVar("T")


class Step(Protocol):
    def run(self) -> Any: ...
    async def arun(self) -> Any: ...


Flow: TypeAlias = Generator[Step, Any, T]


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
    # Not the loop's executor: hung calls would fill it, and then keep the process from ending.
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def call() -> None:
        try:
            outcome.set_result(function())
        except StopIteration as error:  # asyncio cannot carry this one, and would wait for ever.
            outcome.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(call,), daemon=True).start()
    result = await asyncio.wrap_future(outcome)
    return await result if inspect.isawaitable(result) else result
