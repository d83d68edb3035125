"""Turning a stored `result_document` back into a `Result`."""

from typing import Any, Literal

import msgspec

from dsh_judgment._config.schema import MAX_ARGMAX_TOLERANCE
from dsh_judgment._errors import bad_reply
from dsh_judgment._questions.checks import check_questions
from dsh_judgment_contract import AbstainReason, Questions, Source

from .kinds import PlainClaim, stored_claim
from .results import Abstain, CallUsage, Result
from .validator import check_answers


class _StoredAbstain(msgspec.Struct):
    kind: Literal["abstain"]
    reason: AbstainReason


class StoredUsage(msgspec.Struct, rename="camel"):
    input_tokens: int | None
    output_tokens: int | None
    latency_ms: float
    cost_usd: float | None

    def restore(self) -> CallUsage:
        return CallUsage(self.input_tokens, self.output_tokens, self.latency_ms, self.cost_usd)


class _Document(msgspec.Struct, rename="camel"):
    answers: dict[str, Any]
    source: Source
    fingerprint: str
    usage: StoredUsage
    provider: str
    connection: str
    model: str
    request_id: str | None


def restore_result(document: object, questions: Questions) -> Result:
    """The result that a document was made from, with the questions' own option ids.

    Source and usage are as stored. Raises `invalid-response` unless the document passes every rule
    that a server's reply to these questions must pass.
    """
    batch = check_questions(questions)
    try:
        stored = msgspec.convert(document, _Document)
        claims = {name: _claim(answer) for name, answer in stored.answers.items()}
    except msgspec.ValidationError as error:
        raise bad_reply("answer-shape", None, f"the stored result is damaged: {error}") from None
    return Result(
        # A document does not say which tolerance its connection declared, so it gets the widest.
        check_answers(claims, batch, MAX_ARGMAX_TOLERANCE),
        batch.questions,
        stored.source,
        stored.fingerprint,
        stored.usage.restore(),
        stored.provider,
        stored.connection,
        stored.model,
        stored.request_id,
    )


def _claim(answer: object) -> PlainClaim | Abstain:
    return stored_claim(answer) or Abstain(msgspec.convert(answer, _StoredAbstain).reason)
