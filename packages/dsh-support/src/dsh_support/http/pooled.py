"""The default senders, on httpcore: httpx's own lower layer, and the one that respx patches.

httpcore's pool is quadratic in its open connections, so each sender keeps a stack of pools that
hold one connection each.
"""

import asyncio
import time
from collections import defaultdict
from typing import Any

import httpcore
import httpx

from ..forks import reset_after_fork
from . import Body, Post, Reply, TransportError
from .deadline import DeadlineBackend
from .environment import proxy_for, tls_context
from .faults import FAILURES, translate

_KEEPALIVE_S = 30.0


class _Route:
    """What is worked out once for a URL."""

    def __init__(self, url: str) -> None:
        target = httpx.URL(url)
        self._url = httpcore.URL(
            scheme=target.raw_scheme, host=target.raw_host, port=target.port, target=target.raw_path
        )
        self._host = target.netloc
        self.pool_options: dict[str, Any] = {
            "ssl_context": tls_context() if target.scheme == "https" else None,
            "proxy": _proxy(url),
            "keepalive_expiry": _KEEPALIVE_S,
        }

    def request(self, post: Post) -> httpcore.Request:
        headers = [(b"host", self._host), (b"content-length", b"%d" % len(post.body))]
        headers += [(name.encode(), value.encode()) for name, value in post.headers().items()]
        return httpcore.Request(b"POST", self._url, headers=headers, content=post.body)


def _proxy(url: str) -> httpcore.Proxy | None:
    try:
        if (address := proxy_for(url)) is None:
            return None
        proxy = httpx.Proxy(address)
    except (ValueError, httpx.InvalidURL):
        # The cause is dropped because it repeats the URL, which may hold a password.
        raise TransportError("unreachable", "the proxy variable is not a usable URL") from None
    if proxy.url.scheme.startswith("socks"):
        from ..extras import needs

        with needs("A SOCKS proxy", "socksio"):
            __import__("socksio")
    return httpcore.Proxy(str(proxy.url), auth=proxy.raw_auth)


class _Routes(dict[str, _Route]):
    def __missing__(self, url: str) -> _Route:
        return self.setdefault(url, _Route(url))


def _reply(response: httpcore.Response, body: Body) -> Reply:
    headers = {name.lower().decode(): value.decode("latin-1") for name, value in response.headers}
    return body.reply(response.status, headers)


class PooledSender:
    """Safe across threads and after a fork."""

    def __init__(self) -> None:
        self._routes = _Routes()
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._idle: dict[str, list[tuple[httpcore.ConnectionPool, DeadlineBackend]]]
        self._idle = defaultdict(list)

    def send(self, post: Post) -> Reply:
        deadline = time.monotonic() + post.timeout_s
        idle = self._idle[post.url]
        try:
            route = self._routes[post.url]
            try:
                pool, backend = idle.pop()
            except IndexError:
                backend = DeadlineBackend()
                pool = httpcore.ConnectionPool(network_backend=backend, **route.pool_options)
            backend.deadline = deadline
            body = Body()
            response = pool.handle_request(route.request(post))
            try:
                for chunk in response.iter_stream():
                    body.add(chunk)
            finally:
                response.close()
        except FAILURES as error:
            raise translate(error, post) from error
        idle.append((pool, backend))
        return _reply(response, body)

    def close(self) -> None:
        idle = self._idle
        self.reset()
        for stack in idle.values():
            for pool, _ in stack:
                pool.close()


class AsyncPooledSender:
    def __init__(self) -> None:
        self._routes = _Routes()
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._idle: dict[tuple[asyncio.AbstractEventLoop, str], list[httpcore.AsyncConnectionPool]]
        self._idle = {}

    async def send(self, post: Post) -> Reply:
        idle = self._stack(post.url)
        try:
            route = self._routes[post.url]
            pool = idle.pop() if idle else httpcore.AsyncConnectionPool(**route.pool_options)
            body = Body()
            async with asyncio.timeout(post.timeout_s):
                response = await pool.handle_async_request(route.request(post))
                try:
                    async for chunk in response.aiter_stream():
                        body.add(chunk)
                finally:
                    await response.aclose()
        except FAILURES as error:
            raise translate(error, post) from error
        idle.append(pool)
        return _reply(response, body)

    def _stack(self, url: str) -> list[httpcore.AsyncConnectionPool]:
        # A connection belongs to the loop that opened it.
        key = asyncio.get_running_loop(), url
        if key not in self._idle:
            self._idle = {k: stack for k, stack in self._idle.items() if not k[0].is_closed()}
        return self._idle.setdefault(key, [])

    async def aclose(self) -> None:
        idle = self._idle
        self.reset()
        for (loop, _), stack in idle.items():
            if loop is asyncio.get_running_loop():
                for pool in stack:
                    await pool.aclose()
