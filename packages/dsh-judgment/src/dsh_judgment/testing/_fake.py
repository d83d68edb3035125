"""Scripted judges. Only the sending is faked: requests and replies pass the real checks."""

import asyncio
import time
from collections.abc import Generator, Iterable, Mapping
from typing import Any, Self

from dsh_judgment._answers.results import Abstain
from dsh_judgment._backends.protocols import system_one
from dsh_judgment._client.call import Call
from dsh_judgment._client.core import PROBE, PROBE_STATE, Core, health_of
from dsh_judgment._client.routes import Route, Router
from dsh_judgment._config.schema import Settings
from dsh_judgment._errors import failure
from dsh_judgment._questions.checks import Batch
from dsh_judgment_contract import Health, JudgmentError, Questions, Result, State
from dsh_support.drivers import adrive, drive
from dsh_support.http import TransportError

from ._script import NOWHERE, Ask, Breaks, Fails, Script, ScriptError, Step
from ._wire import answering, encode_reply, scripted_claims


class _Abstaining:
    """`system-one`, with a way to abstain."""

    request = staticmethod(system_one.request)

    def claims(self, settings: Settings, reply: dict[str, Any], batch: Batch) -> object:
        claims = system_one.claims(settings, reply, batch)
        if isinstance(claims, dict):
            for name, claim in claims.items():
                match claim:
                    case {"type": "abstain", "reason": "refusal" | "no-answer" as reason}:
                        claims[name] = Abstain(reason)
        return claims


class _Unlisted(Router):
    """For a test that lists no purposes, and so has not meant any name to be unknown."""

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
    """Each flow yields the seconds that it needs to wait."""

    def __init__(
        self, *steps: Step, purposes: Iterable[str] | None = None, model: str = "fake"
    ) -> None:
        names = [purposes] if isinstance(purposes, str) else purposes or ()
        config = {
            "connections": {"fake": {"protocol": "local", "model": model, "timeoutMs": 10_000}},
            "purposes": {name: {"connection": "fake"} for name in names},
            "ledger": {"enabled": False},
        }
        super().__init__(config, None)
        if purposes is None:
            self._router = _Unlisted(config, self._home)
        self._router.resolve(None, None).target.protocol = _Abstaining()
        self._script = Script(steps)

    @property
    def asks(self) -> list[Ask]:
        """Every valid request so far, oldest first, without the health probes."""
        return self._script.asks

    def _ask(self, ask: Ask, connection: str | None) -> Generator[float, None, Result]:
        route = self._router.resolve(ask.purpose, connection)
        call = self._prepare(route, ask.state, ask.questions, ask.timeout_ms, ask.attribution)
        return self._play(call, ask, probe=False)

    def _health(
        self, purpose: str | None, connection: str | None
    ) -> Generator[float, None, Health]:
        route = None
        try:
            route = self._router.resolve(purpose, connection)
            probe = Ask(PROBE_STATE, PROBE, purpose)
            result = yield from self._play(self._prepare_probe(route), probe, probe=True)
        except JudgmentError as error:
            return health_of(error, route)
        return health_of(result, route)

    def _play(self, call: Call, ask: Ask, *, probe: bool) -> Generator[float, None, Result]:
        # The script runs outside the call, which would turn its mistakes into a `JudgmentError`.
        delay_s, outcome = self._script.play(ask, probe=probe)
        post = call.post
        if isinstance(outcome, Mapping):
            outcome = answering(call.settings.model, scripted_claims(ask, outcome), post.body)
        with call:
            if delay_s >= post.timeout_s or outcome in (Breaks("hang"), Breaks("drip")):
                yield post.timeout_s
                raise post.timed_out()
            yield delay_s
            if isinstance(outcome, Breaks):
                raise TransportError("broken", f"a scripted {outcome.how}")
            if isinstance(outcome, Fails):
                message = f"a scripted {outcome.code}"
                raise failure(
                    outcome.code, "dispatch", message, retry_after_ms=outcome.retry_after_ms
                )
            return call.read(encode_reply(outcome))


class FakeJudge(_Fake):
    """A `Judge` that takes one step for each ask, and then repeats the last.

    With no steps it answers everything at even odds. It has one connection, `fake`, and touches no
    file. It knows only the given `purposes`; if none are given, an unknown name is a `ScriptError`.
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
        ask = Ask(state, questions, purpose, timeout_ms, attribution)
        return drive(self._ask(ask, connection), _sleep)

    def health(self, *, purpose: str | None = None, connection: str | None = None) -> Health:
        """Healthy, unless the next step is a fault, which the probe then uses up."""
        return drive(self._health(purpose, connection), _sleep)

    def close(self) -> None:
        """Nothing is held. This lets the fake stand wherever a `Client` does."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncFakeJudge(_Fake):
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
        ask = Ask(state, questions, purpose, timeout_ms, attribution)
        return await adrive(self._ask(ask, connection), asyncio.sleep)

    async def health(self, *, purpose: str | None = None, connection: str | None = None) -> Health:
        """As `FakeJudge.health`."""
        return await adrive(self._health(purpose, connection), asyncio.sleep)

    async def aclose(self) -> None:
        """As `FakeJudge.close`."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _sleep(seconds: float) -> None:
    if seconds > 0:
        time.sleep(seconds)
