"""The fast async sender, on aiohttp."""

import asyncio
from typing import Any

import aiohttp
from yarl import URL

from dsh_support.forks import reset_after_fork
from dsh_support.http import KEEPALIVE_S, Body, Fault, Post, Reply, TransportError
from dsh_support.http.environment import proxy_for, tls_context


class AiohttpSender:
    def __init__(self) -> None:
        self._routes: dict[str, dict[str, Any]] = {}
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._sessions: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}

    async def send(self, post: Post) -> Reply:
        session = self._sessions.get(asyncio.get_running_loop()) or await self._open()
        route = self._routes.get(post.url) or self._routes.setdefault(post.url, _route(post.url))
        body = Body()
        try:
            async with asyncio.timeout(post.timeout_s):
                response = await session.post(data=post.body, headers=post.headers(), **route)
                try:
                    while chunk := await response.content.readany():
                        body.add(chunk)
                finally:
                    response.release()
        except TimeoutError as error:
            raise post.timed_out() from error
        except (aiohttp.ClientError, OSError) as error:
            # The cause is dropped because its repr holds the request's headers.
            raise _translate(error) from None
        headers = {name.lower(): value for name, value in response.headers.items()}
        return body.reply(response.status, headers)

    async def aclose(self) -> None:
        sessions = self._sessions
        self.reset()
        for loop, session in sessions.items():
            if loop.is_closed() or loop is asyncio.get_running_loop():
                await session.close()

    async def _open(self) -> aiohttp.ClientSession:
        """A session belongs to the loop that opened it."""
        session = self._sessions[asyncio.get_running_loop()] = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEPALIVE_S),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )
        for loop in list(self._sessions):
            if loop.is_closed() and (stale := self._sessions.pop(loop, None)):
                await stale.close()
        return session


def _route(url: str) -> dict[str, Any]:
    target, proxy = URL(url), proxy_for(url)
    if proxy and not proxy.startswith("http"):
        raise TransportError("unreachable", "the fast async transport takes only HTTP proxies")
    tls = tls_context() if target.scheme == "https" else True
    return {"url": target, "proxy": proxy, "ssl": tls, "allow_redirects": False}


def _translate(error: Exception) -> TransportError:
    fault: Fault = "broken"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        fault = "untrusted"
    elif isinstance(error, aiohttp.ClientConnectorError | aiohttp.ClientHttpProxyError):
        fault = "unreachable"
    # The full text of a response error has the URL, whose query may be secret.
    detail = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
    return TransportError(fault, detail or type(error).__name__)
