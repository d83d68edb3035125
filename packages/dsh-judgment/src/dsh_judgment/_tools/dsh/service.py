"""The Python side of `ctx.judgment`. Each call ends with a `value`, or with a `failure`."""

import json
from collections.abc import Awaitable, Callable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import msgspec

from dsh_judgment._client.clients import AsyncClient
from dsh_judgment._client.core import missing_setup, settings_of
from dsh_judgment._errors import bad_state, failure
from dsh_judgment_contract import JudgmentError
from dsh_support.extras import needs
from dsh_support.loopback import App, Token
from dsh_support.plugins.bridge import Bridge, Channel, Handler
from dsh_support.plugins.page import FramedPage
from dsh_support.spelling import unknown_keys

from . import PLUGIN
from .shapes import failure_shape, health_shape, result_shape, status_shape


class _Budget(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    max_ms: Annotated[float, msgspec.Meta(gt=0)] | None = None
    # The original takes these two, and stops no call for either.
    max_tokens: float | None = None
    max_usd: float | None = None


class _PluginOptions(msgspec.Struct, forbid_unknown_fields=True):
    purpose: str | None = None
    connection: str | None = None
    budget: _Budget = msgspec.field(default_factory=_Budget)
    attribution: dict[str, str] | None = None


class _Given(msgspec.Struct):
    options: _PluginOptions
    state: Any = None
    questions: Any = None


class Service:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._token = Token()

    def bridge(self) -> Bridge:
        methods = {
            "ask": self._ask,
            "fingerprint": self._fingerprint,
            "status": self._status,
            "health": self._health,
        }
        handlers = {name: _handler(method) for name, method in methods.items()}
        return Bridge(handlers | {"page": FramedPage(self._console, self._token)}, self._close)

    @cached_property
    def _judge(self) -> AsyncClient:
        """Made at the first call, so that broken settings fail calls only until they are mended."""
        return AsyncClient(home=self._home)

    async def _close(self) -> None:
        if "_judge" in vars(self):
            await self._judge.aclose()

    def _console(self) -> App:
        with needs("The console", *PLUGIN.page_needs):
            from dsh_judgment._tools.console.app import console_app
        return console_app(self._home / "judgment.toml", self._home, self._token)

    async def _ask(self, given: _Given) -> object:
        options, timeout_ms = given.options, None
        if (max_ms := options.budget.max_ms) is not None:
            settings = settings_of(self._judge, options.purpose, options.connection)
            timeout_ms = max(1, int(min(max_ms, settings.timeout_ms)))
        result = await self._judge.ask(
            given.state,
            given.questions,
            purpose=options.purpose,
            connection=options.connection,
            timeout_ms=timeout_ms,
            attribution=options.attribution,
        )
        return result_shape(result)

    async def _fingerprint(self, given: _Given) -> object:
        purpose, connection = given.options.purpose, given.options.connection
        return self._judge.fingerprint(
            given.state, given.questions, purpose=purpose, connection=connection
        )

    async def _status(self, _: _Given) -> object:
        status = self._judge.status()
        settings = {name: settings_of(self._judge, None, name) for name in status.connections}
        return status_shape(status, settings, missing_setup(self._judge))

    async def _health(self, given: _Given) -> object:
        purpose, connection = given.options.purpose, given.options.connection
        settings = settings_of(self._judge, purpose, connection)
        health = await self._judge.health(purpose=purpose, connection=connection)
        return health_shape(health, settings)


def _handler(method: Callable[[_Given], Awaitable[object]]) -> Handler:
    async def handle(channel: Channel) -> object:
        try:
            return {"value": await method(_read(await channel.receive(str)))}
        except JudgmentError as error:
            return {"failure": failure_shape(error)}

    return handle


def _read(text: str) -> _Given:
    """The arguments come as JSON within a string, so that the relay mends no text in them."""
    try:
        document = json.loads(text)
    except RecursionError:
        raise bad_state("the state is nested too deeply") from None
    try:
        return msgspec.convert(document, _Given)
    except msgspec.ValidationError as error:
        problem, *_ = *unknown_keys(document, _Given), str(error)
        raise failure("invalid-request", "validate-request", problem) from None
