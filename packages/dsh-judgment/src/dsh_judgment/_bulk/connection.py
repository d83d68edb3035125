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
from dsh_judgment._wrappers.base import NotSent, Put, check_positive
from dsh_judgment._wrappers.bill import Bill
from dsh_judgment._wrappers.flights import Event, WaitFor
from dsh_judgment._wrappers.limits import settings_under
from dsh_judgment._wrappers.retrying import is_passing
from dsh_judgment_contract import ErrorCode, JudgmentError, Result
from dsh_support.backoff import Backoff
from dsh_support.drivers import Flow, Invoke, Pause

from .breaker import FAILURES_TO_OPEN, Breaker
from .pace import FIRST_SLOTS, Pace

RowOutcome: TypeAlias = Result | JudgmentError

DEFAULT_CONCURRENCY = 128
DEFAULT_ATTEMPTS = 4
FIRST_PAUSE_S = 0.5
_PATIENCE_S = 600
MOST_PAUSING = 128
POLL_S = 0.25
"""Nothing waits longer than this without looking whether the run has stopped."""
_GIVEN_UP = failure("timeout", "dispatch", "the request was cancelled")
"""The outcome of a request that nobody waited for, which the server may still have billed."""


class RowWork(msgspec.Struct):
    """The work on one row."""

    index: int
    outcome: Result | BaseException | None = None
    failed_on: "Connection | None" = None
    """The connection on which the row's latest request failed, if that may be an outage."""
    failed_at: float = -inf


class Sender(msgspec.Struct):
    """Sends the requests of one run, each over its own connection."""

    concurrency: int = DEFAULT_CONCURRENCY
    attempts: int = DEFAULT_ATTEMPTS
    timeout_ms: int | None = None
    """For each attempt. Given to a wrapper, it would also count the waits between them."""
    stored: bool = False
    """The caller saves failures, so even a last one is probed, and no row pays for a probe."""
    expected: Collection[ErrorCode] = ()
    """Errors that the caller handles itself, which do not count against a connection."""
    new_event: Callable[[], Event] = threading.Event
    bill: Bill = msgspec.field(default_factory=Bill)
    """Of every request, including retries and probes."""
    lock: threading.Lock = msgspec.field(default_factory=threading.Lock)
    connections: dict[object, "Connection"] = {}
    pausing: int = 0
    """How many rows are waiting to be retried. The run starts other rows meanwhile."""
    stopped: bool = False

    def __post_init__(self) -> None:
        check_positive(concurrency=self.concurrency, attempts=self.attempts)
        if self.timeout_ms is not None:
            check_positive(timeout_ms=self.timeout_ms)

    def most_rows(self) -> int:
        slots = sum(each.pace.slots for each in list(self.connections.values())) or FIRST_SLOTS
        return min(slots, self.concurrency) + min(self.pausing, MOST_PAUSING)

    def send(self, row: RowWork, put: Put, new_event: Callable[[], Event]) -> Flow[Result]:
        # A caller's own wrapper may ask after its row has ended, or mix threads with asyncio.
        if row.outcome is not None or new_event is not self.new_event:
            return iter(Invoke(put.call))
        if self.timeout_ms and self.timeout_ms < (put.ask.timeout_ms or inf):
            put = Put(replace(put.ask, timeout_ms=self.timeout_ms), put.judge)
        key = id(put.judge), put.ask.purpose, put.ask.connection
        if key not in self.connections:  # Another thread may be adding the same one.
            self.connections.setdefault(key, Connection(self, put))
        return self.connections[key].send(row, put)


def is_our_refusal(error: JudgmentError) -> bool:
    """Whether our own settings or quotas stopped a request, as they will stop every other."""
    return error.phase == "resolve" or error.code == "quota-exceeded"


class Connection:
    """One judge, with one purpose or connection name, as a run sees it.

    A request needs a slot, of which `pace` says how many there are. Requests wait for one in a
    queue. While the circuit is open, the request at the head of the queue sends the probe.
    """

    def __init__(self, sender: Sender, first: Put) -> None:
        settings = settings_under(first.judge, first.ask.purpose, first.ask.connection)
        allowed_ms = first.ask.timeout_ms or min((s.timeout_ms for s in settings), default=0)
        steady = any(s.protocol == "fitted" for s in settings)
        self.pace = Pace(sender.concurrency, allowed_ms / 1000, steady=steady)
        self.breaker = Breaker()
        self._sender = sender
        self._queue = deque[Event]()
        self._in_flight = 0
        self._last_failed = first
        self._probe_retries: dict[object, Backoff] = {}

    def send(self, row: RowWork, put: Put) -> Flow[Result]:
        """The result or the error carries the usage of every attempt, and of any probe it sent."""
        bill, retries = Bill(), dict[object, Backoff]()
        while True:
            yield from self._take_slot(bill)
            row.failed_on, sent_at, slots = None, time.perf_counter(), self.pace.slots
            try:
                outcome = yield from self._request(put)
                with self._sender.lock:
                    self._learn_from(outcome, sent_at, self.pace.slots / slots)
            finally:
                self._free_slot()
            if not (bill.requests or isinstance(outcome, JudgmentError)):
                return outcome
            bill.add(outcome)
            if not isinstance(outcome, JudgmentError):
                return bill.on_result(outcome, put.ask.questions)
            if row.failed_on:
                # This judge is a caller's own wrapper, and the one inside has been retried.
                raise bill.on_error(outcome)
            pause_s = self._pause_after(outcome, retries)
            if outcome.code == "rate-limited" and pause_s is not None:
                # No other row starts meanwhile, so a server that refuses all gets no more.
                yield from self._pause(pause_s, lets_others_start=False)
                continue
            self._count_failure(row, put, outcome, sent_at)
            if pause_s is None or self.breaker.only_probes_pass:
                raise bill.on_error(outcome)
            yield from self._pause(pause_s, lets_others_start=True)

    def probe_after(self, error: JudgmentError) -> Flow[JudgmentError]:
        """Probe after a run's last failures, and return the row's error if the connection is up."""
        self.breaker.state, bill = "open", Bill()
        bill.add(error)
        yield from self._take_slot(bill)
        self._free_slot()
        return bill.on_error(error)

    def _take_slot(self, bill: Bill) -> Flow[None]:
        """Wait for a closed circuit and a free slot. Raises `NotSent` if there will be none."""
        sender, turn = self._sender, self._sender.new_event()
        self._queue.append(turn)
        try:
            while True:
                turn.clear()
                with sender.lock:
                    now = time.perf_counter()
                    if sender.stopped or self.breaker.refuses(now):
                        raise _not_sent(self.breaker.down, bill)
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
            with sender.lock:
                self._queue.remove(turn)
                self._wake_next()

    def _free_slot(self) -> None:
        with self._sender.lock:
            self._in_flight -= 1
            self._wake_next()

    def _wake_next(self) -> None:
        if self._queue:
            self._queue[0].set()

    def _request(self, put: Put) -> Flow[RowOutcome]:
        outcome: RowOutcome = _GIVEN_UP
        try:
            outcome = yield from Invoke(put.call)
        except JudgmentError as error:
            outcome = error
        finally:
            with self._sender.lock:
                self._sender.bill.add(outcome)
        return outcome

    def _learn_from(self, outcome: RowOutcome, sent_at: float, growth: float) -> None:
        now = time.perf_counter()
        if not _reached_the_server(outcome):
            self.pace.refund(now)
        elif not isinstance(outcome, JudgmentError):
            self.breaker.answered(sent_at)
            self.pace.admitted(now, now - sent_at, answered=True, growth=growth)
        elif outcome.code == "rate-limited":
            self.pace.limited(now, now - sent_at)
        elif outcome.code != "timeout":
            self.pace.admitted(now, now - sent_at, answered=False)
        elif self.breaker.only_probes_pass:  # These rows are slow, and the server is not crowded.
            self.pace.widen(FAILURES_TO_OPEN)
        else:
            self.pace.timed_out(now, now - sent_at)

    def _count_failure(self, row: RowWork, put: Put, error: JudgmentError, sent_at: float) -> None:
        if _reached_the_server(error) and error.code not in self._sender.expected:
            row.failed_on, row.failed_at = self, time.perf_counter()
            with self._sender.lock:
                self._last_failed = put
                self.breaker.failed(error, sent_at)

    def _probe(self, bill: Bill) -> Flow[None]:
        """Ask the questions that failed about a harmless state, which no cache can have seen."""
        failed, state = self._last_failed, f"{PROBE_STATE} {os.urandom(4).hex()}"
        tags = {**(failed.ask.attribution or {}), "via": "probe"}
        probe = Put(replace(failed.ask, state=state, attribution=tags), failed.judge)
        self.breaker.state, sent_at = "half-open", time.perf_counter()
        outcome = yield from self._request(probe)
        if not self._sender.stored:  # There, it would make a free failure look like a paid one.
            bill.add(outcome)
        with self._sender.lock:
            if isinstance(outcome, JudgmentError) and outcome.code not in self._sender.expected:
                now, pause_s = time.perf_counter(), self._pause_after(outcome, self._probe_retries)
                if outcome.code == "timeout" and pause_s is not None:
                    # A slow server may still be working through the requests that timed out.
                    pause_s += 2 * (now - sent_at)
                self.breaker.probe_failed(outcome, now, pause_s)
            else:
                self.breaker.probe_passed(sent_at)
                self._probe_retries.clear()

    def _pause_after(self, error: JudgmentError, retries: dict[object, Backoff]) -> float | None:
        """The pause before a request's next attempt, or None if it has no other."""
        attempts, pause_s, key = self._sender.attempts, FIRST_PAUSE_S, None
        if error.code == "rate-limited":
            # By default these pauses outlast a limit that is counted by the minute. While other
            # requests get through, a 429 is due to the pace, so each answer renews the allowance.
            attempts, pause_s, key = 2 * attempts + 2, pause_s / 4, self.breaker.healthy_at
        deadline = time.monotonic() + _PATIENCE_S
        backoff = retries.setdefault(key, Backoff(attempts, pause_s, deadline))
        backoff.failures += 1
        pause_s = backoff.pause_s(error)
        return pause_s if is_passing(error) and backoff.allows(pause_s) else None

    def _pause(self, pause_s: float, *, lets_others_start: bool) -> Flow[None]:
        sender, until = self._sender, time.perf_counter() + pause_s
        with sender.lock:
            sender.pausing += lets_others_start
        while not sender.stopped and (left_s := until - time.perf_counter()) > 0:
            yield from Pause(min(left_s, POLL_S))
        with sender.lock:
            sender.pausing -= lets_others_start


def _not_sent(down: JudgmentError | None, bill: Bill) -> NotSent:
    refusal = NotSent("the request was not sent, since the run is stopping")
    refusal.down, refusal.usage = down, bill.usage()
    if down is not None:  # `Escalating` goes on after an outage, and not after a dead key.
        refusal.code = down.code
    return refusal


def _reached_the_server(outcome: RowOutcome) -> bool:
    if not isinstance(outcome, JudgmentError):
        return outcome.source == "live"
    refused_here = is_our_refusal(outcome) or outcome.phase == "validate-request"
    return not (refused_here or isinstance(outcome, NotSent))
