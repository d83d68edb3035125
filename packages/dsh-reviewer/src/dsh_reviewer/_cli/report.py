"""`dsh-reviewer report`: whether reviewing helped, and what it cost."""

from collections.abc import Iterator
from datetime import date

import click

from dsh_reviewer._reviews.history import (
    HistoryEntry,
    history_folder,
    with_first_scores,
    with_one_ending,
)
from dsh_reviewer._reviews.totals import Totals
from dsh_support.accounts.entries import days
from dsh_support.accounts.reports import Report, listed, spending_cells, spending_gaps, unknown
from dsh_support.journal import read_journal


def _results(group: Totals) -> dict[str, object]:
    figures = group.document()
    rate, gain = figures["firstPassRate"], figures["meanGain"]
    unscored = {"revision-failed": group.failed_revisions, "skipped": group.skipped}
    return {
        "turns": group.turns,
        "first pass": None if rate is None else f"{rate:.1%}",
        "revised": group.revised,
        "improved": group.improved,
        "mean gain": None if gain is None else f"{gain:+.1f}",
        "failed checks": listed(figures["failedChecks"]),
        "capped": listed(figures["capped"]),
        "unscored": listed(figures["unscored"] | unscored),
    }


def _gaps(total: Totals) -> Iterator[str]:
    yield from unknown("gain", total.turns - total.compared, total.turns, "turns")
    yield from spending_gaps(total.reviews, "reviews")
    yield from spending_gaps(total.rewrites, "rewrites")


_REPORT = Report(
    events="reviews",
    groupings={
        "day": lambda entry: entry.at.date(),
        "model": lambda entry: entry.model,
        "session": lambda entry: entry.session_id,
    },
    tally=Totals,
    tables=[
        _results,
        lambda group: {"reviews": group.reviews.count, **spending_cells(group.reviews)},
        lambda group: {"rewrites": group.rewrites.count, **spending_cells(group.rewrites)},
    ],
    gaps=_gaps,
)


@click.command()
@_REPORT.options
def report(by: str | None, since: date | None, until: date | None, as_json: bool) -> None:
    """Report how often answers passed, what revising gained, and what it all cost."""
    folder = history_folder(None)
    rows = (row for path in days(folder, since, until) for row in read_journal(path, HistoryEntry))
    _REPORT.print(with_one_ending(with_first_scores(rows)), by, as_json, folder)
