"""From answers and labels to figures. No I/O."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from math import fsum
from statistics import fmean, median
from typing import assert_never

import msgspec

from dsh_judgment._questions.builders import likeliest_level
from dsh_judgment_contract import Answer, JudgmentError, Question

from .binomial import sign_test
from .candidates import QUESTION_NAME, Candidate
from .examples import Example, Label
from .figures import Advice, Bin, Contest, Effort, Measures, Report, Share
from .thresholds import Ranking

_BIN_EDGES = [tenths / 10 for tenths in range(1, 10)]
_KINDS = ("noul", "choice", "score")


class _Mark(msgspec.Struct, gc=False):
    """One answer held against its label."""

    probability: float
    """Of yes for a noul; otherwise of the judge's pick."""
    happened: bool
    """Whether the label is yes for a noul; otherwise whether it is the pick."""
    right: bool
    squared_error: float
    distance: float | None = None


def measure(
    examples: Sequence[Example], candidates: Sequence[Candidate], wanted: Sequence[float]
) -> Report:
    """Each kind of question is measured apart, since their probabilities are not alike."""
    groups: defaultdict[tuple[int, str | None], list[Example]] = defaultdict(list)
    for example in examples:
        groups[_KINDS.index(example.question["kind"]), example.group].append(example)
    results = []
    for key in sorted(groups):
        marked = [(candidate, _marks(groups[key], candidate)) for candidate in candidates]
        for candidate, marks in marked:
            contest = None if candidate is candidates[0] else _contest(marks, *marked[0])
            results.append(_measures(groups[key], candidate, list(marks.values()), wanted, contest))
    return Report([_effort(candidate, len(examples)) for candidate in candidates], results)


def _marks(examples: Sequence[Example], candidate: Candidate) -> dict[int, _Mark]:
    return {
        example.line: mark
        for example in examples
        if (outcome := candidate.outcomes.get(example.line)) is not None
        and not isinstance(outcome, JudgmentError)
        and (mark := _mark(outcome.answers[QUESTION_NAME], example.label))
    }


def _mark(answer: Answer, label: Label) -> _Mark | None:
    if answer.kind == "abstain":
        return None
    if answer.kind == "noul":
        yes = answer.probability
        return _Mark(yes, bool(label), (yes >= 0.5) == label, (yes - bool(label)) ** 2)
    if answer.kind == "choice":
        pick, probabilities, distance = answer.option_id, answer.probabilities, None
    elif answer.kind == "score":
        pick, probabilities = likeliest_level(answer), dict(enumerate(answer.probabilities))
        distance = abs(answer.value - int(label))
    else:
        assert_never(answer)
    squared_error = fsum((p - (option == label)) ** 2 for option, p in probabilities.items())
    return _Mark(probabilities[pick], pick == label, pick == label, squared_error, distance)


def _measures(
    examples: Sequence[Example],
    candidate: Candidate,
    marks: Sequence[_Mark],
    wanted: Sequence[float],
    contest: Contest | None,
) -> Measures:
    question = examples[0].question
    outcomes = [
        candidate.outcomes[each.line] for each in examples if each.line in candidate.outcomes
    ]
    errors = Counter[str](each.code for each in outcomes if isinstance(each, JudgmentError))
    bins = _reliability(marks)
    gaps = [abs(each.predicted - each.observed.value) for each in bins]
    distances = [mark.distance for mark in marks if mark.distance is not None]
    return Measures(
        judge=candidate.name,
        kind=question["kind"],
        group=examples[0].group,
        rows=len(outcomes),
        abstained=len(outcomes) - errors.total() - len(marks),
        errors=dict(errors.most_common()),
        accuracy=Share.of(sum(mark.right for mark in marks), len(marks)) if marks else None,
        brier=fmean(mark.squared_error for mark in marks) if marks else None,
        calibration_error=fmean(gaps, [each.observed.rows for each in bins]) if marks else None,
        mean_absolute_error=fmean(distances) if distances else None,
        reliability=bins,
        thresholds=_advice(question, marks, len(outcomes), wanted) if marks else [],
        contest=contest,
    )


def _reliability(marks: Sequence[_Mark]) -> list[Bin]:
    bins: list[list[_Mark]] = [[] for _ in range(len(_BIN_EDGES) + 1)]
    for mark in marks:
        bins[bisect_left(_BIN_EDGES, mark.probability)].append(mark)
    return [
        Bin(
            fmean(mark.probability for mark in members),
            Share.of(sum(mark.happened for mark in members), len(members)),
        )
        for members in bins
        if members
    ]


def _advice(
    question: Question, marks: Sequence[_Mark], rows: int, wanted: Sequence[float]
) -> list[Advice]:
    answers = [(mark.probability, mark.happened) for mark in marks]
    if question["kind"] == "noul":
        # Apart, because where yes is rare the many right noes would hide the wrong yeses.
        noes = ((probability, not yes) for probability, yes in answers)
        rankings = [Ranking("yes", answers, rows), Ranking("no", noes, rows)]
    elif question["kind"] == "choice" or question["kind"] == "score":
        rankings = [Ranking("top", answers, rows)]
    else:
        assert_never(question)
    return [ranking.advise(precision) for ranking in rankings for precision in wanted]


def _contest(ours: dict[int, _Mark], rival: Candidate, theirs: dict[int, _Mark]) -> Contest | None:
    pairs = Counter((ours[line].right, theirs[line].right) for line in ours.keys() & theirs.keys())
    wins, losses = pairs[True, False], pairs[False, True]
    return Contest(rival.name, wins, losses, sign_test(wins, losses)) if pairs else None


def _effort(candidate: Candidate, rows: int) -> Effort:
    models, live = set(), []
    first_errors: dict[str, str] = {}
    for line, outcome in sorted(candidate.outcomes.items()):
        if isinstance(outcome, JudgmentError):
            first_errors.setdefault(outcome.code, f"line {line}: {outcome}")
        else:
            models.add(outcome.model)
        if isinstance(outcome, JudgmentError) or outcome.source == "live":
            live.append(outcome)
    usages = [outcome.usage for outcome in live if outcome.usage]
    costs = [usage.cost_usd for usage in usages if usage.cost_usd is not None]
    return Effort(
        judge=candidate.name,
        models=sorted(models),
        asked=len(candidate.outcomes),
        cached=len(candidate.outcomes) - len(live),
        not_asked=rows - len(candidate.outcomes),
        stopped=candidate.stopped,
        first_errors=first_errors,
        cost_usd=fsum(costs) if costs else None,
        rows_with_unknown_cost=len(usages) - len(costs),
        median_latency_ms=median(usage.latency_ms for usage in usages) if usages else None,
    )
