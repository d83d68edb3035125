"""Running a reviewer's checks in order, until one has a finding."""

import time
from collections.abc import Iterable
from functools import partial

import msgspec

from dsh_reviewer._steps import BoundedCall, despite_loop_ends, is_async, unwrapped
from dsh_reviewer._turns.turn import Turn
from dsh_support.drivers import Flow
from dsh_support.text import brief, encodable

from .base import Check, CheckError, CheckSkipped, SelfTimedCheck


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


class Checklist:
    def __init__(self, checks: Iterable[Check]) -> None:
        is_list = isinstance(checks, Iterable) and not isinstance(checks, str)
        if not is_list or not all(map(callable, checks := tuple(checks))):
            raise TypeError(
                "checks must be a list of functions that take a Turn, such as "
                "[is_json, command('pytest -q')]"
            )
        self._checks = [(_name_of(check), check) for check in checks]
        self.is_async = any(map(is_async, checks))
        """Whether any check needs its caller's event loop."""

    def __bool__(self) -> bool:
        return bool(self._checks)

    def run(self, turn: Turn, timeout_s: float) -> Flow[Checked]:
        checked = Checked(timeout_s)
        for name, check in self._checks:
            try:
                finding = yield from despite_loop_ends(partial(_call, check, turn, checked))
                checked.finding = _as_finding(finding)
            except CheckSkipped:
                checked.skipped += 1
                continue
            except GeneratorExit:
                raise
            except BaseException as error:
                checked.error = error
            if checked.finding is not None or checked.error is not None:
                checked.name = name
                break
            checked.passed += 1
        return checked


def _call(check: Check, turn: Turn, checked: Checked) -> Flow[object]:
    if isinstance(check, SelfTimedCheck):
        return (yield from check._run(turn))
    started = time.monotonic()
    try:
        return (yield from BoundedCall(partial(check, turn), checked.seconds_left))
    finally:
        checked.seconds_left -= time.monotonic() - started


def _as_finding(returned: object) -> str | None:
    """False and an empty text could each mean a pass or a failure, so neither is accepted."""
    if returned is None:
        return None
    if isinstance(returned, str) and returned.strip():
        return encodable(returned)
    what = "an empty text" if isinstance(returned, str) else type(returned).__name__
    raise CheckError(f"it returned {what}; return None to pass, or a text that says what is wrong")


def _name_of(check: Check) -> str:
    if isinstance(check, SelfTimedCheck):
        return brief(check.name, 200)
    named = check if hasattr(check, "__name__") else unwrapped(check)
    return brief(str(getattr(named, "__name__", type(named).__name__)), 200)
