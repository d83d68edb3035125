"""The record of reviews, shared by every process with the same home folder."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import msgspec

from dsh_reviewer._settings.schema import log
from dsh_support.files import StrPath, home_folder
from dsh_support.journal import DailyJournal, daily_files, decode_rows
from dsh_support.text import encodable

from .results import Decision, Failure, Review, Usage

_FOLDER = "answer-reviewer-history"
_BLOCK_BYTES = 2**16


class HistoryEntry(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """A stored review. It holds no prompt and no reply, though a reason may quote them."""

    v: int = 1
    at: datetime
    session_id: str
    turn: int
    message_id: str | None
    attempt: int
    decision: Decision
    score: int | None
    threshold: int
    reason: str
    error: Failure | None = None
    shortened: bool = False
    usage: Usage = Usage()


class History:
    """Appends to one file for each day (UTC). A failure is logged once, and blocks nothing."""

    def __init__(self, home: Path) -> None:
        folder = home / _FOLDER
        complain = partial(log.warning, "Reviews are not being recorded in %s: %s", folder)
        self._journal = DailyJournal(folder, complain)

    def record(self, review: Review) -> None:
        now = datetime.now(UTC)
        entry = HistoryEntry(
            at=now,
            # Hosts also use UUIDs and numbers as ids, which must read back as text.
            session_id=encodable(str(review.session_id)),
            turn=int(review.turn),
            message_id=None if review.message_id is None else encodable(str(review.message_id)),
            attempt=review.attempt,
            decision=review.decision,
            score=review.score,
            threshold=review.threshold,
            reason=review.reason,
            error=review.error,
            shortened=review.shortened,
            usage=review.usage,
        )
        self._journal.append(now.date(), msgspec.json.encode(entry) + b"\n")

    def close(self) -> None:
        self._journal.close()


def read_history(home: StrPath | None = None) -> Iterator[HistoryEntry]:
    """Every stored review, newest first, read lazily. Torn lines are passed over."""
    for path in reversed(daily_files(home_folder(home) / _FOLDER)):
        yield from decode_rows(_lines_backwards(path), HistoryEntry)


def _lines_backwards(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        end, head = file.seek(0, os.SEEK_END), b""
        while end:
            start = file.seek(max(0, end - _BLOCK_BYTES))
            head, *lines = (file.read(end - start) + head).split(b"\n")
            yield from reversed(lines)
            end = start
        yield head
