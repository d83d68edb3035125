"""The settings, and the two files that hold them."""

import json
import logging
from collections.abc import Mapping
from typing import Literal, TypeAlias, get_args

import msgspec

from dsh_support.live import SettingsError
from dsh_support.spelling import suggestion, unknown_keys
from dsh_support.variables import beneath, read_variables
from dsh_support.vendors.prices import Price

Mode: TypeAlias = Literal["off", "user", "system", "both"]
"""The role to which the operator's text is appended."""

MAX_RETRIES = 5
MAX_SUSPECT_CHARS = 2000
_MAX_MS = 3_600_000

logger = logging.getLogger("dsh_policy")


class Retry(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """How long a reply is held, and how often a request is sent again. Raises `SettingsError`."""

    enabled: bool = True
    """With False, nothing is held back, retried or reported."""
    max_retries: int = 2
    """Further requests after the first, at most 5."""
    peek_chars: int = 200
    """The verdict is final after this much text."""
    peek_ms: float = 1200
    """The wait for the first text, unless the model is reasoning."""
    min_text_chars: int = 24
    """With less text than this, a stall does not end the hold."""
    text_stall_ms: float = 1500
    """The wait for more text."""
    max_wait_ms: float = 10_000
    """The longest that one attempt is held, from its first chunk."""
    backoff_ms: float = 350
    """The pause before a retry."""

    def __post_init__(self) -> None:
        for key, value, lowest, highest in (
            ("maxRetries", self.max_retries, 0, MAX_RETRIES),
            ("peekChars", self.peek_chars, 1, MAX_SUSPECT_CHARS),
            ("minTextChars", self.min_text_chars, 0, MAX_SUSPECT_CHARS),
            ("peekMs", self.peek_ms, 0, _MAX_MS),
            ("textStallMs", self.text_stall_ms, 0, _MAX_MS),
            ("maxWaitMs", self.max_wait_ms, 0, _MAX_MS),
            ("backoffMs", self.backoff_ms, 0, _MAX_MS),
        ):
            if not lowest <= value <= highest:
                raise SettingsError(f"{key} is {value:g}; it must be from {lowest} to {highest:,}")


class Settings(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """The content of `config.json`, where these names are in camelCase. Raises `SettingsError`."""

    mode: Mode = "off"
    """Where the operator's `policy-sys.txt` is appended."""
    only_agent_loop: bool = True
    """Append only to requests that define tools."""
    log: bool = True
    """Write the journal of decisions and `policy.log`."""
    retry: Retry = Retry()
    prices: dict[str, Price] = {}
    """By a model's name or a glob, for discarded attempts whose replies state no cost."""

    def __post_init__(self) -> None:
        _check_mode(self.mode)


def _check_mode(mode: str) -> None:
    if mode not in get_args(Mode):
        raise SettingsError(f"unknown mode {mode!r}; {suggestion(mode, get_args(Mode))}")


def settings_variables() -> dict[str, object]:
    """What the `DSH_POLICY_` variables set, spelled like the file. Raises `SettingsError`."""
    limits = {field.encode_name: field.type for field in msgspec.structs.fields(Retry)}
    kinds = {"mode": str, "onlyAgentLoop": bool, "log": bool, "prices": dict}
    given = read_variables(logger, kinds | limits)
    if retry := {key: given.pop(key) for key in limits if key in given}:
        given["retry"] = retry
    try:
        settings_from_mapping(given)
    except SettingsError as error:
        raise SettingsError(f"the DSH_POLICY_ variables: {error}") from None
    return given


def settings_from_text(variables: Mapping[str, object], text: str | None) -> Settings:
    if text is None:
        return settings_from_mapping(variables)
    if not text.strip():
        raise SettingsError("is empty; write {} for the defaults")
    try:
        document = json.loads(text)
    except ValueError as error:
        raise SettingsError(f"is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise SettingsError('must hold one object, such as {"mode": "off"}')
    return settings_from_mapping(beneath(document, variables))


def settings_from_mapping(document: Mapping[str, object]) -> Settings:
    for complaint in unknown_keys(document, Settings):
        logger.warning("Policy settings: %s", complaint)
    document = dict(document)
    if isinstance(mode := document.get("mode"), str):
        document["mode"] = mode = mode.strip().lower()
        _check_mode(mode)
    # The original plugin has no ceiling, and its files must load.
    match document.get("retry"):
        case {"maxRetries": int(count), **others} if count > MAX_RETRIES:
            logger.warning("Policy settings: maxRetries is %d; using the limit, 5", count)
            document["retry"] = {**others, "maxRetries": MAX_RETRIES}
    try:
        return msgspec.convert(document, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise SettingsError(str(error)) from None
