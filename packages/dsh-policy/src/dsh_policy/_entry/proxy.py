"""The policy as an ASGI app in front of one upstream. It keeps no credential and no cookie."""

from collections.abc import Iterable
from contextlib import aclosing
from typing import Unpack
from urllib.parse import unquote

from dsh_policy._retry.policy import Options
from dsh_policy._settings import logger
from dsh_support import loopback
from dsh_support.accounts.attribution import HEADER, from_header
from dsh_support.extras import needs
from dsh_support.http.environment import proxy_for, tls_contexts
from dsh_support.live import SettingsError
from dsh_support.loopback import App, Receive, Scope, Send, local_only, read_body, refuse
from dsh_support.vendors.urls import check_url

from .transport import transport

# httpx's pool can keep a connection for ever when a request is cancelled, as a hang-up does.
with needs("The proxy", "httpx2", "uvicorn"):
    import httpx2

MAX_REQUEST_BYTES = 64 * 2**20

_TIMEOUT = httpx2.Timeout(600, connect=10).as_dict()
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
_HOP_BY_HOP = frozenset(
    {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"}
    | {b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"}
)


def proxy_app(upstream: str, *, allow_insecure_http: bool, **options: Unpack[Options]) -> App:
    base = _upstream_url(upstream, allow_insecure_http)
    new_context = tls_contexts()
    inner = httpx2.AsyncHTTPTransport(
        verify=new_context(), proxy=proxy_for(upstream), limits=_LIMITS
    )
    return local_only(_Proxy(base, transport(inner, **options)))


def _upstream_url(upstream: str, allow_insecure_http: bool) -> httpx2.URL:
    check_url(
        upstream,
        "--upstream",
        carries_key=True,
        allow_insecure_http=allow_insecure_http,
        insecure_option="--allow-insecure-http",
    )
    try:
        url = httpx2.URL(upstream)
    except httpx2.InvalidURL:
        raise SettingsError("--upstream must be a whole URL, with a valid host") from None
    if url.query or url.fragment:
        raise SettingsError("--upstream takes no query or fragment; callers send theirs")
    return url


class _Proxy:
    def __init__(self, base: httpx2.URL, upstream: httpx2.AsyncBaseTransport) -> None:
        self._base = base
        self._upstream = upstream

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await loopback.lifespan(receive, send, self._upstream.aclose)
        if (url := self._url(scope)) is None:
            return await refuse(send, 400, "the path must start with / and hold no .. segment")
        if (body := await read_body(scope, receive, send, MAX_REQUEST_BYTES)) is None:
            return None
        request = httpx2.Request(
            scope["method"],
            url,
            headers=_end_to_end(scope["headers"], b"host", b"content-length", b"expect"),
            content=body,
            extensions={"timeout": _TIMEOUT},
        )
        try:
            from_header(request.headers.get_list(HEADER))
        except ValueError as error:
            return await refuse(send, 400, str(error))
        return await loopback.until_hang_up(receive, self._relay(request, send))

    def _url(self, scope: Scope) -> httpx2.URL | None:
        path: bytes = scope["raw_path"]
        if not path.startswith(b"/") or ".." in unquote(path).split("/"):
            return None
        query = b"?" + scope["query_string"] if scope["query_string"] else b""
        try:
            return self._base.copy_with(raw_path=self._base.raw_path.rstrip(b"/") + path + query)
        except (httpx2.InvalidURL, UnicodeDecodeError):
            return None

    async def _relay(self, request: httpx2.Request, send: Send) -> None:
        try:
            response = await self._upstream.handle_async_request(request)
        except httpx2.TransportError as error:
            # Only the error's type: its message can quote a header, and so a key.
            status = 504 if isinstance(error, httpx2.TimeoutException) else 502
            cause = f"no reply from {self._base.host} ({type(error).__name__})"
            return await refuse(send, status, cause)
        except SettingsError as error:
            return await refuse(send, 500, str(error))
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        async with aclosing(response):
            status, headers = response.status_code, _end_to_end(response.headers.raw)
            await send({"type": "http.response.start", "status": status, "headers": headers})
            try:
                async for chunk in response.stream:
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
            except httpx2.TransportError as error:
                # Leaving the body unfinished drops the connection, so the caller sees the break.
                return logger.warning("The upstream broke off a reply (%s)", type(error).__name__)
        return await send({"type": "http.response.body"})


def _end_to_end(headers: Iterable[tuple[bytes, bytes]], *also: bytes) -> list[tuple[bytes, bytes]]:
    lowered = [(name.lower(), value) for name, value in headers]
    named = b",".join(value for name, value in lowered if name == b"connection")
    dropped = _HOP_BY_HOP.union(also, map(bytes.strip, named.lower().split(b",")))
    return [(name, value) for name, value in lowered if name not in dropped]
