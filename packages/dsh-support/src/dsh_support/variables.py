"""Settings from environment variables, for a deployment that has no file."""

import logging
import os
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from .live import SettingsError

SWITCH_WORDS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}
_EXPECTED = {bool: "true or false", int: "a whole number", float: "a number", dict: "a JSON object"}


def read_variables(log: logging.Logger, kinds: Mapping[str, type]) -> dict[str, Any]:
    """The values that are set, under their keys. A blank one is unset. Raises `SettingsError`.

    For the logger `dsh_policy`, the key `maxRetries` is read from `DSH_POLICY_MAX_RETRIES`.
    """
    keys = {variable_for(log, key): key for key in kinds}
    values = {}
    for name in [name for name in os.environ if name.startswith(variable_for(log, ""))]:
        if name not in keys:
            _warn_if_misspelled(log, name, list(keys))
        elif text := os.environ[name].strip():
            values[keys[name]] = _converted(name, text, kinds[keys[name]])
    return values


def beneath(document: Mapping[str, Any], variables: Mapping[str, Any]) -> dict[str, Any]:
    """A file's content, with the variables' values wherever it has none."""
    merged = dict(document)
    for key, value in variables.items():
        if (written := merged.get(key)) is None:
            merged[key] = value
        elif isinstance(written, dict) and isinstance(value, dict):
            merged[key] = beneath(written, value)
    return merged


def variable_for(log: logging.Logger, key: str) -> str:
    return f"{log.name}_{re.sub('(?=[A-Z])', '_', key)}".upper()


def _converted(name: str, text: str, kind: type) -> object:
    # Docker's --env-file keeps the quotes that a shell would remove.
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        text = text[1:-1]
    try:
        if kind is bool:
            return SWITCH_WORDS[text.lower()]
        return text if kind is str else msgspec.json.decode(text, type=kind)
    except (KeyError, ValueError, RecursionError, msgspec.DecodeError):
        raise SettingsError(f"{name} must be {_EXPECTED[kind]}") from None


def _warn_if_misspelled(log: logging.Logger, name: str, known: list[str]) -> None:
    """Other programs have names with the same start, as Kubernetes has for each service."""
    import difflib

    if close := difflib.get_close_matches(name, known, n=1, cutoff=0.92):
        log.warning("The variable %s is not read; did you mean %s?", name, close[0])
