"""Choosing what carries a connection's requests. Each library is imported on first use."""

from typing import TYPE_CHECKING

from dsh_judgment._config.schema import Transport
from dsh_judgment._errors import failure
from dsh_support.extras import needs
from dsh_support.http import AsyncSender, Sender

if TYPE_CHECKING:
    import httpx


def open_sender(transport: Transport, injected: "httpx.Client | None") -> Sender:
    if injected is not None:
        from dsh_support.http.injected import InjectedSender

        _refuse_other_kind(injected, "AsyncClient")
        return InjectedSender(injected)
    if transport == "fast":
        with needs('transport = "fast"', "pycurl>=7.47"):
            from .fast import CurlSender

        return CurlSender()
    from dsh_support.http.pooled import PooledSender

    return PooledSender()


def open_async_sender(transport: Transport, injected: "httpx.AsyncClient | None") -> AsyncSender:
    if injected is not None:
        from dsh_support.http.injected import AsyncInjectedSender

        _refuse_other_kind(injected, "Client")
        return AsyncInjectedSender(injected)
    if transport == "fast":
        with needs('transport = "fast"', "pycurl>=7.47"):
            from .fast import AsyncCurlSender

        return AsyncCurlSender()
    from dsh_support.http.pooled import AsyncPooledSender

    return AsyncPooledSender()


def _refuse_other_kind(injected: object, other_kind: str) -> None:
    """Given the wrong kind, we would send a paid request and then fail to read its reply."""
    import httpx

    if isinstance(injected, getattr(httpx, other_kind)):
        message = f"http_client is an httpx.{other_kind}, which only our {other_kind} can use"
        raise failure("not-configured", "resolve", message)
