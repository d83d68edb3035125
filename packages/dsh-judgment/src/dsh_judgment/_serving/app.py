"""Any judge as an ASGI app that speaks both protocols."""

import asyncio
import inspect
import logging
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import Response

from dsh_judgment._errors import fails_every_ask, failure
from dsh_judgment._questions.content import MAX_REQUEST_BYTES
from dsh_judgment_contract import AsyncJudge, Judge, JudgmentError
from dsh_support import loopback
from dsh_support.accounts import attribution
from dsh_support.http import Reply
from dsh_support.loopback import Receive, Scope, Send, Token

from .bodies import MediaTypeError
from .replies import (
    error_reply,
    failure_reply,
    health_reply,
    models_reply,
    rejection_reply,
    result_reply,
)
from .requests import PROTOCOLS, WireName, read_request

_METHODS = dict.fromkeys(PROTOCOLS, "POST") | {"/v1/models": "GET"}
_UPLOAD_S = 60
_SMALL_BYTES = 2**18
"""A larger body, or a compressed one, is read in a thread so that other callers need not wait."""
_NO_TOKEN = (
    "send the header 'Authorization: Bearer TOKEN', with the server's DSH_JUDGMENT_SERVE_TOKEN or "
    "the token that it printed when it started"
)
_NOT_THE_CALLERS = "your token was accepted, and this is for the server's owner to fix: "
_log = logging.getLogger("dsh_judgment")


class Service:
    """The app. Every path needs the token, and the judge is closed when the server stops."""

    def __init__(
        self,
        judge: Judge | AsyncJudge,
        route: Mapping[str, str],
        token: Token,
        models: Sequence[str],
        max_in_flight: int,
    ) -> None:
        self._judge: Any = judge
        self._route = route
        self._token = token
        self._models = models
        self._max_in_flight = max_in_flight
        self._in_flight = 0
        is_async = inspect.iscoroutinefunction(judge.ask)
        self._threads = None if is_async else ThreadPoolExecutor(max_in_flight, "dsh-judgment")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await loopback.lifespan(receive, send, self._close)
        elif reply := await self._reply(scope, receive):
            await Response(reply.body, reply.status, reply.headers)(scope, receive, send)

    async def _reply(self, scope: Scope, receive: Receive) -> Reply | None:
        """None if the caller has left."""
        protocol, method = PROTOCOLS.get(scope["path"], "system-one"), _METHODS.get(scope["path"])
        if not self._token.admits(scope):
            return error_reply(protocol, 401, _NO_TOKEN, None, {"www-authenticate": "Bearer"})
        if scope["method"] != method:
            status, headers = (405, {"allow": method}) if method else (404, {})
            message = f"POST to {' or '.join(PROTOCOLS)}, or GET /v1/models"
            return error_reply(protocol, status, message, None, headers)
        if method == "GET":
            return models_reply(self._models)
        if self._in_flight >= self._max_in_flight:
            message = f"{self._max_in_flight} requests are in flight, which is the limit"
            busy = failure("rate-limited", "dispatch", message, retry_after_ms=1000)
            return failure_reply(protocol, busy)
        self._in_flight += 1
        try:
            return await self._serve(protocol, scope, receive)
        finally:
            self._in_flight -= 1

    async def _serve(self, protocol: WireName, scope: Scope, receive: Receive) -> Reply | None:
        try:
            async with asyncio.timeout(_UPLOAD_S):
                body = await loopback.whole_body(scope, receive, MAX_REQUEST_BYTES)
        except TimeoutError:
            return error_reply(protocol, 408, f"the body did not arrive within {_UPLOAD_S} s")
        except loopback.BodyTooLargeError as error:
            return error_reply(protocol, 413, str(error), "too-large")
        if body is None:
            return None
        answering = self._answer(protocol, Headers(scope=scope), body)
        # A sync ask cannot be stopped, so it stays in flight even if its caller has left.
        return await (answering if self._threads else loopback.until_hang_up(receive, answering))

    async def _answer(self, protocol: WireName, headers: Headers, body: bytes) -> Reply:
        try:
            if len(body) > _SMALL_BYTES or "content-encoding" in headers:
                received = await asyncio.to_thread(read_request, protocol, headers, body)
            else:
                received = read_request(protocol, headers, body)
            if received.from_own_client and received.is_probe():
                # A fitted judge knows only its own questions, so the probe is not passed on.
                return health_reply(received, await self._call(self._judge.health))
            asked = (received.state, received.batch.questions)
            tags = _attribution(headers)
            try:
                result = await self._call(self._judge.ask, *asked, attribution=tags)
            except JudgmentError as error:
                return rejection_reply(received, error)
            return result_reply(protocol, received, result)
        except MediaTypeError as error:
            return error_reply(protocol, 415, str(error))
        except JudgmentError as error:
            opening = _NOT_THE_CALLERS if fails_every_ask(error) else ""
            return failure_reply(protocol, error, opening)
        except Exception as error:
            # Its own message is left out of both, since it may hold a key or the state.
            message = f"the judge failed with an unexpected {type(error).__name__}"
            _log.error("%s\n%s", message, "".join(traceback.format_tb(error.__traceback__)))
            return failure_reply(protocol, failure("internal", "dispatch", message))

    async def _call(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        call = partial(method, *arguments, **options, **self._route)
        outcome = asyncio.wrap_future(self._threads.submit(call)) if self._threads else call()
        # A plain function that wraps an async one gives its coroutine back from the thread.
        while inspect.isawaitable(outcome):
            outcome = await outcome
        return outcome

    async def _close(self) -> None:
        if self._threads:
            await asyncio.to_thread(self._threads.shutdown)
        close = getattr(self._judge, "aclose", None) or getattr(self._judge, "close", None)
        if close is not None and inspect.isawaitable(closing := close()):
            await closing


def _attribution(headers: Headers) -> dict[str, str] | None:
    values = headers.getlist(attribution.HEADER)
    try:
        return attribution.from_header(values) if values else None
    except ValueError as error:
        raise failure("invalid-request", "validate-request", str(error)) from None
