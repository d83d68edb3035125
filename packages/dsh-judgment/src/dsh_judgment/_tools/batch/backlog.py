"""Setting a batch's input against what earlier runs have saved, to find what is left to ask."""

import hashlib
from pathlib import Path

import click
import msgspec

from dsh_support.tables import find_name

from . import upgrade
from .progress import Job, ProgressFile, is_failure
from .request import Asking
from .spool import Spool


class _Answered(msgspec.Struct):
    model: str


_decode_model = msgspec.json.Decoder(_Answered).decode


class Backlog:
    """Refuses an output that would mix two jobs or overwrite somebody's work."""

    def __init__(
        self, asking: Asking, rows: Spool, progress: ProgressFile, output: Path | None, retry: bool
    ) -> None:
        earlier = progress.job()
        self.output_digest = _claim(output, progress, earlier, asking.job) if output else None
        """Of the output as it stands. None if there is none, or no record vouches for it."""
        if earlier and upgrade.has_positions(progress):
            digest = None if _changes(earlier, asking.job) else earlier.input
            upgrade.adopt(progress, rows, digest, asking.fingerprint)
        if earlier:
            progress.reopen_failures(paid_too=retry or earlier.server != asking.job.server)
        self.due = Spool()
        """The first row with each state that must be asked about."""
        self.resumed = 0
        self.models: set[str] = set()
        """As the replies name them, which may change while the settings stay the same."""
        self.gaps = 0
        """How many of `due` stand before a row that the output may hold already."""
        for entry in rows:
            known = progress.find(entry.key) if entry.key and earlier else None
            if known and not known[0]:
                self.resumed += 1
                self.gaps = self.due.count if self.output_digest else 0
                if not is_failure(known[1]):
                    self.models.add(_decode_model(known[1]).model)
            elif entry.key and not entry.repeats:
                self.due.append(entry)

    def close(self) -> None:
        self.due.close()


def _claim(output: Path, progress: ProgressFile, earlier: Job | None, job: Job) -> str | None:
    if not output.exists():
        return None
    with output.open("rb") as file:
        digest, in_use = hashlib.file_digest(file, "sha256").hexdigest(), file.tell() > 0
    if earlier is None:
        if in_use:
            remedy = "choose another --output, or move this one away"
            raise click.ClickException(f"{output} exists, with no record of its progress; {remedy}")
        return digest
    recorded = [earlier.output] if earlier.output else earlier.outputs
    if in_use and recorded and digest not in recorded:
        raise click.ClickException(
            f"{output} was edited after the last run; move it away, and it is written again "
            "without asking twice"
        )
    changes = _changes(earlier, job)
    if changes and progress.has_answers("outcomes" if earlier.v == 1 else "states"):
        raise click.ClickException(
            f"the {' and the '.join(changes)} changed since {output} was begun; change back to "
            f"resume, or choose another --output, or delete this one to start again"
        )
    return digest if recorded or not in_use else None


def _changes(earlier: Job, job: Job) -> list[str]:
    columns = [earlier.column] if earlier.column else earlier.columns
    # The names of several columns are part of the state, as they were typed.
    typed = job.columns if len(job.columns) != 1 else [find_name(job.columns[0], columns)]
    same = {
        "--column": typed == columns,
        "--attribute": earlier.withheld == job.withheld,
        "questions": earlier.questions == job.questions,
        "model": earlier.model == job.model,
    }
    return [part for part, is_same in same.items() if not is_same]
