"""Spelling answers and errors in either protocol."""

import json
from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any
from urllib.parse import quote

import msgspec

from dsh_judgment._answers.kinds import PlainClaim, answer_document, completed_claim, stored_claim
from dsh_judgment._answers.results import Abstain
from dsh_judgment._answers.validator import check_answers
from dsh_judgment._config.schema import MAX_ARGMAX_TOLERANCE
from dsh_judgment._errors import Validation, own_words
from dsh_judgment_contract import ErrorCode, Health, JudgmentError, Result, Usage
from dsh_support.http import Reply

from .requests import DecisionQuestion, Received, WireName

JSON = {"content-type": "application/json"}
REQUEST_ID_HEADERS = {"system-one": "x-typesafe-request-id", "openai-decisions": "x-request-id"}
_STATUSES: dict[ErrorCode, int] = {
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
_FREE = {"input_tokens": 0, "output_tokens": 0, "cost": 0}


def models_reply(models: Sequence[str]) -> Reply:
    about = {"description": "Served by dsh-judgment", "release_date": ""}
    owner = {"object": "model", "created": 0, "owned_by": "dsh-judgment"}
    for_typesafe = {"models": [{"name": name, **about} for name in models]}
    for_openai = {"object": "list", "data": [{"id": name, **owner} for name in models]}
    return _json(200, for_typesafe | for_openai, {})


def health_reply(received: Received, health: Health) -> Reply:
    if health.error is not None:
        raise health.error
    claims = dict.fromkeys(received.batch.checked, Abstain("no-answer"))
    document = reply_document(received, claims, health.model or received.model, {})
    return Reply(200, JSON, msgspec.json.encode(document))


def result_reply(protocol: WireName, received: Received, result: Result) -> Reply:
    claims = {name: stored_claim(answer_document(each)) for name, each in result.answers.items()}
    # A third party's judge need not have validated its answers.
    check_answers(claims, received.batch, MAX_ARGMAX_TOLERANCE)
    if protocol == "system-one" and not received.from_own_client:
        for name, claim in claims.items():
            if isinstance(claim, Abstain):
                message = (
                    f"the judge abstained from question {name!r} ({claim.reason}), which "
                    "system-one cannot express; /v1/decisions gives the other answers"
                )
                return _invalid_reply(protocol, name, message, "abstained")
    usage = _usage(result.usage, received.from_own_client) if result.source == "live" else _FREE
    document = reply_document(received, claims, result.model, usage)
    request_id = quote(result.request_id or result.fingerprint, safe=":=/+@|")
    headers = JSON | {REQUEST_ID_HEADERS[protocol]: request_id}
    return Reply(200, headers, msgspec.json.encode(document))


def rejection_reply(received: Received, error: JudgmentError) -> Reply:
    """Tells our own client which answer broke which rule, and at what cost. Raises other errors."""
    broken = error.validation if error.code == "invalid-response" else None
    if not (received.from_own_client and broken and broken.question_id in received.batch.checked):
        raise error
    numbers = broken.option_count, broken.sum, broken.tolerance
    rejected = Validation(broken.rule, broken.question_id, own_words(broken.detail), *numbers)
    usage = _usage(error.usage, own_client=True) if error.usage else {}
    return Reply(200, JSON, msgspec.json.encode({"x_rejected": rejected, "usage": usage}))


def _usage(usage: Usage, own_client: bool) -> dict[str, Any]:
    spent: dict[str, Any] = {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
    }
    if not (usage.complete or own_client):
        # Both protocols require whole numbers, and the vendors' clients refuse anything else.
        spent = {name: count or 0 for name, count in spent.items()} | {"x_incomplete": True}
    return spent if usage.cost_usd is None else spent | {"cost": usage.cost_usd}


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
    status = _STATUSES.get(error.code, 500)
    if status == 400 and error.phase == "validate-request":
        question = error.validation.question_id if error.validation else None
        return _invalid_reply(protocol, question, str(error), error.code)
    # What an upstream server said of anything but this request may describe the account there.
    message = str(error) if status in (400, 413) else own_words(str(error))
    return error_reply(protocol, status, opening + message, error.code, headers)


def _invalid_reply(protocol: WireName, question: str | None, message: str, code: str) -> Reply:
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
