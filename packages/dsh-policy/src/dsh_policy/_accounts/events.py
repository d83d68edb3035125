"""A decision as a row of the journal and of `policy.log`, a log record, and a span."""

import logging
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from dsh_policy._decision import Decision
from dsh_policy._settings import logger
from dsh_support.accounts.emitter import Emitter
from dsh_support.accounts.events import Event, Measure, usage_measures
from dsh_support.journal import Journal

from .journal import DecisionEntry, entry_of, journal_folder, log_path, unjournalled

if TYPE_CHECKING:
    from dsh_support.accounts.telemetry import Span

_FAILURES = ("error", "retry-failed", "cancelled")
# The log and its one predecessor stay under 256 KiB together, with room for racing writers.
_ROTATE_AT_BYTES = 120 * 2**10


class DecisionEmitter(Emitter):
    def __init__(self, home: Path) -> None:
        folder = journal_folder(home)
        super().__init__(logger, folder, f"Decisions are not being recorded in {folder}")
        self._recent = Journal(log_path(home))
        self._has_complained = False

    def begin(self) -> "Span | None":
        return self.start_span(lambda: ("policy", {}))

    def emit_retry(self, attempt: int, rule: str | None, is_stored: bool) -> None:
        logger.info("Sending attempt %d after a refusal (%s)", attempt, rule)
        if is_stored:
            self._write_log("retry", {"attempt": attempt, "rule": rule})

    def emit(self, decision: Decision, span: "Span | None", is_stored: bool) -> None:
        entry = entry_of(decision, datetime.now(UTC))
        if is_stored:
            self.store(entry.at.date(), entry)
            fields = msgspec.structs.asdict(decision)
            del fields["attribution"]  # It may be long, and the log is small.
            fields["heldMs"] = fields.pop("held_ms")
            self._write_log("decision", fields)
        is_routine = not decision.discarded and decision.outcome not in _FAILURES
        self.announce(logging.DEBUG if is_routine else logging.INFO, span, _event, entry)

    def _write_log(self, event: str, fields: dict[str, object]) -> None:
        """A log that cannot be written complains once, and blocks nothing."""
        row = {"v": 1, "at": datetime.now(UTC), "event": event, **fields}
        try:
            if self._is_log_full():
                self._rotate_log()
            self._recent.append(msgspec.json.encode(row) + b"\n")
        except OSError as error:
            if not self._has_complained:
                self._has_complained = True
                logger.warning("%s cannot be written: %s", self._recent.path, error)

    def _is_log_full(self) -> bool:
        with suppress(FileNotFoundError):
            return self._recent.path.stat().st_size >= _ROTATE_AT_BYTES
        return False

    def _rotate_log(self) -> None:
        from filelock import FileLock

        path = self._recent.path
        with FileLock(f"{path}.lock", timeout=1):
            if self._is_log_full():
                self._recent.close()
                # Decisions from before there was a journal are about to lose their only copy.
                for entry in unjournalled(older := Path(f"{path}.1")):
                    self.store(entry.at.date(), entry)
                path.replace(older)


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
