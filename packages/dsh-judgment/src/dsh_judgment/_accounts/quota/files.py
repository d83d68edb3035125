"""Counts in files, exact across the threads and processes of one machine.

Each limit has a file of fixed size. Its header holds the running totals of calls and tokens, and
a ring holds those totals as they stood at the start of each of the last 3,600 seconds. Use within
the hour is one subtraction, however many calls there were. The header is written last, so a
process that is killed leaves the counts whole.
"""

import hashlib
import os
import struct
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from io import FileIO
from pathlib import Path

from filelock import lock_descriptor, unlock_descriptor

from dsh_support.files import make_private_folder, open_private

from . import MEASURES, WINDOW_S, Counts, Limit, exceeded

_MAGIC = b"dshquot1"
_HEADER = struct.Struct("<8sqqqd")  # magic, last second, calls, tokens, clock offset
_SLOT = struct.Struct("<qq")  # calls, tokens
_SLOTS = WINDOW_S + 1
_LOCK_PATIENCE_S = 5.0


class FileCounts(Counts):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def admit(self, limits: Sequence[Limit]) -> Sequence[int]:
        with ExitStack() as locks:
            # A connection always comes before a purpose, so two callers cannot deadlock.
            hours = [locks.enter_context(self._hour(limit)) for limit in limits]
            waits = [
                (wait_s, limit, MEASURES[measure])
                for limit, hour in zip(limits, hours, strict=True)
                for measure, allowed in enumerate((limit.calls, limit.tokens))
                if allowed and (wait_s := hour.wait_s(measure, allowed))
            ]
            if waits:
                wait_s, limit, name = max(waits, key=lambda wait: wait[0])
                raise exceeded(limit, name, wait_s)
            for hour in hours:
                hour.add(1, 0)
            return [hour.second for hour in hours]

    def wait_s(self, limit: Limit) -> float:
        # The agents may run as another user, who could not open a file that was made here.
        if not Path(self._path(limit)).exists():
            return 0
        with self._hour(limit) as hour:
            allowances = enumerate((limit.calls, limit.tokens))
            return max((hour.wait_s(*each) for each in allowances if each[1]), default=0)

    def refund(self, limits: Sequence[Limit], seconds: Sequence[int]) -> None:
        for limit, second in zip(limits, seconds, strict=True):
            with self._hour(limit) as hour:
                hour.take_back(second)

    def spend(self, limits: Sequence[Limit], tokens: int) -> None:
        for limit in limits:
            with self._hour(limit) as hour:
                hour.add(0, tokens)

    def _path(self, limit: Limit) -> str:
        digest = hashlib.sha256(limit.name.encode()).hexdigest()[:24]
        return f"{self._folder}{os.sep}{limit.kind}-{digest}"

    @contextmanager
    def _hour(self, limit: Limit) -> Iterator["_Hour"]:
        path = self._path(limit)
        try:
            file = open_private(path, "r+")
        except FileNotFoundError:
            make_private_folder(self._folder)
            file = open_private(path, "r+")
        with file:
            deadline = time.monotonic() + _LOCK_PATIENCE_S
            while not lock_descriptor(file.fileno(), blocking=False):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"another process holds the lock on {path}")
                time.sleep(0.0001)
            try:
                yield _Hour(file)
            finally:
                # Closing alone would keep the lock, if a fork has copied the descriptor.
                unlock_descriptor(file.fileno())


class _Hour:
    """A locked file, brought up to the present second."""

    def __init__(self, file: FileIO) -> None:
        self._file = file
        header = file.read(_HEADER.size)
        if not header.strip(b"\0"):
            header = _HEADER.pack(_MAGIC, 0, 0, 0, 0)
        if len(header) != _HEADER.size or not header.startswith(_MAGIC):
            raise self._damaged()
        _, last, calls, tokens, offset = _HEADER.unpack(header)
        self._totals: tuple[int, int] = (calls, tokens)
        clock = time.time()
        # A clock that is set back must neither free the quota nor freeze it.
        self._offset: float = max(offset, last - clock)
        self._now = max(clock + self._offset, last)
        self.second = int(self._now)
        if self.second > last:
            self._fill(max(last + 1, self.second - WINDOW_S))
        if self.second > last or self._offset > offset:
            self.add(0, 0)

    def add(self, calls: int, tokens: int) -> None:
        self._totals = (self._totals[0] + calls, self._totals[1] + tokens)
        self._write(0, _HEADER.pack(_MAGIC, self.second, *self._totals, self._offset))

    def take_back(self, counted_in: int) -> None:
        """Remove a call from every total since, so that the hour slides as if it had never been."""
        if not self._totals[0] or not 0 <= self.second - counted_in < WINDOW_S:
            return
        for second in range(counted_in + 1, self.second + 1):
            calls, tokens = self._totals_at(second)
            self._write(_position(second % _SLOTS), _SLOT.pack(calls - 1, tokens))
        self.add(-1, 0)

    def wait_s(self, measure: int, allowed: int) -> float:
        """How long until use falls below what is allowed, or 0 if it is below already."""

        def has_room(window_start: int) -> bool:
            return self._totals[measure] - self._totals_at(window_start)[measure] < allowed

        oldest = self.second - WINDOW_S
        if has_room(oldest):
            return 0
        steps = bisect_left(range(oldest, self.second + 1), True, key=has_room)
        return float(self.second + steps - self._now)

    def _totals_at(self, second: int) -> tuple[int, ...]:
        self._file.seek(_position(second % _SLOTS))
        try:
            return _SLOT.unpack(self._file.read(_SLOT.size))
        except struct.error:
            raise self._damaged() from None

    def _fill(self, first_second: int) -> None:
        start, count = first_second % _SLOTS, self.second - first_second + 1
        before_wrap = min(count, _SLOTS - start)
        slot = _SLOT.pack(*self._totals)
        self._write(_position(start), slot * before_wrap)
        self._write(_position(0), slot * (count - before_wrap))

    def _write(self, position: int, data: bytes) -> None:
        self._file.seek(position)
        if self._file.write(data) != len(data):
            raise OSError(f"{self._file.name} took only part of a write; is the disk full?")

    def _damaged(self) -> OSError:
        return OSError(f"{self._file.name} is damaged; delete it to start the count again")


def _position(slot: int) -> int:
    return _HEADER.size + slot * _SLOT.size
