"""Writing a batch's output from its progress file, in the input's order, as outcomes arrive.

Each run writes the whole output again. The digest that the file will have is saved before each
write, so that a later run can tell somebody's edit from our own work, even after `kill -9`.
"""

import hashlib
import io
from collections.abc import Iterator
from typing import Any

import msgspec

from dsh_judgment._answers.documents import stored_error_document, usage_document
from dsh_judgment._answers.results import Usage
from dsh_judgment_contract import JudgmentError

from .output import Csv, JsonLines
from .progress import Progress, is_failure
from .request import Asking
from .spool import Entry, Spool

_CHUNK_BYTES = 2**19
_NO_USAGE = usage_document(Usage(None, None, 0, None))


class Writer:
    def __init__(
        self,
        asking: Asking,
        rows: Spool,
        progress: Progress,
        layout: JsonLines | Csv,
        file: io.FileIO,
    ) -> None:
        self.answered = self.failed = self.unproven = 0
        """Rows in the output. The last are failed rows that the next run will ask again."""
        self._asking = asking
        self._progress = progress
        self._layout = layout
        self._file = file
        self._unwritten: Iterator[tuple[int, Entry]] = enumerate(rows, 1)
        self._next = next(self._unwritten, None)
        self._digest = hashlib.sha256()
        self._size = 0
        self._broken = False
        self._append(layout.header)

    def write(self, *, ending: bool = False) -> bool:
        """Add some rows, and say if more are ready. A row still due waits, unless `ending`."""
        chunk = bytearray()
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
                self.unproven += again
            self._next = next(self._unwritten, None)
        self._append(chunk)
        return len(chunk) >= _CHUNK_BYTES

    def finish(self) -> None:
        """Add every row that has an outcome, unless a write has failed and would leave a gap."""
        while not self._broken and self.write(ending=True):
            pass

    def _outcome(self, entry: Entry) -> tuple[bool, bytes] | None:
        if entry.key is None:
            error = self._asking.state(entry.row)
            assert isinstance(error, JudgmentError)
            return False, msgspec.json.encode({"error": stored_error_document(error)})
        known = self._progress.find(entry.key)
        return (known[0], _unbilled(known[1])) if known and entry.repeats else known

    def _append(self, chunk: bytes | bytearray) -> None:
        if not chunk:
            return
        self._broken = True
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
        self._broken = False


def _unbilled(outcome: bytes) -> bytes:
    """For a row that shares an earlier row's request, so that a sum of costs is right."""
    document: dict[str, Any] = msgspec.json.decode(outcome)
    if "error" in document:
        document["error"]["usage"] = None
    else:
        document |= {"source": "shared", "usage": _NO_USAGE}
    return msgspec.json.encode(document)
