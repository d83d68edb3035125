"""Turning a stored `result_document` back into a `Result`."""

from typing import Any

import msgspec

from dsh_judgment._config.schema import MAX_ARGMAX_TOLERANCE
from dsh_judgment._errors import bad_reply
from dsh_judgment._questions.checks import check_questions
from dsh_judgment_contract import Questions, Source

from .kinds import stored_claim
from .results import CallUsage, Result
from .validator import check_answers


class _Document(msgspec.Struct, rename="camel"):
    answers: dict[str, Any]
    source: Source
    fingerprint: str
    usage: CallUsage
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
    claims = {name: stored_claim(answer) for name, answer in stored.answers.items()}
    return Result(
        # A document does not say which tolerance its connection declared, so it gets the widest.
        check_answers(claims, batch, MAX_ARGMAX_TOLERANCE),
        batch.questions,
        stored.source,
        stored.fingerprint,
        stored.usage,
        stored.provider,
        stored.connection,
        stored.model,
        stored.request_id,
    )
