"""The policy as a transport of httpx or httpx2. Neither is imported: the request says which."""

import functools
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar, Unpack, overload

from dsh_policy._decision import Decision
from dsh_policy._retry.flow import Call
from dsh_policy._retry.judging import require_sync
from dsh_policy._retry.policy import Folder, Options, Policy
from dsh_policy._settings import logger
from dsh_policy._streams.attempt import Attempt, adeliver, deliver
from dsh_policy._streams.feeds import AsyncFeed, Feed
from dsh_policy._wire.framing import READABLE_ENCODINGS, framing_for
from dsh_policy._wire.requests import dialect_of, parse_request
from dsh_support.accounts.attribution import HEADER, from_header, in_force

if TYPE_CHECKING:
    import httpx
    import httpx2

ATTEMPTS_HEADER = "x-dsh-policy-attempts"
"""The response header that says how many requests were sent."""
OUTCOME_HEADER = "x-dsh-policy-outcome"
"""The response header that holds the decision's `Outcome`."""


class _SyncTransport(Protocol):
    def handle_request(self, request: Any) -> Any: ...


class _AsyncTransport(Protocol):
    async def handle_async_request(self, request: Any) -> Any: ...


T = TypeVar("T", bound=_SyncTransport | _AsyncTransport)


@overload
def transport(inner: T, **options: Unpack[Options]) -> T: ...
@overload
def transport(inner: "httpx.Client", **options: Unpack[Options]) -> "httpx.BaseTransport": ...
@overload
def transport(
    inner: "httpx.AsyncClient", **options: Unpack[Options]
) -> "httpx.AsyncBaseTransport": ...
@overload
def transport(inner: "httpx2.Client", **options: Unpack[Options]) -> "httpx2.BaseTransport": ...
@overload
def transport(
    inner: "httpx2.AsyncClient", **options: Unpack[Options]
) -> "httpx2.AsyncBaseTransport": ...
def transport(inner: Any, **options: Unpack[Options]) -> Any:
    """Make an HTTP transport that sends a model request again if its reply is a refusal.

    Async code needs asyncio, and should prefer httpx2: httpx's own async pool (httpcore 1.0.9) can
    keep a connection open after a cancelled request, with or without the policy.

    Args:
        inner: The httpx or httpx2 client or transport that sends the requests, sync or async. A
            client obeys `HTTPS_PROXY` and similar variables, and a bare transport ignores them.
        **options: See `Options`.

    Returns:
        A transport for a client of the same kind. Closing it closes `inner`.

    Raises:
        SettingsError: The settings cannot be used.
    """
    senders = ("handle_request", "handle_async_request", "build_request")
    if isinstance(inner, type) or not any(hasattr(inner, name) for name in senders):
        raise TypeError(
            f"transport() wraps a client or a transport of httpx or httpx2, not {inner!r}; "
            "write transport(httpx2.Client())"
        )
    policy = Policy(Folder, **options)
    if not hasattr(inner, "aclose"):
        require_sync(policy.judge)
    if policy.settings().mode != "off":
        policy.folder.text.get()
    return PolicyTransport(inner, policy)


class PolicyTransport:
    def __init__(self, inner: Any, policy: Policy) -> None:
        self._inner = inner
        self._policy = policy

    def handle_request(self, request: Any) -> Any:
        send = self._sender("handle_request", "close")
        request, tags = _without_attribution(request)
        if not dialect_of(request.method, request.url.path):
            return send(request)
        request.read()

        def attempt(request: Any) -> Attempt[Feed[bytes]]:
            response = _unread(send(request), request)
            return _attempt(Feed(response.stream, response.close, response), request, response)

        request, call = self._prepare(request, tags, attempt)
        return _respond(call.run(), call.decision) if call else send(request)

    async def handle_async_request(self, request: Any) -> Any:
        send = self._sender("handle_async_request", "aclose")
        request, tags = _without_attribution(request)
        if not dialect_of(request.method, request.url.path):
            return await send(request)
        await request.aread()

        async def attempt(request: Any) -> Attempt[AsyncFeed[bytes]]:
            response = _unread(await send(request), request)
            return _attempt(AsyncFeed(response.stream, response.aclose), request, response)

        request, call = self._prepare(request, tags, attempt)
        return _respond(await call.arun(), call.decision) if call else await send(request)

    def _sender(self, handler: str, closer: str) -> Callable[[Any], Any]:
        if not hasattr(self._inner, closer) and not hasattr(self._inner, handler):
            raise TypeError(
                f"{type(self._inner).__name__} cannot serve this client; "
                "the client and what transport() wraps must both be sync or both be async"
            )
        return getattr(self._inner, handler, None) or functools.partial(
            self._inner.send, stream=True, follow_redirects=False
        )

    def _prepare(
        self, request: Any, tags: dict[str, str], attempt: Callable[[Any], Any]
    ) -> tuple[Any, Call[Any] | None]:
        """The request that every attempt sends, and the call if its reply is to be held."""
        settings = self._policy.settings()
        if not (parsed := parse_request(request)):
            return request, None
        headers, body = request.headers.copy(), request.content
        wanted = settings.mode != "off" and (parsed.defines_tools or not settings.only_agent_loop)
        if wanted and (text := self._policy.folder.text.get()):
            if appended := parsed.with_text(text, settings.mode):
                body = appended
                headers.pop("transfer-encoding", None)
                headers["content-length"] = str(len(body))
            else:
                logger.warning("Nothing was appended to a malformed %s request", parsed.dialect)
        offered = headers.get_list("accept-encoding", split_commas=True)
        readable = [name for name in offered if name.lower().startswith(READABLE_ENCODINGS)]
        if settings.retry.enabled and readable != offered:
            headers["accept-encoding"] = ", ".join(readable) or "identity"
        request = _remade(request, headers, _library(request).ByteStream(body))
        request.read()
        if not settings.retry.enabled:
            return request, None
        marks = {**(in_force(self._policy.attribution) or {}), **tags} or None
        send = functools.partial(attempt, request)
        return request, Call(self._policy, settings, send, attribution=marks, request=parsed)

    def __enter__(self) -> Self:
        self._inner.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._inner.__exit__(*error)

    async def __aenter__(self) -> Self:
        await self._inner.__aenter__()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._inner.__aexit__(*error)

    def __getattr__(self, name: str) -> Any:
        """It is typed as the transport that it wraps, so it has `close` and all the rest."""
        return getattr(object.__getattribute__(self, "_inner"), name)


class _Body:
    """The delivered reply. A client uses only the sync methods, or only the async ones."""

    def __init__(self, attempt: Attempt[Any]) -> None:
        self._attempt = attempt

    def __iter__(self) -> Iterator[bytes]:
        return deliver(self._attempt)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return adeliver(self._attempt)

    def close(self) -> None:
        self._attempt.feed.close()

    async def aclose(self) -> None:
        await self._attempt.feed.close()


def _library(request: Any) -> Any:
    return sys.modules[type(request.url).__module__.partition(".")[0]]


def _without_attribution(request: Any) -> tuple[Any, dict[str, str]]:
    """The header is for us, so it is taken off every request. Raises `ValueError`."""
    if not (values := request.headers.get_list(HEADER)):
        return request, {}
    headers = request.headers.copy()
    del headers[HEADER]
    return _remade(request, headers, request.stream), from_header(values)


def _remade(request: Any, headers: Any, stream: Any) -> Any:
    return _library(request).Request(
        request.method, request.url, headers=headers, stream=stream, extensions=request.extensions
    )


def _unread(response: Any, request: Any) -> Any:
    """A hook or a logging transport may have drained the body, leaving only its decoded copy."""
    library = _library(request)
    if not response.is_stream_consumed or isinstance(response.stream, library.ByteStream):
        return response
    stale = ("content-encoding", "content-length", "transfer-encoding")
    headers = [pair for pair in response.headers.multi_items() if pair[0] not in stale]
    return library.Response(response.status_code, headers=headers, content=response.content)


def _attempt(feed: Any, request: Any, response: Any) -> Attempt[Any]:
    return Attempt(feed, framing_for(response.status_code, response.headers), request, response)


@functools.cache
def _body_class(library: Any) -> type:
    """Each library accepts only bodies that inherit from its own base classes."""
    return type("PolicyBody", (_Body, library.SyncByteStream, library.AsyncByteStream), {})


def _respond(attempt: Attempt[Any], decision: Decision) -> Any:
    library, upstream = _library(attempt.request), attempt.response
    headers = upstream.headers.copy()
    headers[ATTEMPTS_HEADER] = str(decision.attempts)
    headers[OUTCOME_HEADER] = decision.outcome
    stream = _body_class(library)(attempt)
    return library.Response(
        upstream.status_code, headers=headers, stream=stream, extensions=upstream.extensions
    )
