"""Which rows a bulk run works on, which are finished, and when it stops. It does no I/O.

A driver calls `add` with an item whenever the run `has_room`, and `settle` whenever it is `woken`,
until the run is `over`.

A row that failed is not finished at once. It is held until its connection answers a later request
or a probe. If the connection turns out to be down, the failure was not the row's: the run stops,
and the row stays unfinished.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Generic, TypeVar

from dsh_judgment._errors import fails_every_ask, failure
from dsh_judgment._wrappers.base import Arguments, NotSent, Put, bulk_send
from dsh_judgment._wrappers.bill import Bill
from dsh_judgment._wrappers.flights import Event
from dsh_judgment_contract import AsyncJudge, Judge, JudgmentError, Result
from dsh_support.drivers import Flow

from .connection import Connection, RowOutcome, RowWork, Sender, is_our_refusal

Item = TypeVar("Item")

_ROWS_AHEAD_PER_SLOT = 16
_SLOW_SOURCE_S = 1.0
"""How long a failed row is held for the sake of an item that the source has yet to give."""


class Run(Generic[Item]):
    """Schedules one ask for each item. A `JudgmentError` from `ask_about` is that row's outcome."""

    start: Callable[[Flow[None]], object]
    """Set by the driver. It does the work in a thread or a task, with a context of its own."""

    def __init__(
        self, judge: Judge | AsyncJudge, ask_about: Callable[[Item], Arguments], sender: Sender
    ) -> None:
        self.sender = sender
        self.woken: Event = threading.Event()
        self.over = False
        self.cause: BaseException | None = None
        """What ended the run early."""
        self._judge = judge
        self._ask_about = ask_about
        self._reading = True
        # A row is read, then working, then perhaps held, and then finished and taken by the caller.
        self._read = self._working = self._taken = 0
        self._ended = deque[RowWork]()
        self._held = deque[tuple[RowWork, JudgmentError, Connection]]()
        self._finished: dict[int, RowOutcome] = {}
        self._unfinished_bill = Bill()

    def has_room(self) -> bool:
        is_far_ahead = self._read - self._taken >= self.sender.concurrency * _ROWS_AHEAD_PER_SLOT
        return self._reading and not is_far_ahead and self._working < self.sender.most_rows()

    def add(self, item: Item) -> None:
        row = RowWork(self._read)
        try:
            self.start(self._do(row, Put(self._ask_about(item), self._judge)))
        except JudgmentError as error:
            self._end(row, error)
        self._read += 1
        self._working += 1

    def end_input(self, cause: BaseException | None = None) -> None:
        """Read no more. The rows that were read are still finished."""
        self._reading = False
        if not isinstance(cause, StopIteration | StopAsyncIteration):
            self.cause = self.cause or cause

    def stop(self, cause: BaseException | None = None) -> None:
        """Send nothing more. It takes no lock, so that a signal handler may call it."""
        self.end_input(cause)
        self.sender.stopped = True

    def abandon(self) -> None:
        """Having stopped, do not wait for the requests in flight."""
        self.over = True

    def settle(self) -> None:
        self.woken.clear()
        while self._ended:
            self._working -= 1
            self._finish_or_hold(self._ended.popleft())
        while self._held and self._release(*self._held[0]):
            self._held.popleft()
        if not (self._reading or self._working > 0):
            self.over = True

    def as_finished(self) -> Iterator[list[tuple[int, RowOutcome]]]:
        """Take all the outcomes that there are, each with its row's index."""
        finished, self._finished = list(self._finished.items()), {}
        self._taken += len(finished)
        yield finished

    def in_order(self) -> Iterator[RowOutcome]:
        """Take the outcomes that come next. After an early end, take all, and raise its cause."""
        while self._taken in self._finished:
            self._taken += 1
            yield self._finished.pop(self._taken - 1)
        if self.over and (cause := self.cause):
            for index in range(self._taken, max(self._finished, default=-1) + 1):
                yield self._finished.pop(index, _left_out(cause))
            if isinstance(cause, JudgmentError):
                cause.usage = self._unfinished_bill.usage()
            raise cause

    def _do(self, row: RowWork, work: Put | Flow[JudgmentError]) -> Flow[None]:
        bulk_send.set(partial(self.sender.send, row))
        try:
            self._end(row, (yield from work))
        except BaseException as error:  # The run raises whatever is not a row's own failure.
            self._end(row, error)

    def _end(self, row: RowWork, outcome: Result | BaseException) -> None:
        row.outcome = outcome
        self._ended.append(row)
        self.woken.set()

    def _finish_or_hold(self, row: RowWork) -> None:
        outcome = row.outcome
        assert outcome is not None
        if not isinstance(outcome, BaseException):
            self._finished[row.index] = outcome
        elif not isinstance(outcome, JudgmentError):
            self.stop(outcome)
        elif isinstance(outcome, NotSent) or is_our_refusal(outcome):
            self._unfinished_bill.add(outcome)
            self.stop(getattr(outcome, "down", None) or outcome)
        elif row.failed_on is None:
            self._finished[row.index] = outcome
        else:
            self._held.append((row, outcome, row.failed_on))

    def _release(self, row: RowWork, error: JudgmentError, connection: Connection) -> bool:
        """Finish a held row, probe for it, or leave it unfinished. False if it must still wait."""
        is_recent = time.perf_counter() < self._held[-1][0].failed_at + _SLOW_SOURCE_S
        if connection.breaker.healthy_at > row.failed_at:
            self._finished[row.index] = error
        elif self._working > 0 or (is_recent and self.has_room()):
            return False  # Another row may yet show who is at fault.
        elif self.sender.stopped:
            self._unfinished_bill.add(error)
        elif self.sender.stored or connection.breaker.state != "closed" or fails_every_ask(error):
            self._working += 1
            self.start(self._do(row, connection.probe_after(error)))
        else:
            self._finished[row.index] = error
        return True


def _left_out(cause: BaseException) -> JudgmentError:
    if not isinstance(cause, JudgmentError):
        return failure("internal", "dispatch", f"the run was ended by {type(cause).__name__}")
    error = failure(cause.code, cause.phase, str(cause), retry_after_ms=cause.retry_after_ms)
    error.usage = Bill().usage()
    return error
