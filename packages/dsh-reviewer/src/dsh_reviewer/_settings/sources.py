"""Where settings come from: code, then the file, then variables, then a harness's patch row."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from dsh_support.live import LiveFile, SettingsError
from dsh_support.spelling import suggestion
from dsh_support.variables import Prose, beneath, read_variables, variable_for

from .providers import BUILT_IN, Provider
from .schema import (
    KEYWORDS,
    RANGES,
    SWITCHES,
    HostSettings,
    Overrides,
    Settings,
    as_meant,
    check_pair,
    checked,
    log,
    parse_document,
    providers_from,
    resolve,
)

_VARIABLES: dict[str, type] = {
    **dict.fromkeys(("provider", "model", "baseUrl", "protocol", "credentialRef"), str),
    **dict.fromkeys(("keep", "onError"), str),
    "rubric": Prose,
    **dict.fromkeys(SWITCHES, bool),
    **dict.fromkeys(RANGES, int),
    "prices": dict,
}


class Sources:
    """Raises `SettingsError` for a bad keyword or variable, and `TypeError` for an unknown one."""

    def __init__(
        self,
        home: Path,
        overrides: Overrides,
        host: HostSettings | None = None,
        has_scorer: bool = False,
    ) -> None:
        self.host = host or HostSettings()
        self._fixed = _checked_overrides(overrides)
        self.variables = _from_variables(has_scorer or "review_model" in self._fixed)
        chosen = os.environ.get("REVIEWER_CONFIG_PATH")
        self.path = (
            Path(chosen).expanduser().absolute() if chosen else home / "answer-reviewer.json"
        )

    def completed(self, document: Mapping[str, Any]) -> dict[str, Any]:
        """The file's content, with what the sources beneath it add."""
        return {**self.host.defaults, **beneath(document, self.variables)}

    def live(self) -> LiveFile[Settings]:
        """Raises `SettingsError` for a bad file."""
        return LiveFile(self.path, self._parse, log, must_have_text=True)

    def _parse(self, text: str | None) -> Settings:
        settings, warnings = resolve(self.completed(parse_document(text)))
        for warning in warnings:
            is_rows = warning in resolve(self.host.defaults)[1]
            log.warning("%s: %s", "the patch row" if is_rows else self.path, warning)
        return msgspec.structs.replace(settings, **self._fixed)


def _checked_overrides(overrides: Overrides) -> dict[str, Any]:
    fixed = {}
    for name, given in overrides.items():
        if name not in KEYWORDS:
            raise TypeError(f"unknown setting {name!r}; {suggestion(name, KEYWORDS)}")
        if (value := checked(KEYWORDS[name], given, name)) is not None:
            fixed[name] = value
    check_pair(fixed)
    return fixed


def _from_variables(is_chosen: bool) -> dict[str, Any]:
    """What the `DSH_REVIEWER_` variables set, spelled like the file.

    A program whose code has chosen the scorer may have such names of its own for that purpose.
    """
    given = read_variables(log, _VARIABLES, None if is_chosen else "provider")
    entry = {key: given.pop(key) for key in Provider.__struct_encode_fields__ if key in given}
    provider = given.pop("provider", "environment" if entry else None)
    if provider and provider.lower() in BUILT_IN:
        provider = provider.lower()
    model = given.pop("model", None)
    if (provider is None) != (model is None) and not is_chosen:
        raise SettingsError(
            "set DSH_REVIEWER_MODEL together with DSH_REVIEWER_PROVIDER or DSH_REVIEWER_BASE_URL"
        )
    for key, value in given.items():
        checked(key, as_meant(key, value), variable_for(log, key))
    if provider is not None and model is not None:
        given |= {"reviewProvider": provider, "reviewModel": model}
    if entry:
        given["providers"] = {provider: entry}
        try:
            providers_from(given["providers"])
        except ValueError as error:
            raise SettingsError(f"the DSH_REVIEWER_ variables: {error}") from None
    return given
