"""A scripted judgment server on a real socket."""

import itertools
import re
import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from msgspec.structs import replace

from dsh_judgment._answers.results import Abstain
from dsh_judgment._errors import failure
from dsh_judgment._questions.content import MAX_REQUEST_BYTES
from dsh_judgment._questions.images import AS_BASE64
from dsh_judgment._serving.bodies import MediaTypeError
from dsh_judgment._serving.replies import (
    JSON,
    REQUEST_ID_HEADERS,
    error_reply,
    failure_reply,
    reply_document,
)
from dsh_judgment._serving.requests import PATHS, PROTOCOLS, Received, WireName, read_request
from dsh_judgment_contract import JudgmentError
from dsh_support.closing import Closing
from dsh_support.http import Reply

from ._claims import scripted_claims
from ._script import (
    ANY_IMAGE,
    Ask,
    Breaks,
    Fails,
    RawReply,
    Script,
    Scripted,
    ScriptError,
    Step,
    encode_reply,
)

_ONLY_IN_A_CLIENT = ("quota-exceeded", "unknown-purpose", "unknown-connection", "internal")
# Here the fake is itself the vendor, where `serve` reports the failure of one behind it.
_VENDORS_STATUSES = {"invalid-response": 200, "unauthorized": 401}
_IMAGE_DATA = re.compile(f'[",](?:{AS_BASE64.pattern})[^"]*'.encode())
_TICK_S = 0.01


class FakeServer(Closing):
    """Serves `system-one` and `openai-decisions` on 127.0.0.1 until it is closed.

    Replies name the model that was asked for, and count an input token for every four bytes.

    Args:
        *steps: As for `FakeJudge`, but each must be one that the protocol can express. For any
            other, or one that does not fit the request, the client gets a 500.
        api_key: If it is given, any other key gets a 401.
        port: By default a free one.

    Attributes:
        origin: The server's address, as `http://127.0.0.1:PORT`.
    """

    def __init__(self, *steps: Step, api_key: str | None = None, port: int = 0) -> None:
        self._listener = _Listener(port, Script(steps), api_key)
        self.origin = f"http://127.0.0.1:{self._listener.server_address[1]}"
        threading.Thread(target=self._listener.serve_forever, args=(_TICK_S,), daemon=True).start()

    @property
    def asks(self) -> list[Ask]:
        """Every valid request so far, oldest first, without the health probes."""
        return self._listener.script.asks

    def url(self, protocol: WireName = "system-one") -> str:
        """The whole endpoint, for a connection's `baseUrl`."""
        return self.origin + PATHS[protocol]

    def config(self, protocol: WireName = "system-one", **fields: object) -> dict[str, Any]:
        """Settings for a `Client` of this server, with the ledger off.

        Args:
            protocol: `system-one` or `openai-decisions`.
            **fields: Further settings of the connection, in camelCase as in the file.
        """
        connection = {"protocol": protocol, "baseUrl": self.url(protocol), "model": "fake"}
        connection["images"] = ANY_IMAGE
        return {"connections": {"fake": connection | fields}, "ledger": {"enabled": False}}

    def close(self) -> None:
        """Stop the server.

        Raises:
            ScriptError: For the first mistake in the script. What a step itself raised is
                raised here too.
        """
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
        protocol = PROTOCOLS.get(self.path.partition("?")[0])
        length = self.headers.get("content-length", "")
        if not length.isdecimal() or int(length) > MAX_REQUEST_BYTES:
            message = f"send a content-length of at most {MAX_REQUEST_BYTES}"
            status = 413 if length.isdecimal() else 411
            reply = error_reply("system-one", status, message, None, {"connection": "close"})
            return self._send(reply, None)
        body = self.rfile.read(int(length))
        if protocol is None:
            return self._send(error_reply("system-one", 404, f"post to {list(PROTOCOLS)}"), None)
        try:
            action = self._refusal(protocol) or self._play(protocol, body)
        except Exception as mistake:
            self.server.mistakes.append(mistake)
            action = failure_reply(
                protocol, failure("internal", "dispatch", f"the script failed: {mistake}")
            )
        return self._send(action, protocol) if isinstance(action, Reply) else self._break(action)

    def _refusal(self, protocol: WireName) -> Reply | None:
        host = self.headers.get("host", "").partition(":")[0]
        if host not in ("127.0.0.1", "localhost") or "origin" in self.headers:
            return error_reply(protocol, 403, "only programs on this machine are served")
        key = self.server.api_key
        if key is not None and self.headers.get("authorization") != f"Bearer {key}":
            return error_reply(protocol, 401, "the key is missing or wrong")
        return None

    def _play(self, protocol: WireName, body: bytes) -> Reply | Breaks:
        try:
            headers = {name.lower(): value for name, value in self.headers.items()}
            received = read_request(protocol, headers, body)
        except MediaTypeError as error:
            return error_reply(protocol, 415, str(error))
        except JudgmentError as error:
            return failure_reply(protocol, error)
        ask = Ask(received.state, received.batch.questions)
        delay_s, action = self.server.script.play(ask, probe=received.is_probe())
        self.server.closed.wait(delay_s)
        if isinstance(action, Mapping):
            return _answering(protocol, received, action, body)
        if isinstance(action, Fails):
            return _failing(protocol, action)
        return encode_reply(action) if isinstance(action, RawReply) else action

    def _send(self, reply: Reply, protocol: WireName | None) -> None:
        headers = {"content-length": str(len(reply.body))}
        if protocol is not None:
            headers[REQUEST_ID_HEADERS[protocol]] = f"req_{next(self.server.numbers)}"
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
            self._send(Reply(200, JSON | {"content-length": "10000000"}, b"{"), None)
            while breaks.how == "drip" and not self.server.closed.wait(_TICK_S):
                self.wfile.write(b" ")

    def log_message(self, format: str, *args: Any) -> None:
        """A test's output is not the place for an access log."""


def _answering(
    protocol: WireName, received: Received, answers: Mapping[str, Scripted], body: bytes
) -> Reply:
    claims = scripted_claims(received.batch, answers)
    for name, claim in claims.items():
        if isinstance(claim, Abstain) and (protocol == "system-one" or claim.reason != "refusal"):
            raise ScriptError(
                f"{protocol} cannot abstain from {name!r} with {claim.reason!r}; a server can "
                "only refuse, over openai-decisions, and a FakeJudge can do both"
            )
    # An image's base64 is left out, or one photo would spend a test's quota.
    usage = {"input_tokens": len(_IMAGE_DATA.sub(b"", body)) // 4, "output_tokens": 0}
    return encode_reply(RawReply(reply_document(received, claims, received.model, usage)))


def _failing(protocol: WireName, fails: Fails) -> Reply:
    code, wait_ms = fails.code, fails.retry_after_ms
    if code in _ONLY_IN_A_CLIENT:
        raise ScriptError(f"{code} arises in a client, not on a server; use a FakeJudge")
    error = failure(code, "dispatch", f"a scripted {code}", retry_after_ms=wait_ms)
    reply = failure_reply(protocol, error)
    return replace(reply, status=_VENDORS_STATUSES.get(code, reply.status))
