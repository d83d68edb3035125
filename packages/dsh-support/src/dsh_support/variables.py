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
# What it sets in every pod for a service that is named after one of our packages.
_KUBERNETES = re.compile("_(PORT|SERVICE)(_|$)")
_EXPECTED = {bool: "true or false", int: "a whole number", float: "a number", dict: "a JSON object"}


def read_variables(log: logging.Logger, kinds: Mapping[str, type]) -> dict[str, Any]:
    """The values that are set, under their keys. A blank one is unset. Raises `SettingsError`.

    For the logger `dsh_policy`, the key `maxRetries` is read from `DSH_POLICY_MAX_RETRIES`.
    """
    keys = {variable_for(log, key): key for key in kinds}
    given = {
        name: text
        for name in os.environ
        if name.startswith(variable_for(log, ""))
        and not _KUBERNETES.search(name)
        and (text := os.environ[name].strip())
    }
    if unknown := sorted(given.keys() - keys):
        complaint = f"unknown variable {unknown[0]}; use one of: {', '.join(keys)}"
        # Beside a preset, a misnamed endpoint would send the traffic to the vendor.
        if given.keys() & keys:
            raise SettingsError(complaint)
        log.warning("Ignoring the %s", complaint)
    return {
        key: _converted(name, given[name], kinds[key])
        for name, key in keys.items()
        if name in given
    }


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
