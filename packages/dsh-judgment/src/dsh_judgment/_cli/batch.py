"""`dsh-judgment batch`: the same questions about every row of a file."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import msgspec

from dsh_judgment._bulk.connection import DEFAULT_ATTEMPTS, DEFAULT_CONCURRENCY, Sender
from dsh_judgment._bulk.run import Run
from dsh_judgment._client.routes import ConfigSource
from dsh_judgment._config.schema import MAX_TIMEOUT_MS
from dsh_judgment._tools.batch.job import Rehearsal, Summary, cost_text, open_job
from dsh_judgment._tools.batch.request import Asking, OneModelClient
from dsh_judgment._tools.inputs.states import what_is_sent
from dsh_judgment_contract import JudgmentError, Questions
from dsh_support.tables import LINES_SUFFIXES, SEPARATORS, Row, Source, source_options
from dsh_support.terminal import print_json

from .options import (
    FILE,
    column_option,
    config_options,
    json_option,
    questions_option,
    route_options,
)

_EXAMPLE = """\b
Example:
  dsh-judgment batch tickets.csv --column text --questions triage.toml --output judged.csv

Run the same command again to resume it. Only new and changed rows are paid for.
"""
_ASK_AGAIN = "The same command asks failed rows again; add --retry-failed for those that were paid."
_RESUME = "Run the same command again to resume."


@contextmanager
def _reporting_interruption() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        click.echo(f"Interrupted. {_RESUME}", err=True)
        raise click.exceptions.Exit(130) from None


@click.command(epilog=_EXAMPLE)
@source_options("INPUT")
@column_option
@questions_option(required=True)
@click.option("--output", type=FILE, help="A .jsonl, .csv or .tsv file.")
@click.option(
    "--attribute",
    "attributes",
    multiple=True,
    metavar="COLUMN",
    help="Put each row's value in the ledger. May be repeated.",
)
@click.option(
    "--retry-failed", is_flag=True, help="Also ask again about failures that were paid for."
)
@click.option("--dry-run", is_flag=True, help="Say what would be sent, and send nothing.")
@config_options
@route_options
@click.option(
    "--concurrency",
    type=click.IntRange(1, 1024),
    default=DEFAULT_CONCURRENCY,
    help="The most requests in flight.",
)
@click.option(
    "--attempts",
    type=click.IntRange(1),
    default=DEFAULT_ATTEMPTS,
    help="For each row, after timeouts and outages.",
)
@click.option("--timeout-ms", type=click.IntRange(1, MAX_TIMEOUT_MS), help="For each attempt.")
@json_option
@_reporting_interruption()
def batch(
    *,
    source: Source,
    columns: list[str],
    questions: Questions,
    output: Path | None,
    attributes: tuple[str, ...],
    retry_failed: bool,
    dry_run: bool,
    config: ConfigSource,
    purpose: str | None,
    connection: str | None,
    concurrency: int,
    attempts: int,
    timeout_ms: int | None,
    as_json: bool,
) -> None:
    """Ask the same questions about each row of INPUT: CSV, JSON Lines, JSON or a workbook."""
    if output is not None:
        _check_output(output, source)
    elif not dry_run:
        raise click.UsageError("give --output, a .jsonl, .csv or .tsv file")
    judge = OneModelClient(config)
    asking = Asking(judge, questions, columns, list(attributes), purpose, connection)
    run = Run[Row](judge, asking.arguments, Sender(concurrency, attempts, timeout_ms, stored=True))
    with open_job(asking, source, output, retry_failed=retry_failed, rehearsal=dry_run) as job:
        if job.progress.due_count:
            click.echo(what_is_sent(job.table, columns, asking.job.withheld), err=True)
        if dry_run or output is None:
            _report_rehearsal(job.rehearse(), as_json)
            return
        summary = asyncio.run(job.finish(run, output))
    _report(summary, cost_text(run.sender.bill), output, as_json)
    _exit(summary, run.cause, output)


def _check_output(output: Path, source: Source) -> None:
    if output.suffix.lower() not in (*LINES_SUFFIXES, *SEPARATORS):
        raise click.UsageError("--output must end in .jsonl, .csv or .tsv")
    if not output.parent.is_dir():
        raise click.UsageError(f"there is no folder {output.parent} for --output; create it")
    if output.exists() and os.fspath(source.path) != "-" and output.samefile(source.path):
        raise click.UsageError("--output is the input; choose another file")


def _report_rehearsal(rehearsal: Rehearsal, as_json: bool) -> None:
    if as_json:
        print_json(rehearsal)
        return
    cost_usd = rehearsal.estimated_cost_usd
    cost = "unknown; give the connection a price" if cost_usd is None else f"about ${cost_usd:.6f}"
    click.echo(f"First state: {msgspec.json.encode(rehearsal.first_state).decode()}")
    click.echo(f"Requests still to send: {rehearsal.requests}. Rows: {rehearsal.rows}")
    click.echo(f"Cost: {cost}")


def _report(summary: Summary, cost: str, output: Path, as_json: bool) -> None:
    if as_json:
        print_json(summary)
        return
    advice = f" {_ASK_AGAIN}" if summary.failed else ""
    click.echo(
        f"{output}: {summary.answered} of {summary.rows} rows answered, {summary.failed} "
        f"failed. Asked in this run: {summary.asked}, {cost}."
        + ("" if summary.remaining else advice),
        err=True,
    )


def _exit(summary: Summary, cause: BaseException | None, output: Path) -> None:
    if isinstance(cause, JudgmentError):
        cause.args = (f"{cause}. {summary.remaining} of {summary.rows} rows remain. {_RESUME}",)
    if cause is not None:
        raise cause
    if not summary.answered:
        raise click.ClickException(f"no row was answered; the errors are in {output}")
