"""One connection from the `DSH_JUDGMENT_` variables, for a deployment that has no file."""

import logging
from pathlib import Path
from typing import Any

from dsh_support.live import SettingsError
from dsh_support.variables import read_variables, variable_for, variables_set

from .checks import CheckedConfig, check_config

_WORDS = ("preset", "protocol", "probabilities", "transport")
_KINDS: dict[str, type] = {
    **dict.fromkeys((*_WORDS, "baseUrl", "model", "credentialRef", "expectModel"), str),
    **dict.fromkeys(("price", "headers", "extraBody"), dict),
    **dict.fromkeys(("allowInsecureHttp", "ledger"), bool),
    **dict.fromkeys(("timeoutMs", "maxQuestions", "maxOptions"), int),
}
_log = logging.getLogger("dsh_judgment")


def settings_variables() -> dict[str, Any]:
    values = read_variables(_log, _KINDS | {"serveToken": str}, "preset")
    values.pop("serveToken", None)  # It shares the prefix, but is a key and not a setting.
    return values


def warn_of_unused_variables(file: Path) -> None:
    if variables_set(_log).keys() & {variable_for(_log, key) for key in _KINDS}:
        _log.warning("The DSH_JUDGMENT_ variables are not used, because %s exists", file)


def choose_a_connection(variables: dict[str, Any]) -> bool:
    return bool(variables.keys() - {"ledger"})


def config_from(variables: dict[str, Any]) -> CheckedConfig:
    """Raises `SettingsError`."""
    connection = {key: each.lower() if key in _WORDS else each for key, each in variables.items()}
    ledger = {"enabled": connection.pop("ledger", True)}
    try:
        return check_config(
            {"connections": {connection.get("preset", "default"): connection}, "ledger": ledger}
        )
    except ValueError as error:
        raise SettingsError(f"the DSH_JUDGMENT_ variables: {error}") from None
