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
"""What went wrong."""
Phase: TypeAlias = Literal["resolve", "validate-request", "dispatch", "validate-response"]
"""Where a call failed. Nothing is sent in the first two phases."""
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
"""A rule that a request or a reply must pass."""


class Validation(Protocol):
    """The rule that a request or a reply broke. What does not apply is None.

    Attributes:
        rule: The rule.
        question_id: The name of the question at fault.
        detail: What was wrong, in words.
        option_count: How many options or levels that question has.
        sum: What its probabilities added up to.
        tolerance: The tolerance that was exceeded.
    """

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

    Attributes:
        code: What went wrong.
        phase: Where the call failed.
        retryable: Whether the fault is temporary, so that the same request is worth sending again.
        retry_after_ms: The wait that the server asked for, or the time until a quota has room.
        validation: The rule that was broken, if one was.
        fingerprint: That of the request, once it has passed the checks.
        usage: What the failed call consumed. A rejected reply is still paid for.
        request_id: The server's id for the request.
    """

    code: ErrorCode = "internal"
    phase: Phase = "dispatch"
    retryable: bool = False
    retry_after_ms: int | None = None
    validation: Validation | None = None
    fingerprint: str | None = None
    usage: Usage | None = None
    request_id: str | None = None
