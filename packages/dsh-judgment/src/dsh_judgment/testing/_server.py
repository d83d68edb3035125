"""A scripted judgment server on a real socket."""

import itertools
import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

import msgspec

from dsh_judgment._client.core import PROBE, PROBE_STATE
from dsh_judgment._questions.checks import check_questions
from dsh_judgment._questions.content import MAX_REQUEST_BYTES
from dsh_judgment_contract import ErrorCode, JudgmentError
from dsh_support.closing import Closing

from ._script import Ask, Breaks, Fails, RawReply, Script, ScriptError, Step
from ._wire import (
    ANY_IMAGE,
    Spoken,
    answering,
    encode_reply,
    read_ask,
    scripted_claims,
    spell_answers,
)

_PATHS: dict[Spoken, str] = {"system-one": "/v1/systemone", "openai-decisions": "/v1/decisions"}
_PROTOCOLS = {path: protocol for protocol, path in _PATHS.items()}
_REQUEST_ID_HEADERS = {"system-one": "x-typesafe-request-id", "openai-decisions": "x-request-id"}
_STATUSES: dict[ErrorCode, int] = {
    "invalid-response": 200,
    "invalid-request": 400,
    "unauthorized": 401,
    "payment-required": 402,
    "not-configured": 404,
    "too-large": 413,
    "rate-limited": 429,
    "unavailable": 503,
    "timeout": 504,
}
_TICK_S = 0.01


class FakeServer(Closing):
    """Serves `system-one` and `openai-decisions` on 127.0.0.1 until it is closed.

    It takes the same steps as `FakeJudge`. With `api_key`, any other key gets a 401. If a step
    fails or does not fit a request, the client gets a 500 and `close` raises the cause.
    """

    def __init__(self, *steps: Step, api_key: str | None = None, port: int = 0) -> None:
        self._listener = _Listener(port, Script(steps), api_key)
        self.origin = f"http://127.0.0.1:{self._listener.server_address[1]}"
        threading.Thread(target=self._listener.serve_forever, args=(_TICK_S,), daemon=True).start()

    @property
    def asks(self) -> list[Ask]:
        """Every valid request so far, oldest first, without the health probes."""
        return self._listener.script.asks

    def url(self, protocol: Spoken = "system-one") -> str:
        """The whole endpoint, for a connection's `baseUrl`."""
        return self.origin + _PATHS[protocol]

    def config(self, protocol: Spoken = "system-one", **fields: object) -> dict[str, Any]:
        """Settings for a `Client`, with the ledger off. `fields` are spelled as in the file."""
        connection = {"protocol": protocol, "baseUrl": self.url(protocol), "model": "fake"}
        connection["images"] = ANY_IMAGE
        return {"connections": {"fake": connection | fields}, "ledger": {"enabled": False}}

    def close(self) -> None:
        self._listener.close()
        if mistakes := self._listener.mistakes:
            self._listener.mistakes = []
            raise mistakes[0]


class _Listener(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, port: int, script: Script, api_key: str | None) -> None:
        super().__init__(("127.0.0.1", port), _Exchange)
        self.script = script
        self.api_key = api_key
        self.mistakes: list[Exception] = []
        self.numbers = itertools.count(1)
        self.closed = threading.Event()
        self.connections: set[socket.socket] = set()

    def finish_request(self, request: Any, client_address: Any) -> None:
        self.connections.add(request)
        try:
            with suppress(OSError):  # A client that gives up is what many tests are about.
                super().finish_request(request, client_address)
        finally:
            self.connections.discard(request)

    def close(self) -> None:
        self.closed.set()
        self.shutdown()
        self.server_close()
        for connection in self.connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Listener

    def do_POST(self) -> None:
        length = self.headers.get("content-length", "")
        if not length.isdecimal() or int(length) > MAX_REQUEST_BYTES:
            message = f"send a content-length of at most {MAX_REQUEST_BYTES}"
            status = 413 if length.isdecimal() else 411
            return self._send(_error(None, status, message, {"connection": "close"}), None)
        body = self.rfile.read(int(length))
        protocol = _PROTOCOLS.get(self.path.partition("?")[0])
        if protocol is None:
            return self._send(_error(None, 404, f"post to one of {list(_PROTOCOLS)}"), None)
        try:
            move = self._refusal(protocol) or self._play(protocol, body)
            if isinstance(move, RawReply):
                return self._send(move, protocol)
        except ConnectionError:
            raise
        except Exception as mistake:
            self.server.mistakes.append(mistake)
            message = f"the script failed: {mistake}"
            return self._send(_error(protocol, 500, message, {"x-should-retry": "false"}), protocol)
        return self._break(move)

    def _refusal(self, protocol: Spoken) -> RawReply | None:
        host = self.headers.get("host", "").partition(":")[0]
        if host not in ("127.0.0.1", "localhost") or "origin" in self.headers:
            return _error(protocol, 403, "only programs on this machine are served")
        if self.headers.get_content_type() != "application/json":
            return _error(protocol, 415, "send the body with content-type: application/json")
        key = self.server.api_key
        if key is not None and self.headers.get("authorization") != f"Bearer {key}":
            return _error(protocol, 401, "the key is missing or wrong")
        return None

    def _play(self, protocol: Spoken, body: bytes) -> RawReply | Breaks:
        try:
            request = msgspec.json.decode(body)
            model, ask = request["model"], read_ask(protocol, request)
            check_questions(ask.questions)
        except JudgmentError as error:
            return _error(protocol, 400, str(error))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            return _error(protocol, 400, f"this is no {protocol} request: {error!r}")
        delay_s, move = self.server.script.play(ask, probe=ask == Ask(PROBE_STATE, PROBE))
        self.server.closed.wait(delay_s)
        if isinstance(move, Mapping):
            return answering(model, spell_answers(protocol, scripted_claims(ask, move)), body)
        return _failing(protocol, move) if isinstance(move, Fails) else move

    def _send(self, raw: RawReply, protocol: Spoken | None) -> None:
        reply = encode_reply(raw)
        headers = {"content-length": str(len(reply.body))}
        if protocol is not None:
            headers[_REQUEST_ID_HEADERS[protocol]] = f"req_{next(self.server.numbers)}"
        self.send_response_only(reply.status)
        for name, value in {**headers, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    def _break(self, breaks: Breaks) -> None:
        self.close_connection = True
        if breaks.how == "hang":
            self.rfile.read(1)  # Returns when either side closes the connection.
        elif breaks.how != "disconnect":
            self._send(RawReply("{", headers={"content-length": "10000000"}), None)
            while breaks.how == "drip" and not self.server.closed.wait(_TICK_S):
                self.wfile.write(b" ")

    def log_message(self, format: str, *args: Any) -> None:
        """A test's output is not the place for an access log."""


def _failing(protocol: Spoken, fails: Fails) -> RawReply:
    if fails.code not in _STATUSES:
        raise ScriptError(f"{fails.code} arises in a client, not on a server; use a FakeJudge")
    headers = {} if fails.retry_after_ms is None else {"retry-after-ms": str(fails.retry_after_ms)}
    return _error(protocol, _STATUSES[fails.code], f"a scripted {fails.code}", headers)


def _error(
    protocol: Spoken | None, status: int, message: str, headers: Mapping[str, str] | None = None
) -> RawReply:
    body: object = {"detail": {"message": message}}
    if protocol == "openai-decisions":
        body = {"error": {"message": message, "type": "fake_error", "param": None, "code": None}}
    return RawReply(body, status=status, headers=headers or {})
