"""The reviewer's settings: their defaults, their limits, and how a file spells them."""

import json
import logging
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

import msgspec

from dsh_support.live import SettingsError
from dsh_support.spelling import suggestion, unknown_keys
from dsh_support.variables import SWITCH_WORDS
from dsh_support.vendors.prices import LongContextPrice, Price

from .providers import BUILT_IN, Preset, Provider

GivenPrice: TypeAlias = Price | Mapping[str, float | Mapping[str, float]]

log = logging.getLogger("dsh_reviewer")

RANGES = {
    "threshold": (1, 100),
    "maxChallenges": (0, 8),
    "maxReviewTokens": (1, 32_768),
    "timeoutMs": (1, 600_000),
    "maxInputChars": (1_000, 4_000_000),
}
PAIR = ("reviewProvider", "reviewModel")
# The TypeScript plugin stored any value under these keys and made the best of it when reading.
_CLAMPED = ("maxChallenges", "maxReviewTokens", "timeoutMs")
_FORGIVEN = ("enabled", "threshold", *_CLAMPED)
SWITCHES = ("enabled", "toolEvidence", "history", "structured", "allowInsecureHttp")
_WORDS = ("keep", "onError", "protocol")
_NUMBER = re.compile(r"\s*([+-]?[0-9]{1,18}(?:\.[0-9]+)?)\s*")


class Settings(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """The settings in force. Arguments in code win over the file, and the file over the defaults.

    The manual's page on the reviewer's settings describes each one, under its name in the file.
    """

    enabled: bool = True
    threshold: int = 80
    max_challenges: int = 5
    max_review_tokens: int = 512
    timeout_ms: int = 60_000
    review_provider: str | None = None
    review_model: str | None = None
    keep: Literal["last", "best"] = "best"
    on_error: Literal["warn", "raise"] = "warn"
    tool_evidence: bool | None = None
    """None shows tool results only to the agent's own model."""
    rubric: str | tuple[str, ...] = ()
    max_input_chars: int = 120_000
    history: bool = True
    providers: dict[str, Provider] = {}
    prices: dict[str, Price] = {}
    """By a model's name or a glob, for reviews and rewrites whose replies state no cost."""


class HostSettings(msgspec.Struct):
    """What DeepSeek Harness adds to the settings."""

    defaults: Mapping[str, Any] = {}
    """Those in the plugin's patch row, spelled like the file, which wins over them."""
    providers: Sequence[str] = ()
    """The harness's own, as it last listed them."""


class Overrides(TypedDict, total=False):
    """Settings given in code, which win over the file. None leaves one to the file."""

    enabled: bool | None
    threshold: int | None
    max_challenges: int | None
    max_review_tokens: int | None
    timeout_ms: int | None
    review_provider: str | None
    review_model: str | None
    keep: Literal["last", "best"] | None
    on_error: Literal["warn", "raise"] | None
    tool_evidence: bool | None
    rubric: str | Sequence[str] | None
    max_input_chars: int | None
    history: bool | None
    prices: Mapping[str, GivenPrice] | None


_FIELDS = {field.encode_name: field for field in msgspec.structs.fields(Settings)}
KEYS = tuple(_FIELDS)
_EXPECTED = {
    "keep": '"last" or "best"',
    "onError": '"warn" or "raise"',
    "prices": "a price for each model",
    "rubric": "text, or a list of texts",
    **dict.fromkeys(PAIR, "text"),
    **dict.fromkeys(("enabled", "toolEvidence", "history"), "true or false"),
    **{key: f"a whole number from {low} to {high}" for key, (low, high) in RANGES.items()},
}
KEYWORDS = {field.name: key for key, field in _FIELDS.items() if key in _EXPECTED}
"""The key in the file for each keyword in code."""


class BadSettingError(SettingsError):
    """One setting is at fault, and `key` names it as the file does."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(key, message)
        self.key = key

    def __str__(self) -> str:
        return str(self.args[1])


def checked(key: str, value: object, name: str | None = None) -> Any:
    """A setting's value, or None for one that is unset. Raises `BadSettingError`."""
    if key in PAIR and isinstance(value, str):
        value = value.strip() or None
    if value is None:
        return None
    if key == "prices":
        if not isinstance(value, Mapping):
            raise SettingsError("prices must map each model's name to its price")
        return {str(model): checked_price(each, f"prices.{model}") for model, each in value.items()}
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        result = msgspec.convert(value, _FIELDS[key].type)
        if key not in RANGES or RANGES[key][0] <= result <= RANGES[key][1]:
            return result
    except msgspec.ValidationError:
        pass
    raise BadSettingError(key, f"{name or key} must be {_EXPECTED[key]}, not {value!r:.40}")


def checked_price(given: object, name: str = "price") -> Price:
    """Raises `SettingsError`."""
    if isinstance(given, Price):
        given = msgspec.to_builtins(given)  # Constructing one checks nothing.
    elif isinstance(given, Mapping):
        given = _respelled(given, Price)
        if isinstance(longer := given.get("longContext"), Mapping):
            given["longContext"] = _respelled(longer, LongContextPrice)
    if complaints := unknown_keys(given, Price):
        raise SettingsError(f"{name}: {complaints[0]}")
    try:
        return msgspec.convert(given, Price, strict=False)
    except msgspec.ValidationError as error:
        raise SettingsError(f"{name}: {error}") from None


def parse_document(text: str | None) -> dict[str, Any]:
    """The JSON object in a settings file. Raises `ValueError`."""
    try:
        document = json.loads(text) if text and text.strip() else {}
    except json.JSONDecodeError as error:
        raise ValueError(
            f"is not JSON at line {error.lineno}, column {error.colno} ({error.msg}); JSON needs "
            "straight double quotes, and allows no comment or trailing comma"
        ) from None
    if not isinstance(document, dict):
        raise ValueError('must hold one JSON object, such as {"threshold": 80}')
    return spelled_right(document)


def spelled_right(document: dict[str, Any]) -> dict[str, Any]:
    document = _respelled(document, Settings)
    if isinstance(table := document.get("providers"), dict):
        document["providers"] = {
            name: _respelled(entry, Provider) if isinstance(entry, dict) else entry
            for name, entry in table.items()
        }
    return document


def _respelled(given: Mapping[str, Any], kind: type[msgspec.Struct]) -> dict[str, Any]:
    """`base_url` or `baseURL` as `baseUrl`. A key given twice stays, to be warned of."""
    keys = {key.lower(): key for key in kind.__struct_encode_fields__}
    respelled: dict[str, Any] = {}
    for written, value in given.items():
        key = keys.get(re.sub(r"[\s_-]", "", str(written)).lower(), written)
        respelled[written if key in given or key in respelled else key] = value
    return respelled


def resolve(document: Mapping[str, Any]) -> tuple[Settings, list[str]]:
    """The settings that a file's content stands for, and warnings. Raises `ValueError`."""
    warnings = unknown_keys(document, Settings)
    values: dict[str, Any] = {}
    for key in [key for key in document if key in _EXPECTED]:
        meant = as_meant(key, document[key])
        try:
            value = checked(key, meant)
        except BadSettingError as error:
            if key not in _FORGIVEN:
                raise
            value = _stand_in(key, meant)
            warnings.append(f"{error}; using {json.dumps(value)}")
        if value is not None:
            values[_FIELDS[key].name] = value
    check_pair(values)
    return Settings(**values, providers=providers_from(document.get("providers"))), warnings


def provider_named(name: str, settings: Settings) -> Provider:
    """Raises `BadSettingError`."""
    if name not in settings.providers:
        raise BadSettingError(
            "reviewProvider",
            f"reviewProvider {name!r} is neither built in nor under 'providers' in the settings "
            f"file; {suggestion(name, settings.providers)}",
        )
    return settings.providers[name]


def is_users_provider(name: str, settings: Settings) -> bool:
    """Whether the settings define it, or change the built-in one."""
    return settings.providers.get(name) != providers_from(None).get(name)


def as_meant(key: str, value: object) -> object:
    """A number, a switch or a word as people and templates write it: quoted, or in capitals."""
    if key in SWITCHES and isinstance(value, str | int):
        return SWITCH_WORDS.get(str(value).strip().lower(), value)
    if not isinstance(value, str):
        return value
    if key in RANGES and (number := _NUMBER.fullmatch(unicodedata.normalize("NFKC", value))):
        return float(number[1]) if "." in number[1] else int(number[1])
    return value.strip().lower() if key in _WORDS else value


def _stand_in(key: str, value: object) -> object:
    if key in _CLAMPED and isinstance(value, int | float) and value >= 1:
        return int(min(value, RANGES[key][1]))
    return _FIELDS[key].default


def check_pair(values: Mapping[str, object]) -> None:
    if ("review_provider" in values) != ("review_model" in values):
        missing = "reviewModel" if "review_provider" in values else "reviewProvider"
        raise BadSettingError(
            missing, f"{missing} is missing; set both reviewProvider and reviewModel, or neither"
        )


def providers_from(table: object) -> dict[str, Provider]:
    where = "providers"
    try:
        defined = msgspec.convert(table or {}, dict[str, dict[str, Any]])
        providers = {}
        for name in {**BUILT_IN, **defined}:
            where = f"providers.{name}"
            given = {key: as_meant(key, value) for key, value in defined.get(name, {}).items()}
            built_in = BUILT_IN.get(name, {})
            merged = built_in | given
            has_own_key = merged.get("credentialRef") != built_in.get("credentialRef")
            kind = Provider if "baseUrl" in given or has_own_key else Preset
            providers[name] = msgspec.convert(merged, kind)
    except msgspec.ValidationError as error:
        raise ValueError(f"{where}: {error}") from None
    return providers
