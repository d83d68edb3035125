"""Reading an image, and telling what it is from its own first bytes. No pixel is decoded."""

import binascii
import os
import re
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dsh_judgment._errors import bad_request, failure
from dsh_judgment_contract import Image, JudgmentError, MediaType

MAX_IMAGE_BYTES = 24 * 2**20
"""As base64, this fills a request."""
PART_TYPES = ("image_url", "input_image", "image")
"""The `type` of an image in the messages of OpenAI, Anthropic, LangChain and MCP."""
AS_BASE64 = re.compile("iVBORw0KGgo|/9j/|UklGR|R0lGOD")
"""How each format begins in base64."""

_SIGNATURES: dict[MediaType, re.Pattern[bytes]] = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n.{4}IHDR.{13}", re.DOTALL),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/webp": re.compile(rb"RIFF.{4}WEBPVP8", re.DOTALL),
    "image/gif": re.compile(rb"GIF8[79]a.{7}", re.DOTALL),
}
_DATA_URL = re.compile(r"data:image/[^,]{1,100};base64,", re.IGNORECASE)
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xff]")
_LONGEST_SHOWN_PATH = 260


def image(source: str | os.PathLike[str] | bytes | bytearray | memoryview) -> Image:
    """A PNG, JPEG, WebP or GIF to put anywhere in a state: a file, its bytes or a data URL.

    It is read now, and never changed. Raises `JudgmentError` if it cannot be read or is no image.
    """
    if isinstance(source, bytes | bytearray | memoryview):
        return _identified(bytes(source), "the data")
    if not isinstance(source, str | os.PathLike):
        raise _refused(f"image() takes a path, bytes or a data URL, not {type(source).__name__}")
    name = os.fspath(source)
    if prefix := _DATA_URL.match(name):
        try:
            return _identified(binascii.a2b_base64(name[prefix.end() :]), "the data URL")
        except ValueError:
            raise _refused("the data URL is not valid base64; it may be cut off") from None
    if name.startswith(("http://", "https://")):
        raise _refused("image() fetches nothing; download the image, and give its bytes")
    is_content = len(name) > _LONGEST_SHOWN_PATH or AS_BASE64.match(name)
    shown = "the text, which is taken for a path," if is_content else repr(name)
    try:
        with Path(name).expanduser().open("rb") as file:
            data = file.read(MAX_IMAGE_BYTES + 1)
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or "it is no path"
        raise _refused(f"{shown} cannot be read: {cause}; give an image's path or bytes") from None
    return _identified(data, shown)


def is_image(value: Mapping[Any, Any]) -> bool:
    """JSON has no bytes, so none is mistaken for an image."""
    return isinstance(value.get("data"), bytes) and value.get("kind") == "image"


def checked_image(given: Mapping[str, Any]) -> Image:
    """A copy of an `Image`, which may have been written by hand."""
    found = _identified(given["data"], "an image in the state")
    if given != found:
        raise _refused(
            f"an image in the state must have the media_type {found['media_type']!r}, as its data "
            "has, and no other key; make it with image()"
        )
    return found


def is_image_as_text(value: object) -> bool:
    """Whether this is a data URL, or a vendor's message part with one or with bare base64."""
    if isinstance(value, str):
        return _DATA_URL.match(value) is not None
    if not isinstance(value, dict) or value.get("type") not in PART_TYPES:
        return False
    inner = [part.values() if isinstance(part, Mapping) else [part] for part in value.values()]
    texts = [text for part in inner for text in part if isinstance(text, str)]
    return any(_DATA_URL.match(text) or AS_BASE64.match(text) for text in texts)


def pixels(image: Image) -> tuple[int, int]:
    """The width and height of a PNG or a JPEG."""
    data = image["data"]
    if image["media_type"] == "image/png":
        return struct.unpack_from(">II", data, 16)
    at = 2
    while (marker := _JPEG_MARKER.search(data, at)) and marker.end() + 7 <= len(data):
        length, _, height, width = struct.unpack_from(">HBHH", data, marker.end())
        if marker[0][1] in _JPEG_FRAMES:
            return width, height
        at = marker.end() + length
    raise _refused("a JPEG image ends before its picture begins; save or download it again")


def _identified(data: bytes, name: str) -> Image:
    media_type = next((kind for kind, start in _SIGNATURES.items() if start.match(data)), None)
    if media_type is None:
        problem = "is not a PNG, JPEG, WebP or GIF image; convert it" if data else "is empty"
        raise _refused(f"{name} {problem}")
    if len(data) > MAX_IMAGE_BYTES:
        message = f"{name} is larger than {MAX_IMAGE_BYTES >> 20} MiB; send a smaller image"
        raise failure("too-large", "validate-request", message)
    found: Image = {"kind": "image", "media_type": media_type, "data": data}
    if media_type == "image/jpeg":
        pixels(found)  # Three bytes of signature prove little.
    return found


def _refused(detail: str) -> JudgmentError:
    return bad_request("state-serializable", None, detail)
