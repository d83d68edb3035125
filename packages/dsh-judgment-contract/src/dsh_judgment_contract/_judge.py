"""The judge itself, sync and async, and what it reports about its own state."""

from collections.abc import Mapping
from datetime import datetime
from typing import Protocol

from ._answers import Result
from ._constants import ApiVersion
from ._errors import JudgmentError
from ._questions import Questions, State


class ConnectionStatus(Protocol):
    @property
    def protocol(self) -> str: ...
    @property
    def model(self) -> str: ...
    @property
    def credential_present(self) -> bool:
        """Whether a key was found. False for a connection that needs none."""

    @property
    def verified_at(self) -> datetime | None:
        """When this judge last got a valid reply over the connection."""


class PurposeStatus(Protocol):
    @property
    def connection(self) -> str: ...
    @property
    def usable(self) -> bool:
        """Whether the purpose resolves. It never means that a key works."""

    @property
    def error(self) -> JudgmentError | None: ...


class Status(Protocol):
    @property
    def configured(self) -> bool: ...
    @property
    def connections(self) -> Mapping[str, ConnectionStatus]: ...
    @property
    def purposes(self) -> Mapping[str, PurposeStatus]: ...


class Health(Protocol):
    """The outcome of a probe. What a failed probe did not learn is None."""

    @property
    def ok(self) -> bool: ...
    @property
    def connection(self) -> str | None: ...
    @property
    def model(self) -> str | None: ...
    @property
    def latency_ms(self) -> float | None: ...
    @property
    def error(self) -> JudgmentError | None: ...


class _LocalMethods(Protocol):
    """The members that send nothing, and so are synchronous on both kinds of judge."""

    @property
    def api_version(self) -> ApiVersion: ...
    def fingerprint(
        self,
        state: State,
        questions: Questions,
        *,
        purpose: str | None = None,
        connection: str | None = None,
    ) -> str:
        """The fingerprint that `ask` would give this request."""

    def status(self) -> Status:
        """What is configured."""


class Judge(_LocalMethods, Protocol):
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
        """Answer every question about the state, or raise `JudgmentError`.

        Giving both `purpose` and `connection` is `invalid-request`. `timeout_ms` bounds the whole
        call. `attribution` is for the judge's own accounts and never reaches the model.
        """

    def health(self, *, purpose: str | None = None, connection: str | None = None) -> Health:
        """Send a real, audited probe. A failure is returned, not raised."""


class AsyncJudge(_LocalMethods, Protocol):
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
        """As `Judge.ask`."""

    async def health(self, *, purpose: str | None = None, connection: str | None = None) -> Health:
        """As `Judge.health`."""
