"""What a judge gives back: read-only answers, which `kind` narrows."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, overload

from ._questions import Choice, K, Noul, Score

AbstainReason: TypeAlias = Literal["refusal", "no-answer"]
"""The model declined the question, or it had no answer to give."""
Source: TypeAlias = Literal["live", "cache", "shared"]
"""A result came from the caller's own request, from a cache, or from another caller's request."""


class NoulAnswer(Protocol):
    """The answer to a yes-or-no question."""

    @property
    def kind(self) -> Literal["noul"]: ...
    @property
    def probability(self) -> float:
        """The probability of yes."""

    @property
    def confidence(self) -> float | None:
        """None unless the server sent it. Its meaning differs between servers."""


class ChoiceAnswer(Protocol[K]):
    """The answer to a choice. Its `confidence` is as on `NoulAnswer`."""

    @property
    def kind(self) -> Literal["choice"]: ...
    @property
    def option_id(self) -> K:
        """The chosen option, as the object that the question held."""

    @property
    def probabilities(self) -> Mapping[K, float]:
        """One entry for every option, in the question's order."""

    @property
    def confidence(self) -> float | None: ...


class ScoreAnswer(Protocol):
    """The answer to a score. Its `confidence` is as on `NoulAnswer`."""

    @property
    def kind(self) -> Literal["score"]: ...
    @property
    def value(self) -> float:
        """The expected level, counted from 0 and never rounded."""

    @property
    def probabilities(self) -> Sequence[float]:
        """One entry for every level, lowest first."""

    @property
    def confidence(self) -> float | None: ...


class Abstain(Protocol):
    """The model declined this question. A missing answer is an error, not an abstention."""

    @property
    def kind(self) -> Literal["abstain"]: ...
    @property
    def reason(self) -> AbstainReason: ...


Answer: TypeAlias = NoulAnswer | ChoiceAnswer[Any] | ScoreAnswer | Abstain
"""Any answer. Test its `kind` to narrow it."""


class Usage(Protocol):
    """What a call consumed. Whatever is unknown is None, never 0.

    Attributes:
        input_tokens: Includes input that the vendor read from its cache.
        output_tokens: Includes reasoning that the reply does not show.
        latency_ms: How long the caller waited.
        cost_usd: The server's figure, or else the tokens at the connection's price.
    """

    @property
    def input_tokens(self) -> int | None: ...
    @property
    def output_tokens(self) -> int | None: ...
    @property
    def latency_ms(self) -> float: ...
    @property
    def cost_usd(self) -> float | None: ...
    @property
    def complete(self) -> bool:
        """Whether both token counts are known."""


class Result(Protocol):
    """The validated answers to one batch of questions.

    Attributes:
        fingerprint: Identifies the request, as `Judge.fingerprint` does.
        usage: The tokens, time and cost.
        connection: The name of the connection that answered.
        request_id: The server's id for the request, if it gave one.
    """

    @property
    def answers(self) -> Mapping[str, Answer]:
        """One answer for each question, by name."""

    @property
    def source(self) -> Source:
        """Only a `live` result carries tokens and cost, so that a total counts each call once."""

    @property
    def fingerprint(self) -> str: ...
    @property
    def usage(self) -> Usage: ...
    @property
    def provider(self) -> str:
        """The protocol that was spoken."""

    @property
    def connection(self) -> str: ...
    @property
    def model(self) -> str:
        """The model as the reply names it."""

    @property
    def request_id(self) -> str | None: ...

    @overload
    def answer(self, question: Noul) -> NoulAnswer | Abstain:
        """The answer to a question of the batch, typed by that question.

        Raises:
            LookupError: Neither this very object, nor exactly one equal to it, was asked.
        """

    @overload
    def answer(self, question: Choice[K]) -> ChoiceAnswer[K] | Abstain: ...
    @overload
    def answer(self, question: Score) -> ScoreAnswer | Abstain: ...
