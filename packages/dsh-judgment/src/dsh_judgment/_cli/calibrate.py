"""`dsh-judgment calibrate`: how far a judge can be trusted, on your own labelled rows."""

import os
import random
from pathlib import Path

import click

from dsh_judgment._client.clients import Client
from dsh_judgment._client.routes import ConfigSource
from dsh_judgment._tools.calibration.candidates import Candidate, ask_all
from dsh_judgment._tools.calibration.examples import read_examples
from dsh_judgment._tools.calibration.figures import Report
from dsh_judgment._tools.calibration.measures import measure
from dsh_judgment._tools.calibration.tables import tables
from dsh_judgment._wrappers import Cached, Retrying
from dsh_judgment_contract import Judge
from dsh_support.extras import needs
from dsh_support.terminal import print_json, print_table
from dsh_support.text import one_line

from .options import config_options, json_option

_CACHE_TTL_S = 30 * 86_400
_CACHE_ENTRIES = 1_000_000

_EXAMPLE = """\b
ROWS is a JSON Lines file, or - for standard input. A row:
  {"state": "Fix it today!", "question": {"kind": "noul", "prompt": "Is it urgent?"}, "label": true}

A label is true or false for a noul, an option's id for a choice, and a level from 0 for a score.
"""


def _shares(_: click.Context, __: click.Parameter, values: tuple[float, ...]) -> list[float]:
    if not all(0 < value < 1 for value in values):
        raise click.BadParameter("give a share between 0 and 1, such as 0.95")
    return sorted(set(values))


@click.command(epilog=_EXAMPLE)
@click.argument("rows", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@config_options
@click.option(
    "--connection", "connections", multiple=True, metavar="NAME", help="Repeat it to compare."
)
@click.option("--purpose", "purposes", multiple=True, metavar="NAME", help="Repeat it to compare.")
@click.option(
    "--precision",
    "precisions",
    type=float,
    multiple=True,
    default=[0.9],
    callback=_shares,
    help="The precision to find thresholds for. May be repeated.",
)
@click.option("--by", metavar="FIELD", help="Measure apart for each value of this field.")
@click.option("--sample", type=click.IntRange(1), metavar="N", help="Ask only N random rows.")
@click.option("--concurrency", type=click.IntRange(1, 64), default=4, help="Calls at once.")
@click.option(
    "--cache",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep answers in this folder for 30 days, so that a rerun is free.",
)
@click.option(
    "--html",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also write a report with reliability plots.",
)
@json_option
def calibrate(
    rows: str,
    config: ConfigSource,
    connections: tuple[str, ...],
    purposes: tuple[str, ...],
    precisions: list[float],
    by: str | None,
    sample: int | None,
    concurrency: int,
    cache: Path | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Measure accuracy and calibration on labelled ROWS, and find thresholds.

    Each row is one real call to each judge.
    """
    # Whatever can fail for free does so before the first call.
    if html:
        with needs("An HTML report", "jinja2"):
            from dsh_judgment._tools.calibration.page import render
        _check_destination(html, rows)
    examples = read_examples(rows, by)
    # Files are often sorted by label. Shuffled, a run that ends early is still a fair sample.
    random.Random(0).shuffle(examples)
    examples = examples[:sample]
    if cache:
        _check_cache(cache)
    candidates = [Candidate(name, connection=name) for name in dict.fromkeys(connections)]
    candidates += [Candidate(f"purpose {name}", name) for name in dict.fromkeys(purposes)]
    candidates = candidates or [Candidate("default")]
    with Client(config) as client:
        judge: Judge = Retrying(client)
        if cache:
            judge = Cached(judge, folder=cache, ttl_s=_CACHE_TTL_S, max_entries=_CACHE_ENTRIES)
        ask_all(judge, examples, candidates, concurrency)

    report = measure(examples, candidates, precisions)
    if not any(effort.models for effort in report.judges):
        effort = report.judges[0]
        cause = effort.stopped or next(iter(effort.first_errors.values()))
        raise click.ClickException(one_line(f"no row was answered; {cause}"))
    if as_json:
        print_json(report)
    else:
        _print(report)
    if html:
        html.write_text(render(report, Path(rows).name), encoding="utf-8", errors="replace")
    if stopped := next((each for each in candidates if each.stopped), None):
        raise click.ClickException(one_line(f"{stopped.name} stopped early: {stopped.stopped}"))


def _check_destination(html: Path, rows: str) -> None:
    if html.resolve() == Path(rows).resolve():
        raise click.UsageError("--html names the file of rows; choose another name")
    if not _is_writable_folder(html.parent):
        raise click.UsageError(f"--html: the folder {html.parent} is missing or read-only")


def _check_cache(cache: Path) -> None:
    """A cache that cannot be written only warns, and the rerun would be paid for again."""
    nearest = next(path for path in (cache, *cache.absolute().parents) if path.exists())
    if not _is_writable_folder(nearest):
        raise click.UsageError(f"--cache: {nearest} is a file or read-only; choose another folder")


def _is_writable_folder(path: Path) -> bool:
    return path.is_dir() and os.access(path, os.W_OK)


def _print(report: Report) -> None:
    for number, table in enumerate(tables(report)):
        if number:
            click.echo()
        print_table(table.header, table.rows)
        for note in table.notes:
            click.secho(one_line(note), dim=True)
