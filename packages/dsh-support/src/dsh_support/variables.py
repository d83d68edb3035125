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


class Prose(str):
    """The kind of a variable that holds sentences, in which `#` begins no comment."""


def variables_set(log: logging.Logger) -> dict[str, str]:
    """Those with the package's prefix that are not blank, in capitals."""
    prefix = variable_for(log, "")
    # Capitals come last, and so win.
    names = sorted((name for name in os.environ if name.upper().startswith(prefix)), reverse=True)
    return {
        name.upper(): text
        for name in names
        if not _KUBERNETES.search(name) and (text := os.environ[name].strip())
    }


def read_variables(
    log: logging.Logger, kinds: Mapping[str, type], preset_key: str | None = None
) -> dict[str, Any]:
    """The values that are set, under their keys. Raises `SettingsError`.

    For the logger `dsh_policy`, the key `maxRetries` is read from `DSH_POLICY_MAX_RETRIES`.
    `preset_key` is the one that chooses a vendor's endpoint.
    """
    keys, given = {variable_for(log, key): key for key in kinds}, variables_set(log)
    values = {
        key: _converted(name, text, kinds[key])
        for name, key in keys.items()
        if (text := _meant(given.get(name, ""), kinds[key]))
    }
    # One that holds a key is known by being referred to.
    referred = set(
        re.findall(r"\w+", " ".join(given[name] for name in given.keys() & keys).upper())
    )
    if unknown := sorted(given.keys() - keys - referred):
        complaint = f"unknown variable {unknown[0]}; use one of: {', '.join(keys)}"
        # It may be a misnamed endpoint, whose traffic would go to the vendor.
        if preset_key in values and "baseUrl" not in values:
            raise SettingsError(complaint)
        log.warning("Ignoring the %s", complaint)
    return values


def beneath(document: Mapping[str, Any], variables: Mapping[str, Any]) -> dict[str, Any]:
    """A file's content, with the variables' values wherever it has none."""
    merged = dict(document)
    for key, value in variables.items():
        if (written := merged.get(key)) in (None, ""):
            merged[key] = value
        elif isinstance(written, dict) and isinstance(value, dict):
            merged[key] = beneath(written, value)
    return merged


def variable_for(log: logging.Logger, key: str) -> str:
    return f"{log.name}_{re.sub('(?=[A-Z])', '_', key)}".upper()


def _meant(text: str, kind: type) -> str:
    """Docker's --env-file keeps the comment and the quotes that a shell would remove."""
    if kind not in (Prose, dict):
        text = re.split(r"(?:^|\s)#", text)[0].strip()
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1].strip() if is_quoted else text


def _converted(name: str, text: str, kind: type) -> object:
    try:
        if kind is bool:
            return SWITCH_WORDS[text.lower()]
        return text if issubclass(kind, str) else msgspec.json.decode(text, type=kind)
    except (KeyError, ValueError, RecursionError, msgspec.DecodeError):
        raise SettingsError(f"{name} must be {_EXPECTED[kind]}") from None
