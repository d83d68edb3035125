"""One reader for each dialect. It tells a gate what an event, or a whole reply, amounts to.

A reply may be retried only if it ends in a way that is known to be ordinary. So a safety stop that
no list here names is still final; the list only gives it the right name in the report.
"""

import re
from collections.abc import Mapping
from typing import Any

from ._gate import Gate

_ORDINARY_ENDS = frozenset(
    {"stop", "end_turn", "stop_sequence", "eos", "eos_token", "completed"}
    | {"length", "max_tokens", "max_output_tokens"}
)
_TOOL_ENDS = frozenset({"tool_calls", "function_call", "tool_use", "pause_turn"})
_SAFETY = re.compile(
    r"content[ _]?(?:filter|policy|exists risk)|guardrail|risk[ _]control|safety|recitation"
    r"|blocklist|prohibited_content|\bspii\b|model_armor|bio_policy|invalid_prompt"
    r"|data_?inspection_?failed|inappropriate content|^sensitive$|^refusal$|['\"]1301['\"]",
    re.IGNORECASE,
)


def read_event(event: Any, gate: Gate) -> None:
    """Read decoded JSON of any dialect. What cannot be understood ends the hold."""
    try:
        kind = event.get("type") or ""
        if _is_flagged(event):
            gate.stop("safety-stop")
        if event.get("error") or kind == "error":
            read_error(event.get("error") or event, gate)
        elif "choices" in event:
            _read_chat(event, gate)
        elif kind.startswith("response.") or event.get("object") == "response":
            _read_responses(kind, event, gate)
        elif kind.startswith(("message", "content_block_")):
            _read_messages(kind, event, gate)
        elif event.keys() & {"candidates", "promptFeedback", "usageMetadata"}:
            _read_gemini(event, gate)
        elif kind not in ("ping", "keepalive"):
            gate.stop("safety-stop" if _SAFETY.search(_about(event)) else "unknown-shape")
    except (AttributeError, KeyError, TypeError):
        gate.stop("unknown-shape")


def _is_flagged(event: Any) -> bool:
    """Bedrock, MiniMax and Azure can report a filter's verdict beside an ordinary ending."""
    return bool(
        "INTERVENED" in (event.get("amazon-bedrock-guardrailAction") or "")
        or event.get("input_sensitive")
        or event.get("output_sensitive")
        or any(map(_is_filtered, event.get("prompt_filter_results") or ()))
    )


def _is_filtered(checked: Any) -> bool:
    results = (checked.get("content_filter_results") or {}).values()
    return any(isinstance(result, dict) and result.get("filtered") for result in results)


def _about(event: Mapping[str, object]) -> str:
    """The fields in which bodies without an `error` key explain a failure."""
    return str([event.get(key) for key in ("code", "message", "detail", "messageStop")])


def read_error(error: object, gate: Gate) -> None:
    """An error's JSON or text, or an exception, which in the SDKs keeps that JSON as `body`."""
    described = f"{error} {getattr(error, 'body', '')}"
    gate.stop("safety-stop" if _SAFETY.search(described) else "error")


def _read_ending(reason: str | None, gate: Gate) -> None:
    if not reason:
        return
    if reason.lower() in _ORDINARY_ENDS:
        gate.complete()
    elif reason in _TOOL_ENDS:
        gate.stop("tool-call")
    else:
        gate.stop("safety-stop" if _SAFETY.search(reason) else "incomplete")


def _read_chat(event: Any, gate: Gate) -> None:
    if usage := event.get("usage"):
        gate.count(usage.get("prompt_tokens"), usage.get("completion_tokens"))
    for position, choice in enumerate(event["choices"] or ()):
        if position or choice.get("index"):
            gate.stop("several-choices")
        delta = choice.get("delta") or choice.get("message") or {}
        if any(map(delta.get, ("reasoning_content", "reasoning", "reasoning_details"))):
            gate.reasoning()
        if isinstance(content := delta.get("content") or "", str):
            gate.text(content)
        else:
            for part in content:
                _read_part(part, gate)
        if delta.get("refusal"):
            gate.stop("structured-refusal")
        if delta.get("tool_calls") or delta.get("function_call"):
            gate.stop("tool-call")
        if delta.get("audio") or delta.get("images") or (choice.get("text") and not delta):
            gate.stop("unknown-shape")
        if choice.get("error"):
            read_error(choice["error"], gate)
        # A gateway may call the ending `stop`, and keep the provider's own word beside it.
        extras = choice.get("provider_specific_fields") or {}
        native = choice.get("native_finish_reason") or extras.get("native_finish_reason")
        if (native and _SAFETY.search(native)) or _is_filtered(choice):
            gate.stop("safety-stop")
        _read_ending(choice.get("finish_reason"), gate)


def _read_part(part: Any, gate: Gate) -> None:
    """A content block or output item, which three dialects spell alike."""
    match part["type"]:
        case "text" | "output_text":
            gate.text(part.get("text") or "")
        case "thinking" | "redacted_thinking" | "reasoning":
            gate.reasoning()
        case "refusal":
            gate.stop("structured-refusal")
        case "message":
            for inner in part.get("content") or ():
                _read_part(inner, gate)
        case kind:
            gate.stop("tool-call" if "tool" in kind or "call" in kind else "unknown-shape")


def _read_responses(kind: str, event: Any, gate: Gate) -> None:
    if kind == "response.output_text.delta":
        gate.text(event["delta"])
    elif kind == "response.output_item.added":
        if event["item"]["type"] != "message":
            _read_part(event["item"], gate)
    elif kind.startswith("response.reasoning"):
        gate.reasoning()
    elif kind.startswith("response.refusal"):
        gate.stop("structured-refusal")
    elif response := event.get("response") if kind else event:
        for item in response.get("output") or ():
            # A stream's last event repeats the text that its deltas have already given.
            if not kind or item["type"] != "message":
                _read_part(item, gate)
        if usage := response.get("usage"):
            gate.count(usage.get("input_tokens"), usage.get("output_tokens"))
        if response.get("conversation") or response.get("background"):
            gate.stop("stateful")
        status = response.get("status") or kind.removeprefix("response.")
        if response.get("error") or status == "failed":
            read_error(response.get("error"), gate)
        elif status == "incomplete":
            _read_ending((response.get("incomplete_details") or {}).get("reason"), gate)
        elif status == "completed":
            gate.complete()


def _read_messages(kind: str, event: Any, gate: Gate) -> None:
    if kind == "content_block_start":
        _read_part(event["content_block"], gate)
    elif kind == "content_block_delta":
        if event["delta"]["type"] == "text_delta":
            gate.text(event["delta"]["text"])
        elif event["delta"]["type"] == "thinking_delta":
            gate.reasoning()
    else:
        message = event.get("message") or event
        for block in message.get("content") or ():
            _read_part(block, gate)
        if usage := message.get("usage"):
            cached = map(usage.get, ("cache_read_input_tokens", "cache_creation_input_tokens"))
            gate.count(_total(usage.get("input_tokens"), *cached), usage.get("output_tokens"))
        _read_ending((event.get("delta") or message).get("stop_reason"), gate)


def _read_gemini(event: Any, gate: Gate) -> None:
    if usage := event.get("usageMetadata"):
        output = _total(usage.get("candidatesTokenCount"), usage.get("thoughtsTokenCount"))
        gate.count(usage.get("promptTokenCount"), output)
    if (event.get("promptFeedback") or {}).get("blockReason"):
        gate.stop("safety-stop")
    for position, candidate in enumerate(event.get("candidates") or ()):
        if position or candidate.get("index"):
            gate.stop("several-choices")
        for part in (candidate.get("content") or {}).get("parts") or ():
            if part.get("thought"):
                gate.reasoning()
            elif "text" in part:
                gate.text(part["text"])
            elif part.keys() - {"thoughtSignature"}:
                gate.stop("tool-call" if "functionCall" in part else "unknown-shape")
        if any(rating.get("blocked") for rating in candidate.get("safetyRatings") or ()):
            gate.stop("safety-stop")
        _read_ending(candidate.get("finishReason"), gate)


def _total(main: int | None, *extras: int | None) -> int | None:
    return None if main is None else main + sum(filter(None, extras))
