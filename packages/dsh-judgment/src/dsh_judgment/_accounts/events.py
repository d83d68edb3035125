"""A call as a log record, and as a span with metrics by the GenAI conventions (v1.41).

All come from its ledger rows, which hold no state, prompt, key or server's message.
"""

from typing import Any
from urllib.parse import urlsplit

from dsh_judgment._config.schema import Settings
from dsh_support.accounts.events import Event, Measure

from .ledger.reader import Entry
from .ledger.rows import Dispatch, Settled

_OPERATION = "judge"
_PROVIDERS = {"system-one": "typesafe", "openai-decisions": "openai", "host-model": "openai"}
_TOKENS = "gen_ai.client.token.usage"


def call_began(sent: Dispatch) -> tuple[str, dict[str, Any]]:
    return f"{_OPERATION} {sent.model}", _labels(sent) | {"dsh.judgment.call_id": sent.id}


def call_ended(sent: Dispatch, row: Settled, settings: Settings) -> Event:
    usage, ending = row.usage, row.error_code or row.outcome
    error = None if row.outcome == "ok" else ending
    return Event(
        message=f"Call {row.id} to {settings}: {ending} in {usage.latency_ms:.0f} ms",
        entry=Entry(sent, row, row).joined(),
        labels=_labels(sent) | {"gen_ai.response.model": None if error else row.model},
        attributes={
            "gen_ai.response.id": row.request_id,
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
        },
        measures=[
            Measure(
                "gen_ai.client.operation.duration",
                "s",
                usage.latency_ms / 1000,
                {"error.type": error},
            ),
            Measure(_TOKENS, "{token}", usage.input_tokens, {"gen_ai.token.type": "input"}),
            Measure(_TOKENS, "{token}", usage.output_tokens, {"gen_ai.token.type": "output"}),
            Measure("dsh.judgment.cost", "{USD}", usage.cost_usd),
            Measure("dsh.judgment.shifted", "1", None if row.shifted is None else int(row.shifted)),
        ],
        error=error,
    )


def _labels(sent: Dispatch) -> dict[str, Any]:
    server = urlsplit(sent.endpoint)
    port = server.port or (443 if server.scheme == "https" else 80)
    return {
        "gen_ai.operation.name": _OPERATION,
        "gen_ai.provider.name": _PROVIDERS.get(sent.protocol, sent.protocol),
        "gen_ai.request.model": sent.model,
        "server.address": server.hostname,
        "server.port": port if server.hostname else None,
        "dsh.judgment.connection": sent.connection,
        "dsh.judgment.purpose": sent.purpose or None,
    }
