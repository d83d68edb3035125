"""`dsh-judgment fit`: a judge of your own, from labelled rows."""

from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from dsh_judgment._tools.learning import fitting
from dsh_judgment._tools.learning.calibration.tables import (
    Table,
    answer_text,
    miss_rates,
    quality,
    thresholds,
)
from dsh_judgment._tools.learning.fitting.report import ENOUGH_ROWS, WEAK_RECALL, FitReport
from dsh_judgment_contract import Questions
from dsh_support.terminal import print_json

from .calibrate import note, print_tables, warn_of_unassured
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
        tables = *_measured(report), _confusions(report), _thin_labels(report)
        print_tables([table for table in tables if table.rows])
    note(f"Read {report.rows:,} labelled and {report.unlabelled:,} unlabelled states.")
    if report.columns and not options["columns"]:
        note(f"Learned from {_listed(report.columns)}. Choose fewer with --column.")
    if report.identifiers:
        note(f"Left out {_listed(report.identifiers)}, whose values only tell the rows apart.")
    note(f"Saved {report.model} and its thresholds in {output}.")
    warn_of_unassured({name: each.thresholds for name, each in findings.items()})
    if needed := max(each.random_rows_needed or 0 for each in findings.values()):
        remedy = f"label at least {needed:,} more rows from `dsh-judgment pick --random`"
        note(f"For the missing thresholds, {remedy}.", "yellow")
    if unlabelled := [name for name in questions if name not in findings]:
        note(f"The judge will refuse {_listed(unlabelled)}, for want of a --label.", "yellow")


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))


def _measured(report: FitReport) -> list[Table]:
    """`calibrate`'s tables, with the accuracy that counts abstentions, and only the saved rules."""
    found = report.questions.values()
    results = [replace(each.held_out, accuracy=each.accuracy) for each in found if each.held_out]
    summary, rules = quality(results), thresholds(results)
    summary.notes[:1] = [
        "Cross-validated, with 95% intervals. An abstention is wrong, and repeats count once.",
        "Rows that were picked as informative are no fair sample, and are not measured.",
    ]
    rules.rows = [row for row in rules.rows if row[rules.header.index("basis")] == "assured"]
    rules.notes = [
        "These rules are saved. At 95% confidence, each is that precise on new rows like these.",
        "Where rules for yes and no overlap, the likelier side stands.",
    ]
    tables = summary, rules, miss_rates(results)
    return [table.without("judge", "failed", "basis") for table in tables]


def _confusions(report: FitReport) -> Table:
    return Table(
        "Confusions",
        ["question", "label", "taken for", "rows"],
        [
            [name, answer_text(confusion.label), answer_text(confusion.taken_for), confusion.rows]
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
            [name, answer_text(label.label), label.rows, label.right]
            for name, each in report.questions.items()
            for label in sorted(each.labels, key=lambda label: label.rows)
            if label.needs_rows
        ],
        [f"Under {ENOUGH_ROWS} rows, or fewer than most and under {WEAK_RECALL:.0%} right."],
    )
