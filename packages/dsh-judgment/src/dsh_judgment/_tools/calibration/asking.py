"""Putting every row to each judge, and keeping what was paid for when a run ends early."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import TypeAlias

from dsh_judgment._errors import fails_every_ask, own_words
from dsh_judgment_contract import Judge, JudgmentError, Result

from .examples import Example

QUESTION_NAME = "question"

_MAX_OUTAGES_IN_A_ROW = 5

Outcome: TypeAlias = Result | JudgmentError


class Run:
    """One judge's outcomes, by the row's line."""

    def __init__(self, name: str, purpose: str | None, connection: str | None) -> None:
        self.name = name
        self.purpose = purpose
        self.connection = connection
        self.outcomes: dict[int, Outcome] = {}
        self.stopped: str | None = None
        self._outages = 0

    def ask(self, judge: Judge, example: Example) -> None:
        try:
            self.outcomes[example.line] = judge.ask(
                example.state,
                {QUESTION_NAME: example.question},
                purpose=self.purpose,
                connection=self.connection,
                attribution={"via": "calibrate", "line": str(example.line)},
            )
            self._outages = 0
        except JudgmentError as error:
            # A traceback would keep the whole request alive.
            self.outcomes[example.line] = error.with_traceback(None)
            self._outages = self._outages + 1 if error.retryable else 0
            if fails_every_ask(error) or self._outages >= _MAX_OUTAGES_IN_A_ROW:
                self.stopped = self.stopped or f"{error.code}: {own_words(str(error))}"


def ask_all(
    judge: Judge,
    examples: Sequence[Example],
    runs: Sequence[Run],
    concurrency: int,
    advance: Callable[[int], None],
) -> None:
    """Fill in the runs row by row, so that Ctrl-C leaves them all with the same rows."""
    pending: set[Future[None]] = set()
    with ThreadPoolExecutor(concurrency) as pool:
        try:
            for example in examples:
                for run in runs:
                    if len(pending) >= concurrency:
                        pending = _collect(pending, advance)
                    if run.stopped is None:
                        pending.add(pool.submit(run.ask, judge, example))
            while pending:
                pending = _collect(pending, advance)
        except KeyboardInterrupt:
            for run in runs:
                run.stopped = run.stopped or "interrupted"


def _collect(pending: set[Future[None]], advance: Callable[[int], None]) -> set[Future[None]]:
    done, rest = wait(pending, return_when=FIRST_COMPLETED)
    for future in done:
        future.result()
    advance(len(done))
    return rest
