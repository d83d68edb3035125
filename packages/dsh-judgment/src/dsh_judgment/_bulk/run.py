"""Which rows a bulk run works on, which are finished, and when it stops. It does no I/O.

A driver repeats three steps until the run is `over`:

1. If the run `wants_item`, it reads one and calls `add`.
2. It starts the work that is `due`. Each piece asks the judge about one row.
3. It waits for some work to end, and passes those rows to `settle`, to get the finished ones.

A row that failed is not finished at once. It is held until its connection answers a later request
or a probe. If the connection turns out to be down, the failure was not the row's: the run stops,
and the row stays unfinished.
"""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from functools import partial
from math import inf
from typing import Generic, TypeAlias, TypeVar

from msgspec.structs import replace

from dsh_judgment._errors import fails_every_ask, failure
from dsh_judgment._wrappers.base import Arguments, NotSent, Put, bulk_send
from dsh_judgment._wrappers.bill import Bill
from dsh_judgment._wrappers.flights import Event
from dsh_judgment_contract import AsyncJudge, ErrorCode, Judge, JudgmentError, Result
from dsh_support.drivers import Flow, Invoke

from .connection import POLL_S, Connection, RowOutcome, RowWork, Shared, is_our_refusal
from .pace import FIRST_SLOTS

Item = TypeVar("Item")
Finished: TypeAlias = list[tuple[int, RowOutcome]]
_Work: TypeAlias = Put | Flow[JudgmentError]

MOST_PAUSING = 128
_ROWS_AHEAD_PER_SLOT = 16
_SLOW_SOURCE_S = 1.0


class Run(Generic[Item]):
    """Schedules one ask for each item of a source.

    Args:
        ask_about: Makes an item's ask. A `JudgmentError` from it is that row's outcome.
        ordered: The caller takes outcomes through `in_order`, so reading ahead must be bounded.
        stored: The caller saves failures. So even a single last one is probed, and a probe's usage
            is in the run's bill and in no row's.
        expected: Errors that the caller handles itself, which do not count against a connection.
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
        self.shared = Shared(concurrency, attempts, stored, expected)
        self.bill = self.shared.bill
        """Of every request, including retries and probes."""
        self.cause: BaseException | None = None
        """What ended the run early, to be raised when the rows in flight have been handed over."""
        self.awaiting_item = False
        """Set by a driver that goes on with other rows while its source finds the next item."""
        self._judge = judge
        self._ask_about = ask_about
        self._connections: dict[object, Connection] = {}
        self._reading, self._abandoned = True, False
        # A row is due, then working, then perhaps held, and then finished or left unfinished.
        self._due: list[tuple[RowWork, _Work]] = []
        self._working = 0
        self._held = deque[tuple[RowWork, JudgmentError, Connection]]()
        self._finished: Finished = []
        self._unfinished_bill = Bill()
        # For `in_order`.
        self._most_ahead = concurrency * _ROWS_AHEAD_PER_SLOT if ordered else inf
        self._read = self._next_index = 0
        self._out_of_order: dict[int, RowOutcome] = {}

    @property
    def over(self) -> bool:
        has_rows = self._reading or self._working or self._held or self._finished
        return self._abandoned or not has_rows

    def wants_item(self) -> bool:
        """Whether a connection has room for another row."""
        if not self._reading or self.awaiting_item:
            return False
        slots = sum(each.pace.slots for each in list(self._connections.values())) or FIRST_SLOTS
        room = min(slots, self.shared.concurrency) + min(self.shared.pausing, MOST_PAUSING)
        return self._working < room and self._read - self._next_index < self._most_ahead

    def add(self, index: int, item: Item) -> None:
        self._read += 1
        self.awaiting_item = False
        try:
            ask = self._ask_about(item)
        except JudgmentError as error:
            self._finished.append((index, error))
        else:
            # `_send` times each request. A wrapper would also count the waits between them.
            self._start(RowWork(index, ask), Put(replace(ask, timeout_ms=None), self._judge))

    def end_input(self, cause: BaseException | None = None) -> None:
        """Read no more. The rows that were read are still finished."""
        self._reading = False
        self.cause = self.cause or cause

    def stop(self, cause: BaseException | None = None) -> None:
        """Send nothing more. It takes no lock, so that a signal handler may call it."""
        self.end_input(cause)
        self.shared.stopped = True

    def abandon(self) -> None:
        """Having stopped, do not wait for the requests in flight."""
        self._abandoned = True

    def due(self, report: Callable[[RowWork], None]) -> list[Flow[None]]:
        """The work to start now, each piece in a context of its own. It ends in `report`."""
        due, self._due = self._due, []
        return [self._do(row, work, report) for row, work in due]

    def wait_s(self) -> float:
        """How long a driver may wait for a row to end before there is something else to do."""
        is_waiting = self._working or (self._reading and self.awaiting_item)
        return POLL_S if is_waiting and not (self._finished or self.wants_item()) else 0.0

    def settle(self, ended: list[RowWork]) -> Finished:
        """Take the rows whose work has ended, if any, and return those that are finished."""
        self._working -= len(ended)
        for row in ended:
            self._finish_or_hold(row)
        while self._held and self._release(*self._held[0]):
            self._held.popleft()
        finished, self._finished = self._finished, []
        return finished

    def in_order(self, finished: Finished) -> Iterator[RowOutcome]:
        """The outcomes that come next in the source's order. Later ones are kept."""
        self._out_of_order.update(finished)
        while self._next_index in self._out_of_order:
            self._next_index += 1
            yield self._out_of_order.pop(self._next_index - 1)

    def leftovers(self) -> Iterator[RowOutcome]:
        """After an early end, yield the outcomes kept behind an unfinished row, then raise."""
        if (cause := self.cause) is None:
            return
        for index in range(self._next_index, max(self._out_of_order, default=-1) + 1):
            yield self._out_of_order.pop(index, _left_out(cause))
        if isinstance(cause, JudgmentError):
            cause.usage = self._unfinished_bill.usage()
        raise cause

    def _start(self, row: RowWork, work: _Work) -> None:
        self._working += 1
        self._due.append((row, work))

    def _do(self, row: RowWork, work: _Work, report: Callable[[RowWork], None]) -> Flow[None]:
        bulk_send.set(partial(self._send, row))
        try:
            row.outcome = yield from work
        except BaseException as error:  # The run raises whatever is not a row's own failure.
            row.outcome = error
        report(row)

    def _send(self, row: RowWork, put: Put, new_event: Callable[[], Event]) -> Flow[Result]:
        """Take an ask that has left the last wrapper, and give it to its connection."""
        # A caller's own wrapper may ask after its row has ended, or mix threads with asyncio.
        if row.outcome is not None or new_event is not self.shared.new_event:
            return iter(Invoke(put.call))
        key = id(put.judge), put.ask.purpose, put.ask.connection
        if key not in self._connections:  # Another thread may be adding the same one.
            self._connections.setdefault(key, Connection(self.shared, put))
        if (timeout_ms := row.ask.timeout_ms) and timeout_ms < (put.ask.timeout_ms or inf):
            put = Put(replace(put.ask, timeout_ms=timeout_ms), put.judge)
        return self._connections[key].send(row, put)

    def _finish_or_hold(self, row: RowWork) -> None:
        outcome = row.outcome
        assert outcome is not None
        if not isinstance(outcome, BaseException):
            self._finished.append((row.index, outcome))
        elif not isinstance(outcome, JudgmentError):
            self.stop(outcome)
        elif isinstance(outcome, NotSent) or is_our_refusal(outcome):
            self._unfinished_bill.add(outcome)
            self.stop(getattr(outcome, "down", None) or outcome)
        elif row.failed_on is None:
            self._finished.append((row.index, outcome))
        else:
            self._held.append((row, outcome, row.failed_on))

    def _release(self, row: RowWork, error: JudgmentError, connection: Connection) -> bool:
        """Finish a held row, probe for it, or leave it unfinished. False if it must still wait."""
        if connection.breaker.healthy_at > row.failed_at:
            self._finished.append((row.index, error))
        elif self._may_get_an_answer(row):
            return False
        elif self.shared.stopped:
            self._unfinished_bill.add(error)
        elif self.shared.stored or connection.breaker.state != "closed" or fails_every_ask(error):
            self._start(row, connection.probe_after(error))
        else:
            self._finished.append((row.index, error))
        return True

    def _may_get_an_answer(self, held: RowWork) -> bool:
        """Whether another row is in flight or about to start, which may show who is at fault."""
        if self._working or self._finished or self.wants_item():
            return True
        is_waiting_for_source = self._reading and self.awaiting_item
        return is_waiting_for_source and time.monotonic() < held.failed_at + _SLOW_SOURCE_S


def _left_out(cause: BaseException) -> JudgmentError:
    if not isinstance(cause, JudgmentError):
        return failure("internal", "dispatch", f"the run was ended by {type(cause).__name__}")
    error = failure(cause.code, cause.phase, str(cause), retry_after_ms=cause.retry_after_ms)
    error.usage = Bill().usage()
    return error
