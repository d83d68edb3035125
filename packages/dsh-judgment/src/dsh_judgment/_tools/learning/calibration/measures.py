"""From answers and labels to figures. No I/O."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from math import fsum
from statistics import fmean, median
from typing import TypeAlias

import msgspec
from msgspec.structs import replace

from dsh_judgment._answers.kinds import Label, expected_level, picked_label, probabilities_of
from dsh_judgment._errors import own_words
from dsh_judgment._questions.checks import DETAIL_KEY
from dsh_judgment._questions.content import as_text
from dsh_judgment._tools.learning.examples import OWN_QUESTION, Example
from dsh_judgment_contract import Answer, JudgmentError, Question

from .binomial import sign_test
from .candidates import Candidate
from .figures import Bin, Contest, Effort, Measures, Report, Share
from .misses import Judged
from .thresholds import advise

_BIN_EDGES = [tenths / 10 for tenths in range(1, 10)]
_KINDS = list(DETAIL_KEY)


class _Mark(msgspec.Struct, gc=False):
    """One answer held against its label."""

    judged: Judged
    probability: float
    """Of yes for a noul; otherwise of the judge's pick."""
    happened: bool
    """Whether the label is yes for a noul; otherwise whether it is the pick."""
    right: bool
    squared_error: float
    distance: float | None = None


_Marked: TypeAlias = _Mark | JudgmentError | None
"""What came of asking about one row."""


def measure(
    examples: Sequence[Example], candidates: Sequence[Candidate], precisions: Sequence[float]
) -> Report:
    """Each name and each kind of question is measured apart: their probabilities are not alike."""
    groups: defaultdict[tuple[int, str, int, str | None], list[Example]] = defaultdict(list)
    for example in examples:
        for place, (name, question) in enumerate(example.questions.items()):
            if name in example.labels:
                groups[place, name, _KINDS.index(question["kind"]), example.group].append(example)
    results = []
    for (_, name, _, group), members in sorted(groups.items()):
        question, shown_name = members[0].questions[name], None if name == OWN_QUESTION else name
        shown_group = as_text(question["prompt"]) if group == as_text(question) else group
        title = ", ".join(filter(None, (shown_name or question["kind"], shown_group)))
        marked = [(candidate, _marks(members, name, candidate)) for candidate in candidates]
        for candidate, marks in marked:
            found = measures_of(candidate.name, name, question, marks.values(), precisions)
            contest = None if candidate is candidates[0] else _contest(marks, *marked[0])
            found = replace(found, question=shown_name, group=group, title=title, contest=contest)
            results.append(found)
    return Report([_effort(candidate, len(examples)) for candidate in candidates], results)


def _marks(examples: Sequence[Example], name: str, candidate: Candidate) -> dict[Example, _Marked]:
    return {
        example: outcome
        if isinstance(outcome, JudgmentError)
        else mark_of(example.labels[name], outcome.answers[name])
        for example in examples
        if (outcome := candidate.outcomes.get(example)) is not None
    }


def mark_of(label: Label, answer: Answer) -> _Mark | None:
    """None if the judge abstained."""
    if (pick := picked_label(answer)) is None:
        return None
    probabilities, level = probabilities_of(answer), expected_level(answer)
    judged = Judged(label, pick, probabilities)
    if answer.kind == "noul":
        yes = answer.probability
        return _Mark(judged, yes, bool(label), (yes >= 0.5) == label, (yes - bool(label)) ** 2)
    distance = None if level is None else abs(level - int(label))
    squared_error = fsum((p - (option == label)) ** 2 for option, p in probabilities.items())
    return _Mark(judged, probabilities[pick], pick == label, pick == label, squared_error, distance)


def measures_of(
    judge: str,
    name: str,
    question: Question,
    asked: Collection[_Marked],
    precisions: Sequence[float],
) -> Measures:
    marks = [each for each in asked if isinstance(each, _Mark)]
    errors = Counter[str](each.code for each in asked if isinstance(each, JudgmentError))
    bins = _reliability(marks)
    gaps = [abs(each.predicted - each.observed.value) for each in bins]
    distances = [mark.distance for mark in marks if mark.distance is not None]
    return Measures(
        judge=judge,
        kind=question["kind"],
        question=name,
        group=None,
        title=name,
        rows=len(asked),
        abstained=len(asked) - errors.total() - len(marks),
        errors=dict(errors.most_common()),
        accuracy=Share.of(sum(mark.right for mark in marks), len(marks)) if marks else None,
        brier=fmean(mark.squared_error for mark in marks) if marks else None,
        calibration_error=fmean(gaps, [each.observed.rows for each in bins]) if marks else None,
        mean_absolute_error=fmean(distances) if distances else None,
        reliability=bins,
        thresholds=advise([mark.judged for mark in marks], len(asked), precisions) if marks else [],
        contest=None,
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


def _contest(
    ours: dict[Example, _Marked], rival: Candidate, theirs: dict[Example, _Marked]
) -> Contest | None:
    both = ((own, theirs.get(example)) for example, own in ours.items())
    pairs = Counter(
        (a.right, b.right) for a, b in both if isinstance(a, _Mark) and isinstance(b, _Mark)
    )
    wins, losses = pairs[True, False], pairs[False, True]
    return Contest(rival.name, wins, losses, sign_test(wins, losses)) if pairs else None


def _effort(candidate: Candidate, rows: int) -> Effort:
    models, live = set(), []
    first_errors: dict[str, str] = {}
    for example, outcome in sorted(candidate.outcomes.items(), key=lambda pair: pair[0].line):
        if isinstance(outcome, JudgmentError):
            first_errors.setdefault(outcome.code, f"line {example.line}: {own_words(str(outcome))}")
        else:
            models.add(outcome.model)
        if not candidate.paid_before and (
            isinstance(outcome, JudgmentError) or outcome.source == "live"
        ):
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
