"""httpcore's sync network backend, with one deadline over every read and write.

httpcore times each read alone, so a server that drips bytes could hold a call for ever.
"""

import ssl
import time
from collections.abc import Iterable
from functools import partial
from typing import Any

import httpcore

from dsh_support.drivers import call_within

# Small enough that a server which reads slowly cannot stretch one write far past the deadline.
_WRITE_BYTES = 2**18


class DeadlineBackend(httpcore.SyncBackend):
    deadline = 0.0

    def remaining_s(self, *, connecting: bool = False) -> float:
        remaining_s = self.deadline - time.monotonic()
        if remaining_s <= 0:
            raise httpcore.ConnectTimeout if connecting else httpcore.ReadTimeout
        return remaining_s

    def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[httpcore.SOCKET_OPTION] | None = None,
    ) -> httpcore.NetworkStream:
        # No socket timeout covers looking a name up, or trying its addresses in turn.
        timeout_s = self.remaining_s(connecting=True)
        connect = partial(super().connect_tcp, host, port, timeout_s)
        try:
            return _Stream(call_within(timeout_s, connect), self)
        except TimeoutError as error:
            raise httpcore.ConnectTimeout from error


class _Stream(httpcore.NetworkStream):
    """Holds writes until the next read, so that a request's head and body leave together."""

    def __init__(self, inner: httpcore.NetworkStream, backend: DeadlineBackend) -> None:
        self._inner = inner
        self._backend = backend
        self._unsent: list[bytes] = []

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._unsent.append(buffer)

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._unsent:
            self._flush()
        return self._inner.read(max_bytes, self._backend.remaining_s())

    def _flush(self) -> None:
        data = b"".join(self._unsent)
        self._unsent.clear()
        try:
            for start in range(0, len(data), _WRITE_BYTES):
                self._inner.write(data[start : start + _WRITE_BYTES], self._backend.remaining_s())
        except httpcore.WriteError:
            pass  # A server that stops reading, as for a 413, may still have said why.

    def close(self) -> None:
        self._inner.close()

    def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> httpcore.NetworkStream:
        timeout_s = self._backend.remaining_s(connecting=True)
        secured = self._inner.start_tls(ssl_context, server_hostname, timeout_s)
        return _Stream(secured, self._backend)

    def get_extra_info(self, info: str) -> Any:
        return self._inner.get_extra_info(info)
