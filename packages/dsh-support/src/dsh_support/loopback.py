"""Serving an ASGI app to this machine's user alone, and not to the sites that they visit.

Wrap every app in `local_only`. Add `json_writes` unless it is a proxy, and put whatever can set a
key or a URL, or spend tokens with a stored key, behind a `Token`. Only `Server` needs an extra.
"""

import errno
import os
import secrets
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, MutableMapping, Sequence
from contextlib import suppress
from typing import Any, Self, TypeAlias, TypeVar
from urllib.parse import urlsplit

import msgspec

from .credentials import is_loopback
from .extras import needs

T = TypeVar("T")
Scope: TypeAlias = MutableMapping[str, Any]
Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]
App: TypeAlias = Callable[[Scope, Receive, Send], Awaitable[None]]

MAX_BODY_BYTES = 64 * 2**10
# Longer than clients and load balancers keep an idle connection. If we closed it first, a request
# that was just being sent on it would be lost.
_KEEP_ALIVE_S = 75


def header(scope: Scope, name: bytes) -> str:
    """A request header by its lower-case name, or an empty string. Repeats are joined."""
    return ",".join([value.decode("latin-1") for key, value in scope["headers"] if key == name])


async def refuse(send: Send, status: int, error: str) -> None:
    """Answer with `{"error": ...}`."""
    body = msgspec.json.encode({"error": error})
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def local_only(app: App, reply_headers: Sequence[tuple[bytes, bytes]] = ()) -> App:
    """Refuse a foreign `Host` or `Origin`, and drop any CORS grant. Bodies stream untouched."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_without_cors(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [
                    (name, value)
                    for name, value in (*message.get("headers", ()), *reply_headers)
                    if not name.lower().startswith(b"access-control-")
                ]
            await send(message)

        if scope["type"] == "lifespan":
            await app(scope, receive, send)
        elif scope["type"] != "http":
            await send({"type": "websocket.close"})
        elif not _names_loopback(header(scope, b"host")):
            await refuse(send, 403, "the Host header must be 127.0.0.1 or localhost")
        elif _from_another_site(scope):
            await refuse(send, 403, "requests from another origin are refused")
        else:
            await app(scope, receive, send_without_cors)

    return guard


def _names_loopback(host: str) -> bool:
    # The port is free to differ from ours, so that `ssh -L` works.
    try:
        parts = urlsplit(f"//{host}")
        return parts.netloc == host and "@" not in host and is_loopback(parts.hostname or "")
    except ValueError:
        return False


def _from_another_site(scope: Scope) -> bool:
    if origin := header(scope, b"origin"):
        return origin.lower() != f"http://{header(scope, b'host').lower()}"
    # An image or a script tag sends no Origin. Following a link to a page is harmless.
    foreign = header(scope, b"sec-fetch-site") in ("cross-site", "same-site")
    return foreign and not (
        scope["method"] == "GET" and header(scope, b"sec-fetch-dest") == "document"
    )


class BodyTooLargeError(Exception):
    """A request's body is longer than its limit. The rest of it has not been read."""


async def whole_body(scope: Scope, receive: Receive, max_bytes: int) -> bytes | None:
    """The request's body, or None if the client left. Raises `BodyTooLargeError`."""
    declared = header(scope, b"content-length")
    too_large = declared.isdecimal() and int(declared) > max_bytes
    body = bytearray()
    while not too_large:
        message = await receive()
        if message["type"] != "http.request":
            return None
        body += message.get("body", b"")
        too_large = len(body) > max_bytes
        if not too_large and not message.get("more_body"):
            return bytes(body)
    raise BodyTooLargeError(f"the body is larger than {max_bytes:,} bytes")


async def read_body(scope: Scope, receive: Receive, send: Send, max_bytes: int) -> bytes | None:
    """As `whole_body`, but a body that is too large is answered with a 413, and gives None."""
    try:
        return await whole_body(scope, receive, max_bytes)
    except BodyTooLargeError as error:
        await refuse(send, 413, str(error))
        return None


async def lifespan(receive: Receive, send: Send, close: Callable[[], Awaitable[None]]) -> None:
    """Answer a lifespan scope, so that `close` runs on the loop that owns the connections."""
    await receive()
    await send({"type": "lifespan.startup.complete"})
    await receive()
    await close()
    await send({"type": "lifespan.shutdown.complete"})


async def until_hang_up(receive: Receive, work: Coroutine[Any, Any, T]) -> T | None:
    """Cancel `work` if the caller leaves, which is all that `receive` can say after the body."""
    import asyncio

    async with asyncio.TaskGroup() as tasks:
        working, hang_up = tasks.create_task(work), asyncio.ensure_future(receive())
        hang_up.add_done_callback(lambda _: working.cancel())
        working.add_done_callback(lambda _: hang_up.cancel())
    return None if working.cancelled() else working.result()


def json_writes(app: App, max_bytes: int = MAX_BODY_BYTES) -> App:
    """Bound every body, and take one only as JSON, which no other site's form can send."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        if (body := await read_body(scope, receive, send, max_bytes)) is None:
            return None
        media_type = header(scope, b"content-type").partition(";")[0].strip().lower()
        if (body or scope["method"] == "POST") and media_type != "application/json":
            return await refuse(send, 415, "send the body with content-type: application/json")
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return await app(scope, replay, send)

    return guard


class Token:
    """A secret made for one launch, which clients send as `Authorization: Bearer ...`."""

    MISSING = (
        "this needs the token that the server printed when it started: open that link, or send "
        "the header 'Authorization: Bearer TOKEN'"
    )

    def __init__(self, value: str | None = None) -> None:
        self.value = value or secrets.token_urlsafe(24)

    def link(self, url: str) -> str:
        """The address that hands a page this token. A fragment reaches no server and no log."""
        return f"{url}/#token={self.value}"

    def admits(self, scope: Scope) -> bool:
        scheme, _, given = header(scope, b"authorization").partition(" ")
        matches = secrets.compare_digest(given.strip().encode(), self.value.encode())
        return scheme.lower() == "bearer" and matches

    def required(self, app: App) -> App:
        """The app, behind a 401 for any request without this token."""

        async def guard(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "lifespan" or self.admits(scope):
                await app(scope, receive, send)
            else:
                await refuse(send, 401, self.MISSING)

        return guard


class PortError(OSError):
    """The port cannot be listened on. The message says why, and what to do."""


class Server:
    """An app on 127.0.0.1, or on `host`. The port is taken at once, and 0 picks a free one.

    `run()` serves in the foreground until Ctrl-C. `start()` and `close()`, or a `with` block,
    serve from a background thread. Requests in flight get `drain_s` to finish, or with None as
    long as they need.
    """

    def __init__(
        self, app: App, port: int = 0, *, host: str = "127.0.0.1", drain_s: int | None = 2
    ) -> None:
        with needs("Serving HTTP", "uvicorn"):
            import uvicorn

        self._socket = listen(host, port)
        self.port: int = self._socket.getsockname()[1]
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.port}"
        config = uvicorn.Config(
            app,
            interface="asgi3",
            ws="none",
            log_config=None,  # The host program's logging is not ours to configure.
            access_log=False,
            proxy_headers=False,
            # A proxy passes on its upstream's headers, and must not double these two.
            server_header=False,
            date_header=False,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=drain_s,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self.run, name="dsh-loopback", daemon=True)

    def run(self) -> None:
        with self._socket, suppress(KeyboardInterrupt):
            self._server.run([self._socket])

    def start(self) -> Self:
        """Return once requests are being answered."""
        self._thread.start()
        while not self._server.started:
            if not self._thread.is_alive():
                raise RuntimeError(f"the app on {self.url} failed to start; see the log")
            time.sleep(0.005)
        return self

    def close(self) -> None:
        self._server.should_exit = True
        if self._thread.is_alive():
            self._thread.join()
        self._socket.close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()


def listen(host: str, port: int) -> socket.socket:
    """Raises `PortError`."""
    if not 0 <= port <= 65535:
        raise PortError(f"{port} is not a port; choose one from 1 to 65535, or 0 for any")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRNOTAVAIL or (error.errno or 0) < 0:
            raise PortError(f"{host} is not an address of this machine; choose another") from None
        if error.errno == errno.EADDRINUSE:
            cause = "is already in use; stop the program that has it, or"
        else:
            cause = f"cannot be used ({os.strerror(error.errno or 0)});"
        raise PortError(f"port {port} on {host} {cause} choose another port") from None
    # asyncio sets this only on sockets of its own making. Without it small writes wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
