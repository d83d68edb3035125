"""`dsh-judgment fit`: a judge of your own, from labelled rows."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

from dsh_judgment._answers.kinds import Label
from dsh_judgment._backends.fitted import DEFAULT_ENCODER
from dsh_judgment._tools.learning import fitting
from dsh_judgment._tools.learning.calibration.tables import (
    Table,
    advice_cells,
    decimal,
    miss_rates,
    share,
)
from dsh_judgment._tools.learning.fitting.report import ENOUGH_ROWS, WEAK_RECALL, FitReport
from dsh_judgment_contract import Questions
from dsh_support.tables import Source, source_options
from dsh_support.terminal import print_json
from dsh_support.text import one_line

from .calibrate import print_tables, warn_of_unassured
from .options import column_option, json_option, label_option, questions_option

_MOST_SHOWN = 10
_EXAMPLE = """\b
Example:
  dsh-judgment fit labelled.csv --column body --questions triage.toml --label team=true_team \\
      --output tickets-model
  dsh-judgment ask "My parcel is late" --questions triage.toml --preset fitted --model tickets-model
"""


@click.command(epilog=_EXAMPLE)
@source_options("ROWS")
@questions_option()
@column_option
@label_option()
@click.option(
    "--output",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the judge. An earlier judge there is replaced.",
)
@click.option(
    "--precision",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=fitting.DEFAULT_PRECISION,
    help="The precision that the saved thresholds assure.",
)
@click.option(
    "--encoder", metavar="NAME", default=DEFAULT_ENCODER, help="A Hugging Face id or a folder."
)
@json_option
def fit(source: Source, questions: Questions, output: Path, as_json: bool, **options: Any) -> None:
    """Learn a judge from labelled ROWS, and report how it does on rows held out.

    ROWS is CSV, JSON or a workbook. It needs no key, and no row leaves this machine.
    """
    with _progress_bars() as progress:
        report = fitting.fit(
            source.path,
            questions,
            output=output,
            sheet=source.sheet,
            encoding=source.encoding,
            delimiter=source.delimiter,
            progress=progress,
            **options,
        )
    findings = report.questions
    if as_json:
        print_json(report)
    else:
        makers = (_summary, _thresholds, _miss_rates, _confusions, _thin_labels)
        tables = (make(report) for make in makers)
        print_tables([table for table in tables if table.rows])
    if report.columns and not options["columns"]:
        listed = ", ".join(map(repr, report.columns))
        click.echo(one_line(f"Learned from {listed}. Choose fewer with --column."), err=True)
    click.echo(one_line(f"Saved {report.model} and its thresholds in {output}."), err=True)
    warn_of_unassured({name: each.held_out.thresholds for name, each in findings.items()})
    if unlabelled := [name for name in questions if name not in findings]:
        note = f"The judge will refuse {', '.join(map(repr, unlabelled))}, for want of a --label."
        click.secho(one_line(note), fg="yellow", err=True)


@contextmanager
def _progress_bars() -> Iterator[fitting.ProgressCallback]:
    """A bar for each stage. Where there is no terminal, only the stage's name is printed."""
    bars: dict[str, Any] = {}
    with ExitStack() as open_bar:

        def show(stage: str, done: int, total: int) -> None:
            if stage not in bars:
                open_bar.close()
                bar = click.progressbar(length=total, label=stage.title(), file=sys.stderr)
                bars[stage] = open_bar.enter_context(bar)
            bars[stage].update(done - bars[stage].pos)

        yield show


def _summary(report: FitReport) -> Table:
    return Table(
        "Quality",
        ["question", "rows", "abstained", "accuracy", "Brier", "ECE", "MAE"],
        [
            [
                name,
                each.accuracy.rows,
                each.held_out.abstained,
                share(each.accuracy),
                decimal(each.held_out.brier),
                decimal(each.held_out.calibration_error),
                decimal(each.held_out.mean_absolute_error),
            ]
            for name, each in report.questions.items()
        ],
        [
            "Cross-validated, with 95% intervals. An abstention is wrong, and repeats count once.",
            "Lower is better for Brier, ECE (calibration error, 10 bins) and MAE (in levels).",
        ],
    )


def _thresholds(report: FitReport) -> Table:
    return Table(
        "Thresholds",
        ["question", "wanted", "saved rule", "precision", "coverage", "recall"],
        [
            [name, f"{advice.wanted_precision * 100:g}%", *cells]
            for name, each in report.questions.items()
            for advice in each.held_out.thresholds
            for basis, *cells in advice_cells(advice)
            if basis == "assured"
        ],
        [
            "At 95% confidence, each reaches the wanted precision on new rows like these.",
            "Where rules for yes and no overlap, the likelier side stands.",
        ],
    )


def _miss_rates(report: FitReport) -> Table:
    findings = (([name], each.held_out.thresholds) for name, each in report.questions.items())
    return miss_rates(["question"], findings)


def _confusions(report: FitReport) -> Table:
    return Table(
        "Confusions",
        ["question", "label", "taken for", "rows"],
        [
            [name, _word(confusion.label), _word(confusion.taken_for), confusion.rows]
            for name, each in report.questions.items()
            for confusion in each.confusions[:_MOST_SHOWN]
        ],
        ["The commonest mistakes. Check these labels, or merge options that mean the same."],
    )


def _thin_labels(report: FitReport) -> Table:
    return Table(
        "Thin labels",
        ["question", "needs more rows", "rows", "right"],
        [
            [name, _word(label.label), label.rows, label.right]
            for name, each in report.questions.items()
            for label in sorted(each.labels, key=lambda label: label.rows)
            if label.needs_rows
        ],
        [f"Under {ENOUGH_ROWS} rows, or fewer than most and under {WEAK_RECALL:.0%} right."],
    )


def _word(label: Label) -> Label:
    return ("no", "yes")[label] if isinstance(label, bool) else label
