"""One connection from the `DSH_JUDGMENT_` variables, for a deployment that has no file."""

import logging
from typing import Any

from dsh_support.live import SettingsError
from dsh_support.variables import read_variables

from .checks import CheckedConfig, check_config

_KINDS: dict[str, type] = {
    **dict.fromkeys(("preset", "protocol", "baseUrl", "model", "credentialRef"), str),
    **dict.fromkeys(("expectModel", "probabilities", "transport"), str),
    **dict.fromkeys(("price", "headers", "extraBody"), dict),
    **dict.fromkeys(("allowInsecureHttp", "ledger"), bool),
    "timeoutMs": int,
}


def settings_variables() -> dict[str, Any]:
    return read_variables(logging.getLogger("dsh_judgment"), _KINDS)


def config_from(variables: dict[str, Any]) -> CheckedConfig:
    """Raises `SettingsError`."""
    connection = dict(variables)
    ledger = {"enabled": connection.pop("ledger", True)}
    try:
        return check_config(
            {"connections": {connection.get("preset", "default"): connection}, "ledger": ledger}
        )
    except ValueError as error:
        raise SettingsError(f"the DSH_JUDGMENT_ variables: {error}") from None
