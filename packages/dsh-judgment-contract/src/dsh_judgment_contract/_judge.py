"""The judge itself, sync and async, and what it reports about its own state."""

from collections.abc import Mapping
from datetime import datetime
from typing import Protocol

from ._answers import Result
from ._constants import ApiVersion
from ._errors import JudgmentError
from ._questions import Questions, State


class ConnectionStatus(Protocol):
    """A connection's protocol and model, and what is known of its key and its health."""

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
    """The connection that serves a purpose, or the error that asking under it would raise."""

    @property
    def connection(self) -> str: ...
    @property
    def usable(self) -> bool:
        """Whether the purpose resolves. It never means that a key works."""

    @property
    def error(self) -> JudgmentError | None: ...


class Status(Protocol):
    """A judge's connections and purposes by name. It is `configured` if it has a connection."""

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
        """The fingerprint that `ask` would give this request. Nothing is sent.

        Compare it with a result's to learn whether that result is still about the current state.
        """

    def status(self) -> Status:
        """What is configured. Nothing is sent."""


class Judge(_LocalMethods, Protocol):
    """Anything that answers named questions about a state with validated probabilities.

    Clients, wrappers and test doubles are all judges. Accept this type, and the application can
    choose among them.
    """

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
        """Answer every question about the state.

        Args:
            state: What is judged.
            questions: At least one question, by name.
            purpose: A name for the job, for which the settings choose the connection.
            connection: A connection's name, in place of a purpose. With neither, the default one.
            timeout_ms: Replaces the connection's timeout. It covers a whole exchange, even a reply
                that arrives slowly. Where asks are retried, it applies to each attempt.
            attribution: Labels for the judge's own accounts. The model never sees them.

        Returns:
            An answer or an abstention for each question.

        Raises:
            JudgmentError: The request is invalid, the call failed, or the reply broke a rule.
        """

    def health(self, *, purpose: str | None = None, connection: str | None = None) -> Health:
        """Ask one tiny question, which is paid for and recorded. A failure is returned."""


class AsyncJudge(_LocalMethods, Protocol):
    """A `Judge` whose `ask` and `health` are awaited."""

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
