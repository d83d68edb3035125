"""`dsh-judgment fit`: a judge of your own, from labelled rows."""

from pathlib import Path
from typing import Any

import click

from dsh_judgment._answers.kinds import Label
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
from dsh_support.terminal import print_json
from dsh_support.text import one_line

from .calibrate import print_tables, warn_of_unassured
from .learning import learning_options, progress_bars
from .options import json_option, questions_option

_MOST_SHOWN = 10
_EXAMPLE = """\b
Example:
  dsh-judgment fit labelled.csv --column body --questions triage.toml --label team=true_team \\
      --output tickets-model
  dsh-judgment ask "My parcel is late" --questions triage.toml --preset fitted --model tickets-model
"""


@click.command(epilog=_EXAMPLE)
@learning_options
@questions_option()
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
@json_option
def fit(questions: Questions, output: Path, as_json: bool, **options: Any) -> None:
    """Learn a judge from ROWS and any MORE files, and report how it does on rows held out.

    Each is CSV, JSON or a workbook. A later file's label wins, and unlabelled rows help too.
    It needs no key, and no row leaves this machine.
    """
    with progress_bars() as progress:
        report = fitting.fit(questions=questions, output=output, progress=progress, **options)
    findings = report.questions
    if as_json:
        print_json(report)
    else:
        makers = (_summary, _thresholds, _miss_rates, _confusions, _thin_labels)
        tables = (make(report) for make in makers)
        print_tables([table for table in tables if table.rows])
    _note(f"Read {report.rows:,} labelled and {report.unlabelled:,} unlabelled states.")
    if report.columns and not options["columns"]:
        _note(f"Learned from {_listed(report.columns)}. Choose fewer with --column.")
    if report.identifiers:
        _note(f"Left out {_listed(report.identifiers)}, whose values only tell the rows apart.")
    _note(f"Saved {report.model} and its thresholds in {output}.")
    warn_of_unassured({name: each.thresholds for name, each in findings.items()})
    if needed := max(each.random_rows_needed or 0 for each in findings.values()):
        remedy = f"label at least {needed:,} more rows from `dsh-judgment pick --random`"
        _note(f"For the missing thresholds, {remedy}.", "yellow")
    if unlabelled := [name for name in questions if name not in findings]:
        _note(f"The judge will refuse {_listed(unlabelled)}, for want of a --label.", "yellow")


def _note(text: str, colour: str | None = None) -> None:
    click.secho(one_line(text), fg=colour, err=True)


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))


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
            if each.accuracy and each.held_out
        ],
        [
            "Cross-validated, with 95% intervals. An abstention is wrong, and repeats count once.",
            "Rows that were picked as informative are no fair sample, and are not measured.",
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
            for advice in each.thresholds
            for basis, *cells in advice_cells(advice)
            if basis == "assured"
        ],
        [
            "At 95% confidence, each reaches the wanted precision on new rows like these.",
            "Where rules for yes and no overlap, the likelier side stands.",
        ],
    )


def _miss_rates(report: FitReport) -> Table:
    findings = (([name], each.thresholds) for name, each in report.questions.items())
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
        ["question", "needs more rows", "measured", "right"],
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
