"""One run of a batch: what is left to ask, and the output that follows from what is known.

The progress file is the record. Each run writes the output from it again, so a line that was torn
when a process died needs no repair.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import click
import msgspec

from dsh_judgment._answers.documents import result_document, stored_error_document
from dsh_judgment._bulk.run import Finished
from dsh_judgment._wrappers.retrying import is_passing
from dsh_judgment_contract import JudgmentError, State

from .input import Input
from .output import JsonLines, Table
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


def claim_output(output: Path, progress: Progress, job: Job) -> None:
    """Resume the job or start it, unless that would mix two jobs or overwrite somebody's work."""
    earlier = progress.job()
    in_use = output.exists() and output.stat().st_size > 0
    remedy = "choose another --output, or move this one away"
    if earlier is None:
        if in_use:
            raise click.ClickException(f"{output} exists, with no record of its progress; {remedy}")
        progress.set_job(job, afresh=True)
        return
    if in_use and earlier.output not in (None, digest_of(output)):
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


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Batch:
    def __init__(
        self, source: Input, progress: Progress, layout: JsonLines | Table, file: BinaryIO
    ) -> None:
        self.summary = Summary(source.count, progress.settled())
        self._source = source
        self._progress = progress
        self._layout = layout
        self._file = file
        self._unwritten = source.rows()
        self._asking: set[int] = set()
        self._passed = 0
        """A row before this that is not being asked has its last outcome of this run."""
        file.write(layout.header)

    def unasked(self) -> Iterator[tuple[int, State]]:
        for index, row in enumerate(self._source.rows()):
            self._passed = index
            known = self._progress.find(index)
            if known is None or known[0]:
                state = self._source.state_of(row)
                if isinstance(state, JudgmentError):
                    self.record([(index, state)])
                else:
                    self._asking.add(index)
                    yield index, state
        self._passed = self._source.count

    def record(self, finished: Finished) -> None:
        self._progress.save(
            (index, is_passing(outcome), {"error": stored_error_document(outcome)})
            if isinstance(outcome, JudgmentError)
            else (index, False, result_document(outcome))
            for index, outcome in finished
        )
        summary = self.summary
        summary.asked += len(finished)
        for index, outcome in finished:
            self._asking.discard(index)
            if outcome.usage and outcome.usage.cost_usd is not None:
                summary.cost_usd = (summary.cost_usd or 0) + outcome.usage.cost_usd
            elif not isinstance(outcome, JudgmentError) or outcome.code == "invalid-response":
                summary.unpriced += 1

    def write(self, *, ending: bool = False) -> None:
        """Add the rows that are next in order. In the end an earlier run's error will do."""
        summary = self.summary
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
