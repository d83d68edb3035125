"""Running a reviewer's checks in order, until one has a finding."""

import time
from collections.abc import Iterable
from functools import partial

import msgspec

from dsh_reviewer._steps import BoundedCall, code_of, despite_loop_ends, is_async, unwrapped
from dsh_reviewer._turns.turn import Turn
from dsh_support.drivers import Flow
from dsh_support.text import brief, encodable

from .base import Check, CheckError, CheckSkipped
from .command import Command


class Checked(msgspec.Struct):
    """What the checks made of one reply."""

    seconds_left: float
    """What remains of the review's time limit, for the scorer."""
    passed: int = 0
    skipped: int = 0
    name: str | None = None
    """The check that gave `finding` or raised `error`. None if no check did either."""
    finding: str | None = None
    error: BaseException | None = None

    @property
    def cleared(self) -> int:
        return self.passed + self.skipped


class Checklist:
    def __init__(self, checks: Iterable[Check]) -> None:
        is_list = isinstance(checks, Iterable) and not isinstance(checks, str)
        if not is_list or not all(map(callable, checks := tuple(checks))):
            raise TypeError(
                "checks must be a list of functions that take a Turn, such as "
                "[is_json, command('pytest -q')]"
            )
        self._checks = list(checks)
        self._code = tuple(map(code_of, checks))
        self._names = [_name_of(check) for check in checks]
        self._is_plain = [not (isinstance(each, Command) or is_async(each)) for each in checks]
        self.is_async = any(map(is_async, checks))
        """Whether any check needs its caller's event loop."""

    def __bool__(self) -> bool:
        return bool(self._checks)

    def run(self, turn: Turn, timeout_s: float) -> Flow[Checked]:
        checked = Checked(timeout_s)
        while checked.name is None and checked.cleared < len(self._checks):
            try:
                finding = yield from despite_loop_ends(partial(self._run_from, turn, checked))
                checked.finding = _as_finding(finding)
            except CheckSkipped:
                checked.skipped += 1
                continue
            except GeneratorExit:
                raise
            except BaseException as error:
                checked.error = error
            if checked.finding is None and checked.error is None:
                checked.passed += 1
            else:
                checked.name = self._names[checked.cleared]
        return checked

    def _run_from(self, turn: Turn, checked: Checked) -> Flow[object]:
        """Run the next check, and give what it returned.

        Handing work to a thread is slow, so sync checks that follow a pass run in the same call.
        The result is then that of the last one to run, and those before it are counted here.
        """
        first = at = checked.cleared
        if isinstance(check := self._checks[first], Command):
            return (yield from check.steps(turn))
        deadline = time.monotonic() + checked.seconds_left

        def run_plain() -> object:
            nonlocal at
            while (returned := self._checks[at](turn)) is None:
                if self._is_plain[at + 1 : at + 2] != [True] or time.monotonic() > deadline:
                    break
                at += 1
            return returned

        call = run_plain if self._is_plain[first] else partial(check, turn)
        try:
            return (yield from BoundedCall(call, checked.seconds_left, self._code))
        finally:
            checked.passed += at - first
            checked.seconds_left = deadline - time.monotonic()


def _as_finding(returned: object) -> str | None:
    """False and an empty text could each mean a pass or a failure, so neither is accepted."""
    if returned is None:
        return None
    if isinstance(returned, str) and returned.strip():
        return encodable(returned)
    what = "an empty text" if isinstance(returned, str) else type(returned).__name__
    raise CheckError(f"it returned {what}; return None to pass, or a text that says what is wrong")


def _name_of(check: Check) -> str:
    if isinstance(check, Command):
        return brief(check.name, 200)
    named = check if hasattr(check, "__name__") else unwrapped(check)
    return brief(str(getattr(named, "__name__", type(named).__name__)), 200)
