"""The frozen values behind the contract's read-only Protocols."""

from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar, Literal

from msgspec import Struct

import dsh_judgment_contract as contract
from dsh_judgment_contract import AbstainReason, Answer, JudgmentError, Question, Source


class NoulAnswer(Struct, frozen=True, gc=False):
    kind: ClassVar[Literal["noul"]] = "noul"
    probability: float
    confidence: float | None = None


class ChoiceAnswer(Struct, frozen=True):
    kind: ClassVar[Literal["choice"]] = "choice"
    option_id: Any
    probabilities: Mapping[Any, float]
    confidence: float | None = None


class ScoreAnswer(Struct, frozen=True, gc=False):
    kind: ClassVar[Literal["score"]] = "score"
    value: float
    probabilities: tuple[float, ...]
    confidence: float | None = None


class Abstain(Struct, frozen=True):
    kind: ClassVar[Literal["abstain"]] = "abstain"
    reason: AbstainReason


class CallUsage(Struct, frozen=True, gc=False, rename="camel"):
    input_tokens: int | None
    output_tokens: int | None
    latency_ms: float
    cost_usd: float | None

    @property
    def complete(self) -> bool:
        return self.input_tokens is not None and self.output_tokens is not None


class Unbilled(CallUsage, frozen=True, gc=False):
    """The usage of a caller who was charged nothing. A total leaves it out, and stays known."""


class Result(Struct, frozen=True, dict=True):
    answers: Mapping[str, Answer]
    questions: Mapping[str, Question]
    source: Source
    fingerprint: str
    usage: CallUsage
    provider: str
    connection: str
    model: str
    request_id: str | None

    def answer(self, question: Question) -> Any:
        names = self._names_by_identity.get(id(question)) or [
            name for name, asked in self.questions.items() if asked == question
        ]
        if len(names) == 1:
            return self.answers[names[0]]
        if names:
            raise LookupError(f"this question was asked as each of {names}; use answers[name]")
        raise LookupError(f"this question is not one of those asked: {list(self.questions)}")

    @cached_property
    def _names_by_identity(self) -> dict[int, list[str]]:
        names: dict[int, list[str]] = {}
        for name, question in self.questions.items():
            names.setdefault(id(question), []).append(name)
        return names

    def __repr__(self) -> str:
        # Prompts stay out of logs.
        shown = (field for field in self.__struct_fields__ if field != "questions")
        return f"Result({', '.join(f'{field}={getattr(self, field)!r}' for field in shown)})"


class ConnectionStatus(Struct, frozen=True):
    protocol: str
    model: str
    credential_present: bool
    verified_at: datetime | None
    endpoint: str | None = None
    """Where requests go, without the query. None if they go nowhere."""


class PurposeStatus(Struct, frozen=True):
    connection: str
    usable: bool
    error: JudgmentError | None


class Status(Struct, frozen=True):
    configured: bool
    connections: Mapping[str, contract.ConnectionStatus]
    purposes: Mapping[str, contract.PurposeStatus]


class Health(Struct, frozen=True):
    ok: bool
    connection: str | None
    model: str | None
    latency_ms: float | None
    error: JudgmentError | None
