"""A batch's rows, kept on disk so that memory does not grow with the input."""

import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

import msgspec

from dsh_support.tables import Row


class Spooled(msgspec.Struct, array_like=True, gc=False):
    row: Row
    key: bytes | None
    """Names the row's outcome. None if the row has no state to judge."""
    repeats: bool
    """Whether an earlier row has the same state."""


_decode = msgspec.json.Decoder(Spooled).decode


class Spool:
    """A nameless temporary file, which an edit to the input does not reach."""

    def __init__(self) -> None:
        self.count = 0
        self._file = tempfile.TemporaryFile(buffering=2**17)  # noqa: SIM115 - see `close`

    def append(self, entry: Spooled) -> None:
        self._file.write(msgspec.json.encode(entry) + b"\n")
        self.count += 1

    def fill(self, rows: Iterable[Row], key_of: Callable[[Row], bytes | None]) -> None:
        # With no name, SQLite makes a temporary database that spills to disk.
        with closing(sqlite3.connect("")) as seen:
            seen.execute("CREATE TABLE keys (key BLOB PRIMARY KEY) WITHOUT ROWID")
            note = "INSERT OR IGNORE INTO keys VALUES (?)"
            for row in rows:
                key = key_of(row)
                self.append(
                    Spooled(row, key, bool(key and not seen.execute(note, (key,)).rowcount))
                )

    def __iter__(self) -> Iterator[Spooled]:
        """From the start. Only one of these can be read at a time."""
        self._file.seek(0)
        return map(_decode, self._file)

    def close(self) -> None:
        self._file.close()
