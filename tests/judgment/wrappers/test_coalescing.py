import asyncio
import time

import pytest
from hypothesis import given
from hypothesis import settings as seeded
from hypothesis import strategies as st

from dsh_judgment import AsyncCoalescing, choice, noul
from dsh_judgment.testing import AsyncFakeJudge, Fails, RawReply, Slow, even_odds
from tests.judgment.samples import QUESTIONS, TICKET, Team, settings
from tests.judgment.wrapping import Kit, billed, kit_fixture, sources  # noqa: F401

# A full request leaves at once, so a test that fills one never waits this long.
UNTIL_FULL = 60_000


def percent(ask):
    """A question such as noul("25") has the probability 0.25."""
    return {name: int(question["prompt"]) / 100 for name, question in ask.questions.items()}


def test_sixteen_asks_cost_one_request_and_under_a_tenth_of_the_bytes(kit, serve, ledger_rows):
    def answer(exchange):
        answers = {name: {"type": "noul", "noul": 0.5} for name in exchange.json["questions"]}
        exchange.reply({"model": "jev-1.13.0", "answers": answers, "usage": {"input_tokens": 3300}})

    alone, merged = serve(answer), serve(answer)
    calls = [("paper jam " * 1200, {"q": noul(f"Does it break rule {n}?")}) for n in range(16)]
    client = kit.Client(settings(merged.url))
    results = kit.together(kit.Coalescing(client, window_ms=UNTIL_FULL, max_questions=16), calls)
    assert (len(merged.requests), len(ledger_rows()), billed(results)) == (1, 2, [3300])
    assert sources(results) == ["live"] + ["shared"] * 15
    assert [r.fingerprint for r in results] == [client.fingerprint(*call) for call in calls]
    kit.together(kit.Client(settings(alone.url)), calls)
    assert len(merged.requests[0][2]) < sum(len(body) for *_, body in alone.requests) / 10


NAMES = st.sampled_from(["q", "q_1", "q_2", "q_3", "q_2_3", "r"])


@seeded(max_examples=40)
@given(st.lists(st.dictionaries(NAMES, st.integers(0, 4), min_size=1), min_size=2, max_size=6))
def test_each_caller_gets_its_own_answers_whatever_the_names(batches):
    fake = AsyncFakeJudge(percent)
    calls = [(TICKET, {name: noul(str(n)) for name, n in batch.items()}) for batch in batches]
    results = Kit("async").together(AsyncCoalescing(fake, window_ms=1, max_questions=7), calls)
    for batch, (_, questions), result in zip(batches, calls, results, strict=True):
        assert list(result.answers) == list(batch)
        assert all(result.answer(questions[k]).probability == n / 100 for k, n in batch.items())
    assert len(billed(results)) == len(fake.asks)
    assert max(len(ask.questions) for ask in fake.asks) <= 7


def test_one_question_is_sent_once_and_keeps_each_callers_ids(kit):
    fake = kit.fake({"team": "it"})
    calls = [({"id": 1}, {"team": choice("Who?", ids)}) for ids in (Team, ["facilities", "it"])]
    results = kit.together(kit.Coalescing(fake, window_ms=500), calls)
    assert [result.answers["team"].option_id for result in results] == [Team.IT, "it"]
    assert [list(ask.questions) for ask in fake.asks] == [["team"]]


@pytest.mark.parametrize(
    ("state", "options"),
    [
        ({"a": 1, "b": 2}, {"purpose": "triage"}),
        ({"a": 1, "b": 2}, {"connection": "fake"}),
        ({"a": 1, "b": 2}, {"timeout_ms": 9000}),
        ({"a": 1, "b": 2}, {"attribution": {"tenant": "x"}}),
        ({"b": 2, "a": 1}, {}),
        ({"a": True, "b": 2}, {}),
        ('{"a":1,"b":2}', {}),
    ],
    ids=str,
)
def test_asks_that_differ_are_not_merged(kit, state, options):
    fake = kit.fake(purposes=["triage"])
    calls = [({"a": 1, "b": 2}, QUESTIONS), (state, QUESTIONS, options)]
    assert sources(kit.together(kit.Coalescing(fake, window_ms=50), calls)) == ["live", "live"]


def test_an_invalid_question_fails_only_its_caller(kit):
    fake = kit.fake()
    invalid = {"kind": "score", "prompt": "How?", "levels": ["so"]}
    calls = [(TICKET, {"q": question}) for question in (invalid, noul("1"), noul("2"))]
    error, *rest = kit.together(kit.Coalescing(fake, window_ms=UNTIL_FULL, max_questions=2), calls)
    assert (error.validation.rule, sources(rest)) == ("score-arity", ["live", "shared"])


@pytest.mark.parametrize("code", ["invalid-request", "too-large"])
def test_a_question_that_the_server_refuses_fails_only_its_caller(kit, code):
    fake = kit.fake(lambda ask: Fails(code) if "bad" in ask.questions else even_odds)
    calls = [(TICKET, {name: noul("Is it?")}) for name in ("bad", "good")]
    error, result = kit.together(kit.Coalescing(fake, window_ms=UNTIL_FULL, max_questions=2), calls)
    assert (error.code, result.source, len(fake.asks)) == (code, "live", 3)


def test_a_rejected_reply_fails_them_all_and_is_billed_once(kit):
    answers = {"a": {"type": "noul", "noul": 7}, "b": {"type": "noul", "noul": 0.5}}
    fake = kit.fake(RawReply({"model": "fake", "answers": answers, "usage": {"input_tokens": 9}}))
    calls = [(TICKET, {name: noul("Is it?")}) for name in "ab"]
    errors = kit.together(kit.Coalescing(fake, window_ms=UNTIL_FULL, max_questions=2), calls)
    assert [(e.code, e.validation.question_id) for e in errors] == [
        ("invalid-response", "a"),
        ("invalid-response", None),
    ]
    assert [error.fingerprint for error in errors] == [fake.fingerprint(*call) for call in calls]
    assert (billed(errors), len(fake.asks)) == ([9], 1)


def test_a_rejected_answer_is_reported_under_its_callers_name_for_it(kit):
    answers = {"q": {"type": "noul", "noul": 0.5}, "q_2": {"type": "noul", "noul": 7}}
    fake = kit.fake(RawReply({"model": "fake", "answers": answers}))
    calls = [(TICKET, {"q": noul(prompt)}) for prompt in "ab"]
    errors = kit.together(kit.Coalescing(fake, window_ms=UNTIL_FULL, max_questions=2), calls)
    assert sorted(str(error)[:13] for error in errors) == ["a merged requ", "question 'q':"]


def test_the_window_counts_against_the_timeout(kit):
    fake, started = kit.fake(), time.monotonic()
    kit.use(kit.Coalescing(fake, window_ms=UNTIL_FULL)).ask(TICKET, QUESTIONS, timeout_ms=800)
    assert time.monotonic() - started < 20
    assert fake.asks[0].timeout_ms <= 601


def test_a_large_ask_goes_alone_and_at_once(kit):
    judge = kit.use(kit.Coalescing(kit.fake(), window_ms=UNTIL_FULL, max_questions=2))
    assert list(judge.ask(TICKET, QUESTIONS).answers) == list(QUESTIONS)


@pytest.mark.anyio
@pytest.mark.parametrize("already_sent", [False, True])
async def test_a_cancelled_leader_leaves_the_answers_and_the_bill(already_sent):
    fake = AsyncFakeJudge(Slow(percent, delay_ms=200))
    judge, states = AsyncCoalescing(fake), [{"text": TICKET} for _ in range(3)]
    leader, *others = (
        asyncio.create_task(judge.ask(state, {"q": noul(str(n))})) for n, state in enumerate(states)
    )
    await asyncio.sleep(0)
    while already_sent and not fake.asks:  # noqa: ASYNC110
        await asyncio.sleep(0.001)
    leader.cancel()
    states[0]["text"] = "something else"
    results = await asyncio.gather(*others)
    assert [result.answers["q"].probability for result in results] == [0.01, 0.02]
    assert (sources(results), len(billed(results))) == (["live", "shared"], 1)
    (ask,) = fake.asks
    assert (ask.state, len(ask.questions)) == ({"text": TICKET}, 3 if already_sent else 2)


@pytest.mark.anyio
async def test_nothing_is_sent_for_callers_that_have_all_gone():
    fake = AsyncFakeJudge()
    judge = AsyncCoalescing(fake)
    gone = asyncio.create_task(judge.ask(TICKET, {"gone": noul("Is it?")}))
    await asyncio.sleep(0)
    gone.cancel()
    await asyncio.sleep(0)
    assert (await judge.ask(TICKET, QUESTIONS)).source == "live"
    assert [list(ask.questions) for ask in fake.asks] == [list(QUESTIONS)]
