"""Why a server refused a request, and whether the same request may succeed later.

The most exact evidence wins: a code that names the cause, then a status that passes, then the
message's wording, then any other status. So a 503 that mentions "safety" is still an outage.
A gateway may keep the provider's code in its message or in a raw body, and that counts as a code.
What a message quotes may be the user's own text, and counts for nothing.
"""

import re
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import msgspec

from .endings import ending_of, reply_ending

Cause: TypeAlias = Literal[
    "safety",
    "payment-required",
    "too-large",
    "unauthorized",
    "not-configured",
    "rate-limited",
    "timeout",
    "unavailable",
    "invalid-request",
]
PASSING: frozenset[Cause] = frozenset({"rate-limited", "timeout", "unavailable"})

# These say more than the status that carries them: a 429 may mean that the credit is gone.
_EXACT_CODES: dict[Cause, str] = {
    "safety": "1301 organization_on_hold",
    "payment-required": """
        api_key_spend_limit_exceeded billing_error billing_hard_limit_reached billing_not_active
        contract_spend_limit_reached credit_balance_exhausted enforced_spend_limit_reached
        insufficient_quota linked_billing_required linked_organization_spend_limit_reached
        organization_spend_limit_exceeded organization_usage_limit_exceeded
        project_spend_limit_exceeded session_budget_exceeded usage_limit_exceeded
    """,
    "too-large": """
        array_above_max_length context_length_exceeded exceed_context_size_error
        image_file_too_large image_too_large max_tokens_exceeded request_too_large
        request_body_too_large_after_decoding request_json_values_limit_exceeded
    """,
    "unauthorized": "api_key_invalid authentication_error invalid_api_key unauthenticated",
}
# These say no more than a status, so they count only inside a stream, where there is none.
_BROAD_CODES: dict[Cause, str] = {
    "unauthorized": "permission_denied permission_error",
    "not-configured": "data_residency_mismatch not_found not_found_error resource_not_found",
    "rate-limited": "rate_limit_error rate_limit_exceeded resource_exhausted",
    "timeout": "deadline_exceeded request_timeout timeout_error vector_store_timeout",
    "unavailable": """
        api_error conflict_error connection_failed flex_unavailable insufficient_system_resource
        internal internal_error overloaded_error sandbox_error server_error server_overloaded
        unavailable
    """,
    "invalid-request": """
        active_turn_not_steerable audio_input_unavailable empty_image_file
        executor_version_incompatible failed_to_download_image image_file_not_found
        image_parse_error image_too_small invalid_argument invalid_base64_image invalid_image
        invalid_image_format invalid_image_mode invalid_image_url invalid_request
        invalid_request_error max_output_tokens memory_path_conflict_error
        memory_precondition_failed_error unsupported_image_media_type
    """,
}
_BY_EXACT_CODE, _BY_BROAD_CODE = (
    {code: cause for cause, codes in table.items() for code in codes.split()}
    for table in (_EXACT_CODES, _BROAD_CODES)
)
_BY_STATUS: dict[int, Cause] = {
    **dict.fromkeys((401, 403), "unauthorized"),
    402: "payment-required",
    **dict.fromkeys((404, 405, 407, 501), "not-configured"),
    **dict.fromkeys((408, 504), "timeout"),
    409: "unavailable",
    413: "too-large",
    429: "rate-limited",
}
# llama.cpp reports this with a 500, so it is believed whatever the status.
_TOO_LARGE = re.compile(
    r"too large to process|prompt is too long|maximum context length"
    r"|exceeds? the (?:available |maximum )?context"
)
_WORDING: dict[Cause, re.Pattern[str]] = {
    "payment-required": re.compile(r"credit balance is too low|insufficient (?:balance|credit)"),
    "safety": re.compile(
        r"content[ _]?(?:filter|policy|exists risk|management)|risk[ _]control|usage polic"
        r"|prohibited.content|inappropriate content|was flagged|\bguardrails? (?:polic|interven)"
        r"|\bsafety (?:system|filter|reason|polic|check|guideline|concern|violation|block)"
        r"|\b(?:block|reject|refus|den[iy]|stopp|violat|trigger|flagg)[^.]{0,60}"
        r"\b(?:safety|guardrails?|blocklist)\b"
    ),
}
# A filter's name also appears when the filter is down, or when one of its settings is wrong.
_NO_VERDICT = re.compile(r"unavailable|time_?out|identifier|settings?\b|config", re.IGNORECASE)
_BAD_PARAMETER = re.compile(
    r"\b(?:unknown|unsupported|unrecognized|unexpected|invalid|missing) (?:re\w+ )?"
    r"(?:param|argument|field|name|value|type)"
)
_CODE_IN_PROSE = re.compile(r"\b(?:[a-z]+(?:_[a-z]+)+|[A-Z_]{4,})\b|(?<=code: )\w+|(?<=eason: )\w+")
_QUOTATION = re.compile(
    r"""(?:["']?\b(?P<key>message|msg|error|detail|code|\w{0,16}reason)["']?[:=] ?(?=["'`]))?"""
    r"""(?<!\w)(?P<mark>["'`])"""
    r"(?P<text>(?:\\.|(?!(?P=mark)(?!\w)).)*+)(?P=mark)?",
    re.DOTALL | re.IGNORECASE,
)
_READ_CHARS = 4000


class ServerError(msgspec.Struct, frozen=True):
    status: int | None
    """The HTTP status, or the one in the body of a 200. None if an error in a stream gives none."""
    cause: Cause | None
    """None if nothing known explains it."""
    passes: bool
    """Whether the same request may succeed later."""
    said: str
    """The server's words. They may echo the request, so they are never stored."""

    def __repr__(self) -> str:
        return f"<server error {self.status}, {self.cause}>"


def read_error(
    body: object, status: int | None = None, headers: Mapping[str, str] | None = None
) -> ServerError:
    """Read an error from its bytes, its JSON or its text. `headers` go by lower-case name."""
    document = _decode(body)
    names = _codes(document)
    if status is None or status < 300:
        status = next(map(int, filter(_ERROR_STATUS.fullmatch, names)), None)
    said = _message(document)
    cause = _providers_cause(document, status) or _likeliest_cause(status, names, said)
    advice = (headers or {}).get("x-should-retry")
    passes = advice == "true" if advice in ("true", "false") else cause in PASSING
    return ServerError(status, cause, passes and cause != "safety", said or ", ".join(names))


def read_exception(error: BaseException) -> ServerError:
    """Read what a vendor's SDK raised, which keeps the reply's parts as attributes."""
    response = getattr(error, "response", None)
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    body = getattr(error, "body", None) or getattr(error, "details", None) or str(error)
    headers = getattr(response, "headers", None)
    return read_error(body, status if isinstance(status, int) else None, headers)


def cause_of_code(code: str) -> Cause | None:
    """What a vendor's error code means when nothing else is known."""
    return _exact_cause(code) or _BY_BROAD_CODE.get(code.lower())


def _exact_cause(code: str) -> Cause | None:
    is_verdict = ending_of(code) == "safety" and not _NO_VERDICT.search(code)
    return "safety" if is_verdict else _BY_EXACT_CODE.get(code.lower())


def _providers_cause(document: object, status: int | None) -> Cause | None:
    """From the provider's body, which OpenRouter keeps. Its key and its bill are the gateway's."""
    match document:
        case {"error": {"metadata": {"raw": raw}}} | {"metadata": {"raw": raw}}:
            body = _decode(raw.encode(errors="replace") if isinstance(raw, str) else raw)
            if reply_ending(body) == "safety" and not _codes(body):
                return "safety"
            cause = _likeliest_cause(status, _codes(body), _message(body))
            return cause if cause in ("safety", "too-large") else None
    return None


def _own_words(message: str, depth: int = 3) -> str:
    """The message without what it quotes, except for a quoted error's message and code."""

    def unquoted(quotation: re.Match[str]) -> str:
        key, text = quotation["key"], quotation["text"].replace("\\", "")
        return f"{key}: {_own_words(text, depth - 1)} " if key and depth else ""

    return _QUOTATION.sub(unquoted, message[:_READ_CHARS])


def _likeliest_cause(status: int | None, codes: list[str], message: str) -> Cause | None:
    exact = set(map(_exact_cause, codes))
    if named := next((cause for cause in _EXACT_CODES if cause in exact), None):
        return named
    words = _own_words(message)
    said = words.lower()
    if _TOO_LARGE.search(said):
        return "too-large"
    broad = _status_cause(status) if status else next(filter(None, map(cause_of_code, codes)), None)
    if _BAD_PARAMETER.search(said):
        return broad
    if "safety" in map(_exact_cause, _CODE_IN_PROSE.findall(words)) and (
        broad not in PASSING or not _NO_VERDICT.search(said)
    ):
        return "safety"
    if broad in PASSING:
        return broad
    return next((cause for cause, wording in _WORDING.items() if wording.search(said)), broad)


def _status_cause(status: int) -> Cause:
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if status >= 500:
        return "unavailable"
    return "invalid-request" if status >= 400 else "not-configured"


_CODE_KEYS = ("error_code", "error_type", "provider_code", "code", "reason", "type", "status")
_ERROR_STATUS = re.compile("[45][0-9][0-9]")


def _codes(document: object) -> list[str]:
    codes = (place.get(key) for place in _places(document) for key in _CODE_KEYS)
    return [str(code) for code in codes if code and isinstance(code, str | int)]


def _decode(body: object) -> Any:
    if isinstance(raw := body, bytes):
        try:
            body = msgspec.json.decode(raw)
        except (ValueError, RecursionError):
            return raw.decode(errors="replace").strip()
    # Gemini's chat endpoint puts its error in a list.
    return body[0] if isinstance(body, list) and body else body


def _places(document: object, depth: int = 3) -> list[dict[str, Any]]:
    """The objects that may hold a code, innermost first, since those are the most exact."""
    if isinstance(document, list):
        return [place for item in document[:5] for place in _places(item, min(depth, 1))]
    if not isinstance(document, dict) or not depth:
        return []
    inner = [document.get(key) for key in ("innererror", "details", "detail", "error")]
    if "message" in document:  # Beside anything but an error's message, metadata is the user's.
        inner.append(document.get("metadata"))
    return [*(place for part in inner for place in _places(part, depth - 1)), document]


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
