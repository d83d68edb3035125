"""Turning a settings document into checked settings, or saying what to change.

Every function raises `ValueError`. No message repeats a value that could be a key.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import msgspec
from msgspec.structs import asdict, replace

from dsh_judgment._questions.content import NotJsonError, check_content
from dsh_judgment_contract import ARGMAX_TOLERANCE
from dsh_support.credentials import check_reference
from dsh_support.spelling import suggestion, unknown_keys
from dsh_support.vendors.urls import check_url, shown_url

from .fitted import NAME_PREFIX
from .headers import check_headers
from .presets import MODEL_VARIABLES, PRESETS
from .schema import (
    Config,
    Connection,
    ImageSpelling,
    Probabilities,
    ProtocolName,
    Purpose,
    Settings,
    Transport,
)

T = TypeVar("T", bound=msgspec.Struct)

_SERVER_TIMEOUT_MS: dict[ProtocolName, int] = {
    "system-one": 10_000,
    "openai-decisions": 10_000,
    "host-model": 60_000,
}
"""Any other protocol runs in this process."""
_IN_PROCESS_TIMEOUT_MS = 120_000
_WORDS = {
    "preset": tuple(PRESETS),
    "protocol": get_args(ProtocolName),
    "transport": get_args(Transport),
    "probabilities": get_args(Probabilities),
    "images": get_args(ImageSpelling),
}
# A chat request's own fields simply win over those of an extra body.
_OWN_FIELDS: dict[ProtocolName, set[str]] = {
    "system-one": {"model", "state", "questions", "assets", "images"},
    "openai-decisions": {"model", "input", "questions"},
}
_KEY_LIKE = re.compile(r"api_?key|key|token|secret", re.IGNORECASE)


class FieldError(ValueError):
    """`field` is the key at fault as a file spells it, or `name` for a table's own name."""

    def __init__(self, message: str, field: str | None) -> None:
        super().__init__(message)
        self.field = field


class CheckedConfig(msgspec.Struct, frozen=True):
    config: Config
    connections: dict[str, Settings]

    @property
    def default_connection(self) -> str | None:
        only = next(iter(self.connections)) if len(self.connections) == 1 else None
        return self.config.default_connection or only


def check_config(document: object, *, served: bool = True) -> CheckedConfig:
    """`served` is false for a judge that brings its own backend, and so needs no URL."""
    document = _plain(document)
    if not isinstance(document, dict):
        raise ValueError("the settings must be a mapping with a 'connections' table")
    for section, schema in (("connections", Connection), ("purposes", Purpose)):
        if isinstance(tables := document.get(section), dict):
            for name, table in tables.items():
                _check_table(section, name, table, schema)
    config = _convert(document, Config, "")
    if config.quota_store is not None:
        check_url_reference("quotaStore.redisUrlRef", config.quota_store.redis_url_ref)
    default = config.default_connection
    if default is not None and default not in config.connections:
        hint = suggestion(default, config.connections)
        raise ValueError(f"defaultConnection {default!r} is not a connection; {hint}")
    connections = {}
    for name, connection in config.connections.items():
        try:
            connections[name] = _settle(name, connection, served)
        except ValueError as error:
            field = error.field if isinstance(error, FieldError) else None
            raise FieldError(f"connection {name!r}: {error}", field) from None
    return CheckedConfig(config, connections)


def check_url_reference(field: str, reference: str) -> None:
    try:
        check_reference(reference)
    except ValueError:
        raise ValueError(
            f"{field} must be the name of a variable, in capitals, such as REDIS_URL, and never "
            "the URL itself, which can hold a password; put the URL in that variable"
        ) from None


def _plain(value: Any) -> Any:
    """Structs as mappings too, since constructing a Struct checks nothing."""
    if isinstance(value, msgspec.Struct):
        value = {
            field.encode_name: getattr(value, field.name) for field in msgspec.structs.fields(value)
        }
    return {k: _plain(v) for k, v in value.items()} if isinstance(value, Mapping) else value


def _check_table(section: str, name: str, table: object, schema: type[msgspec.Struct]) -> None:
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise FieldError(f"each name under {section} must be printable text", "name")
    for key, value in table.items() if isinstance(table, dict) else ():
        if key in _WORDS and value is not None and value not in _WORDS[key]:
            hint = suggestion(str(value), _WORDS[key])
            raise FieldError(f"{section}.{name}.{key} is not a known value; {hint}", key)
        if key == "headers" and isinstance(value, dict):
            if not all(isinstance(header, str | dict) for header in value.values()):
                raise ValueError(f"{section}.{name}.headers: each value is text; put it in quotes")
        elif _KEY_LIKE.fullmatch(str(key)):
            raise ValueError(
                f"{section}.{name}.{key}: settings hold no keys; put the key in an environment "
                "variable and give that variable's name as credentialRef"
            )
    if dotted := _unquoted_name(name, table, schema):
        raise ValueError(f'a name with a dot needs quotes: write [{section}."{dotted}"]')
    _convert(table, schema, f"{section}.{name}.")


def _unquoted_name(name: str, table: object, schema: type[msgspec.Struct]) -> str | None:
    """The dotted name that TOML has read as tables within tables."""
    fields = set(schema.__struct_encode_fields__)
    for key, inner in table.items() if isinstance(table, dict) else ():
        if key not in fields and isinstance(inner, dict):
            if deeper := _unquoted_name(f"{name}.{key}", inner, schema):
                return deeper
            if not inner or fields & inner.keys():
                return f"{name}.{key}"
    return None


def _convert(document: object, schema: type[T], path: str) -> T:
    if unknown := unknown_keys(document, schema):
        raise ValueError(unknown[0].replace("unknown key '", f"unknown key '{path}", 1))
    try:
        return msgspec.convert(document, schema)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        where = (path + place.rstrip("`")).rstrip(".")
        field = place.rstrip("`").rpartition(".")[2] or None
        raise FieldError(f"{where}: {problem}" if where else problem, field) from None


def _settle(name: str, given: Connection, served: bool) -> Settings:
    connection = given
    if given.preset is not None:
        overrides = {k: v for k, v in asdict(given).items() if v is not None}
        connection = replace(PRESETS[given.preset], **overrides)
    if connection.credential_ref:
        check_reference(connection.credential_ref)
    protocol = connection.protocol
    if protocol is None:
        raise FieldError(f"set a preset, or a protocol ({', '.join(_WORDS['protocol'])})", "preset")
    model = connection.model or (PRESETS["local"].model if protocol == "local" else None)
    if not model:
        hint = ": the folder that `fit` wrote" if protocol == "fitted" else ""
        raise FieldError(f"set a model{hint}", "model")
    if connection.probabilities and protocol != "host-model":
        raise ValueError("probabilities applies only to the host-model protocol; remove it")
    if own := sorted(connection.extra_body.keys() & _OWN_FIELDS.get(protocol, ())):
        raise ValueError(f"extraBody cannot replace the request's own {own[0]!r}; remove it")
    try:
        check_content(connection.extra_body)
    except NotJsonError as error:
        raise ValueError(f"extraBody {error}") from None
    base_url, reference = connection.base_url or "", connection.credential_ref or None
    if served and protocol not in _SERVER_TIMEOUT_MS:
        if connection.headers or connection.extra_body or given.images not in (None, "none"):
            message = f"the {protocol} protocol takes no headers, extraBody or images; remove them"
            raise ValueError(message)
        connection = replace(connection, images="none")
    check_headers(connection.headers, has_key=bool(reference))
    if served and protocol in _SERVER_TIMEOUT_MS:
        insecure = connection.allow_insecure_http
        carries_key = bool(reference or connection.header_references)
        try:
            check_url(base_url, carries_key=carries_key, allow_insecure_http=insecure)
        except ValueError as error:
            raise FieldError(str(error), "baseUrl") from None
    elif base_url or reference:
        message = f"the {protocol} protocol takes no baseUrl or credentialRef; remove them"
        raise FieldError(message, "baseUrl")
    tolerance = connection.argmax_tolerance
    usual_ms = _SERVER_TIMEOUT_MS.get(protocol, _IN_PROCESS_TIMEOUT_MS)
    fields = asdict(connection) | _followed(given)
    fields.update(
        protocol=protocol,
        base_url=base_url,
        model=model,
        credential_ref=reference,
        timeout_ms=connection.timeout_ms or usual_ms,
        argmax_tolerance=ARGMAX_TOLERANCE if tolerance is None else tolerance,
    )
    if protocol == "fitted":
        fields["folder"] = str(Path(model).expanduser().absolute())
        # A new fit may be saved between choosing the route and loading the folder.
        fields["expect_model"] = connection.expect_model or f"{NAME_PREFIX}*"
    return Settings(name=name, endpoint=shown_url(base_url), **fields)


def _followed(given: Connection) -> dict[str, Any]:
    """Variables may move a preset's endpoint only if it uses the vendor's usual key.

    Any other key was given for the endpoint in the settings, and must not go elsewhere.
    """
    if given.preset is None or not (preset := PRESETS[given.preset]).credential_ref:
        return {}
    if given.credential_ref not in (None, preset.credential_ref):
        return {}
    return {
        "followed_path": None if given.base_url else (preset.base_url or "").rpartition("/v1")[2],
        "model_variable": None if given.model else MODEL_VARIABLES.get(given.preset),
    }
