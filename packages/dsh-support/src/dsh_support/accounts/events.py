"""What a product reports about one call, review or decision."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

import msgspec

from .entries import Columns, flattened


class Measure(msgspec.Struct, frozen=True):
    """A value for a histogram. None is not recorded."""

    name: str
    unit: str
    value: float | None
    labels: Mapping[str, Any] = {}


def usage_measures(prefix: str, usage: Any, labels: Mapping[str, Any]) -> list[Measure]:
    """Not under the GenAI names, which the instrumentation of the same requests would repeat."""
    tokens = partial(Measure, f"{prefix}.tokens", "{token}")
    return [
        tokens(usage.input_tokens, {**labels, "gen_ai.token.type": "input"}),
        tokens(usage.output_tokens, {**labels, "gen_ai.token.type": "output"}),
        Measure(f"{prefix}.cost", "{USD}", usage.cost_usd, labels),
    ]


class Event(msgspec.Struct, frozen=True, kw_only=True):
    message: str
    entry: Columns
    """Its columns are the log record's fields, and the span's attributes."""
    withheld: Sequence[str] = ()
    """The columns that may quote a prompt or a reply, and so stay in the journal."""
    labels: Mapping[str, Any]
    """For the metrics and the span. Each has few values, so attribution is never one."""
    attributes: Mapping[str, Any] = {}
    """For the span, under the names that a convention gives them."""
    measures: Sequence[Measure]
    error: str | None = None

    def fields(self) -> dict[str, Any]:
        return {
            name: value.isoformat() if isinstance(value, datetime) else value
            for name, value in flattened(self.entry).items()
            if value is not None and name not in self.withheld
        }
