"""How a run sends a request: at its connection's pace, with retries, behind a circuit breaker.

Only a request that has passed through every wrapper arrives here. So a cache hit, or the answer of
a cheaper judge, is never taken as news about another connection.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from math import inf
from typing import TypeAlias

import msgspec
from msgspec.structs import replace

from dsh_judgment._client.core import PROBE_STATE, Core, settings_of
from dsh_judgment._wrappers.base import Arguments, Put
from dsh_judgment._wrappers.bill import Bill
from dsh_judgment._wrappers.flights import Event, WaitFor
from dsh_judgment_contract import ErrorCode, JudgmentError, Result
from dsh_support.drivers import Flow, Invoke, Pause

from .breaker import FAILURES_TO_OPEN, Breaker
from .pace import Pace
from .retries import Retries

RowOutcome: TypeAlias = Result | JudgmentError

POLL_S = 0.25
"""Nothing waits longer than this without looking whether the run has stopped."""


class NotSent(JudgmentError):
    """Raised in place of a request when the run has stopped, or its connection is down."""

    down: JudgmentError | None = None


class RowWork(msgspec.Struct):
    """The work on one row. The connections that it calls note here what the run must know."""

    index: int
    ask: Arguments
    new_event: Callable[[], Event] = threading.Event
    outcome: Result | BaseException | None = None
    failed_on: "Connection | None" = None
    failed_at: float = -inf


class Shared(msgspec.Struct):
    """What all the connections of a run have in common."""

    concurrency: int
    attempts: int
    stored: bool
    expected: Collection[ErrorCode]
    """Errors that the caller handles itself, which do not count against a connection."""
    bill: Bill = msgspec.field(default_factory=Bill)
    lock: threading.Lock = msgspec.field(default_factory=threading.Lock)
    pausing: int = 0
    """How many rows are waiting to be retried, and need no slot meanwhile."""
    stopped: bool = False


def is_our_refusal(error: JudgmentError) -> bool:
    """Whether our own settings or quotas stopped a request, as they will stop every other."""
    return error.phase == "resolve" or error.code == "quota-exceeded"


class Connection:
    """Requests wait in one queue. The one at its head takes the next slot, or sends the probe."""

    def __init__(self, shared: Shared, first: Put) -> None:
        self.breaker = Breaker()
        self.pace = Pace(shared.concurrency, steady=_answers_together(first))
        self._shared = shared
        self._queue = deque[Event]()
        self._in_flight = 0
        self._last_failed = first
        self._probe_retries: Retries | None = None

    def send(self, row: RowWork, put: Put) -> Flow[Result]:
        """The result or the error carries the usage of every attempt, and of any probe it sent."""
        bill, retries = Bill(), Retries(self._shared.attempts, self.breaker)
        try:
            while True:
                yield from self._take_slot(row, bill)
                sent_at = time.monotonic()
                outcome = yield from self._request(put, sent_at)
                if not isinstance(outcome, JudgmentError):
                    return bill.on_result(outcome, put.ask.questions) if bill.requests else outcome
                bill.add(outcome)
                pause_s = retries.pause_s(outcome)
                if outcome.code == "rate-limited" and pause_s is not None:
                    yield from self._pause(pause_s)
                    continue
                self._note_failure(row, put, outcome, sent_at)
                if pause_s is None or self.breaker.only_probes_pass:
                    raise outcome
                yield from self._pause(pause_s, frees_slot=True)
        except JudgmentError as error:
            bill.on_error(error)
            raise

    def probe_after(self, row: RowWork, error: JudgmentError) -> Flow[JudgmentError]:
        """For a run's last failures, which may be too few to open the circuit."""
        self.breaker.state, bill = "open", Bill()
        bill.add(error)
        try:
            yield from self._take_slot(row, bill)
        except NotSent as refusal:
            return bill.on_error(refusal)
        self._in_flight -= 1
        return bill.on_error(error)

    def _take_slot(self, row: RowWork, bill: Bill) -> Flow[None]:
        shared, turn = self._shared, row.new_event()
        self._queue.append(turn)
        try:
            while True:
                turn.clear()
                with shared.lock:
                    now = time.monotonic()
                    if shared.stopped or self.breaker.refuses(now):
                        raise _not_sent(self.breaker.down)
                    wait_s = self._wait_s(now) if self._queue[0] is turn else inf
                    if wait_s <= 0 and self.breaker.state == "closed":
                        self.pace.start(now)
                        self._in_flight += 1
                        return
                if wait_s > 0:
                    yield from WaitFor(turn, min(wait_s, POLL_S))
                else:
                    yield from self._probe(bill)
        finally:
            with shared.lock:
                self._queue.remove(turn)
                self._wake_next()

    def _wait_s(self, now: float) -> float:
        if self._in_flight >= self.pace.slots:
            return inf
        is_closed = self.breaker.state == "closed"
        return self.pace.wait_s(now) if is_closed else self.breaker.probe_at - now

    def _wake_next(self) -> None:
        if self._queue:
            self._queue[0].set()

    def _request(self, put: Put, sent_at: float) -> Flow[RowOutcome]:
        outcome = None
        try:
            outcome = yield from _outcome_of(put)
            return outcome
        finally:
            with self._shared.lock:
                self._in_flight -= 1
                if outcome is not None:
                    self._note(outcome, sent_at)
                self._wake_next()

    def _note(self, outcome: RowOutcome, sent_at: float) -> None:
        now = time.monotonic()
        self._shared.bill.add(outcome)
        if not _reached_the_server(outcome):
            self.pace.refund(now)
        elif not isinstance(outcome, JudgmentError):
            self.breaker.answered(sent_at)
            self.pace.admitted(now, now - sent_at, answered=True)
        elif outcome.code == "rate-limited":
            self.pace.limited(now, now - sent_at)
        elif outcome.code != "timeout":
            self.pace.admitted(now, now - sent_at, answered=False)
        elif self.breaker.only_probes_pass:  # These rows are slow, and the server is not crowded.
            self.pace.widen(FAILURES_TO_OPEN)
        else:
            self.pace.timed_out(now, now - sent_at)

    def _note_failure(self, row: RowWork, put: Put, error: JudgmentError, sent_at: float) -> None:
        if _reached_the_server(error) and error.code not in self._shared.expected:
            row.failed_on, row.failed_at = self, time.monotonic()
            with self._shared.lock:
                self._last_failed = put
                self.breaker.failed(sent_at)

    def _probe(self, bill: Bill) -> Flow[None]:
        """Ask the questions that failed about a harmless state, which no cache can have seen."""
        failed, state = self._last_failed, f"{PROBE_STATE} {os.urandom(4).hex()}"
        probe = Put(replace(failed.ask, state=state, attribution={"via": "probe"}), failed.judge)
        self.breaker.state, sent_at = "half-open", time.monotonic()
        outcome = yield from _outcome_of(probe)
        if not self._shared.stored:  # There, it would make a free failure look like a paid one.
            bill.add(outcome)
        with self._shared.lock:
            self._shared.bill.add(outcome)
            if isinstance(outcome, JudgmentError) and outcome.code not in self._shared.expected:
                retries = self._probe_retries or Retries(self._shared.attempts, self.breaker)
                self.breaker.probe_failed(outcome, time.monotonic(), retries.pause_s(outcome))
                self._probe_retries = retries
            else:
                self.breaker.probe_passed(sent_at)
                self._probe_retries = None

    def _pause(self, pause_s: float, *, frees_slot: bool = False) -> Flow[None]:
        """A row keeps its slot through a 429, so that a server that refuses all gets no more."""
        shared, until = self._shared, time.monotonic() + pause_s
        with shared.lock:
            shared.pausing += frees_slot
        while not shared.stopped and (left_s := until - time.monotonic()) > 0:
            yield from Pause(min(left_s, POLL_S))
        with shared.lock:
            shared.pausing -= frees_slot


def _not_sent(down: JudgmentError | None) -> NotSent:
    refusal = NotSent("the request was not sent, since the run is stopping")
    refusal.down, refusal.usage = down, Bill().usage()
    if down is not None:  # `Escalating` goes on after an outage, and not after a dead key.
        refusal.code = down.code
    return refusal


def _outcome_of(put: Put) -> Flow[RowOutcome]:
    try:
        result: Result = yield from Invoke(put.call)
    except JudgmentError as error:
        return error
    return result


def _reached_the_server(outcome: RowOutcome) -> bool:
    if not isinstance(outcome, JudgmentError):
        return outcome.source == "live"
    refused_here = is_our_refusal(outcome) or outcome.phase == "validate-request"
    return not (refused_here or isinstance(outcome, NotSent))


def _answers_together(put: Put) -> bool:
    """Whether it is a fitted judge, which is faster the more asks it has at once."""
    with suppress(JudgmentError):  # The first request raises it.
        if isinstance(put.judge, Core):
            return settings_of(put.judge, put.ask.purpose, put.ask.connection).protocol == "fitted"
    return False
