"""Judges over any function from chat messages to text, such as an agent's own model."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn, TypeAlias, TypedDict, Unpack

import msgspec
from msgspec.structs import replace

from dsh_judgment._backends.protocols.host_model import messages_in
from dsh_judgment._config.checks import CheckedConfig, check_config
from dsh_judgment._config.schema import Config, Connection, Ledger, Purpose, Quota
from dsh_judgment._errors import bad_reply, failure
from dsh_judgment_contract import JudgmentError, Result
from dsh_support.drivers import call_within
from dsh_support.files import StrPath
from dsh_support.http import Reply
from dsh_support.vendors.completions import SdkResponse, as_document
from dsh_support.vendors.errors import read_exception

from .call import Call
from .clients import AsyncClient, Client
from .core import Core

_CONNECTION = "host"
_Returned: TypeAlias = str | SdkResponse | None


class HostOptions(TypedDict, total=False):
    model: str
    """For results, the ledger and fingerprints. Name it, so that a cache tells models apart."""
    purposes: Iterable[str]
    timeout_ms: int
    quota: Quota
    ledger: bool
    home: StrPath | None


class _Hosted(Core):
    """A client whose one connection is a function, where the others have a URL."""

    def _host(self, function: Callable[[list[Any]], Any], options: HostOptions) -> None:
        if unknown := options.keys() - HostOptions.__optional_keys__:
            raise TypeError(f"{type(self).__name__} takes no argument {unknown.pop()!r}")
        self._function = function
        self._options: dict[str, Any] = dict(options)
        self._router.pin(_settings(options))

    @classmethod
    def preset(cls, *args: Any, **options: Any) -> NoReturn:
        """Presets describe servers, so only `Client` has them."""
        raise TypeError(f"{cls.__name__} has no presets; use Client.preset")

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self._options), (self._function,)


class HostModelJudge(_Hosted, Client):
    """A `Judge` that calls `function(messages)` once for each ask, and validates its answer.

    The function returns the response of OpenAI's or Anthropic's SDK, or the bare text. It runs in
    a thread of its own, which is left behind at the deadline. An exception from it becomes
    `internal`, unless it carries an HTTP status or is a `JudgmentError` or a `TimeoutError`.
    """

    def __init__(
        self, function: Callable[[list[Any]], _Returned], **options: Unpack[HostOptions]
    ) -> None:
        if inspect.iscoroutinefunction(function):
            raise TypeError("this function is async; give it to AsyncHostModelJudge")
        super().__init__({}, home=options.get("home"))
        self._host(function, options)

    def _send(self, call: Call) -> Result:
        complete = partial(self._function, messages_in(call.post.body))
        with call, _failures(call):
            return call.read(_as_reply(call, call_within(call.post.timeout_s, complete)))


class AsyncHostModelJudge(_Hosted, AsyncClient):
    """`HostModelJudge` for an async function, which is cancelled at the deadline."""

    def __init__(
        self, function: Callable[[list[Any]], Awaitable[_Returned]], **options: Unpack[HostOptions]
    ) -> None:
        super().__init__({}, home=options.get("home"))
        self._host(function, options)

    async def _send(self, call: Call) -> Result:
        with call, _failures(call):
            async with asyncio.timeout(call.post.timeout_s):
                pending = self._function(messages_in(call.post.body))
                if not inspect.isawaitable(pending):
                    message = "this function is not async; give it to HostModelJudge"
                    raise failure("not-configured", "dispatch", message)
                return call.read(_as_reply(call, await pending))


def _settings(options: HostOptions) -> CheckedConfig:
    # `local` is the protocol that is checked without a URL.
    connection = Connection(
        protocol="local",
        model=options.get("model") or "host-model",
        timeout_ms=options.get("timeout_ms", 60_000),
        quota=options.get("quota", Quota()),
    )
    purposes = options.get("purposes", ())
    names = [purposes] if isinstance(purposes, str) else purposes
    config = Config(
        connections={_CONNECTION: connection},
        purposes=dict.fromkeys(names, Purpose(connection=_CONNECTION)),
        ledger=Ledger(enabled=options.get("ledger", True)),
    )
    try:
        checked = check_config(config)
    except ValueError as error:
        raise failure("not-configured", "resolve", str(error)) from None
    settings = replace(checked.connections[_CONNECTION], protocol="host-model")
    return CheckedConfig(checked.config, {_CONNECTION: settings})


@contextmanager
def _failures(call: Call) -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise call.post.timed_out() from error
    except JudgmentError:
        raise
    except Exception as error:
        if (failed := read_exception(error)).status is None:
            raise
        code = "invalid-request" if failed.cause in ("safety", None) else failed.cause
        # The SDK's words stay in the cause, since they may echo the state or a key unknown to us.
        message = f"the function's server answered {failed.status} ({failed.cause})"
        headers = getattr(getattr(error, "response", None), "headers", {})
        wait_ms = Reply(failed.status, headers, b"").retry_after_ms()
        raise failure(
            code, "dispatch", message, retryable=failed.passes, retry_after_ms=wait_ms
        ) from error


def _as_reply(call: Call, returned: object) -> Reply:
    if isinstance(returned, str):
        content = str.encode(returned, errors="replace").decode()
        returned = {"choices": [{"message": {"content": content}}]}
    if not isinstance(document := as_document(returned), dict):
        detail = (
            f"the function returned {type(returned).__name__}; return the model's text, or its "
            "whole response"
        )
        raise bad_reply("answer-shape", None, detail)
    # The function chooses the model, so there is no other name to hold the reply to.
    return Reply(200, {}, msgspec.json.encode(document | {"model": call.settings.model}))
