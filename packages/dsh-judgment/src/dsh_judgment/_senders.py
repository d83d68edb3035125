"""Choosing what carries a connection's requests. Each library is imported on first use."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from dsh_support.extras import MissingExtraError, needs
from dsh_support.http import AsyncSender, Post, Reply, Sender

from ._config.schema import Settings
from ._errors import failure

if TYPE_CHECKING:
    import httpx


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
def open_sender(carrier: str, home: Path, injected: "httpx.Client | None") -> Sender:
    if carrier == "local":
        from ._local import LocalSender

        return LocalSender(home)
    if injected is not None:
        from dsh_support.http.injected import InjectedSender

        _refuse_other_kind(injected, "AsyncClient")
        return InjectedSender(injected)
    if carrier == "fast":
        with needs('transport = "fast"', "pycurl>=7.47"):
            from ._fast import CurlSender

        return CurlSender()
    from dsh_support.http.pooled import PooledSender

    return PooledSender()


@_installed()
def open_async_sender(
    carrier: str, home: Path, injected: "httpx.AsyncClient | None"
) -> AsyncSender:
    if carrier == "local":
        return _InThread(open_sender(carrier, home, None))
    if injected is not None:
        from dsh_support.http.injected import AsyncInjectedSender

        _refuse_other_kind(injected, "Client")
        return AsyncInjectedSender(injected)
    if carrier == "fast":
        with needs('transport = "fast"', "pycurl>=7.47"):
            from ._fast import AsyncCurlSender

        return AsyncCurlSender()
    from dsh_support.http.pooled import AsyncPooledSender

    return AsyncPooledSender()


def _refuse_other_kind(injected: object, other_kind: str) -> None:
    """Or a sync client would send a paid request, whose reply async code then fails to await."""
    import httpx

    if isinstance(injected, getattr(httpx, other_kind)):
        message = f"http_client is an httpx.{other_kind}, which only our {other_kind} can use"
        raise failure("not-configured", "resolve", message)


class _InThread:
    def __init__(self, sender: Sender) -> None:
        self._sender = sender

    async def send(self, post: Post) -> Reply:
        import asyncio

        return await asyncio.to_thread(self._sender.send, post)

    async def aclose(self) -> None:
        self._sender.close()
