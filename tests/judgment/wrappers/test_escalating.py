import asyncio
import json
from pathlib import Path

import pytest

from dsh_judgment import (
    Cached,
    Client,
    Escalating,
    JudgmentError,
    Retrying,
    Thresholds,
    choice,
    noul,
    score,
)
from dsh_judgment.testing import (
    Abstains,
    AsyncFakeJudge,
    Breaks,
    Fails,
    FakeJudge,
    FakeServer,
    RawReply,
    Slow,
    acheck_judge,
    check_judge,
)
from tests.judgment.wrapping import kit_fixture  # noqa: F401

QUESTIONS = {
    "urgent": noul("Today?"),
    "team": choice("Who?", ["a", "b"]),
    "mood": score("?", ["lo", "hi"]),
}
SURE = {"urgent": 0.1, "team": {"a": 0.9, "b": 0.1}, "mood": [0.1, 0.9]}
UNSURE = SURE | {"urgent": 0.5}
SECOND = {"urgent": 0.6, "team": "b", "mood": 0}


def pair(kit, *steps, second=SECOND, **options):
    judges = kit.fake(*steps, model="cheap"), kit.fake(second, model="paid")
    return kit.use(kit.Escalating(*judges, **options or {"at_least": 0.9})), *judges


@pytest.mark.parametrize("at_least", [0, 1])
def test_it_keeps_the_contract_whichever_judge_answers(kit, at_least):
    judge = kit.Escalating(kit.fake(), kit.fake(), at_least=at_least)
    asyncio.run(acheck_judge(judge)) if kit.is_async else check_judge(judge)


def test_a_sure_first_judge_is_the_only_one_asked(kit):
    judge, _, second = pair(kit, SURE)
    assert judge.ask("x", QUESTIONS).model == "cheap"
    assert not second.asks


@pytest.mark.parametrize(
    "step",
    [
        SURE | {"urgent": 0.11},
        SURE | {"team": {"a": 0.89, "b": 0.11}},
        SURE | {"mood": [0.11, 0.89]},
        SURE | {"mood": Abstains()},
        *map(Fails, ["invalid-request", "too-large", "invalid-response", "unavailable"]),
    ],
)
def test_any_doubt_or_failure_puts_the_whole_batch_to_the_second(kit, step):
    judge, _, second = pair(kit, step)
    result = judge.ask("x", QUESTIONS, attribution={"customer": "a"})
    assert [(ask.questions, ask.attribution) for ask in second.asks] == [
        (QUESTIONS, {"customer": "a"})
    ]
    assert (result.model, result.answer(QUESTIONS["team"]).option_id) == ("paid", "b")
    assert result.answers["urgent"].probability == 0.6
    assert result.usage.input_tokens


@pytest.mark.parametrize("code", ["not-configured", "unauthorized", "quota-exceeded"])
def test_a_fault_in_the_set_up_is_not_paid_over(kit, code):
    judge, _, second = pair(kit, Fails(code))
    with pytest.raises(JudgmentError) as caught:
        judge.ask("x", QUESTIONS)
    assert (caught.value.code, second.asks) == (code, [])


def test_an_error_carries_the_first_judges_bill(kit):
    judge, first, _ = pair(kit, UNSURE, second=Fails("unavailable"))
    with pytest.raises(JudgmentError, match="unavailable") as caught:
        judge.ask("x", QUESTIONS)
    assert caught.value.fingerprint == judge.fingerprint("x", QUESTIONS)
    alone = kit.use(first).ask("x", QUESTIONS)
    assert caught.value.usage.input_tokens == alone.usage.input_tokens


def priced(probability, **usage):
    answers = {"urgent": {"type": "noul", "noul": probability}}
    return RawReply({"model": "fake", "answers": answers, "usage": usage})


@pytest.mark.parametrize(
    ("reply", "tokens", "cost"),
    [
        (priced(0.5, input_tokens=10, output_tokens=1, cost=0.25), 110, 2.25),
        (priced(7.0, input_tokens=10, output_tokens=1, cost=0.25), 110, 2.25),
        (priced(0.5, input_tokens=10, output_tokens=1), 110, None),
    ],
)
def test_usage_is_that_of_both_calls_or_unknown(kit, reply, tokens, cost):
    paid = priced(0.9, input_tokens=100, output_tokens=1, cost=2.0)
    first, second = kit.fake(reply), kit.fake(paid)
    judge = kit.use(kit.Escalating(first, second, at_least=0.9))
    usage = judge.ask("x", {"urgent": QUESTIONS["urgent"]}).usage
    assert (usage.input_tokens, usage.cost_usd) == (tokens, cost)


def test_a_result_is_live_if_either_call_was():
    one = FakeJudge(UNSURE).ask("x", QUESTIONS).usage.input_tokens
    for first, source, tokens in [
        (FakeJudge(UNSURE), "live", one),
        (Cached(FakeJudge(UNSURE)), "cache", None),
    ]:
        judge = Escalating(first, Cached(FakeJudge(SECOND)), at_least=0.9)
        assert judge.ask("x", QUESTIONS).usage.input_tokens == 2 * one
        again = judge.ask("x", QUESTIONS)
        assert (again.source, again.usage.input_tokens) == (source, tokens)


def test_a_cache_never_mixes_pairs_or_thresholds():
    cheap, paid = FakeJudge(SURE, model="cheap"), FakeJudge(SECOND, model="paid")
    judges = [
        (cheap, "cheap"),
        (Escalating(cheap, paid, at_least=0.95), "paid"),
        (Escalating(cheap, paid, at_least=0.5), "cheap"),
        (Escalating(cheap, FakeJudge(SECOND, model="other"), at_least=0.95), "other"),
    ]
    for source in ("live", "cache"):
        for judge, model in judges:
            with Cached(judge, folder="cache") as cached:
                result = cached.ask("x", QUESTIONS)
            assert (result.source, result.model) == (source, model)


def test_the_timeout_bounds_both_calls_together(kit):
    judge, _, second = pair(kit, Slow(UNSURE, delay_ms=20), Breaks("hang"))
    judge.ask("x", QUESTIONS, timeout_ms=60_000)
    with pytest.raises(JudgmentError, match="left none of the 10 ms"):
        judge.ask("x", QUESTIONS, timeout_ms=10)
    (ask,) = second.asks
    assert ask.timeout_ms <= 59_980


def test_a_deadline_from_outside_reaches_the_second_judge():
    second = FakeJudge(SECOND)
    judge = Retrying(Escalating(FakeJudge(UNSURE), second, at_least=0.9), deadline_ms=30_000)
    judge.ask("x", QUESTIONS)
    assert second.asks[0].timeout_ms <= 30_000


def test_both_calls_are_in_the_ledger(home):
    with FakeServer(UNSURE, SECOND) as server:
        config = server.config() | {"ledger": {"enabled": True}}
        with Escalating(Client(config), Client(config), at_least=0.9) as judge:
            judge.ask("x", QUESTIONS)
    (day,) = (home / "judgment-ledger").iterdir()
    assert day.read_text().count('"outcome":"ok"') == 2


def test_a_purpose_must_be_known_to_both_before_either_is_paid():
    first = FakeJudge(SURE, purposes=["both", "one"])
    judge = Escalating(first, FakeJudge(purposes=["both"]), at_least=0.9)
    assert list(judge.status().purposes) == ["both"]
    with pytest.raises(JudgmentError, match="'one'"):
        judge.ask("x", QUESTIONS, purpose="one")
    assert not first.asks


def test_health_and_closing_reach_both(kit):
    assert not pair(kit, SURE, second=Fails("unavailable"))[0].health().ok
    assert not pair(kit, Fails("unavailable"))[0].health().ok
    closed = []
    _, first, second = pair(kit, SURE)
    for inner in (first, second):
        inner._release = lambda inner=inner: closed.append(inner)
    kit.opened.pop().close()
    assert closed == [first, second]


def saved(model="cheap"):
    entry = {"question": QUESTIONS["team"], "top": 0.8}
    document = {"version": 1, "model": model, "precision": 0.9, "questions": {"team": entry}}
    Path("saved.json").write_text(json.dumps(document))
    return Thresholds.load("saved.json")


def test_saved_thresholds_decide(kit):
    steps = [{"team": {"a": p, "b": 1 - p}} for p in (0.8, 0.79)]
    judge, _, _ = pair(kit, *steps, thresholds=saved())
    models = [judge.ask("x", {"team": QUESTIONS["team"]}).model for _ in steps]
    assert models == ["cheap", "paid"]
    judge, _, _ = pair(kit, SURE, UNSURE, thresholds=saved(), at_least=0.7)
    assert [judge.ask("x", QUESTIONS).model for _ in steps] == ["cheap", "paid"]


@pytest.mark.parametrize(
    ("model", "questions", "words"),
    [
        ("older", {"team": QUESTIONS["team"]}, "model 'older', not 'cheap'"),
        ("cheap", {"team": choice("Who?", ["a", "c"])}, "gained"),
        ("cheap", QUESTIONS, r"no threshold is saved for \['urgent', 'mood'\]"),
    ],
)
def test_thresholds_for_something_else_are_an_error(kit, model, questions, words):
    judge, _, second = pair(kit, SURE, thresholds=saved(model))
    with pytest.raises(JudgmentError, match=words):
        judge.ask("x", questions)
    assert not second.asks


def test_bad_arguments():
    with pytest.raises(ValueError, match="give at_least or thresholds"):
        Escalating(FakeJudge(), FakeJudge())
    with pytest.raises(ValueError, match="from 0 to 1"):
        Escalating(FakeJudge(), FakeJudge(), at_least=90)
    with pytest.raises(TypeError, match="use AsyncEscalating"):
        Escalating(FakeJudge(), AsyncFakeJudge(), at_least=0.9)
