"""Any judge's results and errors as camelCase JSON documents."""

from typing import Any

from dsh_judgment._errors import own_words
from dsh_judgment_contract import Health, JudgmentError, Result, Status, Usage

from .kinds import answer_document


def usage_document(usage: Usage) -> dict[str, Any]:
    return {
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "latencyMs": usage.latency_ms,
        "costUsd": usage.cost_usd,
        "complete": usage.complete,
    }


def result_document(result: Result) -> dict[str, Any]:
    """Turn any judge's result into plain values.

    Returns:
        A dict with camelCase keys, ready for `json.dumps`, as `dsh-judgment ask --json` prints it.
    """
    return {
        "answers": {name: answer_document(answer) for name, answer in result.answers.items()},
        "source": result.source,
        "fingerprint": result.fingerprint,
        "usage": usage_document(result.usage),
        "provider": result.provider,
        "connection": result.connection,
        "model": result.model,
        "requestId": result.request_id,
    }


def error_document(error: JudgmentError) -> dict[str, Any]:
    broken = error.validation
    return {
        "code": error.code,
        "message": str(error),
        "phase": error.phase,
        "retryable": error.retryable,
        "retryAfterMs": error.retry_after_ms,
        "validation": broken
        and {
            "rule": broken.rule,
            "questionId": broken.question_id,
            "detail": broken.detail,
            "optionCount": broken.option_count,
            "sum": broken.sum,
            "tolerance": broken.tolerance,
        },
        "fingerprint": error.fingerprint,
        "usage": error.usage and usage_document(error.usage),
        "requestId": error.request_id,
    }


def stored_error_document(error: JudgmentError) -> dict[str, Any]:
    """`error_document` for a file, which gets none of a server's words."""
    document = error_document(error)
    document["message"] = own_words(str(error))
    if broken := document["validation"]:
        broken["detail"] = own_words(broken["detail"])
        if str(error).startswith("question “"):
            broken["questionId"] = None
    return document


def status_document(status: Status) -> dict[str, Any]:
    return {
        "configured": status.configured,
        "connections": {
            name: {
                "protocol": connection.protocol,
                "model": connection.model,
                # It is not in the contract, so a third party's judge may lack it.
                "endpoint": getattr(connection, "endpoint", None),
                "credentialPresent": connection.credential_present,
                "verifiedAt": connection.verified_at,
            }
            for name, connection in status.connections.items()
        },
        "purposes": {
            name: {
                "connection": purpose.connection,
                "usable": purpose.usable,
                "error": purpose.error and error_document(purpose.error),
            }
            for name, purpose in status.purposes.items()
        },
    }


def health_document(health: Health) -> dict[str, Any]:
    return {
        "ok": health.ok,
        "connection": health.connection,
        "model": health.model,
        "latencyMs": health.latency_ms,
        "error": health.error and error_document(health.error),
    }
