"""What a fit finds on held-out rows. `--json` prints these as they are. No I/O."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median

from dsh_judgment._answers.kinds import Label, picked_label
from dsh_judgment._tools.learning.calibration.figures import Advice, Figure, Measures, Share
from dsh_judgment._tools.learning.calibration.measures import mark_of, measures_of
from dsh_judgment._tools.learning.calibration.thresholds import fewest_rows
from dsh_judgment_contract import Answer, Question

ENOUGH_ROWS = 10
WEAK_RECALL = 0.8


class Confusion(Figure, frozen=True):
    label: Label
    taken_for: Label
    rows: int


class LabelReport(Figure, frozen=True):
    """How one answer fared.

    Attributes:
        label: The answer.
        rows: How many of the measured rows have this label.
        right: How many of those were answered rightly.
        needs_rows: Under ten rows were labelled with it, or it has fewer than most labels and is
            missed one time in five.
    """

    label: Label
    rows: int
    right: int
    needs_rows: bool


class QuestionReport(Figure, frozen=True):
    """One question's figures, over five folds. Rows picked as informative are not measured.

    Attributes:
        accuracy: With its 95% interval. An abstention is wrong. None if no row could be measured.
        held_out: What `calibrate` measures, thresholds included. None if no row could be measured.
        confusions: Each `label`, what it was `taken_for` and in how many `rows`, commonest first.
        labels: The figures of each answer.
        random_rows_needed: If a threshold is missing, about how many more random rows it takes.
            None if none is missing, or if the judge is not precise enough for more rows to help.
    """

    accuracy: Share | None
    held_out: Measures | None
    confusions: list[Confusion]
    labels: list[LabelReport]
    random_rows_needed: int | None

    @property
    def thresholds(self) -> list[Advice]:
        """The findings from which the saved thresholds come."""
        return self.held_out.thresholds if self.held_out else []


class FitReport(Figure, frozen=True):
    """How well a fitted judge does on rows that it did not learn from.

    Attributes:
        model: The name in its results.
        rows: The number of different states that have a label.
        unlabelled: The number of different states that have none.
        columns: Those that it learned from. Empty if the states were not given in columns.
        identifiers: The columns that were left out because they only tell rows apart.
        questions: The figures of each question, by its name.
    """

    model: str
    rows: int
    unlabelled: int
    columns: list[str]
    identifiers: list[str]
    questions: dict[str, QuestionReport]


def report_on(
    name: str,
    question: Question,
    counts: Mapping[Label, int],
    answered: Sequence[tuple[Label, Answer]],
    precision: float,
) -> QuestionReport:
    """`counts` are the rows that were learned from, and `answered` the fair ones, less repeats."""
    pairs = Counter((label, picked_label(answer)) for label, answer in answered)
    rows = Counter(label for label, _ in answered)
    marks = [mark_of(label, answer) for label, answer in answered]
    measures = measures_of("held out", name, question, marks, [precision]) if marks else None
    usual = median(filter(None, counts.values()))

    def about(label: Label) -> LabelReport:
        learned, right = counts[label], pairs[label, label]
        is_weak = learned < usual and right < WEAK_RECALL * rows[label]
        return LabelReport(label, rows[label], right, learned < ENOUGH_ROWS or is_weak)

    labels = list(map(about, counts))
    return QuestionReport(
        Share.of(sum(each.right for each in labels), rows.total()) if rows else None,
        measures,
        [
            Confusion(label, pick, count)
            for (label, pick), count in pairs.most_common()
            if pick is not None and pick != label
        ],
        labels,
        _random_rows_needed(measures, question, precision),
    )


def _random_rows_needed(found: Measures | None, question: Question, precision: float) -> int | None:
    lacking = [each for each in found.thresholds if not each.assured] if found else []
    if found and found.thresholds and not lacking:
        return None
    # A noul's yes and no each need a threshold of their own.
    fewest = fewest_rows(precision) * (2 if question["kind"] == "noul" else 1)
    estimates = [each.more_rows_needed or 0 for each in lacking]
    return max([fewest - (found.rows if found else 0), *estimates, 0]) or None
