"""What a bulk run does next: which row to send, which to try again, and when to stop. No I/O.

A row that fails is a *suspect* until `Evidence` says whose fault it was. With too many failures
unexplained the run is *in doubt*: it sends only a few *scouts*, rows from ever further ahead, which
pass a block of bad rows but not an outage. One answer ends the doubt. Bad rows at the end have
no row after them, so the last witness is a *control*: their questions about a harmless state. If
that fails too, the run stops.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from math import inf
from typing import Generic, TypeVar

from msgspec.structs import replace

from dsh_judgment._client.core import PROBE_STATE
from dsh_judgment._errors import fails_every_ask
from dsh_judgment._wrappers.base import Arguments, Put
from dsh_judgment._wrappers.retrying import is_passing
from dsh_judgment_contract import AsyncJudge, Judge, JudgmentError

from .evidence import Evidence, may_be_paid
from .pace import Pace
from .rows import Finished, InOrder, Outcome, Queue, Row, backoff, next_pause_s

__all__ = ["CONTROL", "Finished", "Item", "Outcome", "Run"]

Item = TypeVar("Item")

_MOST_DOUBT = 12
_SCOUTS_IN_A_WAVE = 3
_REACHES = (32, 128, 512, 2048)
"""Over how many rows each wave of scouts is spread."""
_ASKS_FOR_A_VERDICT = 2
"""Beyond its attempts, for a row whose verdict is stored."""
_MOST_CONTROLS = 64
"""While no row has been answered."""
_ROWS_AHEAD_PER_SLOT = 16
CONTROL = -1
"""The index under which the outcome of a control is handed over."""
# The pace changes with time, so a driver wakes at least this often.
_LONGEST_WAIT_S = 0.25
_SLOW_SOURCE_S = 1.0


def _blames_the_run(error: JudgmentError) -> bool:
    """It may still be one row's: a gateway can find a long one too dear, or route it elsewhere."""
    wrong_model = error.validation is not None and error.validation.rule == "model-name"
    return wrong_model or error.code == "payment-required"


def _control(failed: Arguments) -> Arguments:
    """Its state is new each time, since an answer from a cache would prove nothing."""
    state = f"{PROBE_STATE} {os.urandom(4).hex()}"
    return replace(failed, state=state, attribution={"via": "control"})


class Run(Generic[Item]):
    """Schedules one ask for each item of a source."""

    def __init__(
        self,
        judge: Judge | AsyncJudge,
        ask_about: Callable[[Item], Arguments],
        concurrency: int,
        attempts: int,
        *,
        ordered: bool = False,
        paced: bool = True,
    ) -> None:
        self.concurrency = concurrency
        self.cause: BaseException | None = None
        """What ended the run early, to be raised when the rows in flight have been handed over."""
        self.unproven: set[int] = set()
        """Of the rows that `settle` last returned, those whose failure may not be their own."""
        self.awaiting_item = False
        """Set by a driver that goes on with other rows while its source finds the next item."""
        self._judge = judge
        self._ask_about = ask_about
        self._attempts = attempts
        self._most_ahead = concurrency * _ROWS_AHEAD_PER_SLOT if ordered else inf
        self._pace = Pace(concurrency, steady=not paced)
        self._evidence = Evidence()
        self._order = InOrder()
        self._waiting, self._scouts = Queue(), Queue()
        self._suspects = deque[tuple[Row, JudgmentError]]()
        self._finished: Finished = []
        self._in_flight = self._read = self._controls_passed = 0
        self._reading = self._sending = True
        self._in_doubt = self._stirred = self._answered_before = False
        self._waves = backoff(attempts)
        self._last_failed: Arguments | None = None
        self._control_is_spent = self._after_control = self._abandoned = False
        self._last_error: JudgmentError | None = None
        self._last_reply_at = -inf

    def require_verdicts(self, *, answered_before: bool) -> None:
        """For a caller that stores failures: even a single last one is worth a control."""
        self._evidence.strict, self._answered_before = True, answered_before

    @property
    def over(self) -> bool:
        rows_remain = self._waiting or self._scouts or self._suspects or self._finished
        return self._abandoned or not (self._reading or self._in_flight or rows_remain)

    def wants_item(self) -> bool:
        if not self._reading or self.awaiting_item:
            return False
        if self._in_doubt:
            return not (self._in_flight or self._scouts) and len(self._waiting) < self._reach()
        needs_witness = bool(self._suspects) and not self._in_flight
        return (
            # A row keeps its slot through a 429, so a server that refuses all gets no new ones.
            self._in_flight + self._waiting.limited < self._pace.slots
            # Retries do not queue behind new rows.
            and self._waiting.due_at > time.monotonic()
            and (self._read - self._order.next_index < self._most_ahead or needs_witness)
        )

    def add(self, index: int, item: Item) -> None:
        self._read += 1
        self.awaiting_item, self._stirred = False, True
        try:
            row = Row(index, Put(self._ask_about(item), self._judge))
        except JudgmentError as error:
            self._finished.append((index, error))
        else:
            self._waiting.push(row, time.monotonic())

    def end_input(self, cause: BaseException | None = None) -> None:
        """The rows that were read are still finished."""
        self._reading, self._stirred = False, True
        self.cause = self.cause or cause

    def stop(self, cause: BaseException) -> None:
        """Send nothing more."""
        self.end_input(cause)
        self._sending = False

    def abandon(self) -> None:
        """Having stopped, do not wait for the requests in flight."""
        self._abandoned = True

    def due(self) -> Iterator[Row]:
        """The rows to send now."""
        now = time.monotonic()
        while self._until_due_s(now) == 0:
            row = self._queue().pop()
            self._pace.start(now)
            self._evidence.sent(row.record)
            self._in_flight += 1
            yield row

    def wait_s(self) -> float:
        """How long a driver may wait for a reply before there is something else to do."""
        if self._stirred or self.over or self.wants_item():
            return 0.0
        return self._until_due_s(time.monotonic())

    def settle(self, rows: list[Row]) -> Finished:
        """Take the attempts that have ended, if any, and return the rows that are finished."""
        now = time.monotonic()
        self._stirred = False
        self.unproven.clear()
        for row in rows:
            self._in_flight -= 1
            self._last_reply_at = now
            self._note(row, now)
        self._weigh(now)
        if not self._in_flight:
            self._when_idle(now)
        finished, self._finished = self._finished, []
        return finished

    def in_order(self, finished: Finished) -> Iterator[Outcome]:
        """The failures that stopped a run are no row's outcome."""
        left_out = {CONTROL} if self._sending else {CONTROL, *self.unproven}
        return self._order.take([pair for pair in finished if pair[0] not in left_out])

    def leftovers(self) -> Iterator[Outcome]:
        """After an early end, yield the outcomes held behind an unfinished row, then raise."""
        if self.cause is not None:
            yield from self._order.rest(self.cause)
            raise self.cause

    def _queue(self) -> Queue:
        return self._scouts if self._in_doubt or self._scouts else self._waiting

    def _reach(self) -> int:
        return _REACHES[min(self._waves.failures, len(_REACHES) - 1)]

    def _until_due_s(self, now: float) -> float:
        if not (self._sending and self._in_flight < self._pace.slots):
            return _LONGEST_WAIT_S
        return min(max(self._queue().due_at - now, self._pace.wait_s(now)), _LONGEST_WAIT_S)

    def _note(self, row: Row, now: float) -> None:
        outcome = row.outcome
        assert outcome is not None
        self._pace.note(outcome, now, row.took_s)
        if not isinstance(outcome, BaseException):
            self._evidence.answered(row.record)
            self._control_is_spent, self._after_control = False, row.index == CONTROL
            self._controls_passed += self._after_control
            self._finished.append((row.index, outcome))
        elif not isinstance(outcome, JudgmentError):
            # A caller's own judge may know only the caller's states.
            if row.index != CONTROL or not isinstance(outcome, Exception):
                self.stop(outcome)
        elif outcome.phase == "resolve" or outcome.code == "quota-exceeded":  # Our own refusals.
            self.stop(outcome)
            self._finish(row, outcome, own=False)
        elif outcome.phase == "validate-request":
            self._finish(row, outcome, own=True)
        else:
            self._failed(row, outcome, now)

    def _failed(self, row: Row, error: JudgmentError, now: float) -> None:
        attempts = 1 if row.index == CONTROL else self._attempts
        pause_s = row.pause_s(error, attempts, self._evidence.answers)
        if row.is_limited and pause_s is not None:  # It says nothing of the row or of the server.
            self._queue().push(row, now + pause_s)
            return
        self._evidence.failed(row.record, _MOST_DOUBT if _blames_the_run(error) else 1)
        self._last_error, self._last_failed = error, row.step.ask
        if row.index == CONTROL:
            self._finish(row, error, own=False)
        elif pause_s is None:
            self._suspects.append((row, error))
        else:
            self._waiting.push(row, now + pause_s)

    def _weigh(self, now: float) -> None:
        """Decide about the suspects that now have a witness, and whether the run is in doubt."""
        evidence = self._evidence
        while self._suspects and evidence.has_witness(self._suspects[0][0].record):
            row, error = self._suspects.popleft()
            if evidence.is_own(row.record, error):
                self._finish(row, error, own=True)
            elif self._may_ask_again(row):
                self._waiting.push(row, now + (error.retry_after_ms or 0) / 1000)
            else:
                self._finish(row, error, own=False)
        if self._in_doubt != (evidence.doubt >= _MOST_DOUBT):
            self._in_doubt = not self._in_doubt
            self._waves = backoff(max(self._attempts, len(_REACHES)) + 1, 1 / 2)
            # Rows that have failed go first, since their recovery is what shows an outage.
            for row, due_at in self._scouts.drain() + self._waiting.drain():
                self._waiting.push(row, due_at if row.outcome else now)

    def _may_ask_again(self, row: Row) -> bool:
        """Attempts that all fell in one outage leave the row one more."""
        most = self._attempts + _ASKS_FOR_A_VERDICT * self._evidence.strict
        return row.record.failures < most or (most > 1 and not row.record.after_witness)

    def _when_idle(self, now: float) -> None:
        """Nothing is in flight, so no evidence is coming unless the run looks for it."""
        if not self._sending:
            return self._give_up()
        if self._scouts:
            return None
        source_is_slow = now - self._last_reply_at > _SLOW_SOURCE_S
        if self._waiting:
            gathered = not self._reading or source_is_slow or len(self._waiting) >= self._reach()
            if self._in_doubt and gathered and not self._send_scouts(now):
                self._last_resort(now)
        elif self._suspects and not self._reading:
            self._last_resort(now)
        elif self._suspects and self.awaiting_item and source_is_slow:
            self._give_up()
        return None

    def _send_scouts(self, now: float) -> bool:
        """False if all waves have failed."""
        error = self._last_error
        assert error is not None
        is_first = not self._waves.failures
        if (pause_s := next_pause_s(self._waves, error)) is None:
            return False
        # After a control has passed, these are more bad rows, and no outage to wait out.
        waits = is_passing(error) and not (is_first or self._after_control)
        start_at = now + pause_s if waits else now
        untried, rows = self._waiting.untried(), self._waiting.drain()
        pool = untried or [row.index for row, _ in rows]
        chosen = pool[:: -max(1, len(pool) // _SCOUTS_IN_A_WAVE)][:_SCOUTS_IN_A_WAVE]
        for row, due_at in rows:
            if row.index in chosen:
                self._scouts.push(row, max(due_at, start_at))
            else:
                self._waiting.push(row, due_at)
        return True

    def _last_resort(self, now: float) -> None:
        """No row is left that could be a witness."""
        evidence, error, failed = self._evidence, self._last_error, self._last_failed
        assert error is not None
        assert failed is not None
        seem_own = all(evidence.seems_own(row.record, each) for row, each in self._suspects)
        if seem_own and not (self._waiting or self._control_is_spent):
            while self._suspects:
                self._finish(*self._suspects.popleft(), own=True)
        elif self._wants_control(error) and not self._control_is_spent:
            self._control_is_spent = True
            self._scouts.push(Row(CONTROL, Put(_control(failed), self._judge)), now)
        else:
            rows_remain = self._reading or self._waiting.untried()
            never_worked = fails_every_ask(error) and not evidence.answers
            if rows_remain or never_worked or _blames_the_run(error):
                self.stop(error)
            self._give_up()

    def _wants_control(self, error: JudgmentError) -> bool:
        evidence, passed = self._evidence, self._controls_passed
        if evidence.answers > passed or self._answered_before:
            return self._in_doubt or evidence.strict
        # Questions that no row can pass may pass on a control, and each row would be paid for.
        is_cheap = passed < _MOST_CONTROLS and not may_be_paid(error)
        return is_cheap and (self._in_doubt or (evidence.strict and passed > 0))

    def _give_up(self) -> None:
        """Hand over every row that has failed, with no verdict."""
        while self._suspects:
            self._finish(*self._suspects.popleft(), own=False)
        for row, _ in self._scouts.drain() + self._waiting.drain():
            if isinstance(row.outcome, JudgmentError):
                self._finish(row, row.outcome, own=False)

    def _finish(self, row: Row, error: JudgmentError, *, own: bool) -> None:
        self._finished.append((row.index, error))
        if not own:
            self.unproven.add(row.index)
