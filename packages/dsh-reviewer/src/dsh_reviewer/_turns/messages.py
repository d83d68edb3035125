"""Reading one message of any vendor or framework, as a dict or as its SDK's object."""

import json
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

_TEXT_BLOCKS = ("text", "input_text", "output_text", "refusal")
_ATTACHMENTS = ("image", "screenshot", "audio", "video", "file", "document")
_OTHER_ROLES = {
    **dict.fromkeys(("ai", "AIMessageChunk", "model", "model_output"), "assistant"),
    **dict.fromkeys(("human", "user_input"), "user"),
}


def get(item: Any, *names: str) -> Any:
    """The first of these fields that a dict, or an SDK's object, has a value for."""
    is_mapping = type(item) is dict or (type(item) is not str and isinstance(item, Mapping))
    for name in names:
        if (value := item.get(name) if is_mapping else getattr(item, name, None)) is not None:
            return value
    return None


def dumped(value: object, by_alias: bool = False) -> Any:
    """The SDKs' objects are Pydantic models. Some hold bytes, so JSON mode would not do."""
    dump = getattr(value, "model_dump", None)
    return dump(exclude_none=True, by_alias=by_alias, warnings=False) if callable(dump) else value


def role_of(message: object) -> str:
    """Its role in OpenAI's words, or the type of an item that has none."""
    role = str(get(message, "role", "type") or "")
    return _OTHER_ROLES.get(role, role)


def blocks_of(message: object) -> Iterable[object]:
    content = get(message, "content") or get(message, "parts", "refusal")
    return content if isinstance(content, (list, tuple)) else (content,)


def block_text(block: object) -> str:
    """A block's words, a mark for an attachment, and nothing for reasoning."""
    if isinstance(block, str):
        return block
    # Gemini's and Bedrock's blocks have no type.
    if (kind := get(block, "type") or "text") in _TEXT_BLOCKS:
        return "" if get(block, "thought") else get(block, "text") or get(block, "refusal") or ""
    name = next((name for name in _ATTACHMENTS if name in kind), None)
    return f"[{name} not shown]" if name else ""


def is_attachment(block: object) -> bool:
    return get(block, "type") not in (None, *_TEXT_BLOCKS) and bool(block_text(block))


def fingerprint(value: object) -> int:
    """A checksum of an attachment, without `cache_control`, which hosts move from call to call."""
    if isinstance(value, Mapping):
        value = {key: fingerprint(value[key]) for key in sorted(value) if key != "cache_control"}
    return zlib.crc32(value if type(value) is bytes else str(value).encode(errors="replace"))


def text_of(message: object) -> str:
    return "".join(map(block_text, blocks_of(message)))


def as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if is_attachment(value):
        return block_text(value)
    if isinstance(value, list) and all(texts := [block_text(block) for block in value]):
        return "\n".join(texts)
    return json.dumps(value, ensure_ascii=False, default=str)
