"""One event, told three ways: a journal's row, a log record, and a span with its metrics."""

import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec

import msgspec

from dsh_support.journal import DailyJournal
from dsh_support.text import one_line

from .entries import Columns, flattened

if TYPE_CHECKING:
    from .telemetry import Span

P = ParamSpec("P")

_encode = msgspec.json.Encoder().encode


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


class Emitter:
    """A product's events. A journal that cannot be written is logged once, and blocks nothing."""

    def __init__(
        self, log: logging.Logger, folder: Path, complaint: str, *, move_lag_s: float = 0
    ) -> None:
        self._log = log
        complain = partial(log.warning, "%s: %s", complaint)
        self._journal = DailyJournal(folder, complain, move_lag_s=move_lag_s)

    def store(self, day: date, row: msgspec.Struct, *, same_file: bool = False) -> None:
        self._journal.append(day, _encode(row) + b"\n", same_file=same_file)

    def start_span(
        self, describe: Callable[P, tuple[str, Mapping[str, Any]]], *args: P.args, **kw: P.kwargs
    ) -> "Span | None":
        """`describe` gives its name and first attributes. It is current until it is ended."""
        # Only a program that has imported OpenTelemetry can be listening, so no other pays for it.
        if "opentelemetry.trace" not in sys.modules:
            return None
        span = _span_class(self._log)
        return span(self._log.name, *describe(*args, **kw)) if span and span.is_heard() else None

    def announce(
        self,
        level: int,
        span: "Span | None",
        describe: Callable[P, Event],
        *args: P.args,
        **kw: P.kwargs,
    ) -> None:
        """Log the event and end its span. `describe` is called only if somebody is listening."""
        if span is not None or (self._log.isEnabledFor(level) and self._log.hasHandlers()):
            event = describe(*args, **kw)
            fields = event.fields()
            try:
                # While the span is current, so that a handler can tie the record to it.
                self._log.log(level, "%s", one_line(event.message), extra={"dsh": fields})
            finally:
                if span is not None:
                    span.end(event, fields)

    def close(self) -> None:
        self._journal.close()


@cache
def _span_class(log: logging.Logger) -> "type[Span] | None":
    try:
        from .telemetry import Span
    except (ImportError, TypeError):
        log.warning("No spans or metrics are recorded; they need opentelemetry-api>=1.30")
        return None
    return Span
