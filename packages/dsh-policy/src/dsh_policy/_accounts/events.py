"""A decision as a row of the journal and of `policy.log`, a log record, and a span."""

import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from dsh_policy._decision import Decision
from dsh_policy._settings import logger
from dsh_support.accounts.emitter import Emitter
from dsh_support.accounts.events import Event, Measure, usage_measures

from .journal import DecisionEntry, entry_of, journal_folder, unjournalled
from .log import Log, log_path

if TYPE_CHECKING:
    from dsh_support.accounts.telemetry import Span

_FAILURES = ("error", "retry-failed", "cancelled")


class DecisionEmitter(Emitter):
    def __init__(self, home: Path) -> None:
        folder = journal_folder(home)
        super().__init__(logger, folder, f"Decisions are not being recorded in {folder}")
        self._recent = Log(log_path(home), self._rescue)

    def _rescue(self, log: Path) -> None:
        for entry in unjournalled(log):
            self.store(entry.at.date(), entry)

    def begin(self) -> "Span | None":
        return self.start_span(lambda: ("policy", {}))

    def emit_retry(self, attempt: int, rule: str | None, is_stored: bool) -> None:
        logger.info("Sending attempt %d after a refusal (%s)", attempt, rule)
        if is_stored:
            self._recent.write("retry", {"attempt": attempt, "rule": rule})

    def emit(self, decision: Decision, span: "Span | None", is_stored: bool) -> None:
        entry = entry_of(decision, datetime.now(UTC))
        if is_stored:
            self.store(entry.at.date(), entry)
            fields = msgspec.structs.asdict(decision)
            del fields["attribution"]  # It may be long, and the log is small.
            fields["heldMs"] = fields.pop("held_ms")
            self._recent.write("decision", fields)
        is_routine = not decision.discarded and decision.outcome not in _FAILURES
        self.announce(logging.DEBUG if is_routine else logging.INFO, span, _event, entry)


def _event(entry: DecisionEntry) -> Event:
    return Event(
        message=f"Decided {entry.outcome} at attempt {entry.attempts}, held {entry.held_ms:.0f} ms",
        entry=entry,
        withheld=("v",),
        labels={"dsh.policy.outcome": entry.outcome, "dsh.policy.model": entry.model},
        measures=[
            Measure("dsh.policy.held", "s", entry.held_ms / 1000),
            Measure("dsh.policy.attempts", "{attempt}", entry.attempts),
            *usage_measures("dsh.policy.wasted", entry.wasted, {}),
        ],
        error=entry.outcome if entry.outcome in _FAILURES else None,
    )
