"""Turning a server's error, or the lack of any reply, into the right `JudgmentError`."""

import re
from typing import Any

import msgspec

from dsh_judgment_contract import ErrorCode, JudgmentError
from dsh_support.http import Fault, Reply, TransportError

from ._config.schema import Settings
from ._errors import excerpt, failure

_BY_STATUS: dict[int, ErrorCode] = {
    401: "unauthorized",
    402: "payment-required",
    403: "unauthorized",
    404: "not-configured",
    405: "not-configured",
    407: "not-configured",
    408: "timeout",
    409: "unavailable",
    413: "too-large",
    429: "rate-limited",
    501: "not-configured",
    504: "timeout",
}
# These say more than the status that carries them.
_BY_ERROR_NAME: dict[str, ErrorCode] = {
    "max_tokens_exceeded": "too-large",
    "context_length_exceeded": "too-large",
    "exceed_context_size_error": "too-large",
    "billing_error": "payment-required",
    "insufficient_quota": "payment-required",
}
# OpenRouter fails a whole call with a 502 when one question is refused, and does so every time.
_REFUSED_QUESTION = re.compile("refused to answer", re.IGNORECASE)

_REMEDIES: dict[ErrorCode, str] = {
    "unauthorized": "check the key that credentialRef names",
    "payment-required": "add credit to the account",
    "not-configured": "check the connection's baseUrl and model",
    "too-large": "send a smaller state or fewer questions",
}
_BY_FAULT: dict[Fault, tuple[ErrorCode, str]] = {
    "timeout": ("timeout", "timed out: {}; raise timeoutMs if the server is just slow"),
    "unreachable": (
        "unavailable",
        "cannot be reached: {}; check baseUrl and that the server is up",
    ),
    "bad-proxy": (
        "not-configured",
        "cannot be reached by the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY: {}",
    ),
    "untrusted": ("not-configured", "is not trusted: {}; name its authority in SSL_CERT_FILE"),
    "broken": ("unavailable", "was cut off before a whole reply arrived: {}"),
    "oversized": ("invalid-response", "sent too much: {}"),
    "garbled": ("invalid-response", "sent an unreadable reply: {}"),
}


def transport_failure(error: TransportError, settings: Settings) -> JudgmentError:
    code, template = _BY_FAULT[error.fault]
    return failure(code, "dispatch", f"{settings} {template.format(excerpt(error.detail, 300))}")


def server_failure(reply: Reply, settings: Settings, secrets: dict[str, str]) -> JudgmentError:
    """`secrets` maps text that a server may echo to what the message shows in its place."""
    document = _decode(reply.body)
    status = reply.status
    match document:
        case {"error": {"code": int(inner)}} if status < 300 and 400 <= inner < 600:
            status = inner
    names = _error_names(document)
    said = _message(document) or ", ".join(names)
    for secret, stand_in in secrets.items():
        said = said.replace(secret, stand_in)
    code = next((_BY_ERROR_NAME[name] for name in names if name in _BY_ERROR_NAME), None)
    code = code or _code_of(status)
    remedy = _REMEDIES.get(code)
    if status == 502 and _REFUSED_QUESTION.search(said):
        code, remedy = "invalid-request", "ask again without that question"
    elif 300 <= status < 400:
        remedy = "redirects are not followed, so set baseUrl to the final address"
    message = f"{settings} answered {status}: {excerpt(said, 500) or 'no message'}"
    error = failure(code, "dispatch", f"{message} ({remedy})" if remedy else message)
    error.retry_after_ms = reply.retry_after_ms()
    if reply.headers.get("x-should-retry") in ("true", "false"):
        error.retryable = reply.headers["x-should-retry"] == "true"
    return error


def _code_of(status: int) -> ErrorCode:
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if status >= 500:
        return "unavailable"
    if status >= 400:
        return "invalid-request"
    return "not-configured" if status >= 300 else "invalid-response"


def _decode(body: bytes) -> Any:
    try:
        document = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return body.decode(errors="replace").strip()
    # Gemini's chat endpoint puts its error in a list.
    return document[0] if isinstance(document, list) and document else document


def _error_names(document: Any) -> list[str]:
    if not isinstance(document, dict):
        return []
    places = [document.get("detail"), document.get("error"), document]
    names = (
        place.get(field)
        for place in places
        if isinstance(place, dict)
        for field in ("error_type", "code", "type")
    )
    return [name for name in names if isinstance(name, str)]


def _message(document: Any) -> str:
    match document:
        case (
            str(message)
            | {"error": str(message) | {"message": str(message)}}
            | {"message": str(message)}
            | {"detail": str(message) | {"message": str(message)}}
        ):
            return message
        case {"detail": list(violations)}:
            return "; ".join(filter(None, map(_violation, violations[:20])))
    return ""


def _violation(entry: Any) -> str:
    """One entry of a 422, without its `input`, which repeats the caller's data."""
    match entry:
        case {"loc": list(location), "msg": str(message)}:
            return f"{'.'.join(map(str, location))}: {message}"
        case {"msg": str(message)} | str(message):
            return message
    return ""
