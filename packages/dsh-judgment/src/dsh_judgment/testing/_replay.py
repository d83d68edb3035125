"""Judges that record another judge's outcomes, and judges that play them back.

A recording is a file of JSON Lines, which holds no key, state or prompt.
"""

import os
import threading
from pathlib import Path
from typing import Any, Literal

import msgspec

from dsh_judgment._answers import results
from dsh_judgment._answers.documents import health_document, result_document, stored_error_document
from dsh_judgment._answers.restore import restore_result
from dsh_judgment._client.core import PROBE, PROBE_STATE, health_of
from dsh_judgment._errors import Validation, failure
from dsh_judgment._wrappers.base import Arguments, AsyncWrapper, J, Put, SyncWrapper, Wrapper
from dsh_judgment_contract import AsyncJudge, ErrorCode, Health, Judge, JudgmentError, Phase, Result
from dsh_support.drivers import Flow, Pause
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
    usage: results.CallUsage | None
    request_id: str | None
    unbilled: bool = False

    def restore(self) -> JudgmentError:
        error = failure(self.code, self.phase, self.message, retryable=self.retryable)
        error.retry_after_ms = self.retry_after_ms
        error.validation = self.validation
        error.fingerprint = self.fingerprint
        if self.usage is not None:
            free = results.Unbilled(None, None, self.usage.latency_ms, None)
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
    """The id that the rows of one recorder share."""
    fingerprint: str
    result: dict[str, Any] | None = None
    error: _StoredError | None = None
    health: _StoredHealth | None = None


def _was_sent(error: JudgmentError) -> bool:
    """A missing key, a bad argument or a spent quota says nothing about the request."""
    return error.phase in ("dispatch", "validate-response") and error.code != "quota-exceeded"


def _error_document(error: JudgmentError) -> dict[str, Any]:
    return stored_error_document(error) | {"unbilled": isinstance(error.usage, results.Unbilled)}


def _probe_request(purpose: str | None, connection: str | None) -> Arguments:
    """Probes are filed under this request's fingerprint, which tells connections apart."""
    return Arguments(PROBE_STATE, PROBE, purpose, connection, None, None)


class _Recorder(Wrapper[J]):
    def __init__(self, judge: J, path: StrPath) -> None:
        super().__init__(judge)
        self._take = os.urandom(6).hex()
        self._journal = Journal(Path(path).absolute())
        # Fails now, before a call has been paid for, if the file cannot be written.
        self._journal.append(b"")

    def _answer(self, ask: Arguments) -> Flow[Result]:
        fingerprint = ask.fingerprint(self.judge)
        try:
            result = yield from Put(ask, self.judge)
        except JudgmentError as error:
            if _was_sent(error):
                self._write(fingerprint, error=_error_document(error))
            raise
        self._write(fingerprint, result=result_document(result))
        return result

    def _probe(self, purpose: str | None, connection: str | None) -> Flow[Health]:
        health = yield from super()._probe(purpose, connection)
        if health.error is None or _was_sent(health.error):
            fingerprint = _probe_request(purpose, connection).fingerprint(self.judge)
            error = health.error and _error_document(health.error)
            self._write(fingerprint, health=health_document(health) | {"error": error})
        return health

    def _write(self, fingerprint: str, **outcome: object) -> None:
        row = {"v": 1, "take": self._take, "fingerprint": fingerprint, **outcome}
        self._journal.append(msgspec.json.encode(row) + b"\n")

    def _release(self) -> None:
        self._journal.close()


class Recorder(_Recorder[Judge], SyncWrapper):
    """A judge that passes every call on, and writes down its result or error for a `Replayer`.

    Errors that arise before sending, such as a missing key or a spent quota, are not recorded.

    Args:
        judge: The judge that answers.
        path: The file to append to. For each request, the newest recorder's outcomes replace
            earlier ones; delete the file first to drop requests that are no longer made.

    Raises:
        OSError: If the file cannot be written, which is found before any call is paid for.
    """


class AsyncRecorder(_Recorder[AsyncJudge], AsyncWrapper):
    """`Recorder` for asyncio."""


class _Replayer(Wrapper[J]):
    def __init__(self, judge: J, path: StrPath) -> None:
        super().__init__(judge)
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

    def _answer(self, ask: Arguments) -> Flow[Result]:
        fingerprint = ask.fingerprint(self.judge)
        yield from Pause(0)  # Other tasks run meanwhile, as they did when it was recorded.
        row = self._next(fingerprint, probe=False)
        if row.error is not None:
            raise row.error.restore()
        try:
            return restore_result(row.result, ask.questions)
        except JudgmentError as error:
            message = f"{self._path}: request {fingerprint} is damaged: {error}; record it again"
            raise ScriptError(message) from None

    def _probe(self, purpose: str | None, connection: str | None) -> Flow[Health]:
        yield from Pause(0)
        try:
            fingerprint = _probe_request(purpose, connection).fingerprint(self.judge)
        except JudgmentError as unresolved:
            return health_of(unresolved, None)
        stored = self._next(fingerprint, probe=True).health
        assert stored is not None
        error = stored.error.restore() if stored.error else None
        return results.Health(stored.ok, stored.connection, stored.model, stored.latency_ms, error)

    def _next(self, fingerprint: str, *, probe: bool) -> _Recorded:
        with self._lock:
            if rows := self._rows.get((fingerprint, probe)):
                return rows.pop() if len(rows) > 1 else rows[0]
        raise ScriptError(
            f"{self._path} has no {'probe' if probe else 'request'} {fingerprint}; if the state, a "
            "question or the connection has changed, record it again"
        )


class Replayer(_Replayer[Judge], SyncWrapper):
    """A judge that gives the results, errors and health that a `Recorder` wrote down.

    A request that was recorded several times replays its outcomes in order, and then repeats the
    last. Answers pass the validator again, and keep their recorded source and usage.

    Args:
        judge: Gives only fingerprints and the status. It is never asked, so it needs no key.
        path: The recording.

    Raises:
        ScriptError: If the file cannot be read, and from `ask` for a request that is not in it.
    """


class AsyncReplayer(_Replayer[AsyncJudge], AsyncWrapper):
    """`Replayer` for asyncio."""
