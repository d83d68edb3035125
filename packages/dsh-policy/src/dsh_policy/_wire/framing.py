"""Turning what a stream yields, bytes or an SDK's objects, into events for the readers."""

import re
import zlib
from collections.abc import Mapping
from typing import Any, Protocol

import msgspec

from dsh_policy._gate import MAX_HELD_BYTES, Gate

from .endings import read_error
from .readers import read_event

READABLE_ENCODINGS = ("identity", "gzip", "deflate")

# What keeping one more chunk costs, so that a flood of tiny or empty ones is capped too.
_CHUNK_OVERHEAD = 64
_JSON_MARK = re.compile(rb'["\\{}]')
_HEARTBEAT = re.compile(rb"ping|keep[-_ ]?alive|heartbeat", re.IGNORECASE)


class Framing(Protocol):
    def read(self, chunk: Any, gate: Gate) -> None: ...
    def finish(self, gate: Gate) -> None: ...


class Objects:
    """Strings, decoded events, or the models of the openai, anthropic and google-genai SDKs."""

    def read(self, chunk: object, gate: Gate) -> None:
        if isinstance(chunk, str):
            gate.weigh(len(chunk) + _CHUNK_OVERHEAD)
            gate.text(chunk)
            gate.may_end_unmarked = True
            return
        if dump := getattr(chunk, "model_dump", None):
            # Compatible servers send values that the SDK's types do not expect.
            chunk = dump(by_alias=True, exclude_none=True, warnings=False)
        gate.weigh(len(repr(chunk)) + _CHUNK_OVERHEAD)
        read_event(chunk, gate)

    def finish(self, gate: Gate) -> None:
        # The openai SDK swallows `[DONE]`, which is the only ending that some servers send.
        gate.end_unmarked()


class _Body:
    """An HTTP body. It is inflated only to be read; the caller gets the bytes as they came."""

    def __init__(self, encoding: str) -> None:
        self._inflater = None if encoding == "identity" else zlib.decompressobj(zlib.MAX_WBITS | 32)
        self._unread = bytearray()

    def read(self, chunk: bytes, gate: Gate) -> None:
        gate.weigh(len(chunk) + _CHUNK_OVERHEAD)
        if self._inflater:
            try:
                chunk = self._inflater.decompress(chunk, MAX_HELD_BYTES)
            except zlib.error:
                return gate.garbled()
            gate.weigh(len(chunk))
            # What follows a first gzip member goes unread, and might hold a safety stop.
            if self._inflater.unused_data:
                gate.stop("unknown-shape")
        return self._take(chunk, gate)

    def _take(self, data: bytes, gate: Gate) -> None:
        self._unread += data


class Document(_Body):
    """A reply that is not streamed, or the array that Gemini streams without `alt=sse`."""

    def __init__(self, encoding: str) -> None:
        super().__init__(encoding)
        self._opener = b""
        self._scanned = self._depth = 0
        self._in_string = False

    def _take(self, data: bytes, gate: Gate) -> None:
        self._unread += data
        self._opener = self._opener or data.lstrip()[:1]
        if self._opener == b"[":
            self._read_elements(gate)
        elif self._opener in (b"", b"{"):
            # No text can show before the end, so the wait for the first text does not apply.
            gate.reasoning()
        else:
            gate.garbled()

    def _read_elements(self, gate: Gate) -> None:
        while mark := _JSON_MARK.search(self._unread, self._scanned):
            sign, self._scanned = mark[0], mark.end()
            if sign == b"\\":
                self._scanned += 1
            elif sign == b'"':
                self._in_string = not self._in_string
            elif not self._in_string:
                self._depth += 1 if sign == b"{" else -1
                if not self._depth:
                    _read_json(self._unread[: self._scanned].lstrip(b"[, \t\r\n"), gate)
                    del self._unread[: self._scanned]
                    self._scanned = 0
        self._scanned = max(self._scanned, len(self._unread))

    def finish(self, gate: Gate) -> None:
        if self._opener != b"[":
            _read_json(self._unread, gate)
        elif self._unread.strip() != b"]":
            gate.stop("incomplete")


class Failure(_Body):
    """The body of an HTTP error, which may or may not be a safety stop."""

    def __init__(self, encoding: str, status: int) -> None:
        super().__init__(encoding)
        self._status = status

    def finish(self, gate: Gate) -> None:
        read_error(bytes(self._unread), gate, self._status)


class EventStream(_Body):
    """Server-sent events."""

    def __init__(self, encoding: str) -> None:
        super().__init__(encoding)
        self._data: list[bytes] = []
        self._name = b""
        self._after_return = False

    def _take(self, data: bytes, gate: Gate) -> None:
        if not data:
            return
        rest = data.removeprefix(b"\n") if self._after_return else data
        self._after_return = data.endswith(b"\r")
        for piece in rest.splitlines(keepends=True):
            if piece.endswith((b"\n", b"\r")):
                self._end_line(piece, gate)
            else:
                self._unread += piece

    def finish(self, gate: Gate) -> None:
        self._end_line(b"", gate)
        self._end_event(gate)

    def _end_line(self, line: bytes, gate: Gate) -> None:
        if self._unread:
            line = bytes(self._unread) + line
            self._unread.clear()
        line = line.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n")
        field, _, value = line.partition(b":")
        if not line:
            self._end_event(gate)
        elif field == b"data":
            self._data.append(value)
        elif field == b"event":
            self._name = value.strip()
        elif field not in (b"", b"id", b"retry"):
            # Some servers write a bare JSON error into the stream.
            _read_json(line, gate)
            gate.stop("unknown-shape")

    def _end_event(self, gate: Gate) -> None:
        data = b"\n".join(self._data).strip()
        if self._name == b"error":
            read_error(data, gate)
        elif data == b"[DONE]":
            # Other dialects have an ending of their own, whatever a gateway appends.
            if gate.may_end_unmarked:
                gate.complete()
        elif data and (data[:1] == b"{" or not _HEARTBEAT.fullmatch(self._name or data)):
            _read_json(data, gate, self._name)
        self._data, self._name = [], b""


def _read_json(data: bytes | bytearray, gate: Gate, name: bytes = b"") -> None:
    try:
        event = msgspec.json.decode(data)
    except (ValueError, msgspec.DecodeError, RecursionError):
        gate.garbled()
    else:
        read_event(event, gate, name)


def framing_for(status: int, headers: Mapping[str, str]) -> Framing:
    encoding = headers.get("content-encoding", "").strip().lower() or "identity"
    if status != 200:
        return Failure(encoding, status)
    is_json = "application/json" in headers.get("content-type", "").lower()
    return Document(encoding) if is_json else EventStream(encoding)
