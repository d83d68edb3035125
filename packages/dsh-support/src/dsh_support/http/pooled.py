"""The default senders, on httpcore: httpx's own lower layer, and the one that respx patches.

httpcore's pool is quadratic in its open connections, so each sender keeps its idle ones on a stack.
"""

import asyncio
import ssl
import time
from collections import defaultdict
from collections.abc import AsyncIterable, Callable, Iterable
from contextlib import nullcontext
from functools import cache
from typing import Any, TypeAlias, cast

import httpcore
import httpx

from dsh_support.extras import needs
from dsh_support.forks import reset_after_fork

from . import KEEPALIVE_S, Body, Post, Reply
from .environment import proxy_for, tls_contexts, unusable_proxy
from .faults import FAILURES, translate
from .sockets import DeadlineBackend
from .streams import AsyncioBackend

# Only a pool knows how to reach a proxy, so a proxied connection gets a pool to itself.
_Connection: TypeAlias = httpcore.HTTPConnection | httpcore.ConnectionPool
_AsyncConnection: TypeAlias = httpcore.AsyncHTTPConnection | httpcore.AsyncConnectionPool


class _Endpoint:
    """What is worked out once for a URL."""

    def __init__(self, url: str) -> None:
        target = httpx.URL(url)
        self._url = httpcore.URL(
            scheme=target.raw_scheme, host=target.raw_host, port=target.port, target=target.raw_path
        )
        self._host = target.netloc
        self._proxy = _proxy(url)
        self._tls = _tls_for(target)
        self._proxy_tls = _tls_for(self._proxy.url if self._proxy else None)

    def _options(self, backend: DeadlineBackend | AsyncioBackend) -> dict[str, Any]:
        options: dict[str, Any] = {"ssl_context": self._tls(), "keepalive_expiry": KEEPALIVE_S}
        if proxy := self._proxy:
            tls = self._proxy_tls()
            options["proxy"] = httpcore.Proxy(str(proxy.url), auth=proxy.raw_auth, ssl_context=tls)
        return {**options, "network_backend": backend}

    def connection(self, backend: DeadlineBackend) -> _Connection:
        options = self._options(backend)
        if self._proxy:
            return httpcore.ConnectionPool(**options)
        return httpcore.HTTPConnection(self._url.origin, **options)

    def async_connection(self, backend: AsyncioBackend) -> _AsyncConnection:
        options = self._options(backend)
        if self._proxy:
            return httpcore.AsyncConnectionPool(**options)
        return httpcore.AsyncHTTPConnection(self._url.origin, **options)

    def request(self, post: Post) -> httpcore.Request:
        request = httpcore.Request(b"POST", self._url, content=post.body)
        request.headers += (b"host", self._host), (b"content-length", b"%d" % len(post.body))
        for name, value in post.headers().items():
            request.headers.append((name.encode(), value.encode()))
        return request


def _tls_for(url: httpx.URL | None) -> Callable[[], ssl.SSLContext | None]:
    return tls_contexts() if url and url.scheme == "https" else lambda: None


def _proxy(url: str) -> httpx.Proxy | None:
    if (address := proxy_for(url)) is None:
        return None
    try:
        proxy = httpx.Proxy(address)
    except (ValueError, httpx.InvalidURL):
        raise unusable_proxy() from None
    if proxy.url.scheme.startswith("socks"):
        with needs("A SOCKS proxy", "socksio"):
            __import__("socksio")
    return proxy


def _is_stale(connection: _Connection | _AsyncConnection) -> bool:
    if isinstance(connection, (httpcore.HTTPConnection, httpcore.AsyncHTTPConnection)):
        return connection.is_closed() or connection.has_expired()
    return False


def _drop_locks(connection: _AsyncConnection) -> None:
    """Only one call at a time holds a connection, and each lock costs a turn of the event loop.

    The names are httpcore's private ones. If they change, the locks merely stay.
    """
    if isinstance(connection, httpcore.AsyncHTTPConnection):
        vars(connection)["_request_lock"] = nullcontext()
        if isinstance(inner := vars(connection).get("_connection"), httpcore.AsyncHTTP11Connection):
            vars(inner)["_state_lock"] = nullcontext()


def _reply(response: httpcore.Response, body: Body) -> Reply:
    headers = {name.lower().decode(): value.decode("latin-1") for name, value in response.headers}
    return body.reply(response.status, headers)


class PooledSender:
    """Safe across threads and after a fork."""

    def __init__(self) -> None:
        self._endpoint = cache(_Endpoint)
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._idle: dict[str, list[tuple[_Connection, DeadlineBackend]]] = defaultdict(list)

    def send(self, post: Post) -> Reply:
        deadline = time.monotonic() + post.timeout_s
        body = Body()
        try:
            endpoint = self._endpoint(post.url)
            connection, backend = self._take(post.url, endpoint)
            backend.deadline = deadline
            response = connection.handle_request(endpoint.request(post))
            try:
                # `iter_stream` would only add a generator and a slow check of the stream's type.
                for chunk in cast("Iterable[bytes]", response.stream):
                    body.add(chunk)
            finally:
                response.close()
        except FAILURES as error:
            raise translate(error, post) from error
        self._idle[post.url].append((connection, backend))
        return _reply(response, body)

    def _take(self, url: str, endpoint: _Endpoint) -> tuple[_Connection, DeadlineBackend]:
        while True:
            try:
                connection, backend = self._idle[url].pop()
            except IndexError:
                backend = DeadlineBackend()
                return endpoint.connection(backend), backend
            if not _is_stale(connection):
                return connection, backend
            connection.close()

    def close(self) -> None:
        idle = self._idle
        self.reset()
        for stack in list(idle.values()):
            for connection, _ in stack:
                connection.close()


class AsyncPooledSender:
    def __init__(self) -> None:
        self._endpoint = cache(_Endpoint)
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._idle: dict[tuple[asyncio.AbstractEventLoop, str], list[_AsyncConnection]] = {}

    async def send(self, post: Post) -> Reply:
        idle = self._stack(post.url)
        body, backend = Body(), AsyncioBackend()
        try:
            endpoint = self._endpoint(post.url)
            while idle and _is_stale(idle[-1]):
                await idle.pop().aclose()
            is_new = not idle
            connection = idle.pop() if idle else endpoint.async_connection(backend)
            try:
                async with asyncio.timeout(post.timeout_s):
                    response = await connection.handle_async_request(endpoint.request(post))
                    async for chunk in cast("AsyncIterable[bytes]", response.stream):
                        body.add(chunk)
                    await response.aclose()
            except BaseException:
                # httpcore leaves a connection open if cancellation lands on one of its locks.
                await connection.aclose()
                raise
        except FAILURES as error:
            raise translate(error, post, connecting=backend.connecting) from error
        if is_new:
            _drop_locks(connection)
        idle.append(connection)
        return _reply(response, body)

    def _stack(self, url: str) -> list[_AsyncConnection]:
        # A connection belongs to the loop that opened it.
        key = asyncio.get_running_loop(), url
        if key not in self._idle:
            self._idle = {
                k: stack for k, stack in self._idle.copy().items() if not k[0].is_closed()
            }
        return self._idle.setdefault(key, [])

    async def aclose(self) -> None:
        idle = self._idle
        self.reset()
        for (loop, _), stack in idle.items():
            if loop is asyncio.get_running_loop():
                for connection in stack:
                    await connection.aclose()
