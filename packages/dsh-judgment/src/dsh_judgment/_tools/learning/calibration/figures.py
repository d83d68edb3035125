"""What a calibration finds. `--json` prints these as they are."""

from typing import Literal, Self, TypeAlias

from msgspec import Struct

from dsh_judgment._answers.kinds import Label

from .binomial import interval

Side: TypeAlias = Literal["yes", "no", "top"]


class Figure(Struct, frozen=True, rename="camel"):
    pass


class Share(Figure, frozen=True):
    """A proportion, with its 95% interval."""

    value: float
    low: float
    high: float
    hits: int
    rows: int

    @classmethod
    def of(cls, hits: int, rows: int) -> Self:
        return cls(hits / rows, *interval(hits, rows), hits, rows)


class Bin(Figure, frozen=True):
    predicted: float
    """The mean probability of the rows in this bin."""
    observed: Share


class Cut(Figure, frozen=True):
    threshold: float
    precision: Share
    coverage: Share
    recall: float | None
    """For a noul: the share of the rows with this label that the threshold keeps."""


class AnswerFigures(Figure, frozen=True):
    """How one answer fares under an assured threshold."""

    answer: Label
    missed: Share | None
    """The share of its answered rows that are decided as another answer. None if it has none."""
    more_rows_needed: int
    """How many more of its rows would assure its miss rate. 0 if that is assured."""
    precision: Share | None
    """For an option or a level: the share that is right of the rows that are decided as it."""
    ceiling: float | None
    """Another option or level stands only where this one's probability is below this."""
    floor: float | None
    """It stands only from this probability up. None if it never stands."""


class Advice(Figure, frozen=True):
    side: Side
    """`yes` and `top` keep probabilities from the threshold up, and `no` those up to it."""
    wanted_precision: float
    fitted: Cut | None
    """The widest cut that reaches the precision on these rows, which is optimistic."""
    assured: Cut | None
    """The widest cut that, at 95% confidence, reaches it on new rows like these."""
    more_rows_needed: int | None
    """If none is assured: about how many more rows like these would assure one, if any would."""
    answers: list[AnswerFigures]
    """Those that the assured cut could miss. If there is no such cut, those that have no rows."""


class Contest(Figure, frozen=True):
    """Over the rows that both judges answered: those that only one of them got right."""

    against: str
    wins: int
    losses: int
    p_value: float


class Measures(Figure, frozen=True):
    judge: str
    kind: str
    question: str | None
    """Its name, unless each row carries its own question."""
    group: str | None
    title: str
    rows: int
    abstained: int
    errors: dict[str, int]
    accuracy: Share | None
    brier: float | None
    calibration_error: float | None
    mean_absolute_error: float | None
    reliability: list[Bin]
    thresholds: list[Advice]
    contest: Contest | None


class Effort(Figure, frozen=True):
    judge: str
    models: list[str]
    asked: int
    cached: int
    not_asked: int
    stopped: str | None
    """Why some rows were not asked."""
    first_errors: dict[str, str]
    """By code: the first row's line and message."""
    cost_usd: float | None
    rows_with_unknown_cost: int
    median_latency_ms: float | None


class Report(Figure, frozen=True):
    judges: list[Effort]
    results: list[Measures]
