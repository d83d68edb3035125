"""A batch's rows and outcomes, kept in SQLite so that memory does not grow with the input.

`rows` is a temporary copy of the input, and `due` lists those still to be asked about. The progress
file is attached to them, and holds each state's outcome in `states` as soon as it is known.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from math import inf
from typing import Any, Literal

import msgspec

from dsh_support.tables import Row

_PAGE_ROWS = 32
_ROWS = """
PRAGMA page_size = 8192;
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = MEMORY;
CREATE TABLE rows (number INTEGER PRIMARY KEY, key BLOB, repeats INTEGER, content BLOB);
CREATE INDEX keys ON rows (key);
"""
# The transaction stays open until `set_job`. A dry run never gets there, so it changes nothing.
_SAVED = """
PRAGMA saved.journal_mode = WAL;
PRAGMA saved.synchronous = NORMAL;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS saved.job (id INTEGER PRIMARY KEY, job TEXT);
CREATE TABLE IF NOT EXISTS saved.states (key BLOB UNIQUE, again INTEGER, outcome BLOB);
"""
JOINED = "rows LEFT JOIN states USING (key)"
FIELD = "json_extract(CAST(outcome AS TEXT), '$.{}')".format
FAILED = """CAST(outcome AS TEXT) LIKE '{"error":%'"""
FINISHED = "again IS 0"
UNFINISHED = f"key IS NOT NULL AND NOT {FINISHED}"
_PAID = f"""NOT {FIELD("error.retryable")} AND ({FIELD("error.validation.questionId")} IS NOT NULL
    OR {FIELD("error.usage.inputTokens")} OR {FIELD("error.usage.costUsd")})"""
_encode, _decode_row = msgspec.json.encode, msgspec.json.Decoder(Row).decode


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
    one_model: bool = False
    """Whether one model gave all the answers. An older release may have mixed two."""
    # Version 1 has these in place of `columns`, `withheld` and `outputs`.
    input: str | None = None
    column: str | None = None
    output: str | None = None
    """None while a run is writing."""


class Entry(msgspec.Struct):
    row: Row
    number: int
    key: bytes | None
    """Names the row's outcome. None if the row has no state to judge."""
    repeats: bool
    """Whether an earlier row has the same state."""
    outcome: bytes | None


class Progress:
    def __init__(self) -> None:
        # With no name, SQLite makes a temporary database that spills to disk.
        self.database = sqlite3.connect("", timeout=0)
        self.due_count = 0
        """How many rows were due when the run began."""

    def fill(self, rows: Iterable[tuple[bytes | None, Row]]) -> None:
        self.database.executescript(_ROWS)
        query = "INSERT INTO rows VALUES (NULL, ?, EXISTS (SELECT 1 FROM rows WHERE key = ?), ?)"
        with self.database as database:
            database.executemany(query, ((key, key, _encode(row)) for key, row in rows))

    def attach(self, path: str) -> None:
        """Open and lock the progress file. Give a full path, or SQLite may take it for a URI."""
        self.database.execute("ATTACH ? AS saved", (os.fsencode(path),))
        self.database.executescript(_SAVED)

    def value(self, query: str, *parameters: object) -> Any:
        """The first that the query finds, or None."""
        return (self.database.execute(query, parameters).fetchone() or [None])[0]

    def count(self, *conditions: str) -> tuple[int, ...]:
        """How many rows meet each condition, in one pass."""
        counts = ", ".join(f"count(nullif({each}, FALSE))" for each in conditions)
        return tuple(self.database.execute(f"SELECT {counts} FROM {JOINED}").fetchone())

    def models(self) -> set[str]:
        """As the replies name them, which may change while the settings stay the same."""
        query = f"SELECT DISTINCT {FIELD('model')} FROM {JOINED} WHERE NOT {FAILED}"
        return {model for (model,) in self.database.execute(query)}

    def set_job(self, job: Job) -> None:
        with self.database as database:
            database.execute("REPLACE INTO job VALUES (0, ?)", (_encode(job).decode(),))

    def list_due(self, *, paid_too: bool) -> None:
        """The first row with each state that is new or failed. A paid failure is kept otherwise."""
        query = f"UPDATE states SET again = 1 WHERE {FAILED} AND (? OR ({_PAID}) IS NOT TRUE)"
        self.database.execute(query, (paid_too,))
        query = f"SELECT number, key FROM {JOINED} WHERE {UNFINISHED} AND NOT repeats"
        self.database.execute(f"CREATE TABLE due AS {query} ORDER BY number")
        self.due_count = self.value("SELECT count(*) FROM due")

    def due_rows(self) -> Iterator[Row]:
        """Read in pages, since an open cursor would let the progress file's log grow."""
        query = "SELECT content FROM due JOIN rows USING (number) WHERE due.rowid > ?"
        for start in range(0, self.due_count, _PAGE_ROWS):
            page = self.database.execute(f"{query} ORDER BY due.rowid LIMIT {_PAGE_ROWS}", (start,))
            yield from (_decode_row(content) for (content,) in page.fetchall())

    def save(self, outcomes: dict[int, bytes]) -> None:
        """Takes each outcome's document, by its row's index in `due_rows`."""
        query = "REPLACE INTO states VALUES ((SELECT key FROM due WHERE rowid = ? + 1), 0, ?)"
        with self.database as database:
            database.executemany(query, outcomes.items())
            database.executemany("DELETE FROM due WHERE rowid = ? + 1", zip(outcomes))

    def first_due(self) -> float:
        return self.value("SELECT number FROM due ORDER BY rowid") or inf

    def entries(self, after: int = 0) -> Iterator[Entry]:
        query = f"SELECT content, number, key, repeats, outcome FROM {JOINED} WHERE number > ?"
        for content, *fields in self.database.execute(f"{query} ORDER BY number", (after,)):
            yield Entry(_decode_row(content), *fields)
