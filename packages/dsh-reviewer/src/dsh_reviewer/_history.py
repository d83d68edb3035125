"""The record of reviews, shared by every process with the same home folder."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from dsh_support.files import StrPath, home_folder
from dsh_support.journal import Journal

from ._review import Decision, Failure, Review, Usage
from ._settings import log
from ._text import encodable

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
        self._folder = home / _FOLDER
        self._today: tuple[int, Journal] | None = None
        self._failing = False

    def record(self, review: Review) -> None:
        now = datetime.now(UTC)
        today = self._today
        if today is None or today[0] != now.toordinal():
            today = self._today = now.toordinal(), Journal(self._folder / f"{now:%Y-%m-%d}.jsonl")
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
        try:
            today[1].append(msgspec.json.encode(entry) + b"\n")
            self._failing = False
        except OSError as error:
            if not self._failing:
                log.warning("Reviews are not being recorded in %s: %s", self._folder, error)
            self._failing = True

    def close(self) -> None:
        if self._today is not None:
            self._today[1].close()


def read_history(home: StrPath | None = None) -> Iterator[HistoryEntry]:
    """Every stored review, newest first, read lazily. Torn lines are passed over."""
    decode = msgspec.json.Decoder(HistoryEntry).decode
    for path in sorted((home_folder(home) / _FOLDER).glob("????-??-??.jsonl"), reverse=True):
        for line in _lines_backwards(path):
            try:
                yield decode(line.removeprefix(b"\xef\xbb\xbf"))
            except (msgspec.DecodeError, UnicodeDecodeError):
                continue


def _lines_backwards(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        end, head = file.seek(0, os.SEEK_END), b""
        while end:
            start = file.seek(max(0, end - _BLOCK_BYTES))
            head, *lines = (file.read(end - start) + head).split(b"\n")
            yield from reversed(lines)
            end = start
        yield head
