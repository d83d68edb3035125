"""Writing a batch's output from its progress file, in the input's order, as outcomes arrive.

Each run writes the whole output again. The digest that the file will have is saved before each
write, so that a later run can tell somebody's edit from our own work, even after `kill -9`.
An earlier run's output stands until the first write.
"""

import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import msgspec

from dsh_judgment._answers.documents import stored_error_document
from dsh_judgment_contract import JudgmentError

from .output import NO_USAGE, Csv, JsonLines
from .progress import ProgressFile, is_failure
from .request import Asking
from .spool import Spool, Spooled

_CHUNK_BYTES = 2**19


class Writer:
    def __init__(
        self,
        asking: Asking,
        rows: Spool,
        progress: ProgressFile,
        layout: JsonLines | Csv,
        path: Path,
    ) -> None:
        self.answered = self.failed = self.due_again = 0
        """Rows in the output. The last count is of old failures that this run did not reach."""
        self._asking = asking
        self._progress = progress
        self._layout = layout
        self._path = path
        self._unwritten: Iterator[tuple[int, Spooled]] = enumerate(rows, 1)
        self._next = next(self._unwritten, None)
        self._digest = hashlib.sha256()
        self._size = 0
        self._begun = False
        self._failure: click.ClickException | None = None
        with self._explaining():
            self._file = path.open("ab", buffering=0)
        self._as_found = os.fstat(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def write(self, *, ending: bool = False) -> bool:
        """Add some rows, and say if more are ready. A row still due waits, unless `ending`."""
        if self._failure:  # More rows would leave a gap.
            raise self._failure
        chunk = bytearray(b"" if self._begun else self._layout.header)
        while self._next is not None and len(chunk) < _CHUNK_BYTES:
            number, entry = self._next
            known = self._outcome(entry)
            if (known is None or known[0]) and not ending:
                break
            if known is not None:
                again, outcome = known
                chunk += self._layout.line(number, entry.row.exact(), outcome)
                self.failed += (failed := is_failure(outcome))
                self.answered += not failed
                self.due_again += again
            self._next = next(self._unwritten, None)
        with self._explaining():
            self._check_untouched()
            self._append(chunk)
        return len(chunk) >= _CHUNK_BYTES

    def finish(self) -> None:
        """Add every row that has an outcome."""
        while self.write(ending=True):
            pass

    def _outcome(self, entry: Spooled) -> tuple[bool, bytes] | None:
        if entry.key is None:
            error = self._asking.state(entry.row)
            assert isinstance(error, JudgmentError)
            return False, msgspec.json.encode({"error": stored_error_document(error)})
        known = self._progress.find(entry.key)
        return (known[0], _unbilled(known[1])) if known and entry.repeats else known

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            self._failure = click.ClickException(
                f"{self._path} cannot be written: {getattr(error, 'strerror', None) or error}. "
                "Answers so far are saved; put that right, and run the same command again"
            )
            raise self._failure from None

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
        before = self._digest.hexdigest()
        self._digest.update(chunk)
        outputs = [before, self._digest.hexdigest()]
        self._progress.set_job(msgspec.structs.replace(self._asking.job, outputs=outputs))
        try:
            written = 0
            while written < len(chunk):
                written += self._file.write(chunk[written:])
        except OSError:  # The disk is full, and a part of a chunk would look like an edit.
            self._file.truncate(self._size)
            raise
        self._size += len(chunk)


def _unbilled(outcome: bytes) -> bytes:
    """For a row that shares an earlier row's request, so that a sum of costs is right."""
    document: dict[str, Any] = msgspec.json.decode(outcome)
    if "error" in document:
        document["error"]["usage"] = None
    else:
        document |= {"source": "shared", "usage": NO_USAGE}
    return msgspec.json.encode(document)
