"""Finding a message's verdicts, which each badge of a conversation asks for."""

import threading
from datetime import date
from pathlib import Path
from typing import Literal, TypeAlias

import msgspec

from dsh_reviewer._reviews.history import HistoryEntry
from dsh_support.journal import decode_rows
from dsh_support.pages.search import DayFile, day_files

_KEPT_MESSAGES = 50_000
"""No earlier day is read once this many have been, so memory does not grow with the history."""


Verdict: TypeAlias = Literal["pass", "steer", "capped"]
"""The decisions that a score or a check has led to."""


class _Judged(msgspec.Struct, rename="camel"):
    """A row without both of these does not decode, and is passed over."""

    message_id: str
    decision: Verdict


class _Day:
    def __init__(self, path: Path) -> None:
        self.file = DayFile(path)
        self.offsets: dict[str, list[int]] = {}

    def entries_of(self, message_id: str) -> list[HistoryEntry]:
        for offset, row in self.file.new_rows(_Judged):
            self.offsets.setdefault(row.message_id, []).append(offset)
        lines = map(self.file.line_at, reversed(self.offsets.get(message_id, ())))
        return list(decode_rows(lines, HistoryEntry))


class JudgedMessages:
    """Reads each row once, however many messages are asked for. Any thread may call it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._days: dict[date, _Day] = {}
        self._lock = threading.Lock()

    def entries_of(self, message_id: str) -> list[HistoryEntry]:
        """Newest first."""
        with self._lock:
            known, self._days = self._days, {}
            entries, count = [], 0
            for when, path in reversed(day_files(self._folder, None, None).items()):
                day = known.get(when)
                if day is None or day.file.was_rewritten():
                    day = _Day(path)
                entries += day.entries_of(message_id)
                self._days[when] = day
                if (count := count + len(day.offsets)) >= _KEPT_MESSAGES:
                    break
            return entries
