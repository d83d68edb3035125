"""The attempts at one request, written once for sync and async code.

A flow yields calls for its driver to make, and is sent what they return.
"""

import time
from collections.abc import Callable, Generator
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar

from dsh_policy._decision import Decision, Discarded, Outcome
from dsh_policy._gate import Gate, RetryGate, Ruling
from dsh_policy._settings import Settings
from dsh_policy._streams.attempt import Attempt, F
from dsh_policy._streams.feeds import AsyncFeed, Feed, Gap
from dsh_policy._wire.requests import ModelRequest, has_idempotency_key
from dsh_policy._wire.signs import read_exception
from dsh_support.drivers import adrive, drive

from .judging import Question, Veto, aconsult, consult
from .policy import Policy

T = TypeVar("T")
Flow: TypeAlias = Generator[Callable[[], Any], Any, T]


class Call(Generic[F]):
    """Finds the attempt to deliver. `send` must make the same request each time.

    `shown` is what a judge sees in place of the request that was sent.
    """

    decision: Decision

    def __init__(
        self,
        policy: Policy,
        settings: Settings,
        send: Callable[[], Any],
        *,
        shown: object = None,
        stateful: bool = False,
    ) -> None:
        self._policy = policy
        self._settings = settings
        self._send = send
        self._shown = shown
        self._stateful = stateful
        self._gates: list[Gate] = []
        self._open: Attempt[F] | None = None

    def run(self: "Call[Feed[Any]]") -> Attempt[Feed[Any]]:
        return drive(self._flow(time.sleep, consult), lambda step: step())

    async def arun(self: "Call[AsyncFeed[Any]]") -> Attempt[AsyncFeed[Any]]:
        import asyncio

        return await adrive(self._flow(asyncio.sleep, aconsult), lambda step: step())

    def _flow(self, sleep: Callable[[float], Any], ask: Callable[..., Any]) -> Flow[Attempt[F]]:
        try:
            attempt, gate, outcome = yield from self._choose(sleep, ask)
            attempt.feed.release()
            self._report(outcome, gate)
        except GeneratorExit:
            raise
        except BaseException as error:
            if isinstance(error, Exception):
                gate = self._gates[-1]
                read_exception(error, gate)
                stopped = gate.ruling(time.monotonic()) == "safety-stop"
                self._report("safety-stop" if stopped else "error", gate)
            else:
                self._report("cancelled", None)
            if self._open:
                yield self._open.feed.close
            raise
        return attempt

    def _choose(
        self, sleep: Callable[[float], Any], ask: Callable[..., Any]
    ) -> Flow[tuple[Attempt[F], Gate, Outcome]]:
        limits = self._settings.retry
        gate = self._new_gate()
        self._open = attempt = yield self._send
        ruling = "stateful" if self._stateful else (yield from _hold(attempt, gate))
        while ruling == "refusal":
            yield attempt.feed.close
            if len(self._gates) > limits.max_retries:
                return attempt, gate, "exhausted"
            if len(self._gates) == 1 and (veto := (yield from self._veto(attempt, gate, ask))):
                return attempt, gate, veto
            yield partial(sleep, limits.backoff_ms / 1000)
            self._policy.report_retry(self._settings, len(self._gates) + 1, gate.rule)
            retry_gate = self._new_gate()
            try:
                self._open = retry = yield self._send
            except Exception as error:
                read_exception(error, retry_gate)
                if retry_gate.ruling(time.monotonic()) == "safety-stop":
                    raise
                return attempt, gate, "retry-failed"
            ruling = yield from _hold(retry, retry_gate)
            is_http_error = getattr(retry.response, "status_code", 200) != 200
            if ruling == "retry-failed" or (is_http_error and ruling != "safety-stop"):
                yield retry.feed.close
                return attempt, gate, "retry-failed"
            attempt, gate = retry, retry_gate
        return attempt, gate, ruling

    def _veto(
        self, attempt: Attempt[F], gate: Gate, ask: Callable[..., Any]
    ) -> Flow[Outcome | None]:
        """Why a first refusal must stand, if it must."""
        sent = ModelRequest.of(attempt.request)
        if sent and sent.is_stateful:
            return "stateful"
        if has_idempotency_key(attempt.request):
            return "idempotency-key"
        if self._policy.judge is None:
            return None
        request = sent.transcript if sent and self._shown is None else lambda: self._shown
        veto: Veto | None = yield partial(ask, self._policy.judge, Question(request, gate.reply))
        return veto

    def _new_gate(self) -> Gate:
        limits, detector = self._settings.retry, self._policy.detector
        self._gates.append(RetryGate(self._gates[0]) if self._gates else Gate(limits, detector))
        return self._gates[-1]

    def _report(self, outcome: Outcome, delivered: Gate | None) -> None:
        started = self._gates[0].started
        self.decision = Decision(
            outcome=outcome,
            attempts=len(self._gates),
            discarded=tuple(
                Discarded(gate.rule, gate.usage) for gate in self._gates if gate is not delivered
            ),
            rule=delivered.rule if delivered else None,
            held_ms=0 if started is None else round((time.monotonic() - started) * 1000, 1),
        )
        self._policy.report(self._settings, self.decision)


def _hold(attempt: Attempt[F], gate: Gate) -> Flow[Ruling]:
    def absorb(chunk: object) -> bool:
        """Whether to read on under the same time limit."""
        now = time.monotonic()
        attempt.held.append(chunk)
        attempt.framing.read(chunk, gate, now)
        return gate.ruling(now) is None and gate.deadline() == deadline

    while True:
        deadline = gate.deadline()
        timeout_s = None if deadline is None else max(0, deadline - time.monotonic())
        try:
            chunk = yield partial(attempt.feed.read, timeout_s, absorb)
        except Exception as error:
            attempt.error, attempt.has_ended = error, True
            read_exception(error, gate)
        else:
            if chunk is Gap.END:
                attempt.has_ended = True
                attempt.framing.finish(gate)
            elif chunk is not Gap.PAUSE:
                absorb(chunk)
        if ruling := gate.ruling(time.monotonic(), ended=attempt.has_ended):
            return ruling
