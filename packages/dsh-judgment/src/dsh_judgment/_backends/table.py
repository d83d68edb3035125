"""Which backend serves a connection. Each one's libraries are imported on first use."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from dsh_judgment._config.schema import ProtocolName, Settings
from dsh_judgment._errors import extras_installed
from dsh_support.forks import reset_after_fork

from .http import AsyncHttpBackend, HttpBackend
from .local import open_local
from .seam import AsyncBackend, Backend, Claimed, Request
from .senders import open_async_sender, open_sender

if TYPE_CHECKING:
    import httpx

IN_PROCESS: dict[ProtocolName, Callable[[], Backend]] = {"local": open_local}
"""Any other protocol is a server's."""


def backend_name(settings: Settings) -> str:
    """Connections for which this is the same share a backend."""
    return settings.protocol if settings.protocol in IN_PROCESS else settings.transport


@extras_installed()
def open_backend(settings: Settings, injected: "httpx.Client | None") -> Backend:
    if settings.protocol in IN_PROCESS:
        return IN_PROCESS[settings.protocol]()
    return HttpBackend(open_sender(settings.transport, injected))


@extras_installed()
def open_async_backend(settings: Settings, injected: "httpx.AsyncClient | None") -> AsyncBackend:
    if settings.protocol in IN_PROCESS:
        return _InThread()
    return AsyncHttpBackend(open_async_sender(settings.transport, injected))


class _InThread:
    """Keeps an in-process backend off the event loop, its slow imports included."""

    def __init__(self) -> None:
        self._backend: Backend | None = None
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._opening = threading.Lock()

    async def answer(self, request: Request) -> Claimed:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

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
        if self._backend is not None:
            self._backend.close()

    def _answer(self, request: Request) -> Claimed:
        with self._opening:
            self._backend = self._backend or open_backend(request.settings, None)
        return self._backend.answer(request)
