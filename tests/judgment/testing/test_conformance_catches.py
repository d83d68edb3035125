"""The suite fails a judge for each promise that it breaks, and names the check."""

import asyncio
import itertools
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest
from msgspec.structs import asdict, replace

from dsh_judgment import JudgmentError
from dsh_judgment.testing import (
    Abstains,
    AsyncFakeJudge,
    ConformanceError,
    Fails,
    FakeJudge,
    _checks,
    acheck_judge,
    check_judge,
    even_odds,
)


class Bent:
    """A sound judge with some members replaced. Each replacement gets the sound judge first."""

    def __init__(self, **members):
        self.sound = FakeJudge()
        self.members = members

    def __getattr__(self, name):
        if name not in self.members:
            return getattr(self.sound, name)
        member = self.members[name]
        return (lambda *a, **k: member(self.sound, *a, **k)) if callable(member) else member


class AsAsync:
    def __init__(self, judge):
        self.judge = judge

    async def ask(self, *args, **options):
        await asyncio.sleep(0)
        return self.judge.ask(*args, **options)

    async def health(self, **options):
        return self.judge.health(**options)

    def __getattr__(self, name):
        return getattr(self.judge, name)


def results(change):
    return Bent(ask=lambda sound, *args, **options: change(sound.ask(*args, **options)))


def answers(kind, **fields):
    def change(result):
        bent = {n: replace(a, **fields) for n, a in result.answers.items() if a.kind == kind}
        return replace(result, answers={**result.answers, **bent})

    return results(change)


def errors(change):
    def ask(sound, *args, **options):
        try:
            return sound.ask(*args, **options)
        except JudgmentError as error:
            raise change(error) or error from None

    return Bent(ask=ask)


def with_fields(value, **fields):
    return SimpleNamespace(**asdict(value) | fields)


def ids_as_text(sound, state, questions, **options):
    result = sound.ask(state, questions, **options)
    topic = result.answers.get("topic")
    if topic is None:
        return result
    plain = replace(topic, option_id=getattr(topic.option_id, "value", topic.option_id))
    return replace(result, answers={"topic": plain})


def mutating(sound, state, questions, **options):
    result = sound.ask(state, questions, **options)
    if isinstance(state, dict):
        state["seen"] = True
    return result


def caching_by_state():
    cache, lock = {}, threading.Lock()

    def ask(sound, state, questions, **options):
        result = sound.ask(state, questions, **options)
        with lock:
            return cache.setdefault(str(state), result)

    return Bent(ask=ask)


def raising_probe(sound, **route):
    if (health := sound.health(**route)).error:
        raise health.error
    return health


def sorted_fingerprint(sound, state, questions, **route):
    return str([state, *[(q["prompt"], sorted(q.get("options", ()))) for q in questions.values()]])


COUNTER = itertools.count()
BROKEN = {
    "another version": ("api-version", Bent(api_version=2)),
    "no connection": ("status", Bent(status=lambda s: replace(s.status(), connections={}))),
    "random fingerprint": ("fingerprint", Bent(fingerprint=lambda *_, **__: str(next(COUNTER)))),
    "constant fingerprint": ("fingerprint", Bent(fingerprint=lambda *_, **__: "f")),
    "reordering fingerprint": ("fingerprint", Bent(fingerprint=sorted_fingerprint)),
    "another fingerprint": ("noul", results(lambda r: replace(r, fingerprint="f"))),
    "percentages": ("noul", answers("noul", probability=50.0)),
    "NaN": ("noul", answers("noul", probability=float("nan"))),
    "invented option": ("choice", answers("choice", option_id="other")),
    "partial distribution": ("choice", answers("choice", probabilities={"animals": 1.0})),
    "ids as text": ("enum-choice", Bent(ask=ids_as_text)),
    "low sum": ("score", answers("score", probabilities=(0.3, 0.3, 0.3))),
    "score from one": ("score", answers("score", value=2.0)),
    "drops answers": (
        "batch",
        results(lambda r: replace(r, answers=dict([*r.answers.items()][:1]))),
    ),
    "mutates": ("structured-content", Bent(ask=mutating)),
    "guesses the question": (
        "answer-lookup",
        results(lambda r: with_fields(r, answer=lambda _: next(iter(r.answers.values())))),
    ),
    "charges for the cache": ("repeated-ask", results(lambda r: replace(r, source="cache"))),
    "wrong complete": (
        "noul",
        results(lambda r: replace(r, usage=with_fields(r.usage, complete=False))),
    ),
    "mixes callers": ("concurrency", caching_by_state()),
    "foreign exception": ("choice-arity", errors(lambda e: ValueError(str(e)))),
    "no rule": ("score-arity", errors(lambda e: setattr(e, "validation", None))),
    "unknown code": ("routing", errors(lambda e: setattr(e, "code", "oops"))),
    "retryable": ("questions-nonempty", errors(lambda e: setattr(e, "retryable", True))),
    "unpicklable": ("question-identity", errors(lambda e: setattr(e, "lock", threading.Lock()))),
    "stringifies": ("state-serializable", Bent(ask=lambda s, x, q, **k: s.ask(str(x), q, **k))),
    "ignores the route": ("routing", Bent(ask=lambda s, x, q, **_: s.ask(x, q))),
    "raising probe": ("health", Bent(health=raising_probe)),
    "always healthy": ("health", Bent(health=lambda s, **_: s.health())),
    "always rejects": ("noul", FakeJudge(Fails("invalid-response"))),
    "always abstains": ("score", FakeJudge(lambda ask: dict.fromkeys(ask.questions, Abstains()))),
    "always down": ("health", FakeJudge(Fails("unavailable"))),
}


@pytest.fixture
def check(mode):
    return check_judge if mode == "sync" else lambda j: asyncio.run(acheck_judge(AsAsync(j)))


def test_the_unbent_judge_passes_and_so_does_one_that_fails_now_and_then(check):
    check(Bent())
    check(FakeJudge(Fails("invalid-response"), {"animal": Abstains()}, even_odds))


@pytest.mark.parametrize("fault", BROKEN)
def test_each_fault_is_caught(check, fault):
    name, judge = BROKEN[fault]
    with pytest.raises(ConformanceError, match=f"  {name}: "):
        check(judge)


def test_an_ignored_deadline_is_caught(check, monkeypatch):
    def dawdle(sound, *args, timeout_ms=None, **options):
        time.sleep(0.06 if timeout_ms == 1 else 0)
        return sound.ask(*args, **options)

    monkeypatch.setattr(_checks, "_GRACE_S", 0.05)
    with pytest.raises(ConformanceError) as caught:
        check(Bent(ask=dawdle))
    assert list(caught.value.failures) == ["deadline"]


def test_swallowed_cancellation_is_caught():
    class Stubborn(AsyncFakeJudge):
        async def ask(self, *args, **options):
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0)
            return await super().ask(*args, **options)

    with pytest.raises(ConformanceError) as caught:
        asyncio.run(acheck_judge(Stubborn()))
    assert list(caught.value.failures) == ["cancellation"]


def test_the_wrong_suite_names_the_right_one():
    with pytest.raises(TypeError, match="await acheck_judge"):
        check_judge(AsyncFakeJudge())
    with pytest.raises(TypeError, match="use `check_judge"):
        asyncio.run(acheck_judge(FakeJudge()))
