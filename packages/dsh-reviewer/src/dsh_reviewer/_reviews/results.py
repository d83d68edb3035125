"""What a reviewer gives back."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

import msgspec

Decision: TypeAlias = Literal["pass", "steer", "capped", "unscored", "skipped", "queued"]
"""What a review decided about a draft. `steer` sends it back to the agent."""
Failure: TypeAlias = Literal[
    "timeout",
    "model-error",
    "check-error",
    "invalid-verdict",
    "abstained",
    "not-configured",
    "revision-failed",
    "dropped",
    "cancelled",
]
"""What went wrong in a review or a revision."""
CapCause: TypeAlias = Literal["max-challenges", "repeated", "declines", "acts"]
"""Why a draft that did not pass was not sent back."""

Number = TypeVar("Number", int, float)


class Usage(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """What a model's calls consumed, retries included. What is unknown is None, never 0."""

    calls: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    """None unless every call was priced."""
    latency_ms: float = 0.0
    complete: bool = True
    """Whether every call reported its tokens. If not, the counts are lower bounds."""

    def __add__(self, other: "Usage") -> "Usage":
        is_priced = all(each.cost_usd is not None or not each.calls for each in (self, other))
        return Usage(
            calls=self.calls + other.calls,
            input_tokens=_add(self.input_tokens, other.input_tokens),
            output_tokens=_add(self.output_tokens, other.output_tokens),
            cost_usd=_add(self.cost_usd, other.cost_usd) if is_priced else None,
            latency_ms=self.latency_ms + other.latency_ms,
            complete=self.complete and other.complete,
        )


def _add(first: Number | None, second: Number | None) -> Number | None:
    return second if first is None else first + (second or 0)


class Review(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """The decision about one reply."""

    decision: Decision
    score: int | None
    """From 1 to 100. None if no scorer gave one, as when a check failed or there is no scorer."""
    reason: str
    """The finding of the scorer or of the failed check, or why there is no verdict."""
    threshold: int
    attempt: int
    """1 for the first reply of a turn, and one more after each steer."""
    session_id: str
    turn: int
    message_id: str | None
    feedback: str | None
    """The message to send back to the agent. None unless the decision is `steer`."""
    answer: str
    """What the user should get if the turn ends here: this reply, or an earlier, better one."""
    answer_attempt: int
    """The attempt that wrote `answer`."""
    usage: Usage
    """What the scorer consumed."""
    shortened: bool = False
    """Whether the scorer saw the turn with parts left out."""
    error: Failure | None = None
    """What went wrong, if there is no verdict because of a failure."""
    capped_by: CapCause | None = None
    """Why a reply that did not pass was not sent back. None unless the decision is `capped`."""
    answer_score: int | None = None
    """The score of `answer`."""
    first_score: int | None = None
    """The score of the turn's first draft, if this process reviewed it."""
    rewrite: Usage | None = None
    """What the agent consumed between the last steer and this reply. None for a first draft."""
    model: str | None = None
    """The name of the scorer's model."""
    turn_id: str | None = None
    """Tells apart turns with one `session_id` and `turn`. None in a loop that the host drives."""
    attribution: Mapping[str, str] | None = None
    check: str | None = None
    """The name of the check that failed this reply or, with `error`, that gave no verdict."""


def total_usage(reviews: Iterable[Review]) -> Usage:
    return sum((review.usage for review in reviews), Usage())


class Outcome(msgspec.Struct, frozen=True, kw_only=True):
    """What `run` returns."""

    answer: str
    """The answer to deliver."""
    decision: Decision
    """That of the last review, so never `steer`."""
    score: int | None
    """The score of `answer`."""
    reviews: Sequence[Review]
    """One for each draft, in order."""
    messages: list[Any]
    """The messages that were given, the agent's tool calls and their results, then the answer.

    It holds no rejected draft and no feedback.
    """
    response: Any = None
    """What the agent returned when it wrote `answer`."""
    error: Exception | None = None
    """What the agent raised during a revision, which left an earlier draft as the answer."""

    @property
    def usage(self) -> Usage:
        """The cost of all the reviews. The agent's own tokens are not counted."""
        return total_usage(self.reviews)

    @property
    def rewrites(self) -> Usage:
        """What the agent consumed after its first draft."""
        return sum((review.rewrite for review in self.reviews if review.rewrite), Usage())

    @property
    def gain(self) -> int | None:
        """How many points the answer stands above the first draft."""
        first = self.reviews[0].score
        return None if first is None or self.score is None else self.score - first


class ReviewError(Exception):
    """A check or the scorer gave no verdict. Raised only under `on_error="raise"`.

    Attributes:
        review: The review, whose `error` and `reason` give the cause.
    """

    def __init__(self, review: Review) -> None:
        super().__init__(review)
        self.review = review

    def __str__(self) -> str:
        return f"the reply could not be scored ({self.review.error}): {self.review.reason}"
