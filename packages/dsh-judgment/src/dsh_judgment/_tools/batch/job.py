"""One run of a batch: what is left to ask, and the output that follows from what is known.

The progress file is the record. Each run writes the output from it again, so a line that was torn
when a process died needs no repair.
"""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

import click
import msgspec

from dsh_judgment._answers.documents import result_document, stored_error_document
from dsh_judgment._bulk.run import Finished, Run
from dsh_judgment._config.schema import Settings
from dsh_judgment._questions.checks import check_questions
from dsh_judgment._questions.content import encode
from dsh_judgment._tools.attended import stopping_gently, work_through
from dsh_judgment._wrappers.retrying import is_passing
from dsh_judgment_contract import JudgmentError, Questions, State

from .input import TABLE_SUFFIXES, Input
from .output import Csv, JsonLines
from .progress import Job, Progress

_PARTS = {"input": "input", "column": "--column", "questions": "questions", "model": "model"}


class Summary(msgspec.Struct, rename="camel"):
    rows: int
    resumed: int
    """Rows that earlier runs finished."""
    answered: int = 0
    failed: int = 0
    """With `answered`, the rows in the output."""
    asked: int = 0
    """Rows that this run finished."""
    cost_usd: float | None = None
    """Of this run, as far as it is known."""
    unpriced: int = 0
    """Replies of this run whose cost is not known, the rejected ones included."""

    def cost(self) -> str:
        if self.cost_usd is None:
            return "cost unknown" if self.unpriced else "$0"
        return f"{'at least ' * bool(self.unpriced)}${self.cost_usd:.6f}"


def run_job(
    run: Run[State], source: Input, questions: Questions, settings: Settings, output: Path
) -> Summary:
    """Ask about the rows that earlier runs left, and write the whole output."""
    job = _job(source, questions, settings)
    delimiter = TABLE_SUFFIXES.get(output.suffix.lower())
    layout = Csv(delimiter, source.columns, questions) if delimiter else JsonLines()
    try:
        with closing(Progress(output)) as progress:
            _claim_output(output, progress, job)
            with output.open("wb") as file, stopping_gently(run):
                summary = _Backlog(source, progress, layout, file).clear(run)
            progress.set_job(msgspec.structs.replace(job, output=_digest_of(output)))
    except sqlite3.Error as error:
        raise click.ClickException(f"{output}.progress cannot be used: {error}") from None
    return summary


def _job(source: Input, questions: Questions, settings: Settings) -> Job:
    def digest(content: object) -> str:
        return hashlib.sha256(encode(content)).hexdigest()

    wording = digest(check_questions(questions).checked)
    server = digest([settings.protocol, settings.base_url, settings.argmax_tolerance])
    return Job(1, source.digest, source.column, wording, settings.model, server)


def _claim_output(output: Path, progress: Progress, job: Job) -> None:
    """Resume the job or start it, unless that would mix two jobs or overwrite somebody's work."""
    earlier = progress.job()
    in_use = output.exists() and output.stat().st_size > 0
    remedy = "choose another --output, or move this one away"
    if earlier is None:
        if in_use:
            raise click.ClickException(f"{output} exists, with no record of its progress; {remedy}")
        progress.set_job(job, afresh=True)
        return
    if in_use and earlier.output not in (None, _digest_of(output)):
        raise click.ClickException(
            f"{output} was edited after the last run; move it away, and it is written again "
            "without asking twice"
        )
    changed = [
        word for part, word in _PARTS.items() if getattr(job, part) != getattr(earlier, part)
    ]
    # An output is still empty while its first row is open, however many others were paid for.
    if changed and progress.has_answers() and output.exists():
        raise click.ClickException(
            f"the {' and the '.join(changed)} changed since {output} was begun; change back to "
            f"resume, or choose another --output, or delete this one to start again"
        )
    if job.server != earlier.server:
        progress.reopen_failures()
    progress.set_job(job, afresh=bool(changed))


def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class _Backlog:
    def __init__(
        self, source: Input, progress: Progress, layout: JsonLines | Csv, file: BinaryIO
    ) -> None:
        self._summary = Summary(source.count, progress.settled())
        self._source = source
        self._progress = progress
        self._layout = layout
        self._file = file
        self._unwritten = source.rows()
        self._asking: set[int] = set()
        self._passed = 0
        """How far this run has read. Earlier rows are final for now, unless in `_asking`."""

    def clear(self, run: Run[State]) -> Summary:
        def advance(finished: Finished) -> int:
            self._record(finished)
            self._write()
            return summary.asked

        summary = self._summary
        self._file.write(self._layout.header)
        self._write()
        work_through(run, self._unasked(), summary.rows - summary.resumed, advance, summary.cost)
        self._write(ending=True)
        return summary

    def _unasked(self) -> Iterator[tuple[int, State]]:
        for index, row in enumerate(self._source.rows()):
            self._passed = index
            known = self._progress.find(index)
            if known is None or known[0]:
                state = self._source.state_of(row)
                if isinstance(state, JudgmentError):
                    self._record([(index, state)])
                else:
                    self._asking.add(index)
                    yield index, state
        self._passed = self._source.count

    def _record(self, finished: Finished) -> None:
        self._progress.save(
            (index, is_passing(outcome), {"error": stored_error_document(outcome)})
            if isinstance(outcome, JudgmentError)
            else (index, False, result_document(outcome))
            for index, outcome in finished
        )
        summary = self._summary
        summary.asked += len(finished)
        for index, outcome in finished:
            self._asking.discard(index)
            if outcome.usage and outcome.usage.cost_usd is not None:
                summary.cost_usd = (summary.cost_usd or 0) + outcome.usage.cost_usd
            elif not isinstance(outcome, JudgmentError) or outcome.code == "invalid-response":
                summary.unpriced += 1

    def _write(self, *, ending: bool = False) -> None:
        """Add the rows that are next in order. A row due again waits, unless the run is ending."""
        summary = self._summary
        while (index := summary.answered + summary.failed) < summary.rows:
            known = self._progress.find(index)
            due_again = index >= self._passed or index in self._asking
            if known is None or (known[0] and due_again and not ending):
                break
            outcome = msgspec.json.decode(known[1])
            self._file.write(self._layout.line(index + 1, next(self._unwritten), outcome))
            summary.answered += "answers" in outcome
            summary.failed += "error" in outcome
        self._file.flush()
