"""Which backend serves a connection. Each one's libraries are imported on first use."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from dsh_judgment._config.schema import ProtocolName, Settings
from dsh_judgment._errors import extras_installed, not_configured
from dsh_support.extras import needs

from .fitted import open_fitted
from .http import AsyncHttpBackend, HttpBackend
from .local import open_local
from .seam import AsyncBackend, Backend, Claimed, Request

if TYPE_CHECKING:
    import httpx

B = TypeVar("B")
H = TypeVar("H")

IN_PROCESS: dict[ProtocolName, Callable[[], Backend]] = {"local": open_local, "fitted": open_fitted}
"""Any other protocol is a server's."""
_FAST = ('transport = "fast"', "pycurl>=7.47")


def kept_backend(
    kept: dict[str, B], request: Request, opener: Callable[[Settings, H], B], injected: H
) -> B:
    """Connections share a backend if they have the same in-process protocol or transport."""
    settings = request.settings
    name = settings.protocol if settings.protocol in IN_PROCESS else settings.transport
    return kept.get(name) or kept.setdefault(name, opener(settings, injected))


@extras_installed()
def open_backend(settings: Settings, injected: "httpx.Client | None") -> Backend:
    if settings.protocol in IN_PROCESS:
        return IN_PROCESS[settings.protocol]()
    if injected is not None:
        from dsh_support.http.injected import InjectedSender

        _refuse_other_kind(injected, "AsyncClient")
        return HttpBackend(InjectedSender(injected))
    if settings.transport == "fast":
        with needs(*_FAST):
            from .fast import CurlSender

        return HttpBackend(CurlSender())
    from dsh_support.http.pooled import PooledSender

    return HttpBackend(PooledSender())


@extras_installed()
def open_async_backend(settings: Settings, injected: "httpx.AsyncClient | None") -> AsyncBackend:
    if settings.protocol in IN_PROCESS:
        return _InThread()
    if injected is not None:
        from dsh_support.http.injected import AsyncInjectedSender

        _refuse_other_kind(injected, "Client")
        return AsyncHttpBackend(AsyncInjectedSender(injected))
    if settings.transport == "fast":
        with needs(*_FAST):
            from .fast import AsyncCurlSender

        return AsyncHttpBackend(AsyncCurlSender())
    from dsh_support.http.pooled import AsyncPooledSender

    return AsyncHttpBackend(AsyncPooledSender())


def _refuse_other_kind(injected: object, other_kind: str) -> None:
    """Given the wrong kind, we would send a paid request and then fail to read its reply."""
    import httpx

    if isinstance(injected, getattr(httpx, other_kind)):
        message = f"http_client is an httpx.{other_kind}, which only our {other_kind} can use"
        raise not_configured(message)


class _InThread:
    """Keeps an in-process backend off the event loop, its slow imports included."""

    def __init__(self) -> None:
        self._opened: dict[str, Backend] = {}

    async def answer(self, request: Request) -> Claimed:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        # A fitted judge that is loaded answers many short states together, on one thread.
        submit = getattr(self._opened.get(request.settings.protocol), "submit", None)
        if submit and (future := submit(request)):
            async with asyncio.timeout(request.timeout_s):
                claimed: Claimed = await asyncio.wrap_future(future)
            return claimed
        # A thread of its own: in the loop's small pool a call would queue past its deadline, and
        # hold up the program's name lookups.
        thread = ThreadPoolExecutor(1, "dsh-judgment")
        request.abandoned = threading.Event()
        try:
            return await asyncio.wrap_future(thread.submit(self._answer, request))
        finally:
            request.abandoned.set()
            thread.shutdown(wait=False)

    async def aclose(self) -> None:
        while self._opened:
            self._opened.popitem()[1].close()

    def _answer(self, request: Request) -> Claimed:
        return kept_backend(self._opened, request, open_backend, None).answer(request)
