"""One bounded POST: a deadline for the whole exchange, a cap on the reply, no retry or redirect.

This module imports no HTTP library. `pooled` and `injected` implement its senders.
"""

import time
import zlib
from collections.abc import Mapping
from typing import Literal, Protocol, TypeAlias

import msgspec

from dsh_support.credentials import Key

MAX_REPLY_BYTES = 32 * 2**20
KEEPALIVE_S = 30.0

Fault: TypeAlias = Literal[
    "timeout", "unreachable", "bad-proxy", "untrusted", "broken", "oversized", "garbled"
]


class TransportError(Exception):
    """No whole reply arrived."""

    def __init__(self, fault: Fault, detail: str) -> None:
        super().__init__(fault, detail)
        self.fault = fault
        self.detail = detail
        self.was_sent = fault not in ("unreachable", "bad-proxy", "untrusted")
        """False only if the request cannot have reached the server."""

    def __str__(self) -> str:
        return self.detail


class Post(msgspec.Struct, frozen=True):
    """A JSON request. A key stays wrapped until its header is written."""

    url: str
    body: bytes
    timeout_s: float
    key: Key | None = None
    key_header: Literal["authorization", "x-api-key"] = "authorization"
    extra_headers: Mapping[str, str | Key] = {}
    """By lower-case name."""

    def headers(self) -> dict[str, str]:
        headers = {
            "content-type": "application/json",
            "accept-encoding": "identity",
            "user-agent": "dsh-sdk",
        }
        for name, value in self.extra_headers.items():
            headers[name] = value if isinstance(value, str) else value.reveal()
        if self.key is not None:
            scheme = "Bearer " if self.key_header == "authorization" else ""
            headers[self.key_header] = scheme + self.key.reveal()
        return headers

    def timed_out(self, *, was_sent: bool = True) -> TransportError:
        lacking = "whole reply" if was_sent else "connection"
        error = TransportError("timeout", f"no {lacking} within {self.timeout_s * 1000:.0f} ms")
        error.was_sent = was_sent
        return error


class Reply(msgspec.Struct, frozen=True):
    status: int
    headers: Mapping[str, str]
    """By lower-case name."""
    body: bytes

    def __repr__(self) -> str:
        # Error reporters print local variables, and a server may echo the key.
        return f"<reply {self.status}, {len(self.body)} bytes>"

    def retry_after_ms(self) -> int | None:
        """The wait that the server asks for, in milliseconds, in seconds or as a date."""
        for header, unit_ms in (("retry-after-ms", 1), ("retry-after", 1000)):
            try:
                return max(0, round(float(self.headers[header]) * unit_ms))
            except (KeyError, ValueError, OverflowError):
                continue
        from email.utils import mktime_tz, parsedate_tz

        try:
            date = parsedate_tz(self.headers.get("retry-after"))
            return None if date is None else max(0, round((mktime_tz(date) - time.time()) * 1000))
        except (ValueError, OverflowError):
            return None


class Sender(Protocol):
    def send(self, post: Post) -> Reply:
        """Raises `TransportError`."""

    def close(self) -> None: ...


class AsyncSender(Protocol):
    async def send(self, post: Post) -> Reply:
        """Raises `TransportError`."""

    async def aclose(self) -> None: ...


class Body:
    """Collects a reply's raw bytes, and refuses to hold more than the cap, inflated or not."""

    __slots__ = ("_chunks", "_size")

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self._size = 0

    def add(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self._size += len(chunk)
        if self._size > MAX_REPLY_BYTES:
            raise _oversized()

    def reply(self, status: int, headers: Mapping[str, str]) -> Reply:
        data = b"".join(self._chunks)
        if headers.get("content-encoding", "identity").lower() in ("identity", ""):
            return Reply(status, headers, data)
        # We ask for no compression, yet some gateways compress anyway.
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
        try:
            data = inflater.decompress(data, MAX_REPLY_BYTES + 1)
        except zlib.error as error:
            raise TransportError("garbled", "the reply is neither plain, gzip nor zlib") from error
        if len(data) > MAX_REPLY_BYTES:
            raise _oversized()
        if not inflater.eof:
            raise TransportError("broken", "the compressed reply was cut off")
        return Reply(status, headers, data)


def _oversized() -> TransportError:
    return TransportError("oversized", f"the reply is larger than {MAX_REPLY_BYTES >> 20} MiB")
