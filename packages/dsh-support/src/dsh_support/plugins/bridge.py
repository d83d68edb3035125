"""The Python end of `js/relay.mjs`.

Each exchange has a loopback connection of its own. The relay sends the launch's token, the name of
a handler and then its messages, each on one line of JSON. What the handler returns is the last
message back, and a failure is `{"fault": ...}`. Hanging up cancels the handler.
"""

import asyncio
import logging
import secrets
import socket
import threading
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Self, TypeAlias, TypeVar

import msgspec

from dsh_support.loopback import Token, listen

MAX_LINE_BYTES = 256 * 2**20
_CLOSING_S = 10
_PULSE_S = 2
_TOKEN_WAIT_S = 60

T = TypeVar("T")

_log = logging.getLogger("dsh_support")


class MessageError(Exception):
    """The relay sent something that a handler cannot read. It is told this message."""


class Channel:
    """One exchange with the relay."""

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self.lines: asyncio.Queue[bytes] = asyncio.Queue()
        self._writer = writer

    async def receive(self, kind: type[T]) -> T:
        """Cancelling this loses no message. Raises `MessageError`."""
        try:
            return msgspec.json.decode(await self.lines.get(), type=kind)
        except (msgspec.DecodeError, RecursionError) as error:
            raise MessageError(f"the message cannot be read: {error}") from None

    def send(self, message: object) -> None:
        self._writer.write(msgspec.json.encode(message) + b"\n")


Handler: TypeAlias = Callable[[Channel], Awaitable[object]]


class Bridge:
    """Serves the handlers from a thread of its own, within a `with` block.

    `close` is awaited at the end, on the loop that ran the handlers.
    """

    def __init__(
        self, handlers: Mapping[str, Handler], close: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        self._handlers = handlers
        self._close = close
        self._token = Token().value
        self._exchanges: set[asyncio.Task[None]] = set()
        self._stopping: Future[None] = Future()

    def __enter__(self) -> Self:
        listener = listen("127.0.0.1", 0)
        self.address = {"port": listener.getsockname()[1], "token": self._token}
        self._thread = threading.Thread(
            target=asyncio.run, args=(self._serve(listener),), name="dsh-bridge", daemon=True
        )
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set_result(None)
        # A handler that blocks the loop must not keep this process alive after the harness.
        self._thread.join(_CLOSING_S)

    async def _serve(self, listener: socket.socket) -> None:
        server = await asyncio.start_server(
            self._accept, sock=listener, limit=MAX_LINE_BYTES, backlog=2048
        )
        await asyncio.wrap_future(self._stopping)
        server.close()
        for exchange in self._exchanges:
            exchange.cancel()
        await asyncio.gather(*self._exchanges, return_exceptions=True)
        if self._close:
            await self._close()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        exchange = asyncio.create_task(self._exchange(reader, writer))
        self._exchanges.add(exchange)
        exchange.add_done_callback(self._exchanges.discard)
        exchange.add_done_callback(lambda _: writer.close())

    async def _exchange(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        expected = msgspec.json.encode(self._token) + b"\n"
        try:
            given = await asyncio.wait_for(reader.readexactly(len(expected)), _TOKEN_WAIT_S)
        except (OSError, EOFError):
            return
        if not secrets.compare_digest(given, expected):
            return
        channel = Channel(writer)
        async with asyncio.TaskGroup() as tasks:
            work = tasks.create_task(self._handle(channel))
            pulse = tasks.create_task(_pulse(writer))
            # Until the relay hangs up, since closing with unread input could lose our last message.
            with suppress(OSError, ValueError):
                while (line := await reader.readline()).endswith(b"\n"):
                    channel.lines.put_nowait(line)
            work.cancel()
            pulse.cancel()

    async def _handle(self, channel: Channel) -> None:
        try:
            if (name := await channel.receive(str)) not in self._handlers:
                raise MessageError(f"there is no {name!r} here; install the plugin again")
            channel.send(await self._handlers[name](channel))
        except MessageError as error:
            channel.send({"fault": str(error)})
        except Exception as error:
            _log.exception("The Python side of a plugin failed")
            channel.send({"fault": f"Python raised {type(error).__name__}"})


async def _pulse(writer: asyncio.StreamWriter) -> None:
    """Empty lines, by which the relay tells a slow model from a Python that has frozen."""
    while True:
        await asyncio.sleep(_PULSE_S)
        writer.write(b"\n")
