"""Which rows a bulk run works on, which are finished, and when it stops. It does no I/O.

A failed row is held until its connection answers a later request or a probe. If the connection
turns out to be down, the failure was not the row's: the run stops, and the row stays unfinished.
"""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from functools import partial
from math import inf
from typing import Generic, TypeAlias, TypeVar

from msgspec.structs import replace

from dsh_judgment._errors import fails_every_ask, failure
from dsh_judgment._wrappers.base import Arguments, Put, bulk_send
from dsh_judgment._wrappers.bill import Bill, reports_a_charge
from dsh_judgment._wrappers.flights import Event
from dsh_judgment_contract import AsyncJudge, ErrorCode, Judge, JudgmentError, Result
from dsh_support.drivers import Flow

from .connection import POLL_S, Connection, NotSent, RowOutcome, RowWork, Shared, is_our_refusal
from .pace import FIRST_SLOTS

Item = TypeVar("Item")
Finished: TypeAlias = list[tuple[int, RowOutcome]]

MOST_PAUSING = 128
_ROWS_AHEAD_PER_SLOT = 16
_MOST_BILLED_FAILURES = 200
"""In a row. Probes may pass while no row can, and the run must not pay for that without end."""
_SLOW_SOURCE_S = 1.0


class Run(Generic[Item]):
    """Schedules one ask for each item of a source.

    `ordered` is for a caller that takes the outcomes through `in_order`. `stored` is for one that
    saves failures: even a single last one is probed, and a probe's usage is in `bill` alone.
    """

    def __init__(
        self,
        judge: Judge | AsyncJudge,
        ask_about: Callable[[Item], Arguments],
        concurrency: int,
        attempts: int,
        *,
        ordered: bool = False,
        stored: bool = False,
        expected: Collection[ErrorCode] = (),
    ) -> None:
        self.concurrency = concurrency
        self.cause: BaseException | None = None
        """What ended the run early, to be raised when the rows in flight have been handed over."""
        self.awaiting_item = False
        """Set by a driver that goes on with other rows while its source finds the next item."""
        self._shared = Shared(concurrency, attempts, stored, expected)
        self.bill = self._shared.bill
        """Of every request, including retries and probes."""
        self._judge = judge
        self._ask_about = ask_about
        self._most_ahead = concurrency * _ROWS_AHEAD_PER_SLOT if ordered else inf
        self._connections: dict[object, Connection] = {}
        self._due: list[RowWork] = []
        self._held = deque[tuple[RowWork, JudgmentError, Connection]]()
        self._finished: Finished = []
        self._unfinished = Bill()
        self._out_of_order: dict[int, RowOutcome] = {}
        self._working = self._read = self._next_index = self._billed_failures = 0
        self._reading, self._abandoned = True, False

    @property
    def over(self) -> bool:
        return self._abandoned or not (
            self._reading or self._working or self._held or self._finished
        )

    def wants_item(self) -> bool:
        if not self._reading or self.awaiting_item:
            return False
        slots = sum(each.pace.slots for each in list(self._connections.values())) or FIRST_SLOTS
        room = min(slots, self.concurrency) + min(self._shared.pausing, MOST_PAUSING)
        return self._working < room and self._read - self._next_index < self._most_ahead

    def add(self, index: int, item: Item) -> None:
        self._read += 1
        self.awaiting_item = False
        try:
            self._start(RowWork(index, self._ask_about(item)))
        except JudgmentError as error:
            self._finished.append((index, error))

    def end_input(self, cause: BaseException | None = None) -> None:
        """The rows that were read are still finished."""
        self._reading = False
        self.cause = self.cause or cause

    def stop(self, cause: BaseException | None = None) -> None:
        """Send nothing more. It takes no lock, so that a signal handler may call it."""
        self.end_input(cause)
        self._shared.stopped = True

    def abandon(self) -> None:
        """Having stopped, do not wait for the requests in flight."""
        self._abandoned = True

    def due(self, report: Callable[[RowWork], None]) -> list[Flow[None]]:
        """The work to start now, each piece in a context of its own. It ends in `report`."""
        rows, self._due = self._due, []
        return [self._work(row, report) for row in rows]

    def wait_s(self) -> float:
        """How long a driver may wait for a row to end before there is something else to do."""
        is_waiting = self._working or (self._reading and self.awaiting_item)
        return POLL_S if is_waiting and not (self._finished or self.wants_item()) else 0.0

    def settle(self, ended: list[RowWork]) -> Finished:
        """Take the rows whose work has ended, if any, and return those that are finished."""
        self._working -= len(ended)
        for row in ended:
            self._note(row)
        while self._held:
            row, error, connection = self._held[0]
            if connection.breaker.healthy_at > row.failed_at:
                self._fail(row, error)
            elif self._is_stalled(row):
                self._resolve_held(row, error, connection)
            else:
                break
            self._held.popleft()
        finished, self._finished = self._finished, []
        return finished

    def in_order(self, finished: Finished) -> Iterator[RowOutcome]:
        self._out_of_order.update(finished)
        while self._next_index in self._out_of_order:
            self._next_index += 1
            yield self._out_of_order.pop(self._next_index - 1)

    def leftovers(self) -> Iterator[RowOutcome]:
        """After an early end, yield the outcomes held behind an unfinished row, then raise."""
        if (cause := self.cause) is None:
            return
        for index in range(self._next_index, max(self._out_of_order, default=-1) + 1):
            yield self._out_of_order.pop(index, _left_out(cause))
        if isinstance(cause, JudgmentError):
            cause.usage = self._unfinished.usage()
        raise cause

    def _start(self, row: RowWork) -> None:
        self._working += 1
        self._due.append(row)

    def _work(self, row: RowWork, report: Callable[[RowWork], None]) -> Flow[None]:
        bulk_send.set(partial(self._send, row))
        try:
            if row.failed_on and isinstance(row.outcome, JudgmentError):
                row.outcome = yield from row.failed_on.probe_after(row, row.outcome)
            else:
                # The timeout is for each request. A wrapper would count the waits between them.
                row.outcome = yield from Put(replace(row.ask, timeout_ms=None), self._judge)
        except BaseException as error:  # The run raises whatever is not a row's own failure.
            row.outcome = error
        report(row)

    def _send(self, row: RowWork, put: Put, new_event: Callable[[], Event]) -> Flow[Result]:
        key = id(put.judge), put.ask.purpose, put.ask.connection
        if key not in self._connections:
            self._connections.setdefault(key, Connection(self._shared, put))
        if (timeout_ms := row.ask.timeout_ms) and timeout_ms < (put.ask.timeout_ms or inf):
            put = Put(replace(put.ask, timeout_ms=timeout_ms), put.judge)
        row.new_event = new_event
        return self._connections[key].send(row, put)

    def _note(self, row: RowWork) -> None:
        outcome = row.outcome
        assert outcome is not None
        if not isinstance(outcome, BaseException):
            self._billed_failures = 0
            self._finished.append((row.index, outcome))
        elif not isinstance(outcome, JudgmentError):
            self.stop(outcome)
        elif isinstance(outcome, NotSent) or is_our_refusal(outcome):
            self._unfinished.add(outcome)
            self.stop(getattr(outcome, "down", None) or outcome)
        elif row.failed_on is None:
            self._fail(row, outcome)
        else:
            self._held.append((row, outcome, row.failed_on))

    def _is_stalled(self, held: RowWork) -> bool:
        if self._working or self._finished or self.wants_item():
            return False
        is_waiting_for_source = self._reading and self.awaiting_item
        return not is_waiting_for_source or time.monotonic() > held.failed_at + _SLOW_SOURCE_S

    def _resolve_held(self, row: RowWork, error: JudgmentError, connection: Connection) -> None:
        """No later answer is coming, since nothing is in flight and no row can start."""
        if self._shared.stopped:
            self._unfinished.add(error)
        elif self._shared.stored or connection.breaker.state != "closed" or fails_every_ask(error):
            self._start(row)
        else:
            self._fail(row, error)

    def _fail(self, row: RowWork, error: JudgmentError) -> None:
        self._finished.append((row.index, error))
        self._billed_failures += error.phase == "validate-response" and reports_a_charge(error)
        if self._billed_failures == _MOST_BILLED_FAILURES:
            message = f"{_MOST_BILLED_FAILURES} replies in a row were paid for and rejected"
            self.stop(failure("invalid-response", "validate-response", f"{message}: {error}"))


def _left_out(cause: BaseException) -> JudgmentError:
    if not isinstance(cause, JudgmentError):
        return failure("internal", "dispatch", f"the run was ended by {type(cause).__name__}")
    error = failure(cause.code, cause.phase, str(cause), retry_after_ms=cause.retry_after_ms)
    error.usage = Bill().usage()
    return error
