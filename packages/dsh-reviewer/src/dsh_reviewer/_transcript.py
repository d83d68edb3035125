"""Picking the prompts, the reply and the tool results out of a host's messages."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from ._feedback import is_feedback

_TEXT_BLOCKS = ("text", "input_text", "output_text")
_ATTACHMENTS = ("image", "audio", "video", "file", "document")
# Coding agents wrap the context that they add to a user's message in these, from a new line.
_INJECTED = re.compile(
    r"^<(system-reminder|environment_context)>(?:(?!^<\1>).)*?</\1>", re.DOTALL | re.MULTILINE
)


class ToolResult(msgspec.Struct, frozen=True, kw_only=True):
    """What a tool really did, against which the reply's claims can be checked."""

    name: str
    output: str
    arguments: str = ""
    failed: bool = False


class Transcript:
    """One pass over chat completions messages, Responses items or Anthropic messages."""

    def __init__(self, messages: Iterable[object], injected: Callable[[Any], bool] | None) -> None:
        self.prompts: list[str] = []
        self.reply = ""
        self.message_id: str | None = None
        self.challenges = 0
        self._calls: dict[object, tuple[object, object]] = {}
        self._results: list[tuple[object, object, object, bool]] = []
        for index, message in enumerate(messages):
            if injected is None or not injected(message):
                self._read(index, message)

    def tool_results(self) -> list[ToolResult]:
        """Those of the latest turn."""
        return [
            ToolResult(
                name=str(name),
                arguments=_as_text(arguments),
                output=_as_text(output),
                failed=failed,
            )
            for name, arguments, output, failed in self._results
        ]

    def _read(self, index: int, message: object) -> None:
        role = _get(message, "role")
        if role == "user":
            self._read_user(message)
        elif role == "assistant":
            self._read_assistant(message)
        elif role in ("tool", "function"):
            self._result(_get(message, "tool_call_id"), _get(message, "content"))
        elif role is None and (kind := _get(message, "type")):
            if kind == "function_call":
                self._call(_get(message, "call_id"), message, "arguments")
            elif kind == "function_call_output":
                self._result(_get(message, "call_id"), _get(message, "output"))
            elif kind in ("human", "ai"):
                raise TypeError("convert LangChain messages with convert_to_openai_messages")
        elif role not in ("system", "developer"):
            raise TypeError(
                f"message {index} has the role {role!r}; each must be a message such as "
                "{'role': 'user', 'content': '...'}, from user, assistant, tool or system"
            )

    def _read_user(self, message: object) -> None:
        parts = []
        for block in _blocks(_get(message, "content")):
            if _get(block, "type") == "tool_result":
                self._result_block(block)
            elif is_feedback(text := _block_text(block)):
                self.challenges += 1
                self.reply = ""
            elif text := (_INJECTED.sub("", text) if "</" in text else text).strip():
                parts.append(text)
        # DeepSeek Harness names each message's producer, and only `user` is a person.
        if parts and _get(_get(message, "source"), "kind") in (None, "user"):
            self.prompts.append("\n".join(parts))
            self.reply, self.message_id, self.challenges = "", None, 0
            self._results.clear()

    def _read_assistant(self, message: object) -> None:
        self.reply, self.message_id = "", _get(message, "id")
        for block in _blocks(_get(message, "content") or _get(message, "refusal")):
            kind = _get(block, "type") or ""
            if kind.endswith("tool_use"):
                self._call(_get(block, "id"), block, "input")
            elif kind.endswith("tool_result"):
                # The vendor ran this tool itself, and the answer goes on in the same message.
                self._result_block(block)
            else:
                self.reply += _block_text(block)
        for call in _get(message, "tool_calls") or ():
            self._call(_get(call, "id"), _get(call, "function"), "arguments")

    def _call(self, call_id: object, call: object, arguments: str) -> None:
        self.reply = ""  # Words before a tool call announce the work, and are not the answer.
        self._calls[call_id] = _get(call, "name"), _get(call, arguments)

    def _result_block(self, block: object) -> None:
        failed = bool(_get(block, "is_error"))
        self._result(_get(block, "tool_use_id"), _get(block, "content"), failed)

    def _result(self, call_id: object, output: object, failed: bool = False) -> None:
        self._results.append((*self._calls.get(call_id, ("tool", "")), output, failed))
        self.reply = ""


def _get(item: object, name: str) -> Any:
    if isinstance(item, dict):
        return item.get(name)
    if item is None or isinstance(item, str):
        return None
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def _blocks(content: object) -> Iterable[object]:
    return content if isinstance(content, list | tuple) else (content,)


def _block_text(block: object) -> str:
    """A block's words, a mark for an attachment, and nothing for reasoning."""
    if isinstance(block, str):
        return block
    kind = _get(block, "type") or ""
    if kind in _TEXT_BLOCKS or kind == "refusal":
        return _get(block, "text") or _get(block, "refusal") or ""
    return next((f"[{name} not shown]" for name in _ATTACHMENTS if name in kind), "")


def _as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list) and all(texts := [_block_text(block) for block in value]):
        return "\n".join(texts)
    return json.dumps(value, ensure_ascii=False, default=str)
