"""`dsh-reviewer eval`: choosing a scorer and a threshold on one's own data."""

from collections.abc import Mapping, Sequence
from typing import Any

import click
import msgspec

from dsh_reviewer._reviews.results import total_usage
from dsh_reviewer._turns.turn import Turn
from dsh_support.tables import Source, source_options
from dsh_support.terminal import print_json, print_table

from .options import scoring_options
from .ranking import PassRate, Ranking, ScoredPair, pass_rate, rank, rank_by_source
from .rows import Asked, column_option, read_all
from .scoring import EXIT_UNSCORED, describe_cost, review_all

_THRESHOLDS = (50, 60, 70, 80, 90)
_MAX_SOURCES_SHOWN = 20


class _Pair(Asked, kw_only=True):
    good: str
    bad: str
    source: str | None = None


@click.command("eval")
@source_options("FILE")
@column_option
@click.option("--limit", type=click.IntRange(1), help="Score only the first pairs.")
@scoring_options
def evaluate(
    source: Source, columns: dict[str, str], limit: int | None, as_json: bool, **options: Any
) -> None:
    """Measure how often a scorer prefers the better of two answers.

    FILE is CSV, JSON or a workbook. Each row has "prompt", "good" and "bad", with an optional
    "source" to group by. Each answer is scored alone, so a pair costs two reviews.
    """
    rows = read_all(source, columns, _Pair, _turns)[:limit]
    reviews = review_all([turn for *_, both in rows for turn in both], **options)
    pairs = [
        ScoredPair(
            line=line,
            source=row.source,
            good_score=good.score,
            bad_score=bad.score,
            good_chars=len(row.good),
            bad_chars=len(row.bad),
        )
        for (line, row, _), good, bad in zip(rows, reviews[::2], reviews[1::2], strict=True)
    ]
    overall, sources = rank(pairs), rank_by_source(pairs)
    rates = [pass_rate(pairs, each) for each in sorted({*_THRESHOLDS, reviews[0].threshold})]
    if as_json:
        details = {"sources": sources, "passRates": rates, "usage": total_usage(reviews)}
        print_json({**msgspec.to_builtins(overall), **details, "scores": pairs})
    else:
        _print_report(overall, sources, rates)
        click.echo(describe_cost(reviews))
    if overall.unscored == overall.pairs:
        raise SystemExit(EXIT_UNSCORED)


def _turns(line: int, row: _Pair) -> list[Turn]:
    return [row.turn(line, row.good), row.turn(line, row.bad)]


def _print_report(
    overall: Ranking, sources: Mapping[str, Ranking], rates: Sequence[PassRate]
) -> None:
    shown = list(sources.items()) if 1 < len(sources) <= _MAX_SOURCES_SHOWN else []
    print_table(
        ["source", "pairs", "wins", "ties", "losses", "unscored", "accuracy", "shorter baseline"],
        [
            [name, r.pairs, r.wins, r.ties, r.losses, r.unscored]
            + [_shown_rate(rate) for rate in (r.accuracy, r.shorter_baseline)]
            for name, r in [("all", overall), *shown]
        ],
    )
    click.echo()
    print_table(
        ["threshold", "better answers that pass", "worse answers that pass"],
        [[rate.threshold, _shown_rate(rate.good), _shown_rate(rate.bad)] for rate in rates],
    )
    low, high = overall.interval
    click.echo(
        f"\nThe better answer wins {overall.win_rate:.1%} of pairs. With half a point for a tie or "
        f"an unscored pair,\naccuracy is {overall.accuracy:.1%} "
        f"(95% interval {low:.1%} to {high:.1%})."
    )
    click.echo(_conclusion(overall))


def _conclusion(overall: Ranking) -> str:
    # Where the better answers are mostly the longer ones, the opposite rule is the one to beat.
    baseline, length = max(
        (overall.shorter_baseline, "shorter"), (1 - overall.shorter_baseline, "longer")
    )
    rule = f"always choosing the {length} answer ({baseline:.1%})"
    if overall.interval[0] > baseline:
        return f"That beats {rule}."
    if overall.accuracy > baseline:
        return f"That is above {rule}, but too few pairs were scored to be sure."
    return f"That is no better than {rule}, so these pairs do not support this scorer."


def _shown_rate(rate: float | None) -> str | None:
    return None if rate is None else f"{rate:.1%}"
