"""An async network backend for httpcore on asyncio's own streams.

httpcore's goes through anyio, whose cancel scopes and checkpoints cost more than the rest of a
call. The caller sets the deadline.
"""

# ruff: noqa: ASYNC109 - the timeout parameters are httpcore's

import asyncio
import selectors
import ssl
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import httpcore

_BUFFER_BYTES = 2**20
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class AsyncioBackend(httpcore.AsyncNetworkBackend):
    connecting = False
    """From the start of a connection until its first bytes of HTTP leave."""

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[httpcore.SOCKET_OPTION] | None = None,
    ) -> httpcore.AsyncNetworkStream:
        self.connecting = True
        try:
            opened = await asyncio.open_connection(
                host, port, limit=_BUFFER_BYTES, happy_eyeballs_delay=0.25
            )
        except OSError as error:
            raise httpcore.ConnectError(str(error)) from error
        return _AsyncStream(*opened, self)


class _AsyncStream(httpcore.AsyncNetworkStream):
    """Holds writes until the next read, so that a request's head and body leave together."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, backend: AsyncioBackend
    ) -> None:
        self._backend = backend
        self._reader = reader
        self._writer = writer
        self._unsent: list[bytes] = []

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._unsent.append(buffer)

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._unsent:
            self._backend.connecting = False
            self._writer.write(b"".join(self._unsent))
            self._unsent.clear()
        return await self._reader.read(max_bytes)

    async def aclose(self) -> None:
        self._writer.transport.abort()

    async def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> httpcore.AsyncNetworkStream:
        await self._writer.start_tls(ssl_context, server_hostname=server_hostname)
        return self

    def get_extra_info(self, info: str) -> Any:
        return self._hung_up() if info == "is_readable" else self._writer.get_extra_info(info)

    def _hung_up(self) -> bool:
        if self._writer.is_closing():
            return True
        # The socket is asked, since the loop may not have run since the server closed it.
        return bool(self._selector.select(0))

    @cached_property
    def _selector(self) -> selectors.BaseSelector:
        """Neither kind holds a descriptor of its own, so it needs no closing."""
        selector = _Selector()
        selector.register(self._writer.get_extra_info("socket").fileno(), selectors.EVENT_READ)
        return selector
