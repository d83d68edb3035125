"""What a bulk run does next: which row to send, which to try again, and when to stop. No I/O."""

import heapq
import time
from collections.abc import Callable, Iterator
from functools import partial
from math import inf
from typing import Generic, TypeAlias, TypeVar

import msgspec

from dsh_judgment._errors import fails_every_ask, failure
from dsh_judgment._wrappers.base import Arguments, Put
from dsh_judgment._wrappers.retrying import is_passing
from dsh_judgment_contract import AsyncJudge, Judge, JudgmentError, Result
from dsh_support.backoff import Backoff, retry
from dsh_support.drivers import Flow, Pause, Step

from .pace import Pace

Item = TypeVar("Item")
Outcome: TypeAlias = Result | JudgmentError
Finished: TypeAlias = list[tuple[int, Outcome]]

_FIRST_PAUSE_S = 0.5
_ROW_PATIENCE_S = 600
_OUTAGE_ROWS = 32
_ROWS_AHEAD_PER_SLOT = 16
# The pace changes with time, so a driver wakes at least this often.
_LONGEST_WAIT_S = 0.25


def stops_the_run(error: JudgmentError) -> bool:
    """Whether every other row would fail in the same way."""
    wrong_model = error.validation is not None and error.validation.rule == "model-name"
    return wrong_model or fails_every_ask(error)


class Row(msgspec.Struct):
    """An item that has no final outcome yet. A driver takes `step`, and notes how it went."""

    index: int
    step: Step[Result] | None = None
    """None if the item cannot be sent, and `outcome` says why."""
    outcome: Result | BaseException | None = None
    took_s: float = 0.0
    retries: Flow[Result] | None = None
    faults: Backoff | None = None
    limits: Backoff | None = None
    answered_when_limited: int = -1


class Run(Generic[Item]):
    """Schedules one ask for each item of a source.

    A row keeps its slot while it pauses, so a server that refuses every row is sent no new ones.
    `attempts=None` suits rows for several servers, which share no pace and no fate: all slots are
    used, and no `JudgmentError` is retried or stops the run.
    """

    def __init__(
        self,
        judge: Judge | AsyncJudge,
        ask_about: Callable[[Item], Arguments],
        concurrency: int,
        attempts: int | None,
        *,
        ordered: bool = False,
    ) -> None:
        self.concurrency = concurrency
        self.cause: BaseException | None = None
        """What ended the run early, to be raised when the rows in flight have been handed over."""
        self.awaiting_item = False
        """Set by a driver that goes on with other rows while its source finds the next item."""
        self._judge = judge
        self._ask_about = ask_about
        self._attempts = attempts
        self._most_ahead = concurrency * _ROWS_AHEAD_PER_SLOT if ordered else inf
        self._pace = Pace(concurrency)
        if attempts is None:
            self._pace.slots = concurrency
        self._waiting: list[tuple[float, int, Row]] = []
        self._in_flight = self._read = self._answered = self._lost_in_a_row = 0
        self._reading = self._sending = True
        self._held: dict[int, Outcome] = {}
        self._next_in_order = 0

    @property
    def over(self) -> bool:
        return not (self._reading or self._in_flight or (self._sending and self._waiting))

    def wants_item(self) -> bool:
        """Not while a row is due, so that retries do not queue behind new rows."""
        return (
            self._reading
            and not self.awaiting_item
            and not (self._waiting and self._waiting[0][0] <= time.monotonic())
            and self._in_flight + len(self._waiting) < self._pace.slots
            and self._read - self._next_in_order < self._most_ahead
        )

    def add(self, index: int, item: Item) -> None:
        row = Row(index)
        try:
            row.step = Put(self._ask_about(item), self._judge)
        except JudgmentError as error:
            row.outcome = error
        self._read += 1
        self.awaiting_item = False
        heapq.heappush(self._waiting, (time.monotonic(), index, row))

    def end_input(self, cause: BaseException | None = None) -> None:
        """The rows that were read are still finished."""
        self._reading = False
        self.cause = self.cause or cause

    def stop(self, cause: BaseException) -> None:
        """Send nothing more."""
        self.end_input(cause)
        self._sending = False

    def due(self) -> Iterator[Row]:
        """The rows to send now."""
        now = time.monotonic()
        while self._until_due_s(now) == 0:
            self._pace.start(now)
            self._in_flight += 1
            yield heapq.heappop(self._waiting)[2]

    def wait_s(self) -> float:
        """How long a driver may wait for a reply before there is something else to do."""
        return 0.0 if self.over or self.wants_item() else self._until_due_s(time.monotonic())

    def settle(self, rows: list[Row]) -> Finished:
        """Take the attempts that have ended, and return the rows for which that was the last."""
        self._in_flight -= len(rows)
        now = time.monotonic()
        return [(row.index, final) for row in rows if (final := self._final(row, now)) is not None]

    def in_order(self, finished: Finished) -> Iterator[Outcome]:
        self._held.update(finished)
        while self._next_in_order in self._held:
            self._next_in_order += 1
            yield self._held.pop(self._next_in_order - 1)

    def leftovers(self) -> Iterator[Outcome]:
        """After an early end, yield the outcomes held behind an unfinished row, then raise."""
        if (cause := self.cause) is None:
            return
        for index in range(self._next_in_order, max(self._held, default=-1) + 1):
            yield self._held.pop(index) if index in self._held else _left_out(cause)
        raise cause

    def _until_due_s(self, now: float) -> float:
        if not (self._sending and self._waiting and self._in_flight < self._pace.slots):
            return _LONGEST_WAIT_S
        return min(max(self._waiting[0][0] - now, self._pace.wait_s(now)), _LONGEST_WAIT_S)

    def _final(self, row: Row, now: float) -> Outcome | None:
        outcome, row.outcome = row.outcome, None
        assert outcome is not None
        if self._attempts is None and (
            isinstance(outcome, JudgmentError) or not isinstance(outcome, BaseException)
        ):
            return outcome
        if not isinstance(outcome, BaseException):
            if outcome.source == "live":
                self._pace.admitted(now, row.took_s, True)
            else:
                self._pace.refund(now)
            row.retries = None  # It refers to the row, and the cycle would keep the state alive.
            self._answered += 1
            self._lost_in_a_row = 0
            return outcome
        if not isinstance(outcome, JudgmentError) or stops_the_run(outcome):
            self.stop(outcome)
            return None
        if outcome.code == "rate-limited":
            self._pace.limited(now, row.took_s)
        elif outcome.code == "timeout":
            self._pace.timed_out(now, row.took_s)
        elif outcome.phase != "validate-request":
            self._pace.admitted(now, row.took_s, False)
        if not is_passing(outcome):
            return outcome
        if self._retries(row, outcome, now):
            return None
        self._lost_in_a_row += 1
        if self._lost_in_a_row >= _OUTAGE_ROWS:
            self.stop(outcome)
        return outcome

    def _retries(self, row: Row, error: JudgmentError, now: float) -> bool:
        """Drive the row's retries to their next attempt. A pause is spent in the queue."""
        try:
            if row.retries is None:
                assert row.step is not None
                row.retries = retry(error, row.step.__iter__, partial(self._backoff, row))
                pause = next(row.retries)
            else:
                pause = row.retries.throw(error)
            row.step = next(row.retries)
        except JudgmentError:
            return False
        assert isinstance(pause, Pause)
        heapq.heappush(self._waiting, (now + pause.seconds, row.index, row))
        return True

    def _backoff(self, row: Row, error: BaseException) -> Backoff | None:
        if self._attempts is None or not isinstance(error, JudgmentError):
            return None
        deadline = time.monotonic() + _ROW_PATIENCE_S
        if error.code != "rate-limited":
            row.faults = row.faults or Backoff(self._attempts, _FIRST_PAUSE_S, deadline)
            return row.faults
        # While other rows get through, a 429 is the pace's fault and not this row's. By default
        # the pauses add up to over a minute, which outlasts a limit that is counted by the minute.
        if row.limits is None or row.answered_when_limited != self._answered:
            row.limits = Backoff(2 * self._attempts + 2, _FIRST_PAUSE_S / 4, deadline)
            row.answered_when_limited = self._answered
        return row.limits


def _left_out(cause: BaseException) -> JudgmentError:
    """The outcome of a row that an early end left unanswered."""
    if isinstance(cause, JudgmentError):
        return failure(cause.code, cause.phase, str(cause), retry_after_ms=cause.retry_after_ms)
    return failure("internal", "dispatch", f"the run was ended by {type(cause).__name__}")
