"""The attempts at one request, written once for sync and async code."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Generic

from dsh_policy._decision import Decision, Discarded, Outcome, Usage
from dsh_policy._gate import Gate, RetryGate, Ruling
from dsh_policy._settings import Settings, logger
from dsh_policy._streams.attempt import Attempt, F
from dsh_policy._streams.feeds import AsyncFeed, Feed, Gap
from dsh_policy._wire.endings import read_exception
from dsh_policy._wire.requests import ModelRequest, has_idempotency_key, parse_request
from dsh_support.accounts.attribution import Attribution
from dsh_support.drivers import Flow, Invoke, Pause, arun, run
from dsh_support.vendors.prices import Price, cost_at, price_of
from dsh_support.vendors.usage import with_header_cost

from .judging import Consult
from .policy import Policy


class Call(Generic[F]):
    """Finds the attempt to deliver. `send` must make the same request each time.

    `request` is that request, if it is known before it is sent. `model` names the model where
    there is no HTTP request, and `shown` is what a judge sees in place of its text.
    """

    decision: Decision

    def __init__(
        self,
        policy: Policy,
        settings: Settings,
        send: Callable[[], Awaitable[Attempt[F]] | Attempt[F]],
        *,
        attribution: Attribution | None,
        request: ModelRequest | None = None,
        model: str | None = None,
        shown: object = None,
    ) -> None:
        self._policy = policy
        self._settings = settings
        self._send: Invoke[Attempt[F]] = Invoke(send)
        self._attribution = attribution
        self._request = request
        self._model = model
        self._shown = shown
        self._gates: list[Gate] = []
        self._open: Attempt[F] | None = None

    def run(self: "Call[Feed[Any]]") -> Attempt[Feed[Any]]:
        return run(self._flow())

    async def arun(self: "Call[AsyncFeed[Any]]") -> Attempt[AsyncFeed[Any]]:
        return await arun(self._flow())

    def _flow(self) -> Flow[Attempt[F]]:
        if not self._settings.retry.enabled:
            return (yield from self._send)
        self._span = self._policy.folder.emitter.begin()
        try:
            attempt, gate, outcome = yield from self._choose()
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
                yield from Invoke(self._open.feed.close)
            raise
        return attempt

    def _choose(self) -> Flow[tuple[Attempt[F], Gate, Outcome]]:
        limits = self._settings.retry
        gate = self._new_gate()
        self._open = attempt = yield from self._send
        self._request = request = self._request or parse_request(attempt.request)
        if request and request.is_stateful:
            return attempt, gate, "stateful"
        ruling = yield from _hold(attempt, gate)
        while ruling == "refusal":
            yield from Invoke(attempt.feed.close)
            if len(self._gates) > limits.max_retries:
                return attempt, gate, "exhausted"
            if len(self._gates) == 1 and (veto := (yield from self._veto(attempt, gate))):
                return attempt, gate, veto
            yield from Pause(limits.backoff_ms / 1000)
            self._policy.folder.emitter.emit_retry(
                len(self._gates) + 1, gate.rule, self._settings.log
            )
            retry_gate = self._new_gate()
            try:
                self._open = retry = yield from self._send
            except Exception as error:
                read_exception(error, retry_gate)
                if retry_gate.ruling(time.monotonic()) == "safety-stop":
                    raise
                return attempt, gate, "retry-failed"
            ruling = yield from _hold(retry, retry_gate)
            is_http_error = getattr(retry.response, "status_code", 200) != 200
            if ruling == "retry-failed" or (is_http_error and ruling != "safety-stop"):
                yield from Invoke(retry.feed.close)
                return attempt, gate, "retry-failed"
            attempt, gate = retry, retry_gate
        return attempt, gate, ruling

    def _veto(self, attempt: Attempt[F], gate: Gate) -> Flow[Outcome | None]:
        """Why a first refusal must stand, if it must."""
        if has_idempotency_key(attempt.request):
            return "idempotency-key"
        if self._policy.judge is None:
            return None
        sent = parse_request(attempt.request)  # With the operator's text, if any was appended.
        request = sent.transcript if sent and self._shown is None else lambda: self._shown
        return (yield from Consult(self._policy.judge, request, gate.reply, self._attribution))

    def _new_gate(self) -> Gate:
        limits, detector = self._settings.retry, self._policy.detector
        self._gates.append(RetryGate(self._gates[0]) if self._gates else Gate(limits, detector))
        return self._gates[-1]

    def _report(self, outcome: Outcome, delivered: Gate | None) -> None:
        started = self._gates[0].started
        model = self._request.model if self._request else self._model
        price = price_of(model, self._settings.prices)
        self.decision = Decision(
            outcome=outcome,
            attempts=len(self._gates),
            discarded=tuple(
                _discarded(gate, price) for gate in self._gates if gate is not delivered
            ),
            rule=delivered.rule if delivered else None,
            held_ms=0 if started is None else round((time.monotonic() - started) * 1000, 1),
            model=model,
            attribution=self._attribution,
        )
        span, self._span = self._span, None
        self._policy.folder.emitter.emit(self.decision, span, self._settings.log)
        if self._policy.on_decision is not None:
            try:
                self._policy.on_decision(self.decision)
            except Exception:
                logger.exception("on_decision failed; the reply is delivered all the same")


def _discarded(gate: Gate, price: Price | None) -> Discarded:
    spent = gate.spent
    # The tokens of a reply that broke off are only a running count, which has no price.
    cost = cost_at(price if gate.has_marked_end else None, spent)
    return Discarded(gate.rule, Usage(spent.input_tokens, spent.output_tokens, cost))


def _hold(attempt: Attempt[F], gate: Gate) -> Flow[Ruling]:
    def absorb(chunk: object) -> bool:
        """Whether to read on under the same time limit."""
        now = time.monotonic()
        if gate.started is None:
            gate.started = now
        attempt.held.append(chunk)
        attempt.framing.read(chunk, gate)
        return gate.ruling(now) is None and gate.deadline() == deadline

    gate.count(with_header_cost(gate.spent, getattr(attempt.response, "headers", {})))
    while True:
        deadline = gate.deadline()
        timeout_s = None if deadline is None else max(0, deadline - time.monotonic())
        try:
            chunk = yield from Invoke(partial(attempt.feed.read, timeout_s, absorb))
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
