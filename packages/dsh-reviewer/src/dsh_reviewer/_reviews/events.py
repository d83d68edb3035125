"""A review as a row of the history, a log record, and a span with metrics."""

import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from dsh_reviewer._settings.schema import log
from dsh_support.accounts.emitter import Emitter
from dsh_support.accounts.events import Event, Measure, usage_measures

from .history import HistoryEntry, entry_of, history_folder
from .results import Review

if TYPE_CHECKING:
    from dsh_support.accounts.telemetry import Span


class ReviewEmitter(Emitter):
    def __init__(self, home: Path) -> None:
        folder = history_folder(home)
        super().__init__(log, folder, f"Reviews are not being recorded in {folder}")

    def begin(self) -> "Span | None":
        return self.start_span(lambda: ("review", {}))

    def emit(
        self, review: Review, span: "Span | None", *, is_stored: bool, is_delivered: bool
    ) -> None:
        entry = entry_of(review, datetime.now(UTC), is_delivered)
        if is_stored:
            self.store(entry.at.date(), entry)
        self.announce(logging.INFO if review.error else logging.DEBUG, span, _event, entry)


def _event(entry: HistoryEntry) -> Event:
    measures = [
        Measure("dsh.reviewer.duration", "s", entry.usage.latency_ms / 1000),
        Measure("dsh.reviewer.score", "{point}", entry.score),
    ]
    for work, usage in (("review", entry.usage), ("rewrite", entry.rewrite)):
        if usage is not None:
            measures += usage_measures("dsh.reviewer", usage, {"dsh.reviewer.work": work})
    return Event(
        message=f"Review {entry.attempt} of turn {entry.turn} in session {entry.session_id!r}: "
        f"{entry.error or entry.decision}",
        entry=entry,
        withheld=("v", "reason"),
        labels={
            "dsh.reviewer.decision": entry.decision,
            "dsh.reviewer.attempt": entry.attempt,
            "dsh.reviewer.capped_by": entry.capped_by,
            "dsh.reviewer.check": entry.check,
            "dsh.reviewer.model": entry.model,
            "error.type": entry.error,
        },
        measures=measures,
        error=entry.error,
    )
