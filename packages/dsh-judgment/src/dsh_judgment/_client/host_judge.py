"""Judges over any function from chat messages to text, such as an agent's own model."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, NoReturn, TypeAlias, TypedDict, Unpack

from dsh_judgment._backends.host import AsyncHostBackend, HostBackend
from dsh_judgment._backends.seam import AsyncBackend, Backend, Request
from dsh_judgment._config.checks import CheckedConfig, check_config
from dsh_judgment._config.schema import Config, Connection, Ledger, Purpose, Quota
from dsh_judgment._errors import not_configured
from dsh_support.files import StrPath
from dsh_support.vendors.completions import SdkResponse

from .clients import AsyncClient, Client
from .core import Core

_CONNECTION = "host"
_Returned: TypeAlias = str | SdkResponse | None


class HostOptions(TypedDict, total=False):
    model: str
    purposes: Iterable[str]
    timeout_ms: int
    quota: Quota
    ledger: bool
    home: StrPath | None


class _Hosted(Core):
    """A client whose one connection is a function, where the others have a URL."""

    def __init__(self, function: Callable[[list[Any]], Any], options: HostOptions) -> None:
        if unknown := options.keys() - HostOptions.__optional_keys__:
            raise TypeError(f"{type(self).__name__} takes no argument {unknown.pop()!r}")
        self._function = function
        self._options: dict[str, Any] = dict(options)
        Core.__init__(self, _settings(options), options.get("home"))

    @classmethod
    def preset(cls, *args: Any, **options: Any) -> NoReturn:
        """Presets describe servers, so only `Client` has them."""
        raise TypeError(f"{cls.__name__} has no presets; use Client.preset")

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self._options), (self._function,)


class HostModelJudge(_Hosted, Client):
    """A `Judge` that calls a chat model through your function, once for each ask.

    Args:
        function: Takes a list of chat messages. It returns the response of OpenAI's or Anthropic's
            SDK, that response's JSON, or the bare text, which has no tokens or cost to record. It
            runs in a thread of its own, which is left running at the deadline. If it raises an
            exception with an HTTP status, the error gets the code that a server's would. A
            `JudgmentError` is kept, a `TimeoutError` is `timeout`, and any other is `internal`.

    Keyword Args:
        model: The name in results, the ledger and fingerprints, by default `host-model`. Set it
            if several models share a cache.
        purposes: The purposes that callers may name. The only connection is `host`.
        timeout_ms: The limit for a whole call, by default 60,000.
        quota: Hourly limits, as on a `Connection`.
        ledger: Whether calls are recorded. They are by default.
        home: Used in place of `$DSH_HOME`.
    """

    def __init__(
        self, function: Callable[[list[Any]], _Returned], **options: Unpack[HostOptions]
    ) -> None:
        if inspect.iscoroutinefunction(function):
            raise TypeError("this function is async; give it to AsyncHostModelJudge")
        super().__init__(function, options)

    def _backend(self, request: Request) -> Backend:
        return HostBackend(self._function)


class AsyncHostModelJudge(_Hosted, AsyncClient):
    """`HostModelJudge` for an async function, which is cancelled at the deadline."""

    def __init__(
        self, function: Callable[[list[Any]], Awaitable[_Returned]], **options: Unpack[HostOptions]
    ) -> None:
        super().__init__(function, options)

    def _backend(self, request: Request) -> AsyncBackend:
        return AsyncHostBackend(self._function)


def _settings(options: HostOptions) -> CheckedConfig:
    connection = Connection(
        protocol="host-model",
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
        return check_config(config, served=False)
    except ValueError as error:
        raise not_configured(str(error)) from None
