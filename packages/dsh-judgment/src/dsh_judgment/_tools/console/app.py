"""The console's page and JSON API. Every route but the empty page needs the token."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, get_args

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route, Router

from dsh_judgment._accounts.ledger.writer import ledger_folder
from dsh_judgment._client.clients import AsyncClient
from dsh_judgment._config.presets import PRESETS
from dsh_judgment._config.schema import MAX_TIMEOUT_MS, ProtocolName
from dsh_support.loopback import App, Token
from dsh_support.pages import RefusedError, json_response, page_app, read_json
from dsh_support.pages.search import read_query

from .calls import CALLS, CallQuery, Period, Wanted
from .editor import Editor
from .file import SettingsFile
from .forms import Change, ConnectionForm, Named, PurposeForm
from .quotas import spent_quotas
from .view import settings_view

T = TypeVar("T")


def console_app(path: Path, home: Path, token: Token) -> App:
    editor, find_calls = Editor(path, home), CALLS.over(ledger_folder(home))

    def settings(_: Request) -> Response:
        return json_response(settings_view(path, home))

    def edit(method: str, route: str, form: type[T], apply: Callable[[T], None]) -> Route:
        async def respond(request: Request) -> Response:
            await run_in_threadpool(apply, await read_json(request, form))
            return await run_in_threadpool(settings, request)

        return Route(route, respond, methods=[method])

    async def check(request: Request) -> Response:
        name, checked = (await read_json(request, Named)).name, SettingsFile(path).checked
        if name not in checked.connections:
            raise RefusedError(f"the connections include no {name!r}", "name", 404)
        async with AsyncClient(checked.config, home=home) as judge:
            health = await judge.health(connection=name)
        error = health.error and f"{health.error.code}: {health.error}"
        return json_response(
            {"ok": health.ok, "latencyMs": health.latency_ms, "model": health.model, "error": error}
        )

    def ledger(request: Request) -> Response:
        query = read_query(request.query_params, CallQuery)
        return json_response(find_calls(query.timed(ledger_folder(home))))

    def quotas(_: Request) -> Response:
        return json_response(spent_quotas(SettingsFile(path).checked, home))

    api = [
        Route("/settings", settings),
        edit("PUT", "/connections", ConnectionForm, editor.save_connection),
        edit("DELETE", "/connections", Change, editor.delete_connection),
        edit("PUT", "/purposes", PurposeForm, editor.save_purpose),
        edit("DELETE", "/purposes", Change, editor.delete_purpose),
        Route("/check", check, methods=["POST"]),
        Route("/ledger", ledger),
        Route("/quotas", quotas),
    ]
    return page_app(
        Path(__file__).with_name("page"),
        [Mount("/api", token.required(Router(api)))],
        presets=msgspec.to_builtins(PRESETS),
        protocols=get_args(ProtocolName),
        periods=get_args(Period),
        outcomes=get_args(Wanted),
        max_timeout_ms=MAX_TIMEOUT_MS,
    )
