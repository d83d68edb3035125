"""The file beside a batch's output that holds each row's outcome from the moment it is known."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import click
import msgspec

_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA cache_size = -512;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS job (id INTEGER PRIMARY KEY, job TEXT);
CREATE TABLE IF NOT EXISTS outcomes (row INTEGER PRIMARY KEY, again INTEGER, outcome BLOB);
COMMIT;
"""
_FAILED = """CAST(outcome AS TEXT) LIKE '{"error":%'"""


class Job(msgspec.Struct, rename="camel"):
    """What the outcomes are about. Input, questions and server are digests."""

    v: Literal[1]
    input: str
    column: str | None
    questions: str
    model: str
    server: str | None = None
    """Of the settings that decide whether a request or a reply is valid."""
    output: str | None = None
    """The digest of the output as the last run left it, or None while a run is writing."""


class Progress:
    """Holds a lock for as long as it is open. Rows count from 0."""

    def __init__(self, output: Path) -> None:
        self.path = output.with_name(f"{output.name}.progress")
        self.path.touch(0o600)
        self._database = sqlite3.connect(self.path, timeout=0)
        try:
            self._database.executescript(_SCHEMA)
        except sqlite3.Error as error:
            self.close()
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise click.ClickException(f"another run is writing {output}") from None
            raise

    def job(self) -> Job | None:
        found = self._database.execute("SELECT job FROM job").fetchone()
        try:
            return msgspec.json.decode(found[0], type=Job) if found else None
        except msgspec.DecodeError:
            message = f"{self.path} is from a later release; upgrade, or choose another --output"
            raise click.ClickException(message) from None

    def set_job(self, job: Job, *, afresh: bool = False) -> None:
        with self._database as database:
            if afresh:
                database.execute("DELETE FROM outcomes")
            database.execute("REPLACE INTO job VALUES (0, ?)", (msgspec.json.encode(job).decode(),))

    def has_answers(self) -> bool:
        query = f"SELECT 1 FROM outcomes WHERE NOT {_FAILED} LIMIT 1"
        return bool(self._database.execute(query).fetchall())

    def reopen_failures(self) -> None:
        with self._database as database:
            database.execute(f"UPDATE outcomes SET again = 1 WHERE {_FAILED}")

    def save(self, outcomes: Iterable[tuple[int, bool, dict[str, Any]]]) -> None:
        """Each is a row, whether a later run should ask it again, and its document."""
        rows = ((row, again, msgspec.json.encode(outcome)) for row, again, outcome in outcomes)
        with self._database as database:
            database.executemany("REPLACE INTO outcomes VALUES (?, ?, ?)", rows)

    def settled(self) -> int:
        count: int = self._database.execute(
            "SELECT count(*) FROM outcomes WHERE NOT again"
        ).fetchone()[0]
        return count

    def find(self, row: int) -> tuple[bool, bytes] | None:
        query = "SELECT again, outcome FROM outcomes WHERE row = ?"
        found: tuple[bool, bytes] | None = self._database.execute(query, (row,)).fetchone()
        return found

    def close(self) -> None:
        self._database.close()
