"""`dsh-judgment batch`: the same questions about every row of a file."""

import hashlib
import os
import signal
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import click
from msgspec.structs import replace

from dsh_judgment._bulk import DEFAULT_ATTEMPTS, DEFAULT_CONCURRENCY, plan
from dsh_judgment._bulk.drivers import finish_rows
from dsh_judgment._bulk.run import Run
from dsh_judgment._client.clients import Client
from dsh_judgment._client.core import settings_of
from dsh_judgment._client.routes import ConfigSource
from dsh_judgment._config.schema import MAX_TIMEOUT_MS, Settings
from dsh_judgment._questions.checks import check_questions
from dsh_judgment._questions.content import encode
from dsh_judgment._tools.batch.input import LINES_SUFFIXES, TABLE_SUFFIXES, Input
from dsh_judgment._tools.batch.job import Batch, Summary, claim_output, digest_of
from dsh_judgment._tools.batch.output import JsonLines, Table
from dsh_judgment._tools.batch.progress import Job, Progress
from dsh_judgment_contract import JudgmentError, Questions
from dsh_support.rows import RowError
from dsh_support.terminal import print_json

from .options import EXISTING_FILE, config_options, json_option, read_questions, route_options

_OUTPUT_SUFFIXES = (*LINES_SUFFIXES, *TABLE_SUFFIXES)
_REDRAW_S = 0.1
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_EXAMPLE = """\b
Example:
  dsh-judgment batch tickets.csv --column text --questions triage.toml --output judged.csv

Run the same command again to resume it.
"""


@click.command(epilog=_EXAMPLE)
@click.argument(
    "path",
    metavar="INPUT",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path),
)
@click.option(
    "--questions",
    "questions_path",
    type=EXISTING_FILE,
    required=True,
    help="Questions by name, in JSON, TOML or YAML.",
)
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="A .jsonl, .csv or .tsv file.",
)
@click.option("--column", metavar="NAME", help="Judge this column, in place of the whole row.")
@click.option("--delimiter", metavar="CHAR", help="Read INPUT as a table with this separator.")
@config_options
@route_options
@click.option(
    "--concurrency",
    type=click.IntRange(1, 1024),
    default=DEFAULT_CONCURRENCY,
    show_default=True,
    help="The most requests in flight.",
)
@click.option(
    "--attempts",
    type=click.IntRange(1),
    default=DEFAULT_ATTEMPTS,
    show_default=True,
    help="For each row, after timeouts and outages.",
)
@click.option("--timeout-ms", type=click.IntRange(1, MAX_TIMEOUT_MS), help="For each attempt.")
@json_option
def batch(
    path: Path,
    questions_path: Path,
    output: Path,
    column: str | None,
    delimiter: str | None,
    config: ConfigSource,
    purpose: str | None,
    connection: str | None,
    concurrency: int,
    attempts: int,
    timeout_ms: int | None,
    as_json: bool,
) -> None:
    """Ask the same questions about each row of INPUT, which is JSON Lines or CSV."""
    delimiter = "\t" if delimiter == r"\t" else delimiter
    _check_usage(path, output, delimiter)
    questions = read_questions(questions_path)
    try:
        with ExitStack() as stack:
            judge = stack.enter_context(Client(config))
            run = plan(
                judge,
                (),
                questions,
                ordered=False,
                concurrency=concurrency,
                attempts=attempts,
                purpose=purpose,
                connection=connection,
                timeout_ms=timeout_ms,
            )
            settings = settings_of(judge, purpose, connection)
            source = stack.enter_context(closing(Input(path, column, delimiter)))
            progress = stack.enter_context(closing(Progress(output)))
            job = _job(source, questions, settings)
            claim_output(output, progress, job)
            with output.open("wb") as file, _stopping_gently(run):
                work = Batch(source, progress, _layout(output, source, questions), file)
                _work_through(work, run)
            progress.set_job(replace(job, output=digest_of(output)))
        _report(work.summary, run.cause, output, as_json)
    except RowError as error:
        raise click.ClickException(str(error)) from None
    except sqlite3.Error as error:
        raise click.ClickException(f"{output}.progress cannot be used: {error}") from None


def _check_usage(path: Path, output: Path, delimiter: str | None) -> None:
    if output.suffix.lower() not in _OUTPUT_SUFFIXES:
        raise click.UsageError("--output must end in .jsonl, .csv or .tsv")
    if not output.parent.is_dir():
        raise click.UsageError(f"there is no folder {output.parent} for --output; create it")
    if output.exists() and path.exists() and output.samefile(path):
        raise click.UsageError("--output is the input; choose another file")
    if delimiter is not None and (len(delimiter) != 1 or delimiter in ' "\r\n'):
        raise click.UsageError(r"--delimiter must be one character, such as ';' or '\t'")


def _job(source: Input, questions: Questions, settings: Settings) -> Job:
    def digest(content: object) -> str:
        return hashlib.sha256(encode(content)).hexdigest()

    wording = digest(check_questions(questions).checked)
    server = digest([settings.protocol, settings.base_url, settings.argmax_tolerance])
    return Job(1, source.digest, source.column, wording, settings.model, server)


def _layout(output: Path, source: Input, questions: Questions) -> JsonLines | Table:
    delimiter = TABLE_SUFFIXES.get(output.suffix.lower())
    return Table(delimiter, source.columns, questions) if delimiter else JsonLines()


def _work_through(work: Batch, run: Run) -> None:
    summary = work.summary
    bar = click.progressbar(
        range(summary.rows - summary.resumed),
        show_pos=True,
        item_show_func=lambda _: _cost(summary),
        file=sys.stderr,
        hidden=not sys.stderr.isatty(),
    )
    work.write()
    drawn_at = 0.0
    with bar, closing(finish_rows(work.unasked(), run)) as batches:
        for finished in batches:
            work.record(finished)
            work.write()
            if time.monotonic() - drawn_at > _REDRAW_S:
                bar.update(summary.asked - bar.pos)
                drawn_at = time.monotonic()
        bar.update(summary.asked - bar.pos)
    work.write(ending=True)


@contextmanager
def _stopping_gently(run: Run) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM waits for the answers that are being paid for; the next kills."""

    def stop(*_: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        os.write(2, b"\nStopping when the requests in flight have ended.\n")
        run.stop(KeyboardInterrupt())

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in _STOP_SIGNALS:
                stack.callback(signal.signal, number, signal.signal(number, stop))
        yield


def _cost(summary: Summary) -> str:
    if summary.cost_usd is None:
        return "cost unknown" if summary.unpriced else "$0"
    return f"{'at least ' * bool(summary.unpriced)}${summary.cost_usd:.6f}"


def _report(summary: Summary, cause: BaseException | None, output: Path, as_json: bool) -> None:
    if as_json:
        print_json(summary)
    else:
        click.echo(
            f"{output}: {summary.answered} of {summary.rows} rows answered, {summary.failed} "
            f"failed. This run: {summary.asked} rows, {_cost(summary)}.",
            err=True,
        )
    resume = "Run the same command again to resume."
    if isinstance(cause, JudgmentError):
        cause.args = (f"{cause}. {resume}",)
    if isinstance(cause, KeyboardInterrupt):
        click.echo(f"Interrupted. {resume}", err=True)
        raise click.exceptions.Exit(130)
    if cause is not None:
        raise cause
    if not summary.answered:
        raise click.ClickException(f"no row was answered; the errors are in {output}")
