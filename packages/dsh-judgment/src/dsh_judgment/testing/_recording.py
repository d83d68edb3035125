"""A file of recorded outcomes, format version 1. It holds no key, state or prompt."""

import os
import threading
from pathlib import Path
from typing import Any, Literal

import msgspec

from dsh_judgment._answers import results as _results
from dsh_judgment._answers.documents import health_document, result_document, stored_error_document
from dsh_judgment._answers.restore import restore_result
from dsh_judgment._errors import Validation, failure
from dsh_judgment_contract import ErrorCode, Health, JudgmentError, Phase, Questions, Result
from dsh_support.files import StrPath
from dsh_support.journal import Journal
from dsh_support.rows import RowError, read_rows

from ._script import ScriptError


class _StoredError(msgspec.Struct, rename="camel"):
    code: ErrorCode
    message: str
    phase: Phase
    retryable: bool
    retry_after_ms: int | None
    validation: Validation | None
    fingerprint: str | None
    usage: _results.CallUsage | None
    request_id: str | None
    unbilled: bool = False

    def restore(self) -> JudgmentError:
        error = failure(self.code, self.phase, self.message, retryable=self.retryable)
        error.retry_after_ms = self.retry_after_ms
        error.validation = self.validation
        error.fingerprint = self.fingerprint
        if self.usage is not None:
            free = _results.Unbilled(None, None, self.usage.latency_ms, None)
            error.usage = free if self.unbilled else self.usage
        error.request_id = self.request_id
        return error


class _StoredHealth(msgspec.Struct, rename="camel"):
    ok: bool
    connection: str | None
    model: str | None
    latency_ms: float | None
    error: _StoredError | None


class _Recorded(msgspec.Struct):
    v: Literal[1]
    take: str
    fingerprint: str
    result: dict[str, Any] | None = None
    error: _StoredError | None = None
    health: _StoredHealth | None = None


def was_sent(error: JudgmentError) -> bool:
    """A missing key, a bad argument or a spent quota says nothing about the request."""
    return error.phase in ("dispatch", "validate-response") and error.code != "quota-exceeded"


def _error_document(error: JudgmentError) -> dict[str, Any]:
    return stored_error_document(error) | {"unbilled": isinstance(error.usage, _results.Unbilled)}


class RecordingWriter:
    """Appends one recorder's rows, under an id of their own that the file calls `take`."""

    def __init__(self, path: StrPath) -> None:
        self._journal = Journal(Path(path).absolute())
        self._id = os.urandom(6).hex()
        # Fails now, before a call has been paid for, if the file cannot be written.
        self._journal.append(b"")

    def note_result(self, fingerprint: str, result: Result) -> None:
        self._write(fingerprint, result=result_document(result))

    def note_error(self, fingerprint: str, error: JudgmentError) -> None:
        if was_sent(error):
            self._write(fingerprint, error=_error_document(error))

    def note_health(self, fingerprint: str, health: Health) -> None:
        error = health.error and _error_document(health.error)
        self._write(fingerprint, health=health_document(health) | {"error": error})

    def close(self) -> None:
        self._journal.close()

    def _write(self, fingerprint: str, **outcome: object) -> None:
        row = {"v": 1, "take": self._id, "fingerprint": fingerprint, **outcome}
        self._journal.append(msgspec.json.encode(row) + b"\n")


class Recording:
    """Each request's outcomes from its newest recorder, in order, and then the last again."""

    def __init__(self, path: StrPath) -> None:
        self._path = os.fspath(path)
        self._rows: dict[tuple[str, bool], list[_Recorded]] = {}
        self._lock = threading.Lock()
        try:
            for _, row in read_rows(path, _Recorded):
                rows = self._rows.setdefault((row.fingerprint, row.health is not None), [])
                if rows and rows[0].take != row.take:
                    rows.clear()
                rows.append(row)
        except OSError as error:
            raise ScriptError(f"{self._path}: {error.strerror}; make it with a Recorder") from None
        except RowError as error:
            raise ScriptError(f"{error}; remove that line, or delete the file") from None
        for rows in self._rows.values():
            rows.reverse()

    def result(self, fingerprint: str, questions: Questions) -> Result:
        row = self._next(fingerprint, probe=False)
        if row.error is not None:
            raise row.error.restore()
        try:
            return restore_result(row.result, questions)
        except JudgmentError as error:
            message = f"{self._path}: request {fingerprint} is damaged: {error}; record it again"
            raise ScriptError(message) from None

    def health(self, fingerprint: str) -> Health:
        stored = self._next(fingerprint, probe=True).health
        assert stored is not None
        error = stored.error.restore() if stored.error else None
        return _results.Health(stored.ok, stored.connection, stored.model, stored.latency_ms, error)

    def _next(self, fingerprint: str, *, probe: bool) -> _Recorded:
        with self._lock:
            if rows := self._rows.get((fingerprint, probe)):
                return rows.pop() if len(rows) > 1 else rows[0]
        raise ScriptError(
            f"{self._path} has no {'probe' if probe else 'request'} {fingerprint}; if the state, a "
            "question or the connection has changed, record it again"
        )
