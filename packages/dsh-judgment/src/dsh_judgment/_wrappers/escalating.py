"""Asking a cheap judge first, and another only when it is unsure."""

import logging
import time
from hashlib import sha256
from math import ceil

from msgspec.structs import replace

from dsh_judgment._answers import results
from dsh_judgment._answers.thresholds import (
    Thresholds,
    check_at_least,
    check_thresholds,
    is_undecided,
)
from dsh_judgment._errors import fails_every_ask, failure, not_configured, own_words
from dsh_judgment._questions.content import encode
from dsh_judgment_contract import AsyncJudge, Judge, JudgmentError, Questions, Result, Status
from dsh_support.drivers import Flow

from .base import Arguments, AsyncWrapper, J, Put, SyncWrapper, Wrapper
from .bill import Bill
from .retrying import is_passing
from .sharing import elapsed_ms, no_usage

_MOST_REMEMBERED = 10_000
_MOST_WARNINGS = 100
_log = logging.getLogger("dsh_judgment")


class _Escalating(Wrapper[J]):
    def __init__(
        self,
        first: J,
        second: J,
        *,
        at_least: float | None = None,
        thresholds: Thresholds | None = None,
    ) -> None:
        super().__init__(first, second)
        check_at_least(at_least)
        if thresholds is not None:
            check_thresholds(thresholds)
        elif at_least is None:
            raise ValueError("give at_least or thresholds, to say when the first judge is unsure")
        self.second = second
        self._at_least = at_least
        self._thresholds = thresholds
        self._rule = encode([at_least and float(at_least), thresholds])
        self._awaiting_second: dict[str, bool] = {}
        """The asks whose second judge failed for now. A retry does not pay the first one again."""
        self._warned_of: set[str] = set()

    def _fingerprint(self, ask: Arguments) -> str:
        """Covers both judges and the thresholds, so that no cache takes it for either judge's."""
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

    def _answer(self, ask: Arguments) -> Flow[Result]:
        if not ask.is_well_formed():
            return (yield from Put(ask, self.judge))
        started, bill = time.perf_counter(), Bill()
        fingerprint = self._fingerprint(ask)
        self._check_questions(ask.questions)
        first_is_paid = self._awaiting_second.pop(fingerprint, False)
        try:
            result = None if first_is_paid else (yield from self._ask_first(ask, bill))
            if result is None:
                result = yield from self._ask_second(ask, started)
                bill.add(result)
        except JudgmentError as error:
            if is_passing(error) and (first_is_paid or bill.requests):
                self._remember(fingerprint)
            bill.add(error)
            bill.on_error(error).fingerprint = fingerprint
            raise
        return replace(bill.on_result(result, ask.questions), fingerprint=fingerprint)

    def _ask_first(self, ask: Arguments, bill: Bill) -> Flow[Result | None]:
        """The first judge's result, if it is sure. What it consumed goes on the bill either way."""
        try:
            result = yield from Put(ask, self.judge)
        except JudgmentError as error:
            # To pass over a fault in the set-up would quietly pay the second judge for every ask.
            if fails_every_ask(error):
                raise
            if (error.code, error.phase) == ("invalid-request", "validate-request"):
                self._warn_once(error)
            bill.add(error)
            return None
        bill.add(result)
        return result if self._is_sure(result) else None

    def _ask_second(self, ask: Arguments, started: float) -> Flow[Result]:
        if ask.timeout_ms is not None:
            left_ms = ceil(ask.timeout_ms - elapsed_ms(started))
            if left_ms <= 0:
                message = f"the first judge left none of the {ask.timeout_ms} ms for the second"
                error = failure("timeout", "dispatch", message)
                error.usage = no_usage(started)
                raise error
            ask = replace(ask, timeout_ms=left_ms)
        return (yield from Put(ask, self.second))

    def _remember(self, fingerprint: str) -> None:
        if len(self._awaiting_second) >= _MOST_REMEMBERED:
            self._awaiting_second.clear()
        self._awaiting_second[fingerprint] = True

    def _warn_once(self, error: JudgmentError) -> None:
        reason = own_words(str(error))
        if reason not in self._warned_of and len(self._warned_of) < _MOST_WARNINGS:
            self._warned_of.add(reason)
            _log.warning("The first judge cannot take this ask, so the second is paid: %s", reason)

    def _check_questions(self, questions: Questions) -> None:
        if self._thresholds is None:
            return
        self._thresholds.check_questions(questions)
        unmeasured = [name for name in questions if name not in self._thresholds.questions]
        if unmeasured and self._at_least is None:
            message = f"no threshold is saved for {unmeasured}; calibrate those, or give at_least"
            raise not_configured(message)

    def _is_sure(self, result: Result) -> bool:
        saved = self._thresholds.for_result(result) if self._thresholds else {}
        return not any(
            is_undecided(answer, self._at_least, saved.get(name))
            for name, answer in result.answers.items()
        )


class Escalating(_Escalating[Judge], SyncWrapper):
    """Asks `first`, and puts all the questions to `second` if it is unsure of any, or fails.

    All answers in a result are one judge's, and its usage is that of both calls. A fault in the
    set-up of `first`, such as a missing key, is raised.

    Args:
        first: The cheap judge.
        second: The judge that is paid only when `first` does not decide.
        at_least: The probability, from 0 to 1, that each answer of `first` must reach.
        thresholds: Saved thresholds for the model of `first`. A question that has none needs
            `at_least`.

    Raises:
        ValueError: Neither `at_least` nor `thresholds` is given.
    """


class AsyncEscalating(_Escalating[AsyncJudge], AsyncWrapper):
    """`Escalating` for asyncio."""
