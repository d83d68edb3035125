"""Taking up what earlier runs saved, without mixing two jobs or overwriting somebody's work."""

import hashlib
from contextlib import suppress
from pathlib import Path

import click
import msgspec

from dsh_judgment_contract import JudgmentError
from dsh_support.tables import find_name

from .progress import FAILED, FIELD, Job, Progress
from .request import Asking

_FINGERPRINT = f"coalesce({FIELD('fingerprint')}, {FIELD('error.fingerprint')})"


def resume(asking: Asking, progress: Progress, output: Path | None, retry: bool) -> str | None:
    """Find the rows that are due. Returns the output's digest, if a record vouches for it."""
    job, saved = asking.job, progress.value("SELECT job FROM job")
    try:
        earlier = msgspec.json.decode(saved, type=Job) if saved else job
    except msgspec.DecodeError:
        message = f"{output}.progress is from a later release; upgrade, or choose another --output"
        raise click.ClickException(message) from None
    changes, digest = _changes(earlier, job), None
    if output and output.exists():
        digest = _claim(output, earlier if saved else None)
        table = "outcomes" if earlier.v == 1 else "states"
        if changes and progress.value(f"SELECT 1 FROM {table} WHERE NOT {FAILED}"):
            raise click.ClickException(
                f"the {' and the '.join(changes)} changed since {output} was begun; change back to "
                f"resume, or choose another --output, or delete this one to start again"
            )
    if progress.value("SELECT 1 FROM saved.sqlite_master WHERE name = 'outcomes'"):
        _adopt(asking, progress, None if changes else earlier.input)
    job.one_model = len(models := sorted(progress.models())) <= 1
    if earlier.one_model and not job.one_model:  # Rows that were removed have come back.
        cause = f"earlier runs answered these rows with different models, {models}"
        raise click.ClickException(f"{cause}; choose another --output to ask them all again")
    progress.list_due(paid_too=retry or earlier.server != job.server)
    return digest


def _claim(output: Path, earlier: Job | None) -> str | None:
    with output.open("rb") as file:
        digest, is_empty = hashlib.file_digest(file, "sha256").hexdigest(), file.tell() == 0
    if is_empty or (earlier and digest in [earlier.output, *earlier.outputs]):
        return digest
    if earlier is None:
        remedy = "choose another --output, or move this one away"
        raise click.ClickException(f"{output} exists, with no record of its progress; {remedy}")
    if earlier.output or earlier.outputs:
        remedy = "move it away, and it is written again without asking twice"
        raise click.ClickException(f"{output} was edited after the last run; {remedy}")
    return None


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


def _adopt(asking: Asking, progress: Progress, input_digest: str | None) -> None:
    """Take over the table `outcomes` of version 1, which goes by each row's position.

    A position means something only if the input still begins with the rows that the job was about,
    which `input_digest` shows. Otherwise an outcome is found by its request's fingerprint. Outcomes
    that no row has claimed stay, in case their rows come back.
    """
    execute = progress.database.execute

    def move(key: bytes | None, where: str, value: object) -> None:
        # Among rows with one state, an answer is better than a failure.
        execute(
            f"INSERT INTO states SELECT ?, again, outcome FROM outcomes WHERE {where} = ? "
            "AND ? ON CONFLICT (key) "
            f"DO UPDATE SET again = excluded.again, outcome = excluded.outcome WHERE {FAILED}",
            (key, value, key is not None),
        )
        execute(f"DELETE FROM outcomes WHERE {where} = ?", (value,))

    unmoved = _rows_digested(progress, input_digest) if input_digest else 0
    execute(f"CREATE INDEX IF NOT EXISTS saved.fingerprints ON outcomes ({_FINGERPRINT})")
    for entry in progress.entries():
        if entry.number <= unmoved:
            move(entry.key, "row", entry.number - 1)
        elif entry.outcome is None:
            with suppress(JudgmentError):  # Such a state cannot have been sent.
                move(entry.key, _FINGERPRINT, asking.arguments(entry.row).fingerprint(asking.judge))
    if not progress.value("SELECT 1 FROM outcomes"):
        execute("DROP TABLE outcomes")


def _rows_digested(progress: Progress, wanted: str) -> int:
    digest = hashlib.sha256()
    for entry in progress.entries():
        digest.update(msgspec.json.encode(entry.row.value) + b"\n")
        if digest.hexdigest() == wanted:
            return entry.number
    return 0
