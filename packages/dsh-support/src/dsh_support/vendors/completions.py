"""A model's whole reply to a question of ours: its text, how it ended and what it used."""

from typing import Any, Protocol, TypeAlias

import msgspec

from .endings import Ending, reply_ending
from .usage import Spent, read_spent


class _Dumpable(Protocol):
    def model_dump(self) -> dict[str, Any]: ...


SdkResponse: TypeAlias = _Dumpable | dict[str, Any]
"""A response of OpenAI's or Anthropic's SDK, or its JSON."""


class Completed(msgspec.Struct, frozen=True):
    text: str
    ending: Ending | None = None
    spent: Spent = Spent()
    from_ollama: bool = False


def as_document(response: object) -> object:
    """The JSON that a vendor's SDK made this response from. Anything else is left as it is."""
    dump = getattr(response, "model_dump", None)
    return dump(mode="json", warnings=False) if callable(dump) else response


def read_completed(reply: Any) -> Completed | None:
    """Read a reply of chat completions, Responses or Messages. None if it is none of these."""
    ending = reply_ending(reply)
    match reply:
        case {"choices": [{"error": error}]} if error and ending != "safety":
            parts, ending = [], "transient"
        case {"choices": [{"message": dict(message)}]}:
            parts = _parts(message.get("content"))
            parts.append({"refusal": message.get("refusal")})
        case {"content": list(content)}:
            parts = _parts(content)
        case {"output": list(items)}:
            parts = [part for item in _parts(items) for part in _parts(item.get("content"))]
        case _ if ending in ("safety", "transient"):
            parts = []
        case _:
            return None
    if any(type(refusal := part.get("refusal")) is str and refusal.strip() for part in parts):
        ending = "safety"
    texts = [part.get("text") for part in parts if part.get("type") in ("text", "output_text")]
    return Completed(
        "".join([text for text in texts if type(text) is str]),
        ending,
        read_spent(reply),
        reply.get("system_fingerprint") == "fp_ollama",
    )


def _parts(content: object) -> list[dict[str, Any]]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [part for part in content if type(part) is dict] if type(content) is list else []
