"""`dsh-judgment calibrate`: how far a judge can be trusted, on your own labelled rows."""

import os
import random
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

import click

from dsh_judgment._answers.thresholds import Thresholds
from dsh_judgment._client.clients import Client
from dsh_judgment._client.routes import ConfigSource
from dsh_judgment._tools.batch.answers import is_output
from dsh_judgment._tools.inputs.states import what_is_sent
from dsh_judgment._tools.learning.calibration.candidates import (
    Candidate,
    ask_all,
    check_unseen,
    read_paid,
)
from dsh_judgment._tools.learning.calibration.figures import Advice, Report
from dsh_judgment._tools.learning.calibration.measures import measure
from dsh_judgment._tools.learning.calibration.tables import Table as ReportTable
from dsh_judgment._tools.learning.calibration.tables import answer_text, notices, tables
from dsh_judgment._tools.learning.calibration.thresholds import assured_thresholds
from dsh_judgment._tools.learning.examples import (
    OWN_QUESTION,
    Example,
    examples_in_columns,
    examples_with_own_questions,
)
from dsh_judgment._wrappers.cached import Cached
from dsh_judgment_contract import Judge, Questions
from dsh_support.extras import needs
from dsh_support.files import home_folder
from dsh_support.tables import Source, Table, source_options
from dsh_support.terminal import print_json, print_table
from dsh_support.text import one_line

from .options import column_option, config_options, json_option, label_option, questions_option
from .questions import QUESTIONS_FILE

_CACHE_TTL_S = 30 * 86_400
_CACHE_ENTRIES = 1_000_000
_TITLE_WIDTH = 40
_OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)

_EXAMPLE = """\b
Example:
  dsh-judgment calibrate labelled.csv --column body --questions triage.toml --label team=true_team

\b
Without --questions, each row is JSON with a question of its own:
  {"state": "Fix it today!", "question": {"kind": "noul", "prompt": "Is it urgent?"}, "label": true}

A label is yes or no for a noul, an option's id for a choice, and a level for a score.
"""


def _shares(_: click.Context, __: click.Parameter, values: tuple[float, ...]) -> list[float]:
    if not all(0 < value < 1 for value in values):
        raise click.BadParameter("give a share between 0 and 1, such as 0.95")
    return sorted(set(values))


@click.command(epilog=_EXAMPLE)
@source_options("ROWS")
@questions_option()
@column_option
@label_option()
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
@click.option("--by", metavar="COLUMN", help="Measure apart for each value of this column.")
@click.option("--sample", type=click.IntRange(1), metavar="N", help="Ask only N random rows.")
@click.option("--concurrency", type=click.IntRange(1, 64), default=4, help="Calls at once.")
@click.option(
    "--cache",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep answers in this folder for 30 days, so that a rerun is free.",
)
@click.option("--html", type=_OUTPUT, help="Also write a report with reliability plots.")
@click.option("--save", type=_OUTPUT, help="Write the assured thresholds, for Thresholds.load.")
@json_option
def calibrate(
    source: Source,
    questions: Questions,
    columns: list[str],
    labels: dict[str, str],
    config: ConfigSource,
    connections: tuple[str, ...],
    purposes: tuple[str, ...],
    precisions: list[float],
    by: str | None,
    sample: int | None,
    concurrency: int,
    cache: Path | None,
    html: Path | None,
    save: Path | None,
    as_json: bool,
) -> None:
    """Measure accuracy and calibration on labelled ROWS, and find thresholds.

    ROWS is CSV, JSON or a workbook. Each row is one real call to each judge. If ROWS is a batch's
    output, its answers are used and nothing is sent.
    """
    # Whatever can fail for free does so before the first call.
    candidates = [Candidate(name, connection=name) for name in dict.fromkeys(connections)]
    candidates += [Candidate(f"purpose {name}", name) for name in dict.fromkeys(purposes)]
    candidates = candidates or [Candidate("default")]
    if bool(questions) != bool(labels) or (not questions and (columns or save)):
        raise click.UsageError(
            "give both --questions FILE and --label QUESTION=COLUMN; --column and --save need them"
        )
    if questions and by == OWN_QUESTION:
        by = None  # Named questions are always apart.
    if save and (len(candidates) > 1 or len(precisions) > 1 or by):
        raise click.UsageError("--save takes one judge and one --precision, and no --by")
    if html:
        with needs("An HTML report", "jinja2"):
            from dsh_judgment._tools.learning.calibration.page import render
    _check_destinations(_inputs(source, config), {"--html": html, "--save": save})
    if cache:
        _check_cache(cache)

    examples, plan, paid = _read(source, questions, columns, labels, by)
    # Files are often sorted by label. Shuffled, a run that ends early is still a fair sample.
    random.Random(0).shuffle(examples)
    examples = examples[:sample]
    if paid is not None:
        if len(candidates) > 1:
            raise click.UsageError("a batch's output has one judge; to compare, give its input")
        note(plan)
        paid.outcomes = {example: paid.outcomes[example] for example in examples}
        candidates = [paid]
    else:
        with Client(config) as client:
            judge: Judge = client
            if cache:
                judge = Cached(judge, folder=cache, ttl_s=_CACHE_TTL_S, max_entries=_CACHE_ENTRIES)
            note(plan)
            ask_all(judge, examples, candidates, concurrency)

    report = measure(examples, candidates, precisions)
    if not any(effort.models for effort in report.judges):
        effort = report.judges[0]
        cause = effort.stopped or next(iter(effort.first_errors.values()))
        raise click.ClickException(one_line(f"no row was answered; {cause}"))
    if as_json:
        print_json(report)
    else:
        for notice in notices(report):
            click.secho(f"{one_line(notice)}\n", fg="yellow")
        print_tables(tables(report))
    if html:
        html.write_text(render(report, Path(source.name).name), encoding="utf-8", errors="replace")
    if stopped := next((each for each in candidates if each.stopped), None):
        unsaved = f"; {save} was not written" if save else ""
        raise click.ClickException(
            one_line(f"{stopped.name} stopped early: {stopped.stopped}{unsaved}")
        )
    if failed := next((each for each in report.judges if not each.models), None):
        cause = next(iter(failed.first_errors.values()))
        raise click.ClickException(one_line(f"{failed.judge} answered no row; {cause}"))
    if save:
        _save(save, report, questions, precisions[0])


def _read(
    source: Source, questions: Questions, columns: list[str], labels: dict[str, str], by: str | None
) -> tuple[list[Example], str, Candidate | None]:
    """The examples, a sentence that says what leaves the machine, and any answers in the file."""
    if not questions:
        table = Table(source)
        examples = examples_with_own_questions(table, by)
        return examples, f"Sending the state and the question of each row of {table.name}.", None
    table = Table(source, [*columns, *labels.values(), *filter(None, [by])])
    rest = iter(table)
    rows = chain([first := next(rest)], rest)
    if is_output(first.value):
        table.required = ()  # In JSON Lines, the columns are inside each row's input.
        paid = read_paid(table, list(rows), questions, labels, by)
        for label in check_unseen(Path(source.path), labels.values()):
            note(f"If the batch sent {label!r} to the judge, these figures are too good.", "yellow")
        return list(paid.outcomes), f"Using the answers in {table.name}; nothing is sent.", paid
    examples = examples_in_columns(table, rows, questions, columns, labels, by)
    return examples, what_is_sent(table, columns, list(labels.values())), None


def _save(path: Path, report: Report, questions: Questions, precision: float) -> None:
    models = report.judges[0].models
    if len(models) > 1:
        raise click.ClickException(
            one_line(f"{path} was not written: thresholds are for one model, and {models} answered")
        )
    advice = {each.question or OWN_QUESTION: each.thresholds for each in report.results}
    Thresholds(models[0], precision, assured_thresholds(questions, advice)).save(path)
    note(f"Saved the thresholds for {models[0]} in {path}.")
    warn_of_unassured(advice)


def warn_of_unassured(advice: Mapping[str, Sequence[Advice]]) -> None:
    for name, findings in advice.items():
        lacking = [each.side for each in findings if not each.assured]
        if lacking or not findings:
            answers = "answer" if len(lacking) == len(findings) else repr(lacking[0])
            note(f"No {answers} to {name!r} is assured, so each will be undecided.", "yellow")
        thin = [
            f"{answer_text(each.answer)!r} ({each.more_rows_needed} more)"
            for finding in findings
            for each in finding.answers
            if each.more_rows_needed
        ]
        if thin:
            remedy = f"label more rows of {', '.join(thin)}"
            note(f"To assure the miss rates of {name!r}, {remedy}.", "yellow")


def note(text: str, colour: str | None = None) -> None:
    click.secho(one_line(text), fg=colour, err=True)


def _inputs(source: Source, config: ConfigSource) -> dict[Path, str]:
    """The files that this command reads, each with what to call it."""
    settings = config if isinstance(config, Path) else home_folder() / "judgment.toml"
    inputs = {Path(source.path): "the file of rows", settings: "the settings file"}
    if path := click.get_current_context().meta.get(QUESTIONS_FILE):
        inputs[path] = "the file of questions"
    return inputs


def _check_destinations(taken: dict[Path, str], paths: dict[str, Path | None]) -> None:
    for option, path in paths.items():
        if path is None:
            continue
        if clash := next((name for each, name in taken.items() if _is_same(path, each)), None):
            raise click.UsageError(f"{option} names {clash}; choose another name")
        if not _is_writable_folder(path.parent):
            raise click.UsageError(f"{option}: the folder {path.parent} is missing or read-only")
        taken[path] = f"the same file as {option}"


def _is_same(one: Path, other: Path) -> bool:
    """`samefile` also knows hard links, and file systems that ignore case."""
    return (
        one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()
    )


def _check_cache(cache: Path) -> None:
    """A cache that cannot be written only warns, and the rerun would be paid for again."""
    nearest = next(path for path in (cache, *cache.absolute().parents) if path.exists())
    if not _is_writable_folder(nearest):
        raise click.UsageError(f"--cache: {nearest} is a file or read-only; choose another folder")


def _is_writable_folder(path: Path) -> bool:
    return path.is_dir() and os.access(path, os.W_OK)


def print_tables(shown: Sequence[ReportTable]) -> None:
    for number, table in enumerate(shown):
        if number:
            click.echo()
        print_table(table.header, list(chain.from_iterable(map(_wrapped, table.rows))))
        for text in table.notes:
            click.secho(one_line(text), dim=True)


def _wrapped(row: list[object]) -> Iterator[Sequence[object]]:
    """A long title goes on in rows of its own."""
    first, *more = textwrap.wrap(str(row[0]), _TITLE_WIDTH) or [""]
    yield [first, *row[1:]]
    yield from ([part, *[""] * (len(row) - 1)] for part in more)
