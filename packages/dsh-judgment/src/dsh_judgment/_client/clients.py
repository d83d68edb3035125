"""The two clients. They only wait for a backend."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Self, TypedDict, TypeVar, Unpack

from dsh_judgment._backends.seam import AsyncBackend, Backend, Request
from dsh_judgment._backends.table import kept_backend, open_async_backend, open_backend
from dsh_judgment._config.schema import ImageSpelling, PresetName, Quota, SecretHeader, Transport
from dsh_judgment_contract import Health, JudgmentError, Questions, Result, State
from dsh_support.closing import AsyncClosing, Closing
from dsh_support.files import StrPath
from dsh_support.vendors.prices import Price

from .core import PROBE, PROBE_STATE, Core, health_of
from .routes import ConfigSource, preset_document

if TYPE_CHECKING:
    import httpx

HttpClient = TypeVar("HttpClient", "httpx.Client", "httpx.AsyncClient")


class Overrides(TypedDict, total=False):
    """The fields of a `Connection` that `preset` can replace."""

    base_url: str
    model: StrPath
    credential_ref: str
    timeout_ms: int
    max_questions: int
    max_options: int
    argmax_tolerance: float
    expect_model: str
    allow_insecure_http: bool
    price: Price | Mapping[str, float | Mapping[str, float]]
    quota: Quota | Mapping[str, int]
    transport: Transport
    images: ImageSpelling
    headers: Mapping[str, str | SecretHeader | Mapping[str, str]]
    extra_body: Mapping[str, object]


class SyncCore(Core, Closing):
    """A `Judge`, given a backend for each request."""

    _backends: dict[str, Backend]

    def _backend(self, request: Request) -> Backend:
        raise NotImplementedError

    def ask(
        self,
        state: State,
        questions: Questions,
        *,
        purpose: str | None = None,
        connection: str | None = None,
        timeout_ms: int | None = None,
        attribution: Mapping[str, str] | None = None,
    ) -> Result:
        """As `Judge.ask`, in one request. Nothing is retried, redirected, split or repaired."""
        route = self._router.resolve(purpose, connection)
        call = self._prepare(route, state, questions, timeout_ms, attribution)
        return call.run(self._backend(call.request))

    def health(self, *, purpose: str | None = None, connection: str | None = None) -> Health:
        """Ask one tiny question, which is paid for and recorded. A failure is returned."""
        route = None
        try:
            route = self._router.resolve(purpose, connection)
            call = self._prepare(route, PROBE_STATE, PROBE, kind="health")
            return health_of(call.run(self._backend(call.request)), route)
        except JudgmentError as error:
            return health_of(error, route)

    def close(self) -> None:
        """Close idle connections and files. A later call opens new ones."""
        while self._backends:
            self._backends.popitem()[1].close()
        self._release()


class AsyncCore(Core, AsyncClosing):
    """An `AsyncJudge`, given a backend for each request."""

    _backends: dict[str, AsyncBackend]

    def _backend(self, request: Request) -> AsyncBackend:
        raise NotImplementedError

    async def ask(
        self,
        state: State,
        questions: Questions,
        *,
        purpose: str | None = None,
        connection: str | None = None,
        timeout_ms: int | None = None,
        attribution: Mapping[str, str] | None = None,
    ) -> Result:
        """As `Client.ask`."""
        route = self._router.resolve(purpose, connection)
        call = self._prepare(route, state, questions, timeout_ms, attribution)
        return await call.arun(self._backend(call.request))

    async def health(self, *, purpose: str | None = None, connection: str | None = None) -> Health:
        """As `Client.health`."""
        route = None
        try:
            route = self._router.resolve(purpose, connection)
            call = self._prepare(route, PROBE_STATE, PROBE, kind="health")
            return health_of(await call.arun(self._backend(call.request)), route)
        except JudgmentError as error:
            return health_of(error, route)

    async def aclose(self) -> None:
        """As `Client.close`."""
        while self._backends:
            await self._backends.popitem()[1].aclose()
        self._release()


class _Configured(Core, Generic[HttpClient]):
    """How either client is made and pickled."""

    def __init__(
        self,
        config: ConfigSource = None,
        *,
        home: StrPath | None = None,
        http_client: HttpClient | None = None,
    ) -> None:
        super().__init__(config, home)
        self._http_client: HttpClient | None = http_client

    @classmethod
    def preset(
        cls,
        name: PresetName,
        *,
        home: StrPath | None = None,
        http_client: HttpClient | None = None,
        **overrides: Unpack[Overrides],
    ) -> Self:
        """Make a client with one connection, which is named after the preset.

        Args:
            name: The preset.
            home: As for `Client`.
            http_client: As for `Client`.
            **overrides: Fields of `Connection` that replace the preset's.
        """
        return cls(preset_document(name, overrides), home=home, http_client=http_client)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds where the settings come from. Its reader finds its own keys."""
        if self._http_client is not None:
            raise TypeError("a client with an injected http_client cannot be pickled")
        return partial(type(self), home=self._given_home), (self._router.source,)


class Client(_Configured["httpx.Client"], SyncCore):
    """A `Judge` over the configured connections. Safe across threads and after a fork.

    Args:
        config: A path to TOML, JSON or YAML, a mapping spelled like that file, or a `Config`. By
            default `judgment.toml` in the home folder is read. Without that file, the
            `DSH_JUDGMENT_` variables choose a connection, or else `TYPESAFE_API_KEY` does.
        home: The folder of the settings, keys and ledger. By default `$DSH_HOME` or `~/.dsh`.
        http_client: An httpx client to send with, which stays yours to close.

    Raises:
        JudgmentError: The settings are broken. Its code is `not-configured`.
    """

    def _backend(self, request: Request) -> Backend:
        return kept_backend(self._backends, request, open_backend, self._http_client)


class AsyncClient(_Configured["httpx.AsyncClient"], AsyncCore):
    """`Client` for asyncio, with the same arguments. A cancelled call is recorded too."""

    def _backend(self, request: Request) -> AsyncBackend:
        return kept_backend(self._backends, request, open_async_backend, self._http_client)
