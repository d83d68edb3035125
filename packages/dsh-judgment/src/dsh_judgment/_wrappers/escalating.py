"""Asking a cheap judge first, and another only when it is unsure."""

import time
from hashlib import sha256
from math import ceil
from typing import TypeVar

from msgspec.structs import replace

from dsh_judgment._answers import results
from dsh_judgment._answers.thresholds import (
    Thresholds,
    check_at_least,
    check_thresholds,
    is_undecided,
)
from dsh_judgment._errors import fails_every_ask, failure, not_configured
from dsh_judgment._questions.content import encode
from dsh_judgment_contract import (
    AsyncJudge,
    Health,
    Judge,
    JudgmentError,
    Questions,
    Result,
    State,
    Status,
    Usage,
)
from dsh_support.drivers import Flow, Invoke

from .base import Arguments, AsyncWrapper, J, Put, SyncWrapper, Wrapper
from .sharing import elapsed_ms

N = TypeVar("N", int, float)


class _Escalating(Wrapper[J]):
    def __init__(
        self,
        first: J,
        second: J,
        *,
        at_least: float | None = None,
        thresholds: Thresholds | None = None,
    ) -> None:
        super().__init__(first)
        self._check_kind(second)
        check_at_least(at_least)
        if thresholds is not None:
            check_thresholds(thresholds)
        elif at_least is None:
            raise ValueError("give at_least or thresholds, to say when the first judge is unsure")
        self.second = second
        self._at_least = at_least
        self._thresholds = thresholds
        self._rule = encode([at_least and float(at_least), thresholds])

    def fingerprint(
        self,
        state: State,
        questions: Questions,
        *,
        purpose: str | None = None,
        connection: str | None = None,
    ) -> str:
        """Covers both judges and the thresholds, so that no cache takes it for either judge's."""
        return self._fingerprint(Arguments(state, questions, purpose, connection, None, None))

    def _fingerprint(self, ask: Arguments) -> str:
        try:
            first = ask.fingerprint(self.judge)
        except JudgmentError as error:
            if fails_every_ask(error):
                raise
            first = ""
        return sha256(encode([first, ask.fingerprint(self.second)]) + self._rule).hexdigest()

    def status(self) -> Status:
        """The connections of both judges, and the purposes that both know."""
        first, second = self.judge.status(), self.second.status()
        purposes = {
            name: second.purposes[name] if purpose.usable else purpose
            for name, purpose in first.purposes.items()
            if name in second.purposes
        }
        connections = {**first.connections, **second.connections}
        return results.Status(first.configured and second.configured, connections, purposes)

    def _client(self) -> None:
        """Neither judge's settings hold for the pair."""

    def _probe(self, purpose: str | None, connection: str | None) -> Flow[Health]:
        first = yield from super()._probe(purpose, connection)
        if not first.ok:
            return first
        return (
            yield from Invoke(lambda: self.second.health(purpose=purpose, connection=connection))
        )

    def _answer(self, ask: Arguments) -> Flow[Result]:
        if not ask.is_well_formed():
            return (yield from Put(ask, self.judge))
        started = time.perf_counter()
        fingerprint = self._fingerprint(ask)
        self._check_questions(ask.questions)
        bills: list[Usage] = []
        try:
            result = yield from self._escalate(ask, bills, started)
        except JudgmentError as error:
            error.fingerprint = fingerprint
            if bills:
                error.usage = _total(bills, started)
            raise
        return results.Result(
            result.answers,
            dict(ask.questions),
            "live" if bills else result.source,
            fingerprint,
            _total(bills, started),
            result.provider,
            result.connection,
            result.model,
            result.request_id,
        )

    def _escalate(self, ask: Arguments, bills: list[Usage], started: float) -> Flow[Result]:
        try:
            first = yield from _billed(Put(ask, self.judge), bills)
            if self._is_sure(first):
                return first
        except JudgmentError as error:
            # To pass over a fault in the set-up would quietly pay the second judge for every ask.
            if fails_every_ask(error):
                raise
        if ask.timeout_ms is not None:
            left_ms = ceil(ask.timeout_ms - elapsed_ms(started))
            if left_ms <= 0:
                message = f"the first judge left none of the {ask.timeout_ms} ms for the second"
                raise failure("timeout", "dispatch", message)
            ask = replace(ask, timeout_ms=left_ms)
        return (yield from _billed(Put(ask, self.second), bills))

    def _check_questions(self, questions: Questions) -> None:
        if self._thresholds is None:
            return
        self._thresholds.check_questions(questions)
        unmeasured = [name for name in questions if name not in self._thresholds.questions]
        if unmeasured and self._at_least is None:
            message = f"no threshold is saved for {unmeasured}; calibrate those, or give at_least"
            raise not_configured(message)

    def _is_sure(self, result: Result) -> bool:
        if self._thresholds is not None:
            self._thresholds.check_model(result)
        saved = self._thresholds.questions if self._thresholds else {}
        return not any(
            is_undecided(answer, self._at_least, saved.get(name))
            for name, answer in result.answers.items()
        )


def _billed(put: Put, bills: list[Usage]) -> Flow[Result]:
    """Ask, and note the usage of a live result, or of a failure that reports any."""
    try:
        result = yield from put
    except JudgmentError as error:
        usage = error.usage
        if usage and (usage.input_tokens or usage.output_tokens or usage.cost_usd):
            bills.append(usage)
        raise
    if result.source == "live":
        bills.append(result.usage)
    return result


def _total(bills: list[Usage], started: float) -> results.Usage:
    return results.Usage(
        _sum([bill.input_tokens for bill in bills]),
        _sum([bill.output_tokens for bill in bills]),
        elapsed_ms(started),
        _sum([bill.cost_usd for bill in bills]),
    )


def _sum(amounts: list[N | None]) -> N | None:
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known and len(known) == len(amounts) else None


class Escalating(_Escalating[Judge], SyncWrapper):
    """Asks `first`, and puts the whole batch to `second` if any answer is undecided or it fails.

    An answer is undecided if it is an abstention, or misses `at_least` or its saved threshold. All
    answers in a result are one judge's, and its usage is that of both calls. A fault in the set-up
    of `first`, such as a missing key, is raised.
    """

    def close(self) -> None:
        """Close both judges."""
        try:
            super().close()
        finally:
            if close := getattr(self.second, "close", None):
                close()


class AsyncEscalating(_Escalating[AsyncJudge], AsyncWrapper):
    """`Escalating` for asyncio."""

    async def aclose(self) -> None:
        """Close both judges."""
        try:
            await super().aclose()
        finally:
            if aclose := getattr(self.second, "aclose", None):
                await aclose()
