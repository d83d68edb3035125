"""Putting a streamed response together, in the shape that its vendor gives a whole one."""

import json
from collections import defaultdict
from contextlib import suppress
from typing import Any

from dsh_support.vendors.endings import is_flagged

from .messages import block_text, dumped, get

# The ending of a stream that stopped before its vendor had said why.
_UNFINISHED = "incomplete"
_IDS = "id", "responseId", "response_id"


class Assembly:
    """An agent may stream several responses, with tool calls between. The last is its reply."""

    def __init__(self) -> None:
        self._parts: _Parts | None = None
        self._unknown: str | None = None

    def add(self, chunk: object) -> str:
        """Take one chunk, and return the words that it adds. Raises `TypeError`."""
        if chunk is None:
            return ""
        if get(chunk, "type") == "chunk":  # From OpenAI's stream manager.
            chunk = get(chunk, "chunk")
        if (kind := _kind_of(chunk)) is None:
            if self._parts and "error" in (get(chunk, "type"), get(chunk, "event_type")):
                self._parts.fields["status"] = "error"
            self._unknown = type(chunk).__name__
            return ""
        if self._parts and type(self._parts) is not kind and _Text in (kind, type(self._parts)):
            raise TypeError("the agent streamed both text and an SDK's chunks; yield one kind")
        if type(self._parts) is not kind or self._parts.is_over_at(chunk):
            self._parts = kind()
        return self._parts.add(chunk)

    def response(self) -> object:
        """Raises `TypeError` for a chunk that cannot be read, unless it may be a vendor's ping."""
        if self._unknown and (self._parts is None or type(self._parts) is _Text):
            raise TypeError(
                f"the agent streamed {self._unknown}; yield text, or the chunks of OpenAI's, "
                "Anthropic's or Gemini's SDK"
            )
        return self._parts.whole() if self._parts else ""


class _Parts:
    def __init__(self) -> None:
        self.fields: dict[str, Any] = {}
        self.items: dict[int, dict[str, Any]] = defaultdict(dict)
        self.choice: dict[str, Any] = {}

    def is_over_at(self, chunk: Any) -> bool:
        """Whether this chunk opens another response."""
        opening = ("message_start", "response.created", "interaction.created")
        return get(chunk, "type", "event_type") in opening

    def add(self, chunk: Any) -> str:
        raise NotImplementedError

    def whole(self) -> object:
        raise NotImplementedError

    def ordered(self) -> list[Any]:
        return [_joined(self.items[index]) for index in sorted(self.items)]


class _Text(_Parts):
    def add(self, chunk: str) -> str:
        _extend(self.fields, {"text": chunk})
        return chunk

    def whole(self) -> object:
        return _joined(self.fields).get("text", "")


class _Choices(_Parts):
    """Chunks that look like whole responses. Only the first choice is read."""

    _id: object = None

    def first(self, chunk: Any, key: str) -> dict[str, Any]:
        fields = _present(dumped(chunk, by_alias=True))
        firsts = (each for each in fields.get(key, ()) if not each.get("index"))
        choice: dict[str, Any] = next(firsts, {})
        # A later chunk must not overwrite a filter's verdict on an earlier one.
        if is_flagged(fields):
            self.fields["status"] = "content_filter"
        if not self.has_ended():
            self._id = get(fields, *_IDS)
        self.fields |= fields
        self.choice |= _present(choice)
        return choice

    def has_ended(self) -> bool:
        return bool(get(self.choice, "finish_reason", "finishReason"))

    def may_be_over_at(self, chunk: Any, has_calls: bool) -> bool:
        """Some servers state an ending in every chunk, so that alone closes no response."""
        return self.has_ended() and (has_calls or get(chunk, *_IDS) != self._id)

    def closed(self, key: str, **content: object) -> object:
        ending = {} if self.has_ended() else {"finish_reason": _UNFINISHED}
        choice = {name: value for name, value in self.choice.items() if name != "delta"}
        return self.fields | {key: [choice | content | ending]}


class _Chat(_Choices):
    def __init__(self) -> None:
        super().__init__()
        self._message: dict[str, Any] = {}
        self._calls: dict[int, dict[str, Any]] = {}
        """The latest tool call with each index."""

    def is_over_at(self, chunk: Any) -> bool:
        said = (get(e, "delta", "message") for e in get(chunk, "choices") if not get(e, "index"))
        return self.may_be_over_at(chunk, bool(self.items)) and any(
            get(delta, "content") or get(delta, "tool_calls") for delta in said
        )

    def add(self, chunk: Any) -> str:
        # A whole response has a message in place of a delta.
        delta = _present(get(self.first(chunk, "choices"), "delta", "message") or {})
        for call in map(_present, delta.pop("tool_calls", ())):
            begun = self._calls.get(index := call.pop("index", 0))
            # Some servers number every call 0, or not at all, so a new id also begins a call.
            if begun is None or call.get("id") not in (None, begun.get("id")):
                self._calls[index] = self.items[len(self.items)]
            _extend(self._calls[index], call)
        _extend(self._message, delta)
        return block_text(delta.get("content") or delta.get("refusal"))

    def whole(self) -> object:
        calls = {"tool_calls": self.ordered()} if self.items else {}
        message = {"role": "assistant", **_joined(self._message), **calls}
        return self.closed("choices", message=message)


class _Gemini(_Choices):
    def is_over_at(self, chunk: Any) -> bool:
        candidates = get(chunk, "candidates") or ()
        parts = (get(get(each, "content"), "parts") for each in candidates[:1])
        says_more = any(block_text(p) or _is_call(p) for p in next(parts, ()) or ())
        return says_more and self.may_be_over_at(chunk, any(map(_is_call, self.items.values())))

    def add(self, chunk: Any) -> str:
        parts = get(self.first(chunk, "candidates").get("content"), "parts") or ()
        for part in map(_present, parts):
            last = self.items.get(len(self.items) - 1, {})
            if last.keys() == part.keys() and part.keys() - {"thought"} == {"text"}:
                _extend(last, part)
            elif part:
                self.items[len(self.items)] = part
        return "".join(map(block_text, parts))

    def whole(self) -> object:
        return self.closed("candidates", content={"role": "model", "parts": self.ordered()})


class _Responses(_Parts):
    def add(self, chunk: Any) -> str:
        kind = get(chunk, "type")
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            _extend(self.choice, {"text": (text := str(get(chunk, "delta")))})
            return text
        if kind == "response.output_item.done":
            self.items[len(self.items)], self.choice = dumped(get(chunk, "item")), {}
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self.fields |= {"status": kind.removeprefix("response.")}
            self.fields |= _present(dumped(get(chunk, "response")))
        return ""

    def whole(self) -> object:
        rest = [{"role": "assistant", "content": text} for text in _joined(self.choice).values()]
        return {"status": _UNFINISHED, "output": self.ordered() + rest} | self.fields


class _Messages(_Parts):
    def add(self, chunk: Any) -> str:
        match get(chunk, "type"):
            case "message_start":
                self.fields = _present(dumped(get(chunk, "message")))
            case "message_delta":
                usage = self.fields.get("usage", {}) | _present(dumped(get(chunk, "usage")) or {})
                self.fields |= _present(dumped(get(chunk, "delta"))) | {"usage": usage}
            case "content_block_start":
                block = dumped(get(chunk, "content_block"))
                self.items[get(chunk, "index")] = dict(block)
                return block_text(block) if block.get("type") == "text" else ""
            case "content_block_delta":
                delta = _present(dumped(get(chunk, "delta")))
                if delta.pop("type", None) == "citations_delta":
                    delta = {"citations": [delta["citation"]]}
                _extend(self.items[get(chunk, "index")], delta)
                return str(delta.get("text", ""))
        return ""

    def whole(self) -> object:
        blocks = [_with_json(block, "partial_json", "input") for block in self.ordered()]
        return {"role": "assistant", "stop_reason": _UNFINISHED, **self.fields, "content": blocks}


class _Interactions(_Parts):
    def add(self, chunk: Any) -> str:
        match get(chunk, "event_type"):
            case "interaction.completed":
                self.fields |= _present(dumped(get(chunk, "interaction")))
            case "step.start":
                step = dumped(get(chunk, "step"))
                self.items[get(chunk, "index")] = dict(step)
                is_said = step.get("type") == "model_output"
                return "".join(map(block_text, step.get("content") or ())) if is_said else ""
            case "step.delta":
                step, delta = self.items[get(chunk, "index")], _present(dumped(get(chunk, "delta")))
                if (kind := delta.pop("type", None)) == "arguments_delta":
                    delta = {"partial_json": delta.get("arguments", "")}
                _extend(step, delta)
                return str(delta.get("text", "")) if kind == "text" else ""
        return ""

    def whole(self) -> object:
        steps = [_with_json(step, "partial_json", "arguments") for step in self.ordered()]
        for step in steps:
            if text := step.pop("text", None):
                step["content"] = [*(step.get("content") or ()), {"type": "text", "text": text}]
        return {"status": _UNFINISHED, "steps": steps} | self.fields


def _kind_of(chunk: object) -> type[_Parts] | None:
    """None for pings, and for the events that a stream manager derives from the vendor's."""
    if isinstance(chunk, str):
        return _Text
    if get(chunk, "choices") is not None:
        return _Chat
    name = str(get(chunk, "type", "event_type"))
    if name.startswith("response."):
        return _Responses
    if name.startswith(("message_", "content_block_")):
        return _Messages
    if name.startswith(("interaction.", "step.")):
        return _Interactions
    marks = ("candidates", "prompt_feedback", "promptFeedback", "usageMetadata")
    is_gemini = get(chunk, *marks) is not None or hasattr(chunk, "candidates")
    return _Gemini if is_gemini else None


def _is_call(part: object) -> bool:
    return get(part, "function_call", "functionCall") is not None


class _Pieces(list[str]):
    """A text that is joined once, since adding to it each time would be quadratic."""


def _extend(item: dict[str, Any], delta: dict[str, Any]) -> None:
    for key, value in delta.items():
        held = item.get(key)
        if value is None:
            continue
        if isinstance(value, dict):
            _extend(item.setdefault(key, {}), value)
        elif isinstance(value, list):
            item[key] = [*(held or ()), *value]
        elif not isinstance(value, str):
            item[key] = value
        elif key in ("id", "name", "role", "type"):
            item[key] = value or held
        elif isinstance(held, _Pieces):
            held.append(value)
        else:
            item[key] = _Pieces([held or "", value])


def _joined(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _joined(item) for key, item in value.items()}
    return "".join(value) if isinstance(value, _Pieces) else value


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value not in (None, "", [])}


def _with_json(item: dict[str, Any], source: str, key: str) -> dict[str, Any]:
    # A call that was cut off has half its arguments, and the ending says so.
    with suppress(KeyError, ValueError):
        item[key] = json.loads(item.pop(source))
    return item
