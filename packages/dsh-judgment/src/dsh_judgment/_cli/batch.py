"""`dsh-judgment batch`: the same questions about every row of a file."""

from contextlib import closing
from pathlib import Path
from typing import Unpack

import click

from dsh_judgment._bulk import DEFAULT_ATTEMPTS, DEFAULT_CONCURRENCY, Options, plan
from dsh_judgment._client.clients import Client
from dsh_judgment._client.core import settings_of
from dsh_judgment._client.routes import ConfigSource
from dsh_judgment._config.schema import MAX_TIMEOUT_MS
from dsh_judgment._tools.batch.input import LINES_SUFFIXES, TABLE_SUFFIXES, Input
from dsh_judgment._tools.batch.job import Summary, run_job
from dsh_judgment_contract import JudgmentError, Questions
from dsh_support.terminal import print_json

from .options import FILE, config_options, json_option, questions_option, route_options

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
@questions_option(required=True)
@click.option("--output", type=FILE, required=True, help="A .jsonl, .csv or .tsv file.")
@click.option("--column", metavar="NAME", help="Judge this column, in place of the whole row.")
@click.option("--delimiter", metavar="CHAR", help="Read INPUT as a table with this separator.")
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
def batch(
    path: Path,
    questions: Questions,
    output: Path,
    column: str | None,
    delimiter: str | None,
    config: ConfigSource,
    as_json: bool,
    **options: Unpack[Options],
) -> None:
    """Ask the same questions about each row of INPUT, which is JSON Lines or CSV."""
    delimiter = "\t" if delimiter == r"\t" else delimiter
    _check_usage(path, output, delimiter)
    with Client(config) as judge:
        settings = settings_of(judge, options["purpose"], options["connection"])
        run = plan(judge, questions, **options)
        with closing(Input(path, column, delimiter)) as source:
            summary = run_job(run, source, questions, settings, output)
    _report(summary, run.cause, output, as_json)


def _check_usage(path: Path, output: Path, delimiter: str | None) -> None:
    if output.suffix.lower() not in (*LINES_SUFFIXES, *TABLE_SUFFIXES):
        raise click.UsageError("--output must end in .jsonl, .csv or .tsv")
    if not output.parent.is_dir():
        raise click.UsageError(f"there is no folder {output.parent} for --output; create it")
    if output.exists() and path.exists() and output.samefile(path):
        raise click.UsageError("--output is the input; choose another file")
    if delimiter is not None and (len(delimiter) != 1 or delimiter in ' "\r\n'):
        raise click.UsageError(r"--delimiter must be one character, such as ';' or '\t'")


def _report(summary: Summary, cause: BaseException | None, output: Path, as_json: bool) -> None:
    if as_json:
        print_json(summary)
    else:
        click.echo(
            f"{output}: {summary.answered} of {summary.rows} rows answered, {summary.failed} "
            f"failed. This run: {summary.asked} rows, {summary.cost()}.",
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
