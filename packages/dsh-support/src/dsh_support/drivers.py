"""Running logic that is written once, as a generator, from sync and from async code.

A flow yields each thing that it needs done and is sent the outcome. Whatever goes wrong,
cancellation included, is thrown into the flow at that `yield`.
"""

import contextvars
import threading
from collections.abc import Awaitable, Callable, Generator
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

Step = TypeVar("Step")
Outcome = TypeVar("Outcome")
T = TypeVar("T")


def drive(flow: Generator[Step, Outcome, T], perform: Callable[[Step], Outcome]) -> T:
    try:
        step = next(flow)
        while True:
            try:
                outcome = perform(step)
            except BaseException as error:
                step = flow.throw(error)
            else:
                step = flow.send(outcome)
    except StopIteration as end:
        result: T = end.value
        return result


async def adrive(
    flow: Generator[Step, Outcome, T], perform: Callable[[Step], Awaitable[Outcome]]
) -> T:
    try:
        step = next(flow)
        while True:
            try:
                outcome = await perform(step)
            except BaseException as error:
                step = flow.throw(error)
            else:
                step = flow.send(outcome)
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

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return outcome
