"""A request's body as JSON, in each of the forms that the vendors' clients send."""

import sys
import zlib
from collections.abc import Mapping
from email import message_from_bytes
from importlib import import_module
from io import BytesIO
from typing import Any

from dsh_judgment._config.formats import parse_json
from dsh_judgment._questions.content import MAX_REQUEST_BYTES, too_large
from dsh_support.extras import MissingExtraError, needs
from dsh_support.files import decode_text

# TypeSafe's client compresses with zstd by default wherever it can import that.
_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_CODECS = {"gzip": "gzip", "zstd": _ZSTD}
_MAX_PARTS = 1000


class MediaTypeError(Exception):
    """The body is in a form that is not served."""


def read_document(headers: Mapping[str, str], body: bytes) -> tuple[Any, dict[str, bytes]]:
    """The JSON, and any files that came with it. Raises `ValueError` if it is malformed."""
    content_type, files = headers.get("content-type", ""), {}
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type not in ("application/json", "multipart/form-data"):
        raise MediaTypeError("send the body with content-type: application/json")
    if (encoding := headers.get("content-encoding", "identity").lower()) != "identity":
        body = _decompressed(body, encoding)
    if media_type == "multipart/form-data":
        files = _parts(content_type, body)
        if "request" not in files:
            raise ValueError("a multipart body needs its JSON in a part named 'request'")
        body = files.pop("request")
    try:
        return parse_json(decode_text(body)), files
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _decompressed(body: bytes, encoding: str) -> bytes:
    if encoding not in _CODECS:
        raise MediaTypeError("send the body uncompressed, or with content-encoding gzip or zstd")
    try:
        with needs("This server, to read zstd,", "backports.zstd"):
            codec = import_module(_CODECS[encoding])
    except MissingExtraError as error:
        raise MediaTypeError(str(error)) from None
    try:
        with codec.open(BytesIO(body)) as stream:
            plain: bytes = stream.read(MAX_REQUEST_BYTES + 1)
    except (OSError, EOFError, getattr(codec, "ZstdError", zlib.error)):
        raise ValueError(f"it is not whole {encoding} data") from None
    if len(plain) > MAX_REQUEST_BYTES:
        raise too_large()
    return plain


def _parts(content_type: str, body: bytes) -> dict[str, bytes]:
    # Parsing holds up every other caller, and a body full of tiny parts would take a minute.
    # Each part, however deeply nested, ends at a line that starts with two hyphens.
    if body.count(b"\n--") + body.count(b"\r--") > _MAX_PARTS:
        raise too_large(f"the body has more than {_MAX_PARTS:,} parts; send fewer images")
    form = message_from_bytes(f"content-type: {content_type}\r\n\r\n".encode() + body)
    return {
        str(part.get_param("name", header="content-disposition")): data
        for part in form.walk()
        if isinstance(data := part.get_payload(decode=True), bytes)
    }
