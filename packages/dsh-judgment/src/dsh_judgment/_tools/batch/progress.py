"""The file beside a batch's output that holds each state's outcome from the moment it is known."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Literal

import click
import msgspec

_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA cache_size = -1024;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS job (id INTEGER PRIMARY KEY, job TEXT);
CREATE TABLE IF NOT EXISTS states (key BLOB UNIQUE, again INTEGER, outcome BLOB);
COMMIT;
"""
FAILED = """CAST(outcome AS TEXT) LIKE '{"error":%'"""
_ERROR = "json_extract(CAST(outcome AS TEXT), '$.error.{}')".format
_PAID = (
    f"NOT {_ERROR('retryable')} AND ({_ERROR('validation.questionId')} IS NOT NULL"
    f" OR ifnull({_ERROR('usage.inputTokens')}, 0) OR ifnull({_ERROR('usage.costUsd')}, 0))"
)


class Job(msgspec.Struct, rename="camel", omit_defaults=True):
    """What the output is about. Questions and server are digests."""

    v: Literal[1, 2]
    questions: str
    model: str
    server: str | None = None
    """Of the settings that decide whether a request or a reply is valid."""
    columns: list[str] = []
    withheld: list[str] = []
    outputs: list[str] = []
    """Digests of the output before and after the last write to it."""
    # Version 1 has these in place of the three above.
    input: str | None = None
    column: str | None = None
    output: str | None = None
    """None while a run is writing."""


class ProgressFile:
    """Holds a lock for as long as it is open. A rehearsal works on a temporary copy."""

    def __init__(self, output: Path | None, *, rehearsal: bool = False) -> None:
        self.path = output and output.with_name(f"{output.name}.progress")
        if self.path and not rehearsal:
            self.path.touch(0o600)
        self.database = sqlite3.connect("" if rehearsal else self.path or "", timeout=0)
        try:
            if rehearsal and self.path and self.path.exists():
                with closing(sqlite3.connect(self.path, timeout=0)) as original:
                    original.execute("PRAGMA schema_version")  # A backup would wait for a lock.
                    original.backup(self.database)
            self.database.executescript(_SCHEMA)
        except sqlite3.Error as error:
            self.close()
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise click.ClickException(f"another run is writing {output}") from None
            raise

    def job(self) -> Job | None:
        found = self.database.execute("SELECT job FROM job").fetchone()
        try:
            return msgspec.json.decode(found[0], type=Job) if found else None
        except msgspec.DecodeError:
            message = f"{self.path} is from a later release; upgrade, or choose another --output"
            raise click.ClickException(message) from None

    def set_job(self, job: Job) -> None:
        with self.database as database:
            database.execute("REPLACE INTO job VALUES (0, ?)", (msgspec.json.encode(job).decode(),))

    def has_answers(self, table: str = "states") -> bool:
        query = f"SELECT 1 FROM {table} WHERE NOT {FAILED} LIMIT 1"
        return bool(self.database.execute(query).fetchall())

    def reopen_failures(self, *, paid_too: bool) -> None:
        """Mark failed rows to be asked again. One that a model answered badly is kept otherwise."""
        with self.database as database:
            query = f"UPDATE states SET again = 1 WHERE {FAILED} AND (? OR NOT ({_PAID}))"
            database.execute(query, (paid_too,))

    def save(self, outcomes: Iterable[tuple[bytes, bytes]]) -> None:
        """Each is a key and the outcome's document."""
        with self.database as database:
            database.executemany("REPLACE INTO states VALUES (?, 0, ?)", outcomes)

    def find(self, key: bytes) -> tuple[bool, bytes] | None:
        query = "SELECT again, outcome FROM states WHERE key = ?"
        found: tuple[bool, bytes] | None = self.database.execute(query, (key,)).fetchone()
        return found

    def close(self) -> None:
        self.database.close()


def is_failure(outcome: bytes) -> bool:
    return outcome.startswith(b'{"error":')
