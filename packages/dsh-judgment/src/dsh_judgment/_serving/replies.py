"""Spelling answers and errors in either protocol."""

import json
from collections.abc import Mapping
from math import ceil
from typing import Any

from dsh_judgment._answers.kinds import PlainClaim, completed_claim
from dsh_judgment._answers.results import Abstain
from dsh_judgment._errors import own_words
from dsh_judgment_contract import ErrorCode, JudgmentError
from dsh_support.http import Reply

from .requests import DecisionQuestion, Received, WireName

JSON = {"content-type": "application/json"}
REQUEST_ID_HEADERS = {"system-one": "x-typesafe-request-id", "openai-decisions": "x-request-id"}
STATUSES: dict[ErrorCode, int] = {
    "invalid-request": 400,
    "payment-required": 402,
    # The judge's own key was refused. A 401 would send the caller to check its token.
    "unauthorized": 403,
    "not-configured": 404,
    "unknown-purpose": 404,
    "unknown-connection": 404,
    "too-large": 413,
    "rate-limited": 429,
    "quota-exceeded": 429,
    "internal": 500,
    "invalid-response": 502,
    "unavailable": 503,
    "timeout": 504,
}
_ERROR_TYPES = {401: "authentication_error", 402: "billing_error", 413: "max_tokens_exceeded"}


def reply_document(
    received: Received,
    claims: Mapping[str, PlainClaim | Abstain],
    model: str,
    usage: Mapping[str, Any],
) -> dict[str, Any]:
    """The body of a 200. In `system-one` an abstention is our own extension, for our client."""
    spelled = {
        name: {"type": "x_abstain", "reason": claim.reason}
        if isinstance(claim := claims[name], Abstain)
        else completed_claim(question, claim)
        for name, question in received.batch.checked.items()
    }
    if received.listed is None:
        return {"model": model, "answers": spelled, "usage": usage}
    details = {
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": (usage["input_tokens"] or 0) + (usage["output_tokens"] or 0),
    }
    answers = list(map(_decision, received.listed, spelled.values()))
    return {"model": model, "answers": answers, "usage": {**usage, **details}}


def _decision(sent: DecisionQuestion, claim: PlainClaim) -> dict[str, Any]:
    answer: dict[str, Any] = {"type": sent.type, "name": sent.name}
    if claim["type"] == "x_abstain":
        return answer | {"type": "refusal"}
    if sent.type == "predicate":
        return answer | {"probability": claim["noul"]}
    shares = claim["probabilities"]
    if sent.type == "choice":
        values = {option.id(): option.value for option in sent.choices}
        answer["choice"] = values[claim["choice"]]
        entries = [{"value": value, "probability": shares[key]} for key, value in values.items()]
    else:
        answer[sent.type] = claim[sent.type]
        entries = [
            {"value": position, "label": level.label, "probability": shares[str(position)]}
            for position, level in enumerate(sent.levels)
        ]
    return answer | {"probabilities": entries, "confidence": claim["confidence"]}


def failure_reply(protocol: WireName, error: JudgmentError, opening: str = "") -> Reply:
    """An error as the protocol's own status, with the advice on retrying that clients read."""
    headers = {"x-should-retry": str(error.retryable).lower()}
    if (wait_ms := error.retry_after_ms) is not None:
        headers |= {"retry-after": str(ceil(wait_ms / 1000)), "retry-after-ms": str(wait_ms)}
    status = STATUSES.get(error.code, 500)
    if status == 400 and error.phase == "validate-request":
        question = error.validation.question_id if error.validation else None
        return invalid_reply(protocol, question, str(error), error.code)
    # What an upstream server said of anything but this request may describe the account there.
    message = str(error) if status in (400, 413) else own_words(str(error))
    return error_reply(protocol, status, opening + message, error.code, headers)


def invalid_reply(protocol: WireName, question: str | None, message: str, code: str) -> Reply:
    """For a fault in the body, or in one of its questions."""
    if protocol == "openai-decisions":
        return error_reply(protocol, 400, message, code)
    location = ["body"] if question is None else ["body", "questions", question]
    return _json(422, {"detail": [{"loc": location, "msg": message, "type": code}]}, {})


def error_reply(
    protocol: WireName,
    status: int,
    message: str,
    code: str | None = None,
    headers: Mapping[str, str] = {},
) -> Reply:
    """`code` is our own word for the cause, and the type is the vendors'."""
    kind = _ERROR_TYPES.get(status, "judge_error" if status >= 500 else "invalid_request_error")
    if protocol == "system-one":
        detail = {"error_type": kind, "message": message, "code": code}
        return _json(status, {"detail": detail}, headers)
    error = {"message": message, "type": kind, "param": None, "code": code}
    return _json(status, {"error": error}, headers)


def _json(status: int, document: object, headers: Mapping[str, str]) -> Reply:
    # Unlike msgspec, `json` can write a lone surrogate, which a question's name may hold.
    return Reply(status, {**JSON, **headers}, json.dumps(document).encode())
