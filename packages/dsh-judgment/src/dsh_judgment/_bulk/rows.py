"""A row on its way through a run, the queue in which it waits, and the order in which it leaves."""

import heapq
import time
from collections.abc import Iterator
from math import inf
from typing import TypeAlias

import msgspec

from dsh_judgment._errors import failure
from dsh_judgment._wrappers.base import Put
from dsh_judgment._wrappers.retrying import is_passing
from dsh_judgment_contract import JudgmentError, Result
from dsh_support.backoff import Backoff

from .evidence import Record

Outcome: TypeAlias = Result | JudgmentError
Finished: TypeAlias = list[tuple[int, Outcome]]

FIRST_PAUSE_S = 0.5
_PATIENCE_S = 600


class Row(msgspec.Struct):
    """An item that has no final outcome yet. A driver takes `step`, and notes how it went."""

    index: int
    step: Put
    record: Record = msgspec.field(default_factory=Record)
    outcome: Result | BaseException | None = None
    """Of the last attempt."""
    took_s: float = 0.0
    faults: Backoff | None = None
    limits: Backoff | None = None
    answers_when_limited: int = -1

    @property
    def is_limited(self) -> bool:
        return isinstance(self.outcome, JudgmentError) and self.outcome.code == "rate-limited"

    def pause_s(self, error: JudgmentError, attempts: int, answers: int) -> float | None:
        """The pause before its next attempt, or None if it has no other."""
        if not is_passing(error):
            return None
        if self.is_limited:
            # While other rows get through, a 429 is the pace's fault and not this row's. By default
            # the pauses add up to over a minute, and so outlast a limit that is counted by minutes.
            if self.limits is None or self.answers_when_limited != answers:
                self.limits = backoff(2 * attempts + 2, 1 / 4)
                self.answers_when_limited = answers
            return next_pause_s(self.limits, error)
        self.faults = self.faults or backoff(attempts)
        return next_pause_s(self.faults, error)


def backoff(attempts: int, scale: float = 1) -> Backoff:
    return Backoff(attempts, FIRST_PAUSE_S * scale, time.monotonic() + _PATIENCE_S)


def next_pause_s(allowance: Backoff, error: JudgmentError) -> float | None:
    allowance.failures += 1
    pause_s = allowance.pause_s(error)
    return pause_s if allowance.allows(pause_s) else None


class Queue:
    """Rows by the time at which they are due."""

    def __init__(self) -> None:
        self.limited = 0
        """How many are waiting out a 429."""
        self._heap: list[tuple[float, int, Row]] = []

    def __len__(self) -> int:
        return len(self._heap)

    @property
    def due_at(self) -> float:
        return self._heap[0][0] if self._heap else inf

    def push(self, row: Row, due_at: float) -> None:
        self.limited += row.is_limited
        heapq.heappush(self._heap, (due_at, row.index, row))

    def pop(self) -> Row:
        row = heapq.heappop(self._heap)[2]
        self.limited -= row.is_limited
        return row

    def drain(self) -> list[tuple[Row, float]]:
        entries, self._heap, self.limited = sorted(self._heap), [], 0
        return [(row, due_at) for due_at, _, row in entries]

    def untried(self) -> list[int]:
        return sorted(index for _, index, row in self._heap if row.outcome is None)


class InOrder:
    """Holds outcomes until those before them have left."""

    def __init__(self) -> None:
        self.next_index = 0
        self._held: dict[int, Outcome] = {}

    def take(self, finished: Finished) -> Iterator[Outcome]:
        self._held.update(finished)
        while self.next_index in self._held:
            self.next_index += 1
            yield self._held.pop(self.next_index - 1)

    def rest(self, cause: BaseException) -> Iterator[Outcome]:
        """What an early end left behind an unfinished row, which gets a copy of the cause."""
        for index in range(self.next_index, max(self._held, default=-1) + 1):
            yield self._held.pop(index) if index in self._held else _left_out(cause)


def _left_out(cause: BaseException) -> JudgmentError:
    if isinstance(cause, JudgmentError):
        return failure(cause.code, cause.phase, str(cause), retry_after_ms=cause.retry_after_ms)
    return failure("internal", "dispatch", f"the run was ended by {type(cause).__name__}")
