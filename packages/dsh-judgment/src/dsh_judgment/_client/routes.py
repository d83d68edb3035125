"""Finding the connection for a call, in settings that may change between calls."""

import hashlib
import logging
import os
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import TypeAlias

import msgspec

from dsh_judgment._accounts.quota import Limit
from dsh_judgment._backends.protocols import protocol_of
from dsh_judgment._backends.protocols.host_model import what_is_asked
from dsh_judgment._config.checks import CheckedConfig, check_config
from dsh_judgment._config.environment import Variables, with_environment
from dsh_judgment._config.fitted import FittedFolders
from dsh_judgment._config.formats import parse_document, parser_for
from dsh_judgment._config.schema import Config, Quota, Settings
from dsh_judgment._config.variables import (
    choose_a_connection,
    config_from,
    settings_variables,
    warn_of_unused_variables,
)
from dsh_judgment._errors import failure, not_configured
from dsh_support.credentials import Credentials, DamagedKeyError, Key
from dsh_support.extras import MissingExtraError
from dsh_support.files import StrPath
from dsh_support.live import LiveFile, SettingsError
from dsh_support.spelling import suggestion

ConfigSource: TypeAlias = StrPath | Mapping[str, object] | Config | None

_FINGERPRINT_RECIPE = 1
_STARTER_KEY = "TYPESAFE_API_KEY"
_log = logging.getLogger("dsh_judgment")


class Target:
    """A connection, with what every call over it needs worked out once."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.protocol = protocol_of(settings)
        self.verified_at: datetime | None = None
        self.known_model = settings.model
        """The model that the last reply named, so that it need not be searched for echoes again."""
        identity: list[object] = [
            settings.name,
            settings.protocol,
            settings.base_url,
            settings.model,
        ]
        if settings.headers:  # A gateway may choose the model by one. A secret counts by its name.
            identity.append(sorted((name.lower(), v) for name, v in settings.headers.items()))
        self._identity = hashlib.sha256(msgspec.json.encode([_FINGERPRINT_RECIPE, *identity]))

    def fingerprint(self, body: bytes) -> str:
        digest = self._identity.copy()
        digest.update(what_is_asked(body) if self.settings.protocol == "host-model" else body)
        return digest.hexdigest()


class Route(msgspec.Struct, frozen=True):
    target: Target
    purpose: str | None
    limits: tuple[Limit, ...]
    config: Config


class Routes:
    """Every route of one version of the settings."""

    def __init__(self, checked: CheckedConfig, earlier: "Routes | None" = None) -> None:
        self.config = config = checked.config
        self._checked = checked
        self._variables = Variables(checked.connections.values())
        self._fitted = FittedFolders(checked.connections.values())
        self._followed: tuple[object, Routes | None] = (None, None)
        kept = earlier.targets if earlier else {}
        self.targets: dict[str, Target] = {
            name: kept[name] if name in kept and kept[name].settings == new else Target(new)
            for name, new in checked.connections.items()
        }
        self._routes: dict[tuple[str | None, str | None], Route] = {}
        for name, target in self.targets.items():
            limits = limits_of("connection", name, target.settings.quota)
            self._routes[None, name] = Route(target, None, limits, config)
        for name, purpose in config.purposes.items():
            if direct := self._routes.get((None, purpose.connection)):
                limits = direct.limits + limits_of("purpose", name, purpose.quota)
                self._routes[name, None] = Route(direct.target, name, limits, config)
        if (default := checked.default_connection) is not None:
            self._routes[None, None] = self._routes[None, default]

    def followed(self, credentials: Credentials) -> "Routes":
        """These routes, as variables such as `OPENAI_BASE_URL` and fitted folders now have them."""
        if not (self._variables.keys or self._fitted.folders):
            return self
        stamp = self._variables.stamp(), self._fitted.stamp()
        last_stamp, routes = self._followed
        if stamp != last_stamp:
            given = self._checked.connections
            now = {
                name: self._fitted.with_name(with_environment(each, credentials))
                for name, each in given.items()
            }
            if now == given:
                routes = None
            elif routes is None or now != routes._checked.connections:
                routes = Routes(CheckedConfig(self.config, now), routes or self)
            self._followed = stamp, routes
        return routes or self

    def resolve(self, purpose: str | None, connection: str | None) -> Route:
        try:
            return self._routes[purpose, connection]
        except KeyError:
            pass
        except TypeError:
            message = "give the purpose or the connection as its name, in text"
            raise failure("invalid-request", "resolve", message) from None
        if purpose is not None:
            if purpose not in self.config.purposes:
                hint = suggestion(str(purpose), self.config.purposes)
                raise failure("unknown-purpose", "resolve", f"no purpose {purpose!r}; {hint}")
            connection = self.config.purposes[purpose].connection
        if connection is not None:
            hint = suggestion(str(connection), self.targets)
            raise failure("unknown-connection", "resolve", f"no connection {connection!r}; {hint}")
        message = (
            f"the settings have several connections ({', '.join(self.targets)}); name one in the "
            "call, or set defaultConnection"
        )
        raise not_configured(message)


def limits_of(kind: str, name: str, quota: Quota) -> tuple[Limit, ...]:
    if not (quota.calls_per_hour or quota.input_tokens_per_hour):
        return ()
    return (Limit(kind, name, quota.calls_per_hour, quota.input_tokens_per_hour),)


def _settings_path(source: StrPath) -> Path:
    if parser_for(Path(source)) is None:
        # It is not repeated, since other SDKs take a key as their first argument.
        raise ValueError(
            "the name of a settings file must end in .toml, .json, .yaml or .yml; a preset is "
            "picked with Client.preset(name), and a key goes in an environment variable"
        )
    return Path(source).expanduser().absolute()


class Router:
    """The current routes and keys. Raises `not-configured` if the settings are broken at first."""

    def __init__(self, source: ConfigSource | CheckedConfig, home: Path) -> None:
        self.credentials = Credentials(home)
        self.path: Path | None = None
        self.source: Path | Config | None = None
        self._file: LiveFile[Routes | None] | None = None
        self._last: Routes | None = None
        self._without_file: Routes | None = None
        self._variables: dict[str, object] = {}
        try:
            if source is None or isinstance(source, str | os.PathLike):
                self.path = home / "judgment.toml" if source is None else _settings_path(source)
                self.source = None if source is None else self.path
                self._file = LiveFile(self.path, self._parse, _log)
                if source is None:
                    self._read_variables(self.path)
            else:
                checked = source if isinstance(source, CheckedConfig) else check_config(source)
                self._last = Routes(checked)
                self.source = self._last.config
        except (ValueError, OSError, MissingExtraError) as error:
            raise not_configured(str(error)) from None

    def _read_variables(self, path: Path) -> None:
        if self._last:
            # Not even checked, since a program with a file may have such names of its own.
            warn_of_unused_variables(path)
            return
        self._variables = settings_variables()
        if choose_a_connection(self._variables):
            self._without_file = Routes(config_from(self._variables))

    def routes(self) -> Routes:
        if routes := self._last if self._file is None else self._file.get():
            return routes.followed(self.credentials)
        if choose_a_connection(self._variables) or self.key_is_present(_STARTER_KEY):
            if self._without_file is None:
                self._without_file = Routes(config_from({"preset": "typesafe", **self._variables}))
            return self._without_file.followed(self.credentials)
        return Routes(check_config({}))

    def resolve(self, purpose: str | None, connection: str | None) -> Route:
        if purpose is not None and connection is not None:
            raise failure("invalid-request", "resolve", "give a purpose or a connection, not both")
        routes = self.routes()
        if not routes.targets:
            raise not_configured(self._ways_to_start())
        return routes.resolve(purpose, connection)

    def key(self, settings: Settings) -> Key | None:
        if (reference := settings.credential_ref) is None:
            return None
        if settings.problem is not None:
            raise not_configured(settings.problem)
        return self._find(reference, settings)

    def header_keys(self, settings: Settings) -> dict[str, Key]:
        return {name: self._find(name, settings) for name in settings.header_references}

    def _find(self, reference: str, settings: Settings) -> Key:
        try:
            if key := self.credentials.find(reference):
                return key
        except SettingsError as error:
            raise not_configured(str(error)) from None
        message = f"{settings} has no key; set {reference} in the environment or in a .env file"
        raise not_configured(message)

    def has_keys(self, settings: Settings) -> bool:
        return bool(settings.references) and all(map(self.key_is_present, settings.references))

    def key_is_present(self, reference: str) -> bool:
        try:
            return self.credentials.find(reference) is not None
        except SettingsError as error:
            # Asking will say what is wrong with the key, or with a file that might hold it.
            return isinstance(error, DamagedKeyError)

    def _ways_to_start(self) -> str:
        ways = (
            f"add a connection to {self.path or 'the settings'}, or pick a preset: "
            '`--preset local` and `Client.preset("local")` need no key'
        )
        if self._last is not None:  # The key selects its preset only when there are no settings.
            return f"the settings name no connection; {ways}"
        try:
            self.credentials.find(_STARTER_KEY)
        except SettingsError as error:
            return f"no judge is configured, and {_STARTER_KEY} cannot be looked up: {error}"
        return f"no judge is configured; set {_STARTER_KEY}, or {ways}"

    def _parse(self, text: str | None) -> Routes | None:
        if text is None:
            # Once a file has been read, losing it must not switch to another connection.
            if self.source or self._last:
                raise ValueError("there is no such file")
            return None
        if not text and self._last:
            raise ValueError("it is empty, as it is while an editor saves it")
        self._last = Routes(check_config(parse_document(text, self.path or "")), self._last)
        return self._last


def preset_document(name: str, overrides: Mapping[str, object]) -> dict[str, object]:
    """The settings for one preset. `overrides` are spelled in snake_case."""
    return {"connections": {name: {"preset": name, **_camel_keys(overrides)}}}


def _camel_keys(fields: Mapping[str, object]) -> dict[str, object]:
    spelled = {}
    for key, value in fields.items():
        first, *rest = str(key).split("_")
        # The keys of an extra body and the names of headers are the server's, and stay as they are.
        if key == "headers" and isinstance(value, Mapping):
            value = {k: _camel_keys(v) if isinstance(v, Mapping) else v for k, v in value.items()}
        elif key != "extra_body" and isinstance(value, Mapping):
            value = _camel_keys(value)
        elif isinstance(value, os.PathLike):
            value = os.fspath(value)
        spelled[first + "".join(map(str.title, rest))] = value
    return spelled
