"""How a run sends a request: at its connection's pace, with retries, behind a circuit breaker.

Only a request that has passed through every wrapper arrives here. So a cache hit, or the answer of
a cheaper judge, is never taken as news about another connection.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from math import inf
from typing import TypeAlias

import msgspec
from msgspec.structs import replace

from dsh_judgment._client.core import PROBE_STATE
from dsh_judgment._errors import failure
from dsh_judgment._wrappers.base import Arguments, NotSent, Put
from dsh_judgment._wrappers.bill import Bill, reports_a_charge
from dsh_judgment._wrappers.flights import Event, WaitFor
from dsh_judgment._wrappers.limits import settings_under
from dsh_judgment_contract import ErrorCode, JudgmentError, Result
from dsh_support.drivers import Flow, Invoke, Pause

from .breaker import FAILURES_TO_OPEN, Breaker
from .pace import Pace
from .retries import Retries

RowOutcome: TypeAlias = Result | JudgmentError

POLL_S = 0.25
"""Nothing waits longer than this without looking whether the run has stopped."""
_GIVEN_UP = failure("timeout", "dispatch", "the request was cancelled")
"""The outcome of a request that nobody waited for, which the server may still have billed."""


class RowWork(msgspec.Struct):
    """The work on one row."""

    index: int
    ask: Arguments
    outcome: Result | BaseException | None = None
    failed_on: "Connection | None" = None
    """The connection on which the row's latest request failed, if that may be an outage."""
    failed_at: float = -inf


class Shared(msgspec.Struct):
    """The options and the state that all connections of a run have in common. See `Run`."""

    concurrency: int
    attempts: int
    stored: bool
    expected: Collection[ErrorCode]
    new_event: Callable[[], Event] = threading.Event
    bill: Bill = msgspec.field(default_factory=Bill)
    lock: threading.Lock = msgspec.field(default_factory=threading.Lock)
    pausing: int = 0
    """How many rows are waiting to be retried. The run starts other rows meanwhile."""
    stopped: bool = False


def is_our_refusal(error: JudgmentError) -> bool:
    """Whether our own settings or quotas stopped a request, as they will stop every other."""
    return error.phase == "resolve" or error.code == "quota-exceeded"


class Connection:
    """One judge, with one purpose or connection name, as a run sees it.

    A request needs a slot, of which `pace` says how many there are. Requests wait for one in a
    queue. While the circuit is open, the request at the head of the queue sends the probe.
    """

    def __init__(self, shared: Shared, first: Put) -> None:
        settings = settings_under(first.judge, first.ask.purpose, first.ask.connection)
        self.pace = Pace(shared.concurrency, steady=any(s.protocol == "fitted" for s in settings))
        self.breaker = Breaker()
        self._shared = shared
        self._queue = deque[Event]()
        self._in_flight = 0
        self._last_failed = first
        self._probe_retries = Retries(shared.attempts, self.breaker)

    def send(self, row: RowWork, put: Put) -> Flow[Result]:
        """The result or the error carries the usage of every attempt, and of any probe it sent."""
        bill, retries = Bill(), Retries(self._shared.attempts, self.breaker)
        try:
            while True:
                yield from self._take_slot(bill)
                row.failed_on, sent_at = None, time.monotonic()
                outcome = yield from self._request(put, sent_at)
                if not isinstance(outcome, JudgmentError):
                    return bill.on_result(outcome, put.ask.questions) if bill.requests else outcome
                bill.add(outcome)
                if row.failed_on:
                    # This judge is a caller's own wrapper, and the one inside has been retried.
                    raise outcome
                pause_s = retries.pause_s(outcome)
                if outcome.code == "rate-limited" and pause_s is not None:
                    # No other row starts meanwhile, so a server that refuses all gets no more.
                    yield from self._pause(pause_s, lets_others_start=False)
                    continue
                self._count_failure(row, put, outcome, sent_at)
                if pause_s is None or self.breaker.only_probes_pass:
                    raise outcome
                yield from self._pause(pause_s, lets_others_start=True)
        except JudgmentError as error:
            bill.on_error(error)
            raise

    def probe_after(self, error: JudgmentError) -> Flow[JudgmentError]:
        """Probe after a run's last failures, which may be too few to open the circuit.

        Returns the row's error if the connection is up, and otherwise `NotSent`.
        """
        self.breaker.state, bill = "open", Bill()
        bill.add(error)
        try:
            yield from self._take_slot(bill)
        except NotSent as refusal:
            return bill.on_error(refusal)
        self._in_flight -= 1  # The slot is not needed.
        return bill.on_error(error)

    def _take_slot(self, bill: Bill) -> Flow[None]:
        """Wait for a closed circuit and a free slot. Raises `NotSent` if there will be none."""
        shared, turn = self._shared, self._shared.new_event()
        self._queue.append(turn)
        try:
            while True:
                turn.clear()
                with shared.lock:
                    now = time.monotonic()
                    if shared.stopped or self.breaker.refuses(now):
                        raise _not_sent(self.breaker.down)
                    if self._queue[0] is not turn or self._in_flight >= self.pace.slots:
                        wait_s = inf
                    elif self.breaker.state != "closed":
                        wait_s = self.breaker.probe_at - now
                    elif not (wait_s := self.pace.wait_s(now)):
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

    def _wake_next(self) -> None:
        if self._queue:
            self._queue[0].set()

    def _request(self, put: Put, sent_at: float) -> Flow[RowOutcome]:
        """Send one request, and give back its slot."""
        outcome: RowOutcome = _GIVEN_UP
        try:
            outcome = yield from _outcome_of(put)
            return outcome
        finally:
            with self._shared.lock:
                self._in_flight -= 1
                self._shared.bill.add(outcome)
                self._learn_from(outcome, sent_at)
                self._wake_next()

    def _learn_from(self, outcome: RowOutcome, sent_at: float) -> None:
        now = time.monotonic()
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

    def _count_failure(self, row: RowWork, put: Put, error: JudgmentError, sent_at: float) -> None:
        if _reached_the_server(error) and error.code not in self._shared.expected:
            row.failed_on, row.failed_at = self, time.monotonic()
            is_rejected = error.phase == "validate-response" and reports_a_charge(error)
            with self._shared.lock:
                self._last_failed = put
                self.breaker.failed(sent_at, error if is_rejected else None)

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
                now, pause_s = time.monotonic(), self._probe_retries.pause_s(outcome)
                if outcome.code == "timeout" and pause_s is not None:
                    # A slow server may still be working through the requests that timed out.
                    pause_s += 2 * (now - sent_at)
                self.breaker.probe_failed(outcome, now, pause_s)
            else:
                self.breaker.probe_passed(sent_at)
                self._probe_retries = Retries(self._shared.attempts, self.breaker)

    def _pause(self, pause_s: float, *, lets_others_start: bool) -> Flow[None]:
        shared, until = self._shared, time.monotonic() + pause_s
        with shared.lock:
            shared.pausing += lets_others_start
        while not shared.stopped and (left_s := until - time.monotonic()) > 0:
            yield from Pause(min(left_s, POLL_S))
        with shared.lock:
            shared.pausing -= lets_others_start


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
