"""The judges that are being measured, and what each said about each row."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import chain

import msgspec

from dsh_judgment._bulk.connection import RowOutcome, Sender
from dsh_judgment._bulk.drivers import finish_rows
from dsh_judgment._bulk.run import Run
from dsh_judgment._errors import own_words
from dsh_judgment._tools.attended import progress_bar, stopping_gently
from dsh_judgment._tools.batch.answers import columns_of, is_output, outcome_of
from dsh_judgment._tools.batch.request import questions_digest
from dsh_judgment._tools.learning.examples import Example, group_of
from dsh_judgment._tools.learning.labels import labels_by_row
from dsh_judgment._wrappers.base import Arguments
from dsh_judgment_contract import Judge, JudgmentError, Questions
from dsh_support.tables import Row, Table, find_name, no_column


class Candidate(msgspec.Struct):
    """A connection, a purpose or a batch's output, with its outcome for each example."""

    name: str
    purpose: str | None = None
    connection: str | None = None
    outcomes: dict[Example, RowOutcome] = {}
    stopped: str | None = None
    paid_before: bool = False

    def ask_about(self, example: Example) -> Arguments:
        if isinstance(example.state, JudgmentError):
            raise example.state
        tags = {"via": "calibrate", "line": str(example.line)}
        return Arguments(
            example.state, example.questions, self.purpose, self.connection, None, tags
        )


def read_paid(
    table: Table,
    rows: Sequence[Row],
    questions: Questions,
    labels: Mapping[str, str],
    by: str | None,
) -> Candidate:
    """The judge that wrote a batch's output, with an outcome for each labelled row."""
    for row in rows:
        if not is_output(row.value):
            raise table.error(row, "is not a row of a batch's output, as the first is; remove it")
    inputs = [Row(row.line, columns_of(row.value)) for row in rows]
    names = list({name: None for row in inputs for name in row.value})
    for column in [*labels.values(), *filter(None, [by])]:
        if find_name(column, names) is None:
            raise no_column(table.name, column, names)
    candidate, digest = Candidate(table.name, paid_before=True), questions_digest(questions)
    labelled = labels_by_row(table, inputs, questions, labels)
    for written, (row, found) in zip(rows, labelled, strict=True):
        if found:
            example = Example(row.line, "", questions, found, group_of(row, by))
            try:
                candidate.outcomes[example] = outcome_of(written.value, questions, digest)
            except ValueError as error:
                raise table.error(row, str(error)) from None
    return candidate


def ask_all(
    judge: Judge, examples: Sequence[Example], candidates: Sequence[Candidate], concurrency: int
) -> None:
    """One judge after another, since each has its own pace and its own fate."""
    for candidate in candidates:  # An unknown name raises here, for free.
        trial = msgspec.structs.replace(examples[0], state="?")
        candidate.ask_about(trial).fingerprint(judge)
    cause = None
    for candidate in candidates:
        if not isinstance(cause, KeyboardInterrupt):
            cause = _ask(judge, examples, candidate, concurrency)
        if isinstance(cause, KeyboardInterrupt):
            candidate.stopped = "interrupted"
        elif isinstance(cause, JudgmentError):
            candidate.stopped = f"{cause.code}: {own_words(str(cause))}"
        elif cause is not None:
            raise cause


def _ask(
    judge: Judge, examples: Sequence[Example], candidate: Candidate, concurrency: int
) -> BaseException | None:
    """Returns what ended the run early."""
    run = Run[Example](judge, candidate.ask_about, Sender(concurrency))
    with (
        stopping_gently(run),
        progress_bar(len(examples)) as show,
        closing(finish_rows(run, iter(examples), run.as_finished)) as batches,
    ):
        for index, outcome in chain.from_iterable(batches):
            if isinstance(outcome, JudgmentError):
                outcome.with_traceback(None)  # It would keep the whole request alive.
            candidate.outcomes[examples[index]] = outcome
            show(len(candidate.outcomes))
    return run.cause
