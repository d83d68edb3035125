"""One reader for each dialect. It tells a gate what an event, or a whole reply, amounts to.

A reply may be retried only if it ends in a way that is known to be ordinary. So a safety stop that
no list names is still final.
"""

from typing import Any

from dsh_policy._gate import Gate
from dsh_support.vendors.endings import is_flagged, reply_ending
from dsh_support.vendors.usage import read_spent

from .endings import read_ending, read_error, read_unknown_event

_UNFINISHED = (None, "queued", "in_progress")


def read_event(event: Any, gate: Gate, name: bytes = b"") -> None:
    """Read decoded JSON of any dialect. `name` is what the stream's framing calls the event."""
    try:
        kind = event.get("type") or event.get("event_type") or ""
        if is_flagged(event):
            gate.stop("safety-stop")
        if event.get("error") or kind == "error":
            read_error(event, gate)
        elif "choices" in event:
            _read_chat(event, gate)
        elif kind.startswith("response.") or event.get("object") == "response":
            _read_responses(kind, event, gate)
        elif kind.startswith(("message", "content_block_")):
            _read_messages(kind, event, gate)
        elif "candidates" in event or "promptFeedback" in event or "usageMetadata" in event:
            _read_gemini(event, gate)
        elif kind.startswith(("interaction.", "step.")):
            _read_interaction_event(kind, event, gate)
        elif event.get("object") == "interaction" or ("steps" in event and "status" in event):
            _read_interaction(event, gate, is_whole=True)
        elif event.get("is_unknown"):  # How google-genai hands over an event that it does not know.
            read_event(event["raw"], gate)
        else:
            _read_usage(event, gate)
            read_unknown_event(kind or name.decode(errors="replace"), event, gate)
        if gate.has_marked_end and "safety" in map(reply_ending, _holders_of_endings(event)):
            gate.stop("safety-stop")
    except (AttributeError, KeyError, TypeError, RecursionError):
        gate.stop("unknown-shape")


def _holders_of_endings(event: Any) -> list[object]:
    """A gateway that translates a dialect may keep the provider's word beside an ordinary end."""
    deltas = [part.get("delta") for part in (event, *(event.get("choices") or ()))]
    return [event, event.get("response"), event.get("interaction"), *deltas]


def _read_usage(holder: Any, gate: Gate) -> None:
    if holder.get("usage") or holder.get("usageMetadata"):
        gate.count(read_spent(holder))


def _read_chat(event: Any, gate: Gate) -> None:
    gate.may_end_unmarked = True
    _read_usage(event, gate)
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
            read_error(choice, gate)
        # A gateway may call the ending `stop`, and keep the provider's own word beside it.
        for holder in (choice, choice.get("provider_specific_fields")):
            if holder and (native := holder.get("native_finish_reason")):
                read_ending(native, gate)
        read_ending(choice.get("finish_reason"), gate)


def _read_part(part: Any, gate: Gate) -> None:
    """A content block or output item, which four dialects spell alike."""
    match part["type"]:
        case "text" | "output_text":
            gate.text(part.get("text") or "")
        case "thinking" | "redacted_thinking" | "reasoning" | "thought" | "thought_summary":
            gate.reasoning()
        case "refusal":
            gate.stop("structured-refusal")
        case "user_input" | "system_input" | "thought_signature" | "text_annotation_delta":
            pass
        case "message" | "model_output":
            if part.get("error"):
                read_error(part, gate)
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
        _read_usage(response, gate)
        if is_flagged(response):
            gate.stop("safety-stop")
        if response.get("conversation") or response.get("background"):
            gate.stop("stateful")
        status = response.get("status") or kind.removeprefix("response.")
        if response.get("error") or status == "failed":
            read_error(response.get("error") or {}, gate)
        elif status == "incomplete":
            read_ending((response.get("incomplete_details") or {}).get("reason"), gate)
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
        _read_usage(message, gate)
        read_ending((event.get("delta") or message).get("stop_reason"), gate)


def _read_gemini(event: Any, gate: Gate) -> None:
    _read_usage(event, gate)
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
        read_ending(candidate.get("finishReason"), gate)


def _read_interaction_event(kind: str, event: Any, gate: Gate) -> None:
    if kind == "step.start":
        _read_part(event["step"], gate)
    elif kind == "step.delta":
        _read_part(event["delta"], gate)
    else:
        _read_interaction(event.get("interaction") or event, gate, is_whole=False)


def _read_interaction(interaction: Any, gate: Gate, *, is_whole: bool) -> None:
    # A stream's last event may repeat the text that its deltas have already given.
    is_repeated = not is_whole and bool(gate.reply)
    steps = interaction.get("steps") or interaction.get("outputs") or []
    # What comes before the last input is history.
    start = max((n for n, step in enumerate(steps) if step["type"] == "user_input"), default=0)
    for step in steps[start:]:
        if not is_repeated or step["type"] != "model_output" or step.get("error"):
            _read_part(step, gate)
    _read_usage(interaction, gate)
    if interaction.get("agent") or interaction.get("environment_id"):
        gate.stop("stateful")
    for error in interaction.get("errors") or ():
        read_error(error, gate)
    if interaction.get("status") not in _UNFINISHED:
        read_ending(interaction["status"], gate)
