"""Sending a run's rows and waiting for them, with threads and with tasks.

Both yield rows as they finish, in any order, and none after a quiet wait. They leave
an early end in `run.cause`.
"""

import asyncio
import contextvars
import time
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue

from dsh_judgment._wrappers.flights import WaitFor
from dsh_support import drivers

from .connection import RowWork
from .run import MOST_PAUSING, Finished, Item, Run

# Tasks start in waves, since the same step for many rows in a row takes less CPU. Replies are read
# between waves, so that a busy process does not send into an outage.
_WAVE = 16
_LONGEST_WAVE_S = 0.005
"""For a source that blocks, which must not hold up the requests in flight."""
_TURNS_TO_A_REPLY = 4
"""Of the event loop, for a task to send, its socket to be read, and the task to wake and report."""


def _read(run: Run[Item], items: Iterator[tuple[int, Item]]) -> None:
    try:
        run.add(*next(items))
    except StopIteration:
        run.end_input()
    except Exception as error:
        run.end_input(error)


def finish_rows(
    items: Iterator[tuple[int, Item]], run: Run[Item]
) -> Generator[Finished, None, None]:
    ended = SimpleQueue[RowWork]()
    pool = ThreadPoolExecutor(run.shared.concurrency + MOST_PAUSING, "dsh-judgment")
    try:
        while not run.over:
            if run.wants_item():
                _read(run, items)
            for work in run.due(ended.put):
                pool.submit(contextvars.copy_context().run, drivers.run, work)
            try:
                rows = [ended.get(timeout=run.wait_s())]
            except Empty:
                rows = []
            rows += [ended.get() for _ in range(ended.qsize())]
            yield run.settle(rows)
    finally:
        run.stop()  # If the caller has left early, the rows that are waiting must not be sent.
        pool.shutdown()


async def _aread(
    run: Run[Item], items: AsyncIterable[Item], wanted: asyncio.Event, woken: asyncio.Event
) -> None:
    """One task reads the whole source, which may hold a timeout or a task group across items."""
    try:
        index = 0
        await wanted.wait()
        async for item in items:
            wanted.clear()
            run.add(index, item)
            index += 1
            woken.set()
            await wanted.wait()
        run.end_input()
    except BaseException as error:  # The run raises it, and would otherwise wait for ever.
        run.end_input(error)
    woken.set()


async def afinish_rows(
    items: Iterable[Item] | AsyncIterable[Item], run: Run[Item]
) -> AsyncGenerator[Finished, None]:
    run.shared.new_event = asyncio.Event
    wanted, woken = asyncio.Event(), asyncio.Event()
    ended: list[RowWork] = []
    running: set[asyncio.Task[None]] = set()
    source, started, wave_ends_at = None, 0, 0.0
    if isinstance(items, AsyncIterable):
        running.add(asyncio.create_task(_aread(run, items, wanted, woken)))
    else:
        source = enumerate(items)

    def report(row: RowWork) -> None:
        running.discard(asyncio.current_task())
        ended.append(row)
        woken.set()

    try:
        while not run.over:
            if run.wants_item():
                if source is not None:
                    _read(run, source)
                else:
                    run.awaiting_item = True
                    wanted.set()
            for work in run.due(report):
                running.add(asyncio.create_task(drivers.arun(work)))
                started += 1
            if not ended and (wait_s := run.wait_s()):
                woken.clear()
                await WaitFor(woken, wait_s).arun()
                started, wave_ends_at = 0, time.monotonic() + _LONGEST_WAVE_S
            elif started >= _WAVE or time.monotonic() > wave_ends_at:
                for _ in range(_TURNS_TO_A_REPLY):
                    await asyncio.sleep(0)
                started, wave_ends_at = 0, time.monotonic() + _LONGEST_WAVE_S
            rows, ended = ended, []
            yield run.settle(rows)
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
