"""Requests and replies of OpenAI chat completions and Anthropic Messages, without I/O."""

from typing import Any, Literal, TypeAlias
from urllib.parse import urlsplit

import msgspec

from ._providers import Provider
from ._scorer import Completion

Ending: TypeAlias = Literal["whole", "cut-off", "declined", "failed"]

# Servers have many words for an ordinary ending, so it is the others that are listed.
_ENDINGS: dict[str, Ending] = {
    **dict.fromkeys(("length", "max_tokens", "model_length"), "cut-off"),
    "model_context_window_exceeded": "cut-off",
    **dict.fromkeys(("content_filter", "content_filtered", "guardrail_intervened"), "declined"),
    **dict.fromkeys(("refusal", "sensitive", "safety"), "declined"),
    **dict.fromkeys(("error", "abort", "network_error", "insufficient_system_resource"), "failed"),
}
_PATHS = {"openai": "/chat/completions", "anthropic": "/messages"}
_SCHEMA = {
    "type": "object",
    "properties": {"reason": {"type": "string"}, "score": {"type": "integer"}},
    "required": ["reason", "score"],
    "additionalProperties": False,
}
# Anthropic's schemas take no numeric bounds.
_BOUNDED_SCHEMA = _SCHEMA | {
    "properties": {
        "reason": {"type": "string"},
        "score": {"type": "integer", "minimum": 1, "maximum": 100},
    }
}


def endpoint(provider: Provider) -> str:
    parts, path = urlsplit(provider.base_url), _PATHS[provider.protocol]
    return parts._replace(path=parts.path.rstrip("/").removesuffix(path) + path).geturl()


def first_limit_name(provider: Provider) -> str:
    """OpenAI's newer models refuse `max_tokens`, which most compatible servers still need."""
    host = urlsplit(provider.base_url).hostname or ""
    is_openai = provider.protocol == "openai" and host.endswith((".openai.com", ".azure.com"))
    return "max_completion_tokens" if is_openai else "max_tokens"


def encode(
    provider: Provider, model: str, messages: list[dict[str, str]], limit: dict[str, int]
) -> bytes:
    body: dict[str, Any] = {"model": model, "messages": messages, **limit}
    if provider.protocol == "anthropic":
        body |= {"system": messages[0]["content"], "messages": messages[1:]}
        if provider.structured:
            body["output_config"] = {"format": {"type": "json_schema", "schema": _SCHEMA}}
    elif provider.structured:
        schema = {"name": "verdict", "strict": True, "schema": _BOUNDED_SCHEMA}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    return msgspec.json.encode(body | provider.extra_body)


class _Block(msgspec.Struct):
    type: str
    text: str = ""


class _Message(msgspec.Struct):
    content: str | list[_Block] | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cost: Any = None  # OpenRouter's is dollars; other gateways put other things here.
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None


class _OpenAIReply(msgspec.Struct):
    choices: tuple[_Choice]
    usage: _Usage | None = None


class _AnthropicReply(msgspec.Struct):
    content: list[_Block]
    stop_reason: str | None = None
    usage: _Usage | None = None


_decode_openai = msgspec.json.Decoder(_OpenAIReply).decode
_decode_anthropic = msgspec.json.Decoder(_AnthropicReply).decode


def decode(provider: Provider, body: bytes) -> tuple[Completion, Ending]:
    """The completion, and how it ended. Raises `msgspec.DecodeError`."""
    if provider.protocol == "anthropic":
        message = _decode_anthropic(body)
        usage, ending = message.usage or _Usage(), _ending(message.stop_reason)
        cached = (usage.cache_creation_input_tokens or 0) + (usage.cache_read_input_tokens or 0)
        return Completion(
            _text(message.content),
            None if usage.input_tokens is None else usage.input_tokens + cached,
            usage.output_tokens,
            cut_off=ending == "cut-off",
        ), ending
    reply = _decode_openai(body)
    (choice,), usage = reply.choices, reply.usage or _Usage()
    ending = "declined" if choice.message.refusal else _ending(choice.finish_reason)
    return Completion(
        _text(choice.message.content),
        usage.prompt_tokens,
        usage.completion_tokens,
        usage.cost if isinstance(usage.cost, int | float) else None,
        cut_off=ending == "cut-off",
    ), ending


def _ending(reason: str | None) -> Ending:
    return _ENDINGS.get((reason or "").lower(), "whole")


def _text(content: str | list[_Block] | None) -> str:
    if isinstance(content, list):
        return "".join([block.text for block in content if block.type == "text"])
    return content or ""


def error_message(body: bytes) -> str:
    """The server's own words, from either vendor's error body or from any other."""
    try:
        return str(msgspec.json.decode(body)["error"]["message"])
    except (msgspec.DecodeError, ValueError, LookupError, TypeError, RecursionError):
        return body.decode(errors="replace")
