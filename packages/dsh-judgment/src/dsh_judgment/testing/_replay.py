"""Judges that record another judge's outcomes, and judges that play them back."""

from dsh_judgment._client.core import PROBE, PROBE_STATE, health_of
from dsh_judgment._wrappers.base import Arguments, AsyncWrapper, J, Put, SyncWrapper, Wrapper
from dsh_judgment_contract import AsyncJudge, Health, Judge, JudgmentError, Result
from dsh_support.drivers import Flow, Pause
from dsh_support.files import StrPath

from ._recording import Recording, RecordingWriter, was_sent


def _probe_request(purpose: str | None, connection: str | None) -> Arguments:
    """Probes are filed under this request's fingerprint, which tells connections apart."""
    return Arguments(PROBE_STATE, PROBE, purpose, connection, None, None)


class _Recorder(Wrapper[J]):
    def __init__(self, judge: J, path: StrPath) -> None:
        super().__init__(judge)
        self._writer = RecordingWriter(path)

    def _answer(self, ask: Arguments) -> Flow[Result]:
        fingerprint = ask.fingerprint(self.judge)
        try:
            result = yield from Put(ask, self.judge)
        except JudgmentError as error:
            self._writer.note_error(fingerprint, error)
            raise
        self._writer.note_result(fingerprint, result)
        return result

    def _probe(self, purpose: str | None, connection: str | None) -> Flow[Health]:
        health = yield from super()._probe(purpose, connection)
        if health.error is None or was_sent(health.error):
            fingerprint = _probe_request(purpose, connection).fingerprint(self.judge)
            self._writer.note_health(fingerprint, health)
        return health

    def _release(self) -> None:
        self._writer.close()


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
        self._recording = Recording(path)

    def _answer(self, ask: Arguments) -> Flow[Result]:
        fingerprint = ask.fingerprint(self.judge)
        yield from Pause(0)  # Other tasks run meanwhile, as they did when it was recorded.
        return self._recording.result(fingerprint, ask.questions)

    def _probe(self, purpose: str | None, connection: str | None) -> Flow[Health]:
        yield from Pause(0)
        try:
            fingerprint = _probe_request(purpose, connection).fingerprint(self.judge)
            return self._recording.health(fingerprint)
        except JudgmentError as error:
            return health_of(error, None)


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
