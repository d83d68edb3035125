"""The one exception, and the words in which it says what went wrong."""

from typing import Literal, Protocol, TypeAlias

from ._answers import Usage

ErrorCode: TypeAlias = Literal[
    "invalid-request",
    "too-large",
    "invalid-response",
    "not-configured",
    "unknown-purpose",
    "unknown-connection",
    "unauthorized",
    "payment-required",
    "rate-limited",
    "timeout",
    "unavailable",
    "quota-exceeded",
    "internal",
]
Phase: TypeAlias = Literal["resolve", "validate-request", "dispatch", "validate-response"]
Rule: TypeAlias = Literal[
    "state-serializable",
    "questions-nonempty",
    "question-identity",
    "choice-arity",
    "score-arity",
    "answer-set-equality",
    "answer-shape",
    "probability-range",
    "distribution-complete",
    "distribution-normalized",
    "argmax-consistent",
    "score-consistent",
    "model-name",
]


class Validation(Protocol):
    """The rule that a request or a reply broke. A number is None unless it is known."""

    @property
    def rule(self) -> Rule: ...
    @property
    def question_id(self) -> str | None: ...
    @property
    def detail(self) -> str: ...
    @property
    def option_count(self) -> int | None: ...
    @property
    def sum(self) -> float | None: ...
    @property
    def tolerance(self) -> float | None: ...


class JudgmentError(Exception):
    """Every failure of a judge. Cancellation is Python's own, and propagates.

    A judge creates it with a message and then assigns the attributes that it knows.
    It pickles with them.
    """

    code: ErrorCode = "internal"
    phase: Phase = "dispatch"
    retryable: bool = False
    """Whether a passing fault caused it, so that the same request is worth sending again."""
    retry_after_ms: int | None = None
    validation: Validation | None = None
    fingerprint: str | None = None
    usage: Usage | None = None
    """What the failed call consumed: a rejected reply is still paid for."""
    request_id: str | None = None
