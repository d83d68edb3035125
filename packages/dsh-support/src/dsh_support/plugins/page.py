"""A local page and its API, answered on the harness's own origin.

The relay adds no token. What needs one on the page's own port needs it here too.
"""

import sys
from collections.abc import Callable

import httpx
import msgspec

from dsh_support.credentials import is_loopback
from dsh_support.extras import MissingExtraError
from dsh_support.live import SettingsError
from dsh_support.loopback import App, Receive, Scope, Send, Token, local_only, refuse

from .bridge import Channel

_PROVENANCE = ("host", "origin", "sec-fetch-site", "sec-fetch-dest")
_CONTENT = ("authorization", "content-type")


class PageRequest(msgspec.Struct, rename="camel"):
    method: str
    path: str
    """With its query, and without the plugin's route."""
    headers: dict[str, object]
    body: bytes
    peer: str
    logged_in: bool
    """The harness has a login, and has checked this request's `Host` and `Origin` with it."""


class FramedPage:
    """A handler. The app is made when it is first asked for, and its token is printed then."""

    def __init__(self, make_app: Callable[[], App], token: Token) -> None:
        self._make_app = make_app
        self._token = token
        self._app: App | None = None

    async def __call__(self, channel: Channel) -> object:
        return await self.answer(await channel.receive(PageRequest))

    async def answer(self, request: PageRequest) -> object:
        kept = _CONTENT if request.logged_in else _CONTENT + _PROVENANCE
        headers = {} if request.logged_in else {"host": ""}
        headers |= {key: str(request.headers[key]) for key in kept if key in request.headers}
        # Another machine can send any Host that it likes.
        is_admitted = request.logged_in or is_loopback(request.peer.removeprefix("::ffff:"))
        transport = httpx.ASGITransport(local_only(self._serve) if is_admitted else _turn_away)
        url = f"http://127.0.0.1/{request.path.removeprefix('/')}"
        reply = await transport.handle_async_request(
            httpx.Request(
                request.method, url, headers=httpx.Headers(headers, "utf-8"), content=request.body
            )
        )
        framed = {
            name: value.replace("frame-ancestors 'none'", "frame-ancestors 'self'")
            for name, value in reply.headers.items()
        }
        return {"status": reply.status_code, "headers": framed, "body": await reply.aread()}

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._app is None:
            try:
                self._app = self._make_app()
            except (MissingExtraError, SettingsError) as error:
                return await refuse(send, 503, str(error))
            sys.stderr.write(f"The token for the page inside dsh is {self._token.value}\n")
        return await self._app(scope, receive, send)


async def _turn_away(_: Scope, __: Receive, send: Send) -> None:
    await refuse(send, 403, "this harness has no login, so only its own machine is answered")
