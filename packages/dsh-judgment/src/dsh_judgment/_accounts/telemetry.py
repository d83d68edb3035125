"""OpenTelemetry spans and metrics, by the GenAI conventions (v1.41), from a call's ledger rows.

The rows hold no state, prompt, key or server's message, so neither can these.
"""

from urllib.parse import urlsplit

from opentelemetry import context, metrics, trace

from .ledger.rows import Dispatch, Settled

_OPERATION = "judge"
_PROVIDERS = {"system-one": "typesafe", "openai-decisions": "openai", "host-model": "openai"}

_tracer = trace.get_tracer("dsh_judgment")
_meter = metrics.get_meter("dsh_judgment")
_duration = _meter.create_histogram(
    "gen_ai.client.operation.duration",
    unit="s",
    explicit_bucket_boundaries_advisory=[0.01 * 2**step for step in range(14)],
)
_tokens = _meter.create_histogram(
    "gen_ai.client.token.usage",
    unit="{token}",
    explicit_bucket_boundaries_advisory=[4**step for step in range(14)],
)


class CallSpan:
    """The current span from a call's dispatch until it is settled."""

    def __init__(self, row: Dispatch) -> None:
        self._shared: dict[str, str | int] = {
            "gen_ai.operation.name": _OPERATION,
            "gen_ai.provider.name": _PROVIDERS.get(row.protocol, row.protocol),
            "gen_ai.request.model": row.model,
            "dsh.judgment.connection": row.connection,
        }
        server = urlsplit(row.endpoint)
        if server.hostname:
            self._shared["server.address"] = server.hostname
            self._shared["server.port"] = server.port or (443 if server.scheme == "https" else 80)
        if row.purpose:
            self._shared["dsh.judgment.purpose"] = row.purpose
        attributes: dict[str, str | int] = {
            **self._shared,
            "dsh.judgment.call_id": row.id,
            "dsh.judgment.fingerprint": row.fingerprint,
            "dsh.judgment.questions": row.questions,
        }
        self._span = _tracer.start_span(
            f"{_OPERATION} {row.model}", kind=trace.SpanKind.CLIENT, attributes=attributes
        )
        self._token = context.attach(trace.set_span_in_context(self._span))

    def end(self, row: Settled) -> None:
        context.detach(self._token)
        usage = row.usage
        if row.outcome == "ok":
            self._shared["gen_ai.response.model"] = row.model
        for kind, count in (("input", usage.input_tokens), ("output", usage.output_tokens)):
            if count is not None:
                self._span.set_attribute(f"gen_ai.usage.{kind}_tokens", count)
                _tokens.record(count, self._shared | {"gen_ai.token.type": kind})
        if row.outcome != "ok":
            self._shared["error.type"] = row.error_code or row.outcome
            self._span.set_status(trace.StatusCode.ERROR)
        _duration.record(usage.latency_ms / 1000, self._shared)
        details = {
            "gen_ai.response.id": row.request_id,
            "dsh.judgment.cost_usd": usage.cost_usd,
            "dsh.judgment.broken_rule": row.validation.rule if row.validation else None,
        }
        self._span.set_attributes(self._shared)
        self._span.set_attributes({k: v for k, v in details.items() if v is not None})
        self._span.end()
