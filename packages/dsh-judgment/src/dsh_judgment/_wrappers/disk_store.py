"""A cache's entries in an SQLite file, which the processes of one machine can share."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock

from dsh_support.files import make_private_folder
from dsh_support.forks import reset_after_fork

_PATIENCE_S = 0.25
# Once a wait for the lock has timed out, calls fail at once for this long and do not queue.
_REST_S = 2
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS entries (
    id INTEGER PRIMARY KEY, fingerprint TEXT UNIQUE, expires REAL, entry BLOB
);
CREATE INDEX IF NOT EXISTS by_expiry ON entries (expires);
"""
# Closing a connection that another thread was using at the fork would wait for that thread.
_never_closed: list[object] = []


class DiskStore:
    """Drops the entry that was written longest ago."""

    def __init__(self, folder: Path, ttl_s: float, max_entries: int) -> None:
        self._path = folder / "results-v1.sqlite3"
        self._ttl_s = ttl_s
        self._max_entries = max_entries
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None
        # Kept for each use, since a file that another process is writing can still be read.
        self._resting_until = {"read": 0.0, "write": 0.0}
        reset_after_fork(self)

    def reset(self) -> None:
        if self._lock.locked():
            _never_closed.append(self._database)
            self._lock, self._database = threading.Lock(), None
        self.close()

    def get(self, fingerprint: str) -> bytes | None:
        with self._opened("read") as database:
            query = "SELECT CAST(entry AS BLOB) FROM entries WHERE fingerprint = ?"
            rows = database.execute(query, (fingerprint,)).fetchall()
        return rows[0][0] if rows else None

    def put(self, fingerprint: str, entry: bytes) -> None:
        now = time.time()
        with self._opened("write") as database, database:
            row = (fingerprint, now + self._ttl_s, entry)
            newest = database.execute("REPLACE INTO entries VALUES (NULL, ?, ?, ?)", row).lastrowid
            database.execute("DELETE FROM entries WHERE id <= ? - ?", (newest, self._max_entries))
            database.execute("DELETE FROM entries WHERE expires < ?", (now,))

    def close(self) -> None:
        with self._lock:
            if self._database is not None:
                self._database.close()
            self._database = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._path.parent, self._ttl_s, self._max_entries)

    @contextmanager
    def _opened(self, use: Literal["read", "write"]) -> Iterator[sqlite3.Connection]:
        locked = f"{self._path} is locked by another process"
        with self._lock:
            if time.monotonic() < max(self._resting_until["read"], self._resting_until[use]):
                raise TimeoutError(locked)
            try:
                self._database = self._database or self._connect()
                yield self._database
            except (sqlite3.Error, TimeoutError) as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if isinstance(error, TimeoutError) or code == sqlite3.SQLITE_BUSY:
                    self._resting_until[use] = time.monotonic() + _REST_S
                    raise TimeoutError(locked) from error
                raise OSError(f"{self._path}: {error}; if it is damaged, delete it") from error

    def _connect(self) -> sqlite3.Connection:
        make_private_folder(self._path.parent)
        # SQLite does not wait for another process that is switching a new file to WAL.
        with FileLock(f"{self._path}.lock", _PATIENCE_S, mode=0o600):
            self._path.touch(0o600)
            database = sqlite3.connect(self._path, timeout=_PATIENCE_S, check_same_thread=False)
            try:
                database.executescript(_SCHEMA)
            except sqlite3.Error:
                database.close()
                raise
        return database
