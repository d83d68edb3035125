"""Reporting an event as a journal's row, a log record, and a span with its metrics."""

import logging
import sys
from collections.abc import Callable, Mapping
from datetime import date
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec

import msgspec

from dsh_support.journal import Journal
from dsh_support.text import one_line

from .events import Event

if TYPE_CHECKING:
    from .telemetry import Span

P = ParamSpec("P")

_encode = msgspec.json.Encoder().encode


class Emitter:
    """A product's events, with a journal in `folder` for each day.

    A journal that cannot be written blocks nothing. `complaint` is logged once for each outage.
    """

    def __init__(
        self, log: logging.Logger, folder: Path, complaint: str, *, move_lag_s: float = 0
    ) -> None:
        self._log = log
        self._folder = folder
        self._complaint = complaint
        self._move_lag_s = move_lag_s
        self._current: tuple[date, Journal] | None = None
        self._is_failing = False

    def store(self, day: date, row: msgspec.Struct, *, same_file: bool = False) -> None:
        current = self._current
        if current is None or current[0] != day:
            journal = Journal(self._folder / f"{day}.jsonl", move_lag_s=self._move_lag_s)
            current = self._current = (day, journal)
        try:
            current[1].append(_encode(row) + b"\n", same_file=same_file)
        except OSError as error:
            if not self._is_failing:
                self._log.warning("%s: %s", self._complaint, error)
            self._is_failing = True
        else:
            self._is_failing = False

    def start_span(
        self, describe: Callable[P, tuple[str, Mapping[str, Any]]], *args: P.args, **kw: P.kwargs
    ) -> "Span | None":
        """`describe` gives its name and first attributes. It is current until it is ended."""
        # Only a program that has imported OpenTelemetry can be listening, so no other pays for it.
        if "opentelemetry.trace" not in sys.modules:
            return None
        span = _span_class(self._log)
        return (
            span(self._log.name, *describe(*args, **kw)) if span and span.has_provider() else None
        )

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
        if self._current is not None:
            self._current[1].close()


@cache
def _span_class(log: logging.Logger) -> "type[Span] | None":
    try:
        from .telemetry import Span
    except (ImportError, TypeError):
        log.warning("No spans or metrics are recorded; they need opentelemetry-api>=1.30")
        return None
    return Span
