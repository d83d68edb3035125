"""Picking the prompts, the reply and the tool results out of a host's messages.

They may be chat completions messages, Responses items or Anthropic messages.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec

from ._feedback import is_feedback

_ROLES = ("assistant", "tool", "function", "system", "developer")
_TEXT_BLOCKS = ("text", "input_text", "output_text", "refusal")
_ATTACHMENTS = ("image", "audio", "video", "file", "document")
# Coding agents wrap the context that they add to a user's message in these, from a new line.
_INJECTED = re.compile(
    r"<(?<![^\n]<)(system-reminder|environment_context)>(?:(?!\n<\1>).)*?</\1>", re.DOTALL
)


class ToolResult(msgspec.Struct, frozen=True, kw_only=True):
    """What a tool really did, against which the reply's claims can be checked."""

    name: str
    output: str
    arguments: str = ""
    failed: bool = False


def split(
    messages: Iterable[object], injected: Callable[[Any], bool] | None
) -> tuple[list[str], list[object]]:
    """The user's prompts, and the messages from the latest of them on."""
    kept = [each for each in messages if not injected(each)] if injected else list(messages)
    prompts, latest = [], 0
    for index, message in enumerate(kept):
        if (role := _get(message, "role")) == "user":
            if prompt := _prompt(message):
                prompts.append(prompt)
                latest = index
        elif role not in _ROLES:
            _check_is_item(index, message)
    return prompts, kept[latest:]


def _prompt(message: object) -> str:
    # DeepSeek Harness names each message's producer, and only `user` is a person.
    if (source := _get(message, "source")) and _get(source, "kind") not in (None, "user"):
        return ""
    if isinstance(content := _get(message, "content"), str):
        return _typed_by_user(content)
    parts = [_typed_by_user(_block_text(block)) for block in _blocks(content)]
    return "\n".join(filter(None, parts))


def _typed_by_user(text: str) -> str:
    return "" if is_feedback(text) else _INJECTED.sub("", text).strip()


def _check_is_item(index: int, message: object) -> None:
    """Responses has items, such as tool calls, with a type in place of a role."""
    role, kind = _get(message, "role"), _get(message, "type")
    if kind in ("human", "ai"):
        raise TypeError("convert LangChain messages with convert_to_openai_messages")
    if role is not None or not kind:
        raise TypeError(
            f"message {index} has the role {role!r}; each must be a message such as "
            "{'role': 'user', 'content': '...'}, from user, assistant, tool or system"
        )


class Work:
    """What the agent did in one turn."""

    def __init__(self, messages: Sequence[object]) -> None:
        self.reply = ""
        self.message_id: str | None = None
        self.challenges = 0
        self.tool_results: list[ToolResult] = []
        self._calls: dict[object, object] = {}
        for message in messages:
            match _get(message, "role") or _get(message, "type"):
                case "user":
                    self._read_user(message)
                case "assistant":
                    self._read_assistant(message)
                case "tool" | "function":
                    self._result(_get(message, "tool_call_id"), message, "content")
                case "function_call" | "custom_tool_call":
                    self._call(_get(message, "call_id"), message)
                case "function_call_output" | "custom_tool_call_output":
                    self._result(_get(message, "call_id"), message, "output")

    def _read_user(self, message: object) -> None:
        for block in _blocks(_get(message, "content")):
            if _get(block, "type") == "tool_result":
                self._result(_get(block, "tool_use_id"), block, "content")
            elif is_feedback(_block_text(block)):
                self.challenges += 1
                self.reply = ""

    def _read_assistant(self, message: object) -> None:
        self.reply, self.message_id = "", _get(message, "id")
        for block in _blocks(_get(message, "content") or _get(message, "refusal")):
            kind = _get(block, "type") or ""
            if kind.endswith("tool_use"):
                self._call(_get(block, "id"), block)
            elif kind.endswith("tool_result"):
                # The vendor ran this tool itself, and the answer goes on in the same message.
                self._result(_get(block, "tool_use_id"), block, "content")
            else:
                self.reply += _block_text(block)
        for call in _get(message, "tool_calls") or ():
            self._call(_get(call, "id"), _get(call, "function") or _get(call, "custom"))
        if call := _get(message, "function_call"):
            self._call(None, call)

    def _call(self, call_id: object, call: object) -> None:
        self._calls[call_id] = call
        self.reply = ""  # Words before a tool call announce the work, and are not the answer.

    def _result(self, call_id: object, result: object, field: str) -> None:
        call = self._calls.get(call_id)
        self.reply = ""
        self.tool_results.append(
            ToolResult(
                name=_get(call, "name") or _get(result, "name") or "tool",
                arguments=_as_text(_get(call, "arguments") or _get(call, "input")),
                output=_as_text(_get(result, field)),
                failed=bool(_get(result, "is_error")),
            )
        )


def _get(item: object, name: str) -> Any:
    """A field of a dict, or of an SDK's object."""
    if isinstance(item, dict):
        return item.get(name)
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def _blocks(content: object) -> Iterable[object]:
    return content if isinstance(content, list | tuple) else (content,)


def _block_text(block: object) -> str:
    """A block's words, a mark for an attachment, and nothing for reasoning."""
    if isinstance(block, str):
        return block
    if (kind := _get(block, "type") or "") in _TEXT_BLOCKS:
        return _get(block, "text") or _get(block, "refusal") or ""
    return next((f"[{name} not shown]" for name in _ATTACHMENTS if name in kind), "")


def _as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list) and all(texts := [_block_text(block) for block in value]):
        return "\n".join(texts)
    return json.dumps(value, ensure_ascii=False, default=str)
