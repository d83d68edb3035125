"""What a fit finds on held-out rows. `--json` prints these as they are. No I/O."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from dsh_judgment._answers.kinds import Label, picked_label
from dsh_judgment._answers.results import Result, Usage
from dsh_judgment._tools.learning.calibration.candidates import Candidate
from dsh_judgment._tools.learning.calibration.figures import Figure, Measures, Share
from dsh_judgment._tools.learning.calibration.measures import measure
from dsh_judgment._tools.learning.examples import Example
from dsh_judgment_contract import Answer, Question

ENOUGH_ROWS = 10
WEAK_RECALL = 0.8

_NO_USAGE = Usage(None, None, 0, None)


class HeldOut(NamedTuple):
    """One question's rows, less repeats, each judged by a head that saw no row with its state."""

    labels: Sequence[Label]
    answered: Iterable[tuple[Example, Answer]]


class Confusion(Figure, frozen=True):
    label: Label
    taken_for: Label
    rows: int


class LabelReport(Figure, frozen=True):
    label: Label
    rows: int
    right: int
    needs_rows: bool
    """It has under ten rows, or has fewer than most and is missed one time in five."""


class QuestionReport(Figure, frozen=True):
    accuracy: Share
    """An abstention counts as wrong."""
    held_out: Measures
    """What `calibrate` measures, over the answered rows."""
    confusions: list[Confusion]
    """The commonest first."""
    labels: list[LabelReport]


class FitReport(Figure, frozen=True):
    """How well a fitted judge does on rows that it did not learn from."""

    model: str
    """The name in its results."""
    rows: int
    columns: list[str]
    """Those that it learned from. Empty if the states were not given in columns."""
    questions: dict[str, QuestionReport]


def report_on(name: str, question: Question, held: HeldOut, precision: float) -> QuestionReport:
    judge, questions = Candidate("held out"), {name: question}
    pairs = Counter[tuple[Label, Label | None]]()
    for example, answer in held.answered:
        result = Result({name: answer}, questions, "live", "", _NO_USAGE, "fitted", "", "", None)
        judge.outcomes[replace(example, questions=questions)] = result
        pairs[example.labels[name], picked_label(answer)] += 1
    [measures] = measure(list(judge.outcomes), [judge], [precision]).results
    rows = Counter(label for label, _ in pairs.elements())
    usual = median(rows.values())

    def about(label: Label) -> LabelReport:
        count, right = rows[label], pairs[label, label]
        is_weak = count < usual and right < WEAK_RECALL * count
        return LabelReport(label, count, right, count < ENOUGH_ROWS or is_weak)

    labels = list(map(about, held.labels))
    return QuestionReport(
        Share.of(sum(each.right for each in labels), rows.total()),
        measures,
        [
            Confusion(label, pick, count)
            for (label, pick), count in pairs.most_common()
            if pick is not None and pick != label
        ],
        labels,
    )
