"""The judges that are being measured, and what each said about each row."""

from collections.abc import Sequence

import msgspec

from dsh_judgment._bulk.run import Finished, Outcome, Run
from dsh_judgment._errors import fails_every_ask, own_words
from dsh_judgment._tools.attended import stopping_gently, work_through
from dsh_judgment._wrappers.base import Arguments
from dsh_judgment_contract import Judge, JudgmentError

from .examples import Example

QUESTION_NAME = "question"

_MAX_OUTAGES_IN_A_ROW = 5


class Candidate(msgspec.Struct):
    """A connection or a purpose, with its outcomes by the row's line."""

    name: str
    purpose: str | None = None
    connection: str | None = None
    outcomes: dict[int, Outcome] = {}
    outages: int = 0
    stopped: str | None = None

    def ask_about(self, example: Example) -> Arguments:
        tags = {"via": "calibrate", "line": str(example.line)}
        questions = {QUESTION_NAME: example.question}
        return Arguments(example.state, questions, self.purpose, self.connection, None, tags)

    def note(self, example: Example, outcome: Outcome) -> None:
        self.outcomes[example.line] = outcome
        if not isinstance(outcome, JudgmentError):
            self.outages = 0
            return
        outcome.with_traceback(None)  # It would keep the whole request alive.
        self.outages = self.outages + 1 if outcome.retryable else 0
        if fails_every_ask(outcome) or self.outages >= _MAX_OUTAGES_IN_A_ROW:
            self.stopped = self.stopped or f"{outcome.code}: {own_words(str(outcome))}"


def ask_all(
    judge: Judge, examples: Sequence[Example], candidates: Sequence[Candidate], concurrency: int
) -> None:
    """Ask row by row, so that Ctrl-C leaves all candidates with the same rows."""
    for candidate in candidates:
        candidate.ask_about(examples[0]).fingerprint(judge)  # Raises for an unknown name, for free.
    pairs = [(candidate, example) for example in examples for candidate in candidates]
    wanted = ((index, pair) for index, pair in enumerate(pairs) if not pair[0].stopped)
    run = Run[tuple[Candidate, Example]](
        judge, lambda pair: Candidate.ask_about(*pair), concurrency, attempts=None
    )

    def record(finished: Finished) -> int:
        for index, outcome in finished:
            Candidate.note(*pairs[index], outcome)
        return sum(len(candidate.outcomes) for candidate in candidates)

    with stopping_gently(run):
        work_through(run, wanted, len(pairs), record)
    if isinstance(run.cause, KeyboardInterrupt):
        for candidate in candidates:
            candidate.stopped = candidate.stopped or "interrupted"
    elif run.cause is not None:
        raise run.cause
