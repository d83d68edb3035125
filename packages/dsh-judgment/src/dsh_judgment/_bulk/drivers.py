"""Sending a run's rows and waiting for them, with threads and with tasks.

Both yield rows as they finish, in any order, and leave an early end in `run.cause`.
"""

import asyncio
import contextvars
import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue

from dsh_judgment._wrappers.flights import WaitFor
from dsh_judgment_contract import State
from dsh_support import drivers
from dsh_support.drivers import Flow

from .run import Finished, Row, Run


def _attempt(row: Row, report: Callable[[Row], None]) -> Flow[None]:
    started = time.monotonic()
    try:
        if row.outcome is None:  # A state that is not JSON comes with its error.
            row.outcome = yield from row.step
    except BaseException as error:  # The run raises whatever is not a row's own failure.
        row.outcome = error
    row.took_s = time.monotonic() - started
    report(row)


def _read(run: Run, states: Iterator[tuple[int, State]]) -> None:
    try:
        run.add(*next(states))
    except StopIteration:
        run.end_input()
    except Exception as error:
        run.end_input(error)


def finish_rows(states: Iterator[tuple[int, State]], run: Run) -> Generator[Finished, None, None]:
    ended = SimpleQueue[Row]()
    with ThreadPoolExecutor(run.concurrency, "dsh-judgment") as pool:
        while not run.over:
            if run.wants_state():
                _read(run, states)
            for row in run.due():
                attempt = _attempt(row, ended.put)
                pool.submit(contextvars.copy_context().run, drivers.run, attempt)
            try:
                rows = [ended.get(timeout=run.wait_s())]
            except Empty:
                continue
            rows += [ended.get() for _ in range(ended.qsize())]
            yield run.settle(rows)


async def _aread(
    run: Run, states: AsyncIterable[State], wanted: asyncio.Event, woken: asyncio.Event
) -> None:
    """One task reads the whole source, which may hold a timeout or a task group across states."""
    try:
        index = 0
        await wanted.wait()
        async for state in states:
            wanted.clear()
            run.add(index, state)
            index += 1
            woken.set()
            await wanted.wait()
        run.end_input()
    except BaseException as error:  # The run raises it, and would otherwise wait for ever.
        run.end_input(error)
    woken.set()


async def afinish_rows(
    states: Iterable[State] | AsyncIterable[State], run: Run
) -> AsyncGenerator[Finished, None]:
    wanted, woken = asyncio.Event(), asyncio.Event()
    ended: list[Row] = []
    running: set[asyncio.Task[None]] = set()
    source = None
    if isinstance(states, AsyncIterable):
        running.add(asyncio.create_task(_aread(run, states, wanted, woken)))
    else:
        source = enumerate(states)

    def report(row: Row) -> None:
        ended.append(row)
        woken.set()

    try:
        while not run.over:
            if run.wants_state():
                if source is not None:
                    _read(run, source)
                else:
                    run.awaiting_state = True
                    wanted.set()
            for row in run.due():
                task = asyncio.create_task(drivers.arun(_attempt(row, report)))
                running.add(task)
                task.add_done_callback(running.discard)
            if not ended and (wait_s := run.wait_s()):
                woken.clear()
                await WaitFor(woken, wait_s).arun()
            if ended:
                rows, ended = ended, []
                yield run.settle(rows)
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
