"""All that the sync and async judges share, which is everything but waiting for a backend."""

from collections.abc import Mapping
from typing import Any, Literal

import dsh_judgment_contract as contract
from dsh_judgment._accounts.ledger.writer import ledger_emitter
from dsh_judgment._accounts.quota import Counts, open_counts
from dsh_judgment._answers.results import ConnectionStatus, Health, PurposeStatus, Status
from dsh_judgment._backends.protocols.images import check_images
from dsh_judgment._backends.seam import Request
from dsh_judgment._config.checks import CheckedConfig
from dsh_judgment._config.schema import MAX_TIMEOUT_MS, QuotaStore, Settings
from dsh_judgment._errors import extras_installed, failure
from dsh_judgment._questions.checks import Batch, CheckedChoice, check_questions
from dsh_judgment._questions.content import (
    MAX_REQUEST_BYTES,
    CheckedState,
    check_no_image_in_text,
    check_state,
    encode,
    too_large,
)
from dsh_judgment_contract import ApiVersion, JudgmentError, Questions, State
from dsh_support.accounts.attribution import checked, in_force
from dsh_support.files import StrPath, home_folder

from .call import Call
from .routes import ConfigSource, Route, Router, Routes

PROBE_STATE = "The sky is blue."
PROBE: Questions = {"probe": {"kind": "noul", "prompt": "Does the text name a colour?"}}


class Core:
    api_version: ApiVersion = 1

    def __init__(self, config: ConfigSource | CheckedConfig, home: StrPath | None) -> None:
        self._given_home = None if home is None else home_folder(home)
        self._home = home_folder(home)
        self._router = Router(config, self._home)
        self._emitter = ledger_emitter(self._home)
        self._backends: dict[str, Any] = {}
        self._counts: dict[QuotaStore | None, Counts] = {}

    def fingerprint(
        self,
        state: State,
        questions: Questions,
        *,
        purpose: str | None = None,
        connection: str | None = None,
    ) -> str:
        """SHA-256 over the connection's identity and the request. It needs no key."""
        route = self._router.resolve(purpose, connection)
        return route.target.fingerprint(self._outline(route, state, questions)[2])

    def status(self) -> contract.Status:
        """What is configured, without sending anything."""
        routes = self._router.routes()
        connections = {
            name: ConnectionStatus(
                target.settings.protocol,
                target.settings.model,
                self._router.has_keys(target.settings),
                target.verified_at,
                target.settings.endpoint or None,
            )
            for name, target in routes.targets.items()
        }
        purposes = {name: _purpose_status(routes, name) for name in routes.config.purposes}
        return Status(bool(connections), connections, purposes)

    def _prepare(
        self,
        route: Route,
        state: State,
        questions: Questions,
        timeout_ms: int | None = None,
        attribution: Mapping[str, str] | None = None,
        kind: Literal["ask", "health"] = "ask",
    ) -> Call:
        settings = route.target.settings
        checked, batch, outline = self._outline(route, state, questions)
        _check_limits(settings, batch)
        body = _body(route, checked, batch) if checked.images else outline
        timeout_s = (settings.timeout_ms if timeout_ms is None else _checked_ms(timeout_ms)) / 1000
        if attribution is not None:
            attribution = _checked_attribution(attribution)
        key = self._router.key(settings)
        request = Request(settings, checked, batch, body, outline, timeout_s, key, kind == "health")
        if settings.headers:
            request.header_keys = self._router.header_keys(settings)
        store = route.config.quota_store
        counts = (self._counts.get(store) or self._open_counts(store)) if route.limits else None
        return Call(route, request, kind, in_force(attribution), self._emitter, counts)

    def _outline(
        self, route: Route, state: State, questions: Questions
    ) -> tuple[CheckedState, Batch, bytes]:
        checked, batch = check_state(state), check_questions(questions)
        if not checked.images:
            return checked, batch, _body(route, checked, batch)
        check_images(route.target.settings, checked.images.values())
        return checked, batch, _body(route, checked.in_outline(), batch)

    def _open_counts(self, store: QuotaStore | None) -> Counts:
        with extras_installed():
            counts = open_counts(store, self._home, self._router.credentials)
        return self._counts.setdefault(store, counts)

    def _release(self) -> None:
        self._emitter.close()
        while self._counts:
            self._counts.popitem()[1].close()


def _check_limits(settings: Settings, batch: Batch) -> None:
    """Refuse a request that the connection's server is known to refuse."""
    if (limit := settings.max_questions) and (count := len(batch.checked)) > limit:
        message = (
            f"{settings} takes {limit} questions in a request, not {count}; ask fewer, use "
            "ask_each, or raise maxQuestions if the server takes more"
        )
        raise failure("too-large", "validate-request", message)
    if limit := settings.max_options:
        for name, question in batch.checked.items():
            if isinstance(question, CheckedChoice) and (count := len(question.criteria)) > limit:
                message = (
                    f"question {name!r} has {count} options, and {settings} takes {limit}; offer "
                    "fewer, use choose, or raise maxOptions if the server takes more"
                )
                raise failure("too-large", "validate-request", message)


def _body(route: Route, state: CheckedState, batch: Batch) -> bytes:
    body = encode(route.target.protocol.body(route.target.settings, state, batch))
    if len(body) > MAX_REQUEST_BYTES:
        raise too_large()
    check_no_image_in_text(body)
    return body


def settings_of(client: Core, purpose: str | None, connection: str | None) -> Settings:
    """The settings that such a call would use now. Raises as the call would if there are none."""
    return client._router.resolve(purpose, connection).target.settings


def missing_setup(client: Core, *among: str) -> JudgmentError | None:
    """Why no connection could be asked now. None if one has its settings and its key."""
    errors = []
    for name in among or client.status().connections or [None]:
        try:
            client._router.key(settings := settings_of(client, None, name))
            client._router.header_keys(settings)
        except JudgmentError as error:
            errors.append(error)
        else:
            return None
    return errors[0]


def health_of(outcome: contract.Result | JudgmentError, route: Route | None) -> Health:
    if not isinstance(outcome, JudgmentError):
        return Health(True, outcome.connection, outcome.model, outcome.usage.latency_ms, None)
    latency_ms = outcome.usage.latency_ms if outcome.usage else None
    if route is None:
        return Health(False, None, None, latency_ms, outcome)
    settings = route.target.settings
    return Health(False, settings.name, settings.model, latency_ms, outcome)


def _purpose_status(routes: Routes, name: str) -> PurposeStatus:
    connection = routes.config.purposes[name].connection
    try:
        routes.resolve(name, None)
    except JudgmentError as error:
        return PurposeStatus(connection, False, error)
    return PurposeStatus(connection, True, None)


def _checked_ms(timeout_ms: float) -> float:
    if type(timeout_ms) in (int, float) and 0 < timeout_ms <= MAX_TIMEOUT_MS:
        return timeout_ms
    message = f"timeout_ms must be a number above 0 and at most {MAX_TIMEOUT_MS}"
    raise failure("invalid-request", "validate-request", message)


def _checked_attribution(attribution: Mapping[str, str]) -> dict[str, str]:
    try:
        return checked(attribution)
    except ValueError as error:
        raise failure("invalid-request", "validate-request", str(error)) from None
