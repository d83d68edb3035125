"""Recognising a request to a model, and appending the operator's text to it."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Literal, TypeAlias

import msgspec

from dsh_policy._settings import Mode
from dsh_support.text import brief

Dialect: TypeAlias = Literal["chat", "responses", "messages", "gemini", "interactions"]

_PATHS: dict[Dialect, re.Pattern[str]] = {
    "chat": re.compile("/chat/completions/?$"),
    "responses": re.compile("/responses/?$"),
    "messages": re.compile("/messages/?$|:(?:streamR|r)awPredict$"),
    "gemini": re.compile(":(?:streamG|g)enerateContent$"),
    "interactions": re.compile("/interactions/?$"),
}
_MODEL_IN_PATH = re.compile("/(?:models|deployments)/([^/:]+)")
_MAX_MODEL_CHARS = 200
_TURNS: dict[Dialect, str] = {
    "chat": "messages",
    "responses": "input",
    "messages": "messages",
    "gemini": "contents",
    "interactions": "input",
}
_SYSTEM_TEXT: dict[Dialect, str] = {
    "responses": "instructions",
    "messages": "system",
    "interactions": "system_instruction",
}
_STEP_ROLES = {"user_input": "user", "model_output": "assistant", "system_input": "system"}
_CONTENT_TYPES = ("text", "image", "audio", "video", "document")
_SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")
# Fields stay undecoded until they are needed, and those that are not edited keep their bytes.
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_UNREADABLE = (ValueError, msgspec.DecodeError, RecursionError)


def dialect_of(method: str, path: str) -> Dialect | None:
    found = (dialect for dialect, pattern in _PATHS.items() if pattern.search(path))
    return next(found, None) if method == "POST" else None


def has_idempotency_key(request: Any) -> bool:
    """Whether a server may answer a second copy of this request by replaying its first reply."""
    headers = getattr(request, "headers", {})
    return any(headers.get(name) for name in ("idempotency-key", "x-idempotency-key"))


def parse_request(request: Any) -> "ModelRequest | None":
    """Read a request of httpx or httpx2. None for anything else, or for another API's."""
    try:
        if not (dialect := dialect_of(request.method, path := request.url.path)):
            return None
        fields = _decode_fields(request.content)
    except (AttributeError, RuntimeError, *_UNREADABLE):
        return None
    # Other APIs have paths that look alike.
    if dialect == "interactions" and not fields.keys() & {"model", "agent"}:
        return None
    is_stored_prompt = dialect == "responses" and fields.keys() & {"model", "prompt"}
    is_for_a_model = _TURNS[dialect] in fields or is_stored_prompt
    return ModelRequest(dialect, path, fields) if is_for_a_model else None


class ModelRequest:
    def __init__(self, dialect: Dialect, path: str, fields: dict[str, msgspec.Raw]) -> None:
        self.dialect = dialect
        self._path = path
        self._fields = fields

    def _get(self, key: str) -> Any:
        return msgspec.json.decode(self._fields[key]) if key in self._fields else None

    def _has(self, *keys: str) -> bool:
        blank = (b"null", b"false", b"[]", b'""')
        return any(b"".join(bytes(self._fields.get(k, b"null")).split()) not in blank for k in keys)

    @property
    def model(self) -> str | None:
        """As the body names it, or else the path."""
        with suppress(*_UNREADABLE):
            if isinstance(name := self._get("model"), str) and name:
                return brief(name, _MAX_MODEL_CHARS)
        in_path = _MODEL_IN_PATH.search(self._path)
        return brief(in_path[1], _MAX_MODEL_CHARS) if in_path else None

    @property
    def is_stateful(self) -> bool:
        """Whether each attempt would change something that the server keeps."""
        if self.dialect == "interactions":
            return self._has("background", "agent", "environment", "continuation_token")
        return self._has("conversation", "background")

    @property
    def defines_tools(self) -> bool:
        return self._has("tools", "functions")

    def transcript(self) -> list[dict[str, str]]:
        """What was said, for a judge. Tool calls, their results and media are left out."""
        said = [("system", self._get(key)) for key in _SYSTEM_KEYS] + [
            (_role(turn), turn)
            for turn in self._turns()
            if turn.get("type", "message") in ("message", *_STEP_ROLES)
        ]
        return [
            {"role": role, "text": text}
            for role, content in said
            if role not in ("tool", "function") and (text := "\n".join(_texts(content)))
        ]

    def _turns(self) -> list[Any]:
        turns = self._get(_TURNS[self.dialect]) or []
        if self.dialect != "interactions":
            return [_user_turn("chat", turns)] if isinstance(turns, str) else _listed(turns)
        # Its input is either a list of steps, or the content of one.
        items = [_text_part(turns)] if isinstance(turns, str) else _listed(turns)
        is_content = items and items[0].get("type") in _CONTENT_TYPES
        return [{"type": "user_input", "content": items}] if is_content else items

    def with_text(self, text: str, mode: Mode) -> bytes | None:
        """The body with the text appended. None if its shape leaves no place for it."""
        key = _TURNS[self.dialect]
        try:
            edits = {key: self._turns()}
            if mode in ("system", "both"):
                self._append_to_system(edits, text)
            if mode in ("user", "both"):
                _append_as_user(self.dialect, edits[key], text)
            elif self.dialect != "chat":
                del edits[key]
            return msgspec.json.encode({**self._fields, **edits})
        except (AttributeError, TypeError, *_UNREADABLE):
            return None

    def _append_to_system(self, edits: dict[str, Any], text: str) -> None:
        if self.dialect == "chat":
            turns = edits["messages"]
            if not turns or turns[0].get("role") not in ("system", "developer"):
                turns.insert(0, {"role": "system"})
            turns[0]["content"] = _extended(turns[0].get("content"), text)
        elif self.dialect == "gemini":
            key = "system_instruction" if self._has("system_instruction") else "systemInstruction"
            edits[key] = system = self._get(key) or {}
            system["parts"] = _extended(_listed(system.get("parts") or []), text, _gemini_part)
        else:
            key = _SYSTEM_TEXT[self.dialect]
            edits[key] = _extended(self._get(key), text)


def _append_as_user(dialect: Dialect, turns: list[Any], text: str) -> None:
    # A prefill, or a call that still awaits its result, has to stay last.
    end = len(turns)
    while end and _is_the_models(turns[end - 1]):
        end -= 1
    last = turns[end - 1] if end else {}
    is_users = bool(last) and _role(last) == "user"
    if is_users and _ends_with(last, text):
        return
    if dialect == "messages" and is_users:
        # Roles alternate there, and tool results come first within their message.
        last["content"] = _extended(last.get("content"), text)
    else:
        turns.insert(end, _user_turn(dialect, text))


def _user_turn(dialect: Dialect, text: str) -> dict[str, object]:
    if dialect == "gemini":
        return {"role": "user", "parts": [_gemini_part(text)]}
    if dialect == "interactions":
        return {"type": "user_input", "content": [_text_part(text)]}
    return {"role": "user", "content": text}


def _role(turn: Any) -> Any:
    return turn.get("role") or _STEP_ROLES.get(turn.get("type"), "user")


def _is_the_models(turn: Any) -> bool:
    kind = turn.get("type") or ""
    return _role(turn) in ("assistant", "model") or kind.endswith(("_call", "reasoning", "thought"))


def _text_part(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def _gemini_part(text: str) -> dict[str, str]:
    return {"text": text}


def _extended(content: Any, text: str, part: Callable[[str], object] = _text_part) -> Any:
    if _ends_with(content, text):
        return content
    if isinstance(content, list):
        return [*content, part(text)]
    return content + "\n\n" + text if content else text


def _ends_with(content: object, text: str) -> bool:
    return "\n\n".join(["", *_texts(content)]).endswith("\n\n" + text)


def _texts(content: object) -> Iterator[str]:
    match content:
        case str():
            yield content
        case list():
            for item in content:
                yield from _texts(item)
        case {"type": "tool_result"} | {"thought": True}:
            return
        case {"text": inner} | {"content": inner} | {"parts": inner}:
            yield from _texts(inner)


def _listed(value: Any) -> list[Any]:
    """Gemini takes one object wherever it takes a list of them."""
    return value if isinstance(value, list) else [value]
