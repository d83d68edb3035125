"""The judges that are being measured, and what each said about each row."""

import hashlib
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path

import click
import msgspec

from dsh_judgment._bulk.connection import RowOutcome, Sender
from dsh_judgment._bulk.drivers import finish_rows
from dsh_judgment._bulk.run import Run
from dsh_judgment._errors import own_words
from dsh_judgment._tools.attended import progress_bar, stopping_gently
from dsh_judgment._tools.batch.answers import columns_of, is_output, outcome_of
from dsh_judgment._tools.batch.progress import Job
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


def check_unseen(output: Path, labels: Iterable[str]) -> list[str]:
    """Refuse labels that a batch sent to its judge. Returns those of which it cannot be told."""
    if (job := _job_of(output)) is None:
        return list(labels)
    if columns := [job.column] if job.column else job.columns:
        sent = [label for label in labels if find_name(label, columns)]
    else:
        sent = [label for label in labels if not find_name(label, job.withheld)]
        with output.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() not in [job.output, *job.outputs]:
                return sent  # The labels may have been added to the output since.
    if sent:
        raise click.ClickException(
            f"the batch that wrote {output} sent the labels in {sent[0]!r} to the judge, which "
            "flatters it; run calibrate on that batch's input, or run a new batch with --column"
        )
    return []


def _job_of(output: Path) -> Job | None:
    """None if the progress file is missing, damaged or in use."""
    if not (path := Path(f"{output}.progress").absolute()).is_file():
        return None
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            saved = database.execute("SELECT job FROM job").fetchone()
        return msgspec.json.decode(saved[0], type=Job) if saved else None
    except (sqlite3.Error, msgspec.DecodeError):
        return None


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
