"""Choosing what carries a connection's requests. Each library is imported on first use."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dsh_judgment._config.schema import Settings
from dsh_judgment._errors import failure
from dsh_support.extras import MissingExtraError, needs
from dsh_support.forks import reset_after_fork
from dsh_support.http import AsyncSender, Post, Reply, Sender

if TYPE_CHECKING:
    import httpx

    from .local import LocalSender


def carrier(settings: Settings) -> str:
    """Connections with the same carrier share a sender."""
    return "local" if settings.protocol == "local" else settings.transport


@contextmanager
def _installed() -> Iterator[None]:
    try:
        yield
    except MissingExtraError as error:
        raise failure("not-configured", "resolve", str(error)) from error


@_installed()
def open_sender(carrier: str, injected: "httpx.Client | None") -> Sender:
    if carrier == "local":
        return _open_local()
    if injected is not None:
        from dsh_support.http.injected import InjectedSender

        _refuse_other_kind(injected, "AsyncClient")
        return InjectedSender(injected)
    if carrier == "fast":
        with needs('transport = "fast"', "pycurl>=7.47"):
            from .fast import CurlSender

        return CurlSender()
    from dsh_support.http.pooled import PooledSender

    return PooledSender()


@_installed()
def open_async_sender(carrier: str, injected: "httpx.AsyncClient | None") -> AsyncSender:
    if carrier == "local":
        return _AsyncLocalSender()
    if injected is not None:
        from dsh_support.http.injected import AsyncInjectedSender

        _refuse_other_kind(injected, "Client")
        return AsyncInjectedSender(injected)
    if carrier == "fast":
        with needs('transport = "fast"', "pycurl>=7.47"):
            from .fast import AsyncCurlSender

        return AsyncCurlSender()
    from dsh_support.http.pooled import AsyncPooledSender

    return AsyncPooledSender()


def _refuse_other_kind(injected: object, other_kind: str) -> None:
    """Or a sync client would send a paid request, whose reply async code then fails to await."""
    import httpx

    if isinstance(injected, getattr(httpx, other_kind)):
        message = f"http_client is an httpx.{other_kind}, which only our {other_kind} can use"
        raise failure("not-configured", "resolve", message)


@_installed()
def _open_local() -> "LocalSender":
    from .local import LocalSender

    return LocalSender()


class _AsyncLocalSender:
    """Keeps all of the local model off the event loop, its slow imports included."""

    def __init__(self) -> None:
        self._sender: LocalSender | None = None
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._opening = threading.Lock()

    async def send(self, post: Post) -> Reply:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        # A thread of its own: in the loop's small pool a call would queue past its deadline, and
        # hold up the program's name lookups.
        thread, abandoned = ThreadPoolExecutor(1, "dsh-judgment"), threading.Event()
        try:
            return await asyncio.wrap_future(thread.submit(self._send, post, abandoned))
        finally:
            abandoned.set()
            thread.shutdown(wait=False)

    async def aclose(self) -> None:
        if self._sender is not None:
            self._sender.close()

    def _send(self, post: Post, abandoned: threading.Event) -> Reply:
        with self._opening:
            self._sender = self._sender or _open_local()
        return self._sender.send(post, abandoned)
