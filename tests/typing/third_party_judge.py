"""A judge that knows only the contract. It is checked, never run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from dsh_judgment_contract import (
    Answer,
    ApiVersion,
    ConnectionStatus,
    Health,
    Judge,
    JudgmentError,
    PurposeStatus,
    Question,
    Questions,
    Result,
    Source,
    State,
    Status,
)


@dataclass(frozen=True)
class Shrug:
    kind: Literal["abstain"] = "abstain"
    reason: Literal["no-answer"] = "no-answer"


@dataclass(frozen=True)
class Free:
    input_tokens: int | None = None
    output_tokens: int | None = None
    latency_ms: float = 0.0
    cost_usd: float | None = None
    complete: bool = False


@dataclass(frozen=True)
class Shrugs:
    answers: Mapping[str, Answer]
    fingerprint: str
    usage: Free
    source: Source = "live"
    provider: str = "shrug"
    connection: str = "shrug"
    model: str = "shrug"
    request_id: str | None = None

    def answer(self, question: Question) -> Any:
        return Shrug()


@dataclass(frozen=True)
class Ready:
    connections: Mapping[str, ConnectionStatus]
    purposes: Mapping[str, PurposeStatus]
    configured: bool = True


@dataclass(frozen=True)
class Well:
    ok: bool = True
    connection: str = "shrug"
    model: str = "shrug"
    latency_ms: float = 0.0
    error: JudgmentError | None = None


class Shrugger:
    api_version: ApiVersion = 1

    def ask(
        self,
        state: State,
        questions: Questions,
        *,
        purpose: str | None = None,
        connection: str | None = None,
        timeout_ms: int | None = None,
        attribution: Mapping[str, str] | None = None,
    ) -> Result:
        return Shrugs(dict.fromkeys(questions, Shrug()), self.fingerprint(state, questions), Free())

    def fingerprint(
        self,
        state: State,
        questions: Questions,
        *,
        purpose: str | None = None,
        connection: str | None = None,
    ) -> str:
        return repr((state, questions))

    def status(self) -> Status:
        return Ready({}, {})

    def health(self, *, purpose: str | None = None, connection: str | None = None) -> Health:
        return Well()


judge: Judge = Shrugger()
