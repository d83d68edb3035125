"""Writing a batch's output from its progress file, in the input's order, as outcomes arrive.

Each run writes the whole output again. The digest that the file will have is saved before each
write, so that a later run can tell somebody's edit from our own work, even after `kill -9`.
The old output is kept until the new run has an outcome for each of its rows.
"""

import hashlib
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from pathlib import Path
from typing import Any

import click
import msgspec

from dsh_judgment._answers.documents import stored_error_document
from dsh_judgment_contract import JudgmentError
from dsh_support.tables import SEPARATORS, Table

from .output import NO_USAGE, Csv, JsonLines
from .progress import FINISHED, JOINED, Entry, Progress
from .request import Asking

_CHUNK_BYTES = 2**19


class Writer:
    def __init__(
        self, asking: Asking, progress: Progress, table: Table, path: Path, digest: str | None
    ) -> None:
        """`digest` is that of the output as it stands, if a record vouches for it."""
        self._asking = asking
        self._progress = progress
        self._layout: JsonLines | Csv = JsonLines(asking.job.questions)
        if delimiter := SEPARATORS.get(path.suffix.lower()):
            self._layout = Csv(delimiter, table.columns, asking.questions, asking.job.questions)
        self._path = path
        query = f"SELECT number FROM {JOINED} WHERE {FINISHED} ORDER BY number DESC"
        self._last_old_row = (digest and progress.value(query)) or 0
        self._last_row = self._size = 0
        self._digest = hashlib.sha256()
        self._begun = False
        if digest is None and path.exists():
            # Only a killed run of version 1 leaves an output that may or may not have been edited.
            kept = shutil.copy2(path, f"{path}.old")
            click.echo(f"The unfinished output is kept as {kept}, in case you edited it.", err=True)
        self._record(digest or "")
        with self._explaining():
            self._file = path.open("ab", buffering=0)
        self._as_found = os.fstat(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def write(self, *, ending: bool = False) -> bool:
        """Add some rows, and say if more are ready. A row still due waits, unless `ending`."""
        end = inf if ending else self._progress.first_due()
        if end < self._last_old_row:
            return False
        chunk, last_row = bytearray(b"" if self._size else self._layout.header), self._last_row
        with self._explaining():
            for entry in self._progress.entries(after=last_row):
                if entry.number >= end or len(chunk) >= _CHUNK_BYTES:
                    break
                if outcome := self._outcome(entry):
                    chunk += self._layout.line(entry.number, entry.row.exact(), outcome)
                last_row = entry.number
            self._check_untouched()
            self._append(chunk)
        self._last_row = last_row
        return len(chunk) >= _CHUNK_BYTES

    def _outcome(self, entry: Entry) -> bytes | None:
        if entry.key is None and isinstance(error := self._asking.state(entry.row), JudgmentError):
            return msgspec.json.encode({"error": stored_error_document(error)})
        return _unbilled(entry.outcome) if entry.outcome and entry.repeats else entry.outcome

    def _record(self, *digests: str) -> None:
        self._progress.set_job(msgspec.structs.replace(self._asking.job, outputs=list(digests)))

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise click.ClickException(
                f"{self._path} cannot be written: {getattr(error, 'strerror', None) or error}. "
                "Answers so far are saved; put that right, and run the same command again"
            ) from None

    def _check_untouched(self) -> None:
        now, found = self._path.stat(), self._as_found
        same_size = now.st_size == (self._size if self._begun else found.st_size)
        same_time = self._begun or now.st_mtime_ns == found.st_mtime_ns
        if not (same_size and same_time and os.path.samestat(now, found)):
            raise OSError("it was edited during the run, and must be moved away")

    def _append(self, chunk: bytearray) -> None:
        if not self._begun:
            self._file.truncate(0)
            self._begun = True
        if not chunk:
            return
        digest = self._digest.copy()
        digest.update(chunk)
        self._record(self._digest.hexdigest(), digest.hexdigest())
        try:
            written = 0
            while written < len(chunk):
                written += self._file.write(chunk[written:])
        except OSError:  # The disk is full, and a part of a chunk would look like an edit.
            self._file.truncate(self._size)
            raise
        self._size, self._digest = self._size + len(chunk), digest


def _unbilled(outcome: bytes) -> bytes:
    """For a row that shares an earlier row's request, so that a sum of costs is right."""
    document: dict[str, Any] = msgspec.json.decode(outcome)
    if "error" in document:
        document["error"]["usage"] = None
    else:
        document |= {"source": "shared", "usage": NO_USAGE}
    return msgspec.json.encode(document)
