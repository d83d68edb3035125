"""Any judge as an ASGI app that speaks both protocols."""

import asyncio
import inspect
import logging
import traceback
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from dsh_judgment._answers.kinds import answer_document, stored_claim
from dsh_judgment._answers.results import Abstain
from dsh_judgment._answers.validator import check_answers
from dsh_judgment._config.schema import MAX_ARGMAX_TOLERANCE
from dsh_judgment._errors import fails_every_ask, failure
from dsh_judgment._questions.content import MAX_REQUEST_BYTES
from dsh_judgment_contract import AsyncJudge, Health, Judge, JudgmentError, Result
from dsh_support.accounts import attribution
from dsh_support.http import Reply
from dsh_support.loopback import (
    App,
    BodyTooLargeError,
    Receive,
    Scope,
    Send,
    Token,
    until_hang_up,
    whole_body,
)

from .bodies import MediaTypeError
from .replies import (
    JSON,
    REQUEST_ID_HEADERS,
    error_reply,
    failure_reply,
    invalid_reply,
    reply_document,
)
from .requests import PATHS, Received, WireName, read_request

_UPLOAD_S = 60
_SMALL_BYTES = 2**18
"""A larger body, or a compressed one, is read in a thread so that other callers need not wait."""
_NOT_THE_CALLERS = "your token was accepted, and this is for the server's owner to fix: "
_log = logging.getLogger("dsh_judgment")


class Service:
    """One judge, the route to ask it over, and a bound on the requests in flight."""

    def __init__(
        self, judge: Judge | AsyncJudge, route: Mapping[str, str], max_in_flight: int
    ) -> None:
        self._judge: Any = judge
        self._route = route
        self._max_in_flight = max_in_flight
        self._in_flight = 0
        is_async = inspect.iscoroutinefunction(judge.ask)
        self._threads = None if is_async else ThreadPoolExecutor(max_in_flight, "dsh-judgment")

    async def serve(self, request: Request) -> Response:
        protocol = _protocol(request.scope)
        self._in_flight += 1
        try:
            if self._in_flight > self._max_in_flight:
                message = f"{self._max_in_flight} requests are in flight, which is the limit"
                raise failure("rate-limited", "dispatch", message, retry_after_ms=1000)
            async with asyncio.timeout(_UPLOAD_S):
                body = await whole_body(request.scope, request.receive, MAX_REQUEST_BYTES)
            reply = None
            if body is not None:
                answering = self._answer(protocol, request.headers, body)
                # A sync ask cannot be stopped, so it stays in flight even if its caller has left.
                can_cancel = self._threads is None
                reply = await (
                    until_hang_up(request.receive, answering) if can_cancel else answering
                )
        except TimeoutError:
            reply = error_reply(protocol, 408, f"the body did not arrive within {_UPLOAD_S} s")
        except BodyTooLargeError as error:
            reply = error_reply(protocol, 413, str(error), "too-large")
        except JudgmentError as error:
            reply = failure_reply(protocol, error)
        finally:
            self._in_flight -= 1
        return _response(reply or error_reply(protocol, 400, "the caller has left"))

    async def close(self) -> None:
        if self._threads is not None:
            await asyncio.to_thread(self._threads.shutdown)
        close = getattr(self._judge, "aclose", None) or getattr(self._judge, "close", None)
        if close is not None and inspect.isawaitable(closing := close()):
            await closing

    async def _answer(self, protocol: WireName, headers: Headers, body: bytes) -> Reply:
        try:
            if len(body) > _SMALL_BYTES or "content-encoding" in headers:
                received = await asyncio.to_thread(read_request, protocol, headers, body)
            else:
                received = read_request(protocol, headers, body)
            if received.from_own_client and received.is_probe():
                # A fitted judge knows only its own questions, so the probe is not passed on.
                return _probed(received, await self._call(self._judge.health))
            asked = (received.state, received.batch.questions)
            result = await self._call(self._judge.ask, *asked, attribution=_attribution(headers))
            return _answered(protocol, received, result)
        except MediaTypeError as error:
            return error_reply(protocol, 415, str(error))
        except JudgmentError as error:
            return failure_reply(
                protocol, error, _NOT_THE_CALLERS if fails_every_ask(error) else ""
            )
        except Exception as error:
            # Its own message is left out of both, since it may hold a key or the state.
            message = f"the judge failed with an unexpected {type(error).__name__}"
            _log.error("%s\n%s", message, "".join(traceback.format_tb(error.__traceback__)))
            return failure_reply(protocol, failure("internal", "dispatch", message))

    async def _call(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        call = partial(method, *arguments, **options, **self._route)
        threads = self._threads
        outcome = call() if threads is None else asyncio.wrap_future(threads.submit(call))
        # A plain function that wraps an async one gives its coroutine back from the thread.
        while inspect.isawaitable(outcome):
            outcome = await outcome
        return outcome


def serving_app(service: Service, token: Token, models: Sequence[str]) -> App:
    """Every path needs the token. The judge is closed when the server stops."""

    async def list_models(_: Request) -> Response:
        about = {"description": "Served by dsh-judgment", "release_date": ""}
        owner = {"object": "model", "created": 0, "owned_by": "dsh-judgment"}
        for_typesafe = {"models": [{"name": name, **about} for name in models]}
        for_openai = {"object": "list", "data": [{"id": name, **owner} for name in models]}
        return JSONResponse(for_typesafe | for_openai)

    async def wrong_path(request: Request, error: Any) -> Response:
        message = f"POST to {' or '.join(PATHS.values())}, or GET /v1/models"
        protocol, allowed = _protocol(request.scope), error.headers or {}
        return _response(error_reply(protocol, error.status_code, message, None, allowed))

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        yield
        await service.close()

    routes = [Route(path, service.serve, methods=["POST"]) for path in PATHS.values()]
    app = Starlette(
        routes=[*routes, Route("/v1/models", list_models)],
        exception_handlers={404: wrong_path, 405: wrong_path},
        lifespan=lifespan,
    )

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or token.admits(scope):
            return await app(scope, receive, send)
        message = (
            "send the header 'Authorization: Bearer TOKEN', with the server's "
            "DSH_JUDGMENT_SERVE_TOKEN or the token that it printed when it started"
        )
        refusal = error_reply(_protocol(scope), 401, message, None, {"www-authenticate": "Bearer"})
        return await _response(refusal)(scope, receive, send)

    return guard


def _protocol(scope: Scope) -> WireName:
    return "openai-decisions" if scope["path"] == PATHS["openai-decisions"] else "system-one"


def _response(reply: Reply) -> Response:
    return Response(reply.body, reply.status, reply.headers)


def _attribution(headers: Headers) -> dict[str, str] | None:
    values = headers.getlist(attribution.HEADER)
    try:
        return attribution.from_header(values) if values else None
    except ValueError as error:
        raise failure("invalid-request", "validate-request", str(error)) from None


def _probed(received: Received, health: Health) -> Reply:
    if health.error is not None:
        raise health.error
    claims = dict.fromkeys(received.batch.checked, Abstain("no-answer"))
    document = reply_document(received, claims, health.model or received.model, {})
    return Reply(200, JSON, msgspec.json.encode(document))


def _answered(protocol: WireName, received: Received, result: Result) -> Reply:
    claims = {
        name: Abstain(answer.reason)
        if answer.kind == "abstain"
        else stored_claim(answer_document(answer)) or {}
        for name, answer in result.answers.items()
    }
    # A third party's judge need not have validated its answers.
    check_answers(claims, received.batch, MAX_ARGMAX_TOLERANCE)
    if protocol == "system-one" and not received.from_own_client:
        for name, claim in claims.items():
            if isinstance(claim, Abstain):
                message = (
                    f"the judge abstained from question {name!r} ({claim.reason}), which "
                    "system-one cannot express; /v1/decisions gives the other answers"
                )
                return invalid_reply(protocol, name, message, "abstained")
    usage = _usage(result, received.from_own_client)
    document = reply_document(received, claims, result.model, usage)
    request_id = quote(result.request_id or result.fingerprint, safe=":=/+@|")
    headers = JSON | {REQUEST_ID_HEADERS[protocol]: request_id}
    return Reply(200, headers, msgspec.json.encode(document))


def _usage(result: Result, own_client: bool) -> dict[str, Any]:
    usage = result.usage
    if result.source != "live":
        return {"input_tokens": 0, "output_tokens": 0, "cost": 0}
    spent: dict[str, Any] = {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
    }
    if not (usage.complete or own_client):
        # Both protocols require whole numbers, and the vendors' clients refuse anything else.
        spent = {name: count or 0 for name, count in spent.items()} | {"x_incomplete": True}
    return spent if usage.cost_usd is None else spent | {"cost": usage.cost_usd}
