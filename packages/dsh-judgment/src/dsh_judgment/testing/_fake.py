"""Scripted judges. Only the backend is faked: requests and answers pass the real checks."""

import asyncio
import time
from collections.abc import Iterable, Mapping

from dsh_judgment._backends.http import read_reply
from dsh_judgment._backends.seam import AsyncBackend, Backend, Claimed, Request
from dsh_judgment._client.clients import AsyncCore, SyncCore
from dsh_judgment._client.core import PROBE, PROBE_STATE, Core
from dsh_judgment._client.routes import Route, Router
from dsh_judgment._config.checks import check_config
from dsh_judgment._errors import failure
from dsh_judgment_contract import JudgmentError, Questions, Result, State
from dsh_support.http import TransportError
from dsh_support.vendors.usage import Spent

from ._claims import scripted_claims
from ._script import (
    ANY_IMAGE,
    NOWHERE,
    Ask,
    Breaks,
    Fails,
    RawReply,
    Script,
    ScriptError,
    Step,
    encode_reply,
)

_PROBE = Ask(PROBE_STATE, PROBE)
_HANGS = (Breaks("hang"), Breaks("drip"))


class _ScriptedCall:
    """One step of the script, as the backend of one call.

    It is made before the call, which would turn the script's mistakes into a `JudgmentError`.
    """

    def __init__(self, script: Script, ask: Ask, request: Request) -> None:
        delay_s, self._action = script.play(ask, probe=request.is_probe)
        self._is_late = delay_s >= request.timeout_s or self._action in _HANGS
        self._wait_s = request.timeout_s if self._is_late else delay_s
        action = self._action
        self._claims = scripted_claims(request.batch, action) if isinstance(action, Mapping) else {}

    def _claimed(self, request: Request) -> Claimed:
        if self._is_late:
            raise TimeoutError
        match self._action:
            case Breaks(how):
                raise TransportError("broken", f"a scripted {how}")
            case Fails(code, retry_after_ms=wait_ms):
                raise failure(code, "dispatch", f"a scripted {code}", retry_after_ms=wait_ms)
            case RawReply():
                return read_reply(request, encode_reply(self._action))
        return Claimed(self._claims, request.settings.model, Spent(len(request.outline) // 4, 0))


class _FakeBackend(_ScriptedCall, Backend):
    def answer(self, request: Request) -> Claimed:
        if self._wait_s > 0:
            time.sleep(self._wait_s)
        return self._claimed(request)


class _AsyncFakeBackend(_ScriptedCall, AsyncBackend):
    async def answer(self, request: Request) -> Claimed:
        await asyncio.sleep(self._wait_s)
        return self._claimed(request)


class _RouterWithoutPurposes(Router):
    """A test that lists no purposes cannot have meant to test an unknown name."""

    def resolve(self, purpose: str | None, connection: str | None) -> Route:
        try:
            return super().resolve(purpose, connection)
        except JudgmentError as error:
            if NOWHERE in (purpose, connection):
                raise
            if error.code == "unknown-purpose":
                remedy = f"was asked for the purpose {purpose!r}; give it purposes=[{purpose!r}]"
            elif error.code == "unknown-connection":
                remedy = f"was asked for the connection {connection!r}, and has only 'fake'"
            else:
                raise
        raise ScriptError(f"the fake judge {remedy}. To test an unknown name, give purposes=[]")


class _Fake(Core):
    def __init__(
        self, *steps: Step, purposes: Iterable[str] | None = None, model: str = "fake"
    ) -> None:
        names = [purposes] if isinstance(purposes, str) else purposes or ()
        fake = {"protocol": "local", "model": model, "timeoutMs": 10_000, "images": ANY_IMAGE}
        document = {
            "connections": {"fake": fake},
            "purposes": {name: {"connection": "fake"} for name in names},
            "ledger": {"enabled": False},
        }
        config = check_config(document, served=False)
        super().__init__(config, None)
        if purposes is None:
            self._router = _RouterWithoutPurposes(config, self._home)
        self._script = Script(steps)

    @property
    def asks(self) -> list[Ask]:
        """Every valid request so far, oldest first, without the health probes."""
        return self._script.asks


class FakeJudge(_Fake, SyncCore):
    """A `Judge` that answers from a script. It has one connection, `fake`, and touches no file.

    `health()` succeeds without using a step, unless the next is a `Fails`, `Breaks` or `RawReply`.

    Args:
        *steps: Each ask takes the next step, and the last one repeats. The default is `even_odds`.
        purposes: The purposes that it knows. Without this argument, an unknown purpose or
            connection raises `ScriptError`, so that code which fails closed cannot pass its test
            without asking. With it, even as `[]`, the error is the real `JudgmentError`.
        model: The name in its results.
    """

    def ask(
        self,
        state: State,
        questions: Questions,
        *,
        purpose: str | None = None,
        connection: str | None = None,
        timeout_ms: int | None = None,
        attribution: Mapping[str, str] | None = None,
    ) -> Result:
        """As `Client.ask`. Raises `ScriptError` if the step does not fit the questions."""
        route = self._router.resolve(purpose, connection)
        call = self._prepare(route, state, questions, timeout_ms, attribution)
        ask = Ask(state, questions, purpose, timeout_ms, attribution)
        return call.run(_FakeBackend(self._script, ask, call.request))

    def _backend(self, request: Request) -> Backend:
        return _FakeBackend(self._script, _PROBE, request)


class AsyncFakeJudge(_Fake, AsyncCore):
    """`FakeJudge` for asyncio. Every call lets other tasks run, as a real one would."""

    async def ask(
        self,
        state: State,
        questions: Questions,
        *,
        purpose: str | None = None,
        connection: str | None = None,
        timeout_ms: int | None = None,
        attribution: Mapping[str, str] | None = None,
    ) -> Result:
        """As `FakeJudge.ask`."""
        route = self._router.resolve(purpose, connection)
        call = self._prepare(route, state, questions, timeout_ms, attribution)
        ask = Ask(state, questions, purpose, timeout_ms, attribution)
        return await call.arun(_AsyncFakeBackend(self._script, ask, call.request))

    def _backend(self, request: Request) -> AsyncBackend:
        return _AsyncFakeBackend(self._script, _PROBE, request)
