"""Sending a run's rows and waiting for them, with threads and with tasks.

Both yield rows as they finish, in any order, and leave an early end in `run.cause`.
"""

import asyncio
import contextvars
import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from queue import Empty, SimpleQueue

from dsh_judgment_contract import AsyncJudge, Judge, State

from .._wrappers.waiting import Flow, Tasks, Threads
from .run import Finished, Row, Run


def _attempt(judge: Judge | AsyncJudge, row: Row, report: Callable[[Row], None]) -> Flow[None]:
    started = time.monotonic()
    try:
        row.outcome = yield row.ask.put_to(judge)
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


def finish_rows(
    judge: Judge, states: Iterator[tuple[int, State]], run: Run
) -> Generator[Finished, None, None]:
    threads, ended = Threads(), SimpleQueue[Row]()
    with ThreadPoolExecutor(run.concurrency, "dsh-judgment") as pool:
        while not run.over:
            if run.wants_state():
                _read(run, states)
            for row in run.due():
                attempt = _attempt(judge, row, ended.put)
                pool.submit(contextvars.copy_context().run, threads.run, attempt)
            try:
                rows = [ended.get(timeout=run.wait_s())]
            except Empty:
                continue
            rows += [ended.get() for _ in range(ended.qsize())]
            yield run.settle(rows)


async def afinish_rows(
    judge: AsyncJudge, states: Iterable[State] | AsyncIterable[State], run: Run
) -> AsyncGenerator[Finished, None]:
    tasks, any_ended = Tasks(), asyncio.Event()
    ended: list[Row] = []
    sending: set[asyncio.Task[None]] = set()
    source = aiter(states) if isinstance(states, AsyncIterable) else enumerate(states)
    indexes = count()

    def report(row: Row) -> None:
        ended.append(row)
        any_ended.set()

    try:
        while not run.over:
            if not run.wants_state():
                pass
            elif isinstance(source, enumerate):
                _read(run, source)
            else:
                try:
                    run.add(next(indexes), await anext(source))
                except StopAsyncIteration:
                    run.end_input()
                except Exception as error:
                    run.end_input(error)
            for row in run.due():
                task = asyncio.create_task(tasks.run(_attempt(judge, row, report)))
                sending.add(task)
                task.add_done_callback(sending.discard)
            if not ended and (wait_s := run.wait_s()):
                await tasks.wait(any_ended, wait_s)
            if ended:
                rows, ended = ended, []
                any_ended.clear()
                yield run.settle(rows)
    finally:
        for task in sending:
            task.cancel()
        await asyncio.gather(*sending, return_exceptions=True)
