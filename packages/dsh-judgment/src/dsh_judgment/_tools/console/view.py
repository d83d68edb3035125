"""The settings as the page sees them: with the name and source of each key, and never a key."""

from pathlib import Path
from typing import Any

from dsh_judgment._config.environment import with_environment
from dsh_judgment._config.presets import PRESETS
from dsh_judgment._config.schema import Connection, Quota, Settings
from dsh_judgment._config.variables import choose_a_connection, settings_variables
from dsh_support.credentials import Credentials

from .file import SettingsFile
from .references import source_of

HIDDEN_QUERY = "…"
"""Stands for the saved parameters of a URL's query, where some gateways take their key."""
TIED = ("price", "expectModel")
"""The settings that the form lacks, and that hold only for one model at one origin."""


def settings_view(path: Path, home: Path) -> dict[str, Any]:
    file, credentials = SettingsFile(path), Credentials(home)
    config, settled = file.checked.config, file.checked.connections
    followed = {name: with_environment(each, credentials) for name, each in settled.items()}
    fallback = source_of(credentials, PRESETS["typesafe"].credential_ref)
    return {
        "path": str(path),
        "revision": file.revision,
        "usesFallback": not file.exists
        and (fallback != "missing" or choose_a_connection(settings_variables())),
        "ledgerEnabled": config.ledger.enabled,
        "connections": [
            {
                "name": name,
                "isDefault": name == file.checked.default_connection,
                "protocol": settings.protocol,
                "endpoint": followed[name].endpoint,
                "model": followed[name].model,
                "reference": settings.credential_ref,
                "keySource": source_of(credentials, settings.credential_ref),
                "tied": [key for key in TIED if key in file.draft["connections"][name]],
                "form": _form(config.connections[name], settings),
            }
            for name, settings in settled.items()
        ],
        "purposes": [
            {"name": name, "form": {"connection": purpose.connection, **_limits(purpose.quota)}}
            for name, purpose in config.purposes.items()
        ],
    }


def _form(given: Connection, settings: Settings) -> dict[str, Any]:
    """What the file itself says. A blank is filled by the preset."""
    query = f"?{HIDDEN_QUERY}" if settings.base_url != settings.endpoint else ""
    return {
        "preset": given.preset,
        "protocol": given.protocol,
        "baseUrl": given.base_url and settings.endpoint + query,
        "model": given.model,
        "timeoutMs": given.timeout_ms,
        "allowInsecureHttp": given.allow_insecure_http,
        **_limits(given.quota),
    }


def _limits(quota: Quota) -> dict[str, int | None]:
    calls, tokens = quota.calls_per_hour, quota.input_tokens_per_hour
    return {"callsPerHour": calls or None, "inputTokensPerHour": tokens or None}
