"""Reading an image, and telling what it is from its first and last bytes. No pixel is decoded."""

import binascii
import os
import re
import struct
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, assert_never
from urllib.parse import unquote

from dsh_judgment._errors import bad_state, failure
from dsh_judgment_contract import Image, MediaType

MAX_IMAGE_BYTES = 24 * 2**20
"""As base64, this fills a request."""
_PART_TYPES = frozenset(
    {"image", "image_url", "input_image", "computer_screenshot", "file", "input_file", "media"}
)
"""The `type` of a part with an image, for OpenAI, Anthropic, LangChain, MCP and the AI SDK."""
_UNTYPED_KEYS = frozenset({"inline_data", "inlineData", "images"})
"""Where Gemini and Ollama, whose parts have no `type`, keep one."""
PART_KEYS = _UNTYPED_KEYS.union(
    ("image_url", "image", "source", "url", "data", "base64", "data_base64", "file", "file_data")
)
"""A record with none of these holds no image."""
AS_BASE64 = re.compile("iVBORw0KGgo|/9j/|UklGR|R0lGOD")
"""How each format begins in base64."""

_SIGNATURES: dict[MediaType, re.Pattern[bytes]] = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n.{4}IHDR.{13}", re.DOTALL),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/webp": re.compile(rb"RIFF.{4}WEBPVP8", re.DOTALL),
    "image/gif": re.compile(rb"GIF8[79]a.{7}", re.DOTALL),
}
_DATA_URL = re.compile(r"data:[^,]{0,100};base64,", re.IGNORECASE)
_AS_TEXT = re.compile(
    rf"(?:(?i:data:image/[^,]{{1,100}};base64,)|(?:{_DATA_URL.pattern})?(?={AS_BASE64.pattern}))"
    r"[\w+/=%\r\n-]*+",
    re.ASCII,
)
_FROM_URL_SAFE = str.maketrans("-_", "+/", " \t\r\n")
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xff]")
_LONGEST_SHOWN_PATH = 260


def image(source: str | os.PathLike[str] | bytes | bytearray | memoryview) -> Image:
    """Read a PNG, JPEG, WebP or GIF, to put anywhere in a state.

    It is read now, and never changed. Its format is told from its first bytes, whatever the file's
    name. No pixel is decoded, so only a server can tell that a picture is damaged in the middle.

    Args:
        source: A file's path, its bytes or a data URL. Nothing is fetched from the network.

    Returns:
        A plain dict: `{"kind": "image", "media_type": "image/png", "data": b"..."}`.

    Raises:
        JudgmentError: It cannot be read, is no such image, is cut off or is larger than 24 MiB.
    """
    if isinstance(source, bytes | bytearray | memoryview):
        return _identified(bytes(source), "the data")
    if not isinstance(source, str | os.PathLike):
        raise bad_state(f"image() takes a path, bytes or a data URL, not {type(source).__name__}")
    name = os.fspath(source)
    if prefix := _DATA_URL.match(name):
        try:
            # Strictly, since skipping a character would shift every byte after it.
            text = unquote(name[prefix.end() :]).translate(_FROM_URL_SAFE)
            return _identified(binascii.a2b_base64(text, strict_mode=True), "the data URL")
        except ValueError:
            raise bad_state("the data URL is not valid base64; it may be cut off") from None
    if name.startswith(("http://", "https://")):
        raise bad_state("image() fetches nothing; download the image, and give its bytes")
    is_content = len(name) > _LONGEST_SHOWN_PATH or AS_BASE64.match(name)
    shown = "the text, which is taken for a path," if is_content else repr(name)
    try:
        with Path(name).expanduser().open("rb") as file:
            data = file.read(MAX_IMAGE_BYTES + 1)
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or "it is no path"
        raise bad_state(f"{shown} cannot be read: {cause}; give an image's path or bytes") from None
    return _identified(data, shown)


def is_image(value: Mapping[Any, Any]) -> bool:
    """JSON has no bytes, so none is mistaken for an image."""
    return isinstance(value.get("data"), bytes) and value.get("kind") == "image"


def checked_image(given: Mapping[str, Any]) -> Image:
    """A copy of an `Image`, which may have been written by hand."""
    found = _identified(given["data"], "an image in the state")
    if given != found:
        raise bad_state(
            f"an image in the state must have the media_type {found['media_type']!r}, as its data "
            "has, and no other key; make it with image()"
        )
    return found


def is_image_as_text(value: object) -> bool:
    """Whether this is an image's data URL, or a vendor's message part with one or with base64."""
    if isinstance(value, str):
        return bool(_DATA_URL.match(value) and _AS_TEXT.fullmatch(value))
    if not isinstance(value, dict):
        return False
    is_typed = isinstance(name := value.get("type"), str) and name in _PART_TYPES
    if not is_typed and _UNTYPED_KEYS.isdisjoint(value):
        return False
    keys = (PART_KEYS if is_typed else _UNTYPED_KEYS).intersection(value)
    texts = (text for key in keys for text in _members(value[key]) if isinstance(text, str))
    return any(map(_AS_TEXT.fullmatch, texts))


def may_be_parts(table: Mapping[str, list[object]]) -> bool:
    """Whether any record of a table, given by its columns, could be such a part."""
    try:
        return not (
            _UNTYPED_KEYS.isdisjoint(table) and _PART_TYPES.isdisjoint(table.get("type", ()))
        )
    except TypeError:  # A record's `type` is a list or a dict.
        return True


def _members(held: object) -> Iterable[object]:
    if isinstance(held, Mapping):
        return held.values()
    return held if isinstance(held, list | tuple) else [held]


def pixels(image: Image) -> tuple[int, int]:
    """The width and height of a PNG or a JPEG."""
    data = image["data"]
    if image["media_type"] == "image/png":
        return struct.unpack_from(">II", data, 16)
    height, width = struct.unpack_from(">HH", data, (_jpeg_frame(data) or 0) + 3)
    return width, height


def _jpeg_frame(data: bytes) -> int | None:
    """Where the picture's own header is, after the metadata and its thumbnail."""
    at = 2
    while (marker := _JPEG_MARKER.search(data, at)) and marker.end() + 7 <= len(data):
        if marker[0][1] in _JPEG_FRAMES:
            return marker.end()
        at = marker.end() + struct.unpack_from(">H", data, marker.end())[0]
    return None


def _is_whole(data: bytes, media_type: MediaType) -> bool:
    """Some decoders fill in what is missing with grey. Cameras put more data after the end."""
    match media_type:
        case "image/png":
            return data.rfind(b"IEND\xaeB`\x82") > 0
        case "image/jpeg":
            return data.rfind(b"\xff\xd9") > (_jpeg_frame(data) or len(data))
        case "image/webp":
            return len(data) >= 8 + int.from_bytes(data[4:8], "little")
        case "image/gif":  # Its pixels may hold these two bytes too.
            return b"\0;" in data[-256:]
    assert_never(media_type)


def _identified(data: bytes, name: str) -> Image:
    media_type = next((kind for kind, start in _SIGNATURES.items() if start.match(data)), None)
    if media_type is None:
        problem = "is not a PNG, JPEG, WebP or GIF image; convert it" if data else "is empty"
        raise bad_state(f"{name} {problem}")
    if len(data) > MAX_IMAGE_BYTES:
        message = f"{name} is larger than {MAX_IMAGE_BYTES >> 20} MiB; send a smaller image"
        raise failure("too-large", "validate-request", message)
    if not _is_whole(data, media_type):
        raise bad_state(f"{name} ends before its picture does; save or download it again")
    return {"kind": "image", "media_type": media_type, "data": data}
