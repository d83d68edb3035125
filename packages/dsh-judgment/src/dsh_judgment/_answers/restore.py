"""Turning a stored `result_document` back into a `Result`."""

from typing import Any, assert_never

import msgspec

from dsh_judgment._config.schema import MAX_ARGMAX_TOLERANCE
from dsh_judgment._errors import bad_reply
from dsh_judgment._questions.checks import check_questions
from dsh_judgment_contract import AbstainReason, Questions, Source

from .results import Abstain, Result, Usage
from .validator import check_answers

# Each field has a claim's name, and the document's where that differs.


class _StoredNoul(msgspec.Struct, tag_field="kind", tag="noul", rename={"noul": "probability"}):
    noul: Any
    confidence: Any = None


class _StoredChoice(msgspec.Struct, tag_field="kind", tag="choice", rename={"choice": "optionId"}):
    choice: Any
    probabilities: Any
    confidence: Any = None


class _StoredScore(msgspec.Struct, tag_field="kind", tag="score", rename={"score": "value"}):
    score: Any
    probabilities: list[Any]
    confidence: Any = None


class _StoredAbstain(msgspec.Struct, tag_field="kind", tag="abstain"):
    reason: AbstainReason


class StoredUsage(msgspec.Struct, rename="camel"):
    input_tokens: int | None
    output_tokens: int | None
    latency_ms: float
    cost_usd: float | None

    def restore(self) -> Usage:
        return Usage(self.input_tokens, self.output_tokens, self.latency_ms, self.cost_usd)


class _Document(msgspec.Struct, rename="camel"):
    answers: dict[str, _StoredNoul | _StoredChoice | _StoredScore | _StoredAbstain]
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
    except msgspec.ValidationError as error:
        raise bad_reply("answer-shape", None, f"the stored result is damaged: {error}") from None
    claims = {name: _claim(answer) for name, answer in stored.answers.items()}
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


def _claim(
    answer: _StoredNoul | _StoredChoice | _StoredScore | _StoredAbstain,
) -> dict[str, Any] | Abstain:
    if isinstance(answer, _StoredAbstain):
        return Abstain(answer.reason)
    claim = msgspec.structs.asdict(answer) | {"type": answer.__struct_config__.tag}
    if isinstance(answer, _StoredScore):
        claim["probabilities"] = {str(level): p for level, p in enumerate(answer.probabilities)}
    elif not isinstance(answer, _StoredNoul | _StoredChoice):
        assert_never(answer)
    return claim
