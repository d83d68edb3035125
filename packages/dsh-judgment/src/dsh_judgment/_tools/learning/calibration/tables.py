"""A report in words and tables, the same for the terminal and the HTML file."""

from collections.abc import Iterator, Sequence
from itertools import compress
from math import floor, log10

import msgspec

from dsh_judgment._answers.kinds import Label

from .figures import Advice, AnswerFigures, Effort, Measures, Report, Share
from .misses import MISS_RATE

_RULES = {"yes": "yes if p >= {}", "no": "no if p <= {}", "top": "pick if p >= {}"}


class Table(msgspec.Struct):
    title: str
    header: list[str]
    rows: list[list[object]]
    notes: list[str]

    def without(self, *columns: str) -> "Table":
        kept = [name not in columns for name in self.header]
        rows = [list(compress(row, kept)) for row in self.rows]
        return Table(self.title, list(compress(self.header, kept)), rows, self.notes)


def tables(report: Report) -> list[Table]:
    everything = [make(report.results) for make in (quality, thresholds, miss_rates, _contests)]
    return [table for table in (*everything, _efforts(report)) if table.rows]


def notices(report: Report) -> list[str]:
    """What to know before reading any figure."""
    return [
        f"{each.judge} stopped early, after {each.asked:,} of {each.asked + each.not_asked:,} rows "
        f"({each.stopped}). Its figures cover only those rows."
        for each in report.judges
        if each.stopped
    ]


def share(figure: Share | None) -> str | None:
    if figure is None:
        return None
    return f"{figure.value:.1%} ({figure.low * 100:.1f}-{figure.high * 100:.1f})"


def _decimal(value: float | None, places: int = 3) -> str | None:
    return None if value is None else f"{value:.{places}f}"


def quality(results: Sequence[Measures]) -> Table:
    return Table(
        "Quality",
        ["questions", "judge", "rows", "abstained", "failed", "accuracy", "Brier", "ECE", "MAE"],
        [
            [
                each.title,
                each.judge,
                each.rows,
                each.abstained,
                sum(each.errors.values()),
                share(each.accuracy),
                *map(_decimal, (each.brier, each.calibration_error, each.mean_absolute_error)),
            ]
            for each in results
        ],
        [
            "Figures are over answered rows. Ranges are 95% Clopper-Pearson intervals.",
            "Lower is better for Brier, ECE (calibration error, 10 bins) and MAE (in levels).",
        ],
    )


def thresholds(results: Sequence[Measures]) -> Table:
    return Table(
        "Thresholds",
        ["questions", "judge", "wanted", "basis", "rule", "precision", "coverage", "recall"],
        [[*cells, *rule] for cells, advice in _each_advice(results) for rule in _rules(advice)],
        [
            "fitted: chosen on these same rows, so its precision and interval are optimistic.",
            "assured: at 95% confidence, reaches the wanted precision on new rows like these.",
            "Both also keep to the limits that protect each answer. Thresholds are shown rounded.",
        ],
    )


def _rules(advice: Advice) -> Iterator[list[object]]:
    for basis, cut in (("fitted", advice.fitted), ("assured", advice.assured)):
        rule = _RULES[advice.side]
        if cut is None:
            more = advice.more_rows_needed if basis == "assured" else None
            lack = f"needs about {more:,} more rows" if more else "precision not reached"
            if not more and (absent := [each for each in advice.answers if not each.missed]):
                lack = f"needs rows labelled {answer_text(absent[0].answer)}"
            yield [basis, f"{rule.split()[0]}: {lack}", None, None, None]
        else:
            recall = None if cut.recall is None else f"{cut.recall:.1%}"
            shares = share(cut.precision), share(cut.coverage)
            shown = rule.format(_short(cut.threshold))
            if any(each.ceiling is not None or each.floor != 0 for each in advice.answers):
                shown += ", with limits"
            yield [basis, shown, *shares, recall]


def miss_rates(results: Sequence[Measures]) -> Table:
    return Table(
        "Miss rates",
        ["questions", "judge", "wanted", "answer", "missed", "assured", "precision", "limits"],
        [
            [
                *cells,
                answer_text(each.answer),
                share(each.missed),
                f"needs {each.more_rows_needed} more rows"
                if each.more_rows_needed
                else f"at most {MISS_RATE:.0%}",
                share(each.precision),
                "; ".join(_limits(each)) or None,
            ]
            for cells, advice in _each_advice(results)
            for each in advice.answers
            if advice.assured
        ],
        [
            "missed: the share of its rows that the assured rule decides as another answer.",
            "assured: holds for new rows at 90% confidence, once the answer has enough rows.",
        ],
    )


def _each_advice(results: Sequence[Measures]) -> Iterator[tuple[list[str], Advice]]:
    """With the cells that say what it is about."""
    for each in results:
        for advice in each.thresholds:
            yield [each.title, each.judge, f"{advice.wanted_precision * 100:g}%"], advice


def answer_text(answer: Label) -> str:
    return ("yes" if answer else "no") if isinstance(answer, bool) else str(answer)


def _limits(figures: AnswerFigures) -> Iterator[str]:
    if figures.floor != 0:
        yield "never picked" if figures.floor is None else f"picked if p >= {_short(figures.floor)}"
    if figures.ceiling is not None:
        yield f"others picked if p < {_short(figures.ceiling)}"


def _short(probability: float) -> str:
    """With three digits of its distance from 0 or 1, which is where thresholds crowd."""
    distance = min(probability, 1 - probability)
    return f"{round(probability, 2 - floor(log10(distance))) if distance else probability:.16g}"


def _contests(results: Sequence[Measures]) -> Table:
    return Table(
        "Side by side",
        ["questions", "judge", "against", "wins", "losses", "p"],
        [
            [each.title, each.judge, duel.against, duel.wins, duel.losses, f"{duel.p_value:.2g}"]
            for each in results
            if (duel := each.contest)
        ],
        ["Rows that only one of the two got right. Above p = 0.05 (McNemar), it may be chance."],
    )


def _efforts(report: Report) -> Table:
    return Table(
        "Calls",
        ["judge", "model", "asked", "cached", "not asked", "median ms", "cost USD"],
        [
            [
                each.judge,
                ", ".join(each.models) or None,
                each.asked,
                each.cached,
                each.not_asked,
                _decimal(each.median_latency_ms, 0),
                _decimal(each.cost_usd, 6),
            ]
            for each in report.judges
        ],
        [f"{each.judge}: {note}" for each in report.judges for note in _caveats(each)],
    )


def _caveats(effort: Effort) -> Iterator[str]:
    if effort.cost_usd is not None and effort.rows_with_unknown_cost:
        yield f"the cost of {effort.rows_with_unknown_cost} more rows is unknown"
    for code, message in effort.first_errors.items():
        yield f"the first {code} was at {message}"
