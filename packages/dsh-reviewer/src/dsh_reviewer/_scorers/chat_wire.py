"""Requests and replies of OpenAI chat completions and Anthropic Messages, without I/O."""

from typing import Any
from urllib.parse import urlsplit

import msgspec

from dsh_reviewer._settings.providers import Provider
from dsh_support.accounts.attribution import HEADER
from dsh_support.credentials import is_loopback
from dsh_support.vendors.urls import with_path

_PATHS = {"openai": "/chat/completions", "anthropic": "/messages"}
_VERDICT_PROPERTIES = {
    "reason": {"type": "string"},
    "score": {"type": "integer"},
    "declines": {"type": "boolean"},
}
_SCHEMA = {
    "type": "object",
    "properties": _VERDICT_PROPERTIES,
    "required": list(_VERDICT_PROPERTIES),
    "additionalProperties": False,
}
# Anthropic's schemas take no numeric bounds.
_BOUNDED_SCHEMA = _SCHEMA | {
    "properties": _VERDICT_PROPERTIES | {"score": {"type": "integer", "minimum": 1, "maximum": 100}}
}


def endpoint(provider: Provider) -> str:
    return with_path(provider.base_url, _PATHS[provider.protocol])


def headers(provider: Provider) -> dict[str, str]:
    sent = {"anthropic-version": "2023-06-01"} if provider.protocol == "anthropic" else {}
    # The policy's proxy listens only there. Any other server learns nothing of the user's.
    if is_loopback(urlsplit(provider.base_url).hostname or ""):
        sent[HEADER] = "caller=dsh-reviewer"
    return sent


def first_limit_name(provider: Provider) -> str:
    """OpenAI's newer models refuse `max_tokens`, which most compatible servers still need."""
    host = urlsplit(provider.base_url).hostname or ""
    is_openai = provider.protocol == "openai" and host.endswith((".openai.com", ".azure.com"))
    return "max_completion_tokens" if is_openai else "max_tokens"


def encode(
    provider: Provider, model: str, messages: list[dict[str, str]], limit: dict[str, int]
) -> bytes:
    body: dict[str, Any] = {"model": model, "messages": messages, "stream": False, **limit}
    if provider.protocol == "anthropic":
        body |= {"system": messages[0]["content"], "messages": messages[1:]}
        if provider.structured:
            body["output_config"] = {"format": {"type": "json_schema", "schema": _SCHEMA}}
    elif provider.structured:
        schema = {"name": "verdict", "strict": True, "schema": _BOUNDED_SCHEMA}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    return msgspec.json.encode(body | provider.extra_body)


def decode(body: bytes) -> Any:
    """A reply's JSON, or None."""
    try:
        return msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return None


def error_in(reply: Any) -> object:
    """The error of a gateway that had sent its 200 before it learned of the failure."""
    match reply:
        case {"error": error} if error:
            return reply
        case {"choices": [{"error": {"code": int()}} as choice]}:
            return choice
    return None
