"""Doing a run's work, with threads and with tasks.

Whenever rows may have finished, and after each quiet wait, a driver yields from `take`, which is
the run's `in_order` or its `as_finished`.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

from dsh_judgment._wrappers.flights import WaitFor
from dsh_support import drivers

from .connection import MOST_PAUSING, POLL_S
from .run import Item, Run

T = TypeVar("T")

# Tasks start in waves, since the same step for many rows in a row takes less CPU. Replies are read
# between waves, so that a busy process does not send into an outage.
_WAVE = 16
_LONGEST_WAVE_S = 0.005
"""For a source that blocks, which must not hold up the requests in flight."""
_TURNS_TO_A_REPLY = 4
"""Of the event loop, for a task to send, its socket to be read, and the task to wake and report."""


def finish_rows(
    run: Run[Item], items: Iterator[Item], take: Callable[[], Iterable[T]]
) -> Generator[T, None, None]:
    pool = ThreadPoolExecutor(run.sender.concurrency + MOST_PAUSING, "dsh-judgment")
    run.start = lambda work: pool.submit(copy_context().run, drivers.run, work)
    try:
        while not run.over:
            if run.has_room():
                try:
                    run.add(next(items))
                except Exception as error:
                    run.end_input(error)
            else:
                WaitFor(run.woken, POLL_S).run()
            run.settle()
            yield from take()
    finally:
        run.stop()  # If the caller has left early, the rows that are waiting must not be sent.
        pool.shutdown()


async def afinish_rows(
    run: Run[Item], items: Iterable[Item] | AsyncIterable[Item], take: Callable[[], Iterable[T]]
) -> AsyncGenerator[T, None]:
    run.woken, run.sender.new_event = asyncio.Event(), asyncio.Event
    settled = asyncio.Event()
    running = {asyncio.create_task(_read(run, items, settled))}
    run.start = lambda work: running.add(asyncio.create_task(drivers.arun(work)))
    try:
        while not run.over:
            await WaitFor(run.woken, POLL_S).arun()
            await asyncio.sleep(0)  # More rows end meanwhile, and larger groups take less CPU.
            running.difference_update([task for task in running if task.done()])
            run.settle()
            for taken in take():
                yield taken
            settled.set()
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


async def _read(run: Run[Any], items: Any, settled: asyncio.Event) -> None:
    """One task reads the whole source, which may hold a timeout or a task group across items."""
    try:
        is_async = isinstance(items, AsyncIterable)
        source = aiter(items) if is_async else iter(items)
        while True:
            left, ends_at = _WAVE, time.monotonic() + _LONGEST_WAVE_S
            while left and time.monotonic() < ends_at and run.has_room():
                run.add(await anext(source) if is_async else next(source))
                left -= 1
            if run.has_room():
                for _ in range(_TURNS_TO_A_REPLY):
                    await asyncio.sleep(0)
            else:
                settled.clear()
                await settled.wait()
    except BaseException as error:  # The run raises it, and would otherwise wait for ever.
        run.end_input(error)
        run.woken.set()
