"""One script means the same on the fake judge and, through a real client, on the fake server."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import openai
import pytest
import typesafe_sdk

from dsh_judgment import Client, JudgmentError, noul
from dsh_judgment.testing import (
    Abstains,
    Ask,
    AsyncFakeJudge,
    Breaks,
    Fails,
    FakeJudge,
    FakeServer,
    RawReply,
    ScriptError,
    Slow,
)
from tests.judgment.conftest import Blocking
from tests.judgment.samples import KEY, QUESTIONS, TICKET, Team

ANSWERS = {"urgent": 0.9, "team": Team.IT, "mood": [0.2, 0.5, 0.3]}


@pytest.fixture
def fake(mode):
    with ExitStack() as stack:

        def make(*steps, **options):
            if mode == "sync":
                return stack.enter_context(FakeJudge(*steps, **options))
            judge = Blocking(AsyncFakeJudge(*steps, **options))
            stack.callback(judge.close)
            return judge

        yield make


@pytest.fixture(params=["fake", "system-one", "openai-decisions"])
def scripted(request, fake, connect):
    with ExitStack() as stack:

        def serve(*steps):
            return connect(stack.enter_context(FakeServer(*steps)).config(request.param))

        yield fake if request.param == "fake" else serve


def error_of(judge, **options):
    with pytest.raises(JudgmentError) as caught:
        judge.ask(TICKET, QUESTIONS, **options)
    return caught.value


def test_steps_are_taken_in_order_and_the_last_repeats(scripted, home):
    judge = scripted(ANSWERS, {"urgent": False, "team": {"facilities": 0.7, "it": 0.3}, "mood": 2})
    first, second, third = (judge.ask(TICKET, QUESTIONS).answers for _ in range(3))
    assert (first["urgent"].probability, second["urgent"].probability) == (0.9, 0)
    assert first["team"].probabilities == {Team.FACILITIES: 0, Team.IT: 1}
    assert second["team"].option_id is Team.FACILITIES
    assert (first["mood"].value, second["mood"].value) == (pytest.approx(1.1), 2)
    assert third == second
    assert not list(home.iterdir())


def test_a_function_sees_the_request(scripted):
    judge = scripted(lambda ask: dict.fromkeys(ask.questions, "fire" in ask.state))
    for state, expected in (("fire!", 1), ("calm", 0)):
        assert judge.ask(state, {"q": noul("Hot?")}).answers["q"].probability == expected


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"urgent": 1.2}, "probability-range"),
        ({"urgent": float("nan")}, "probability-range"),
        ({"team": {Team.IT: 0.9}}, "distribution-normalized"),
        ({"mood": [0.5, 0.5, 0.5]}, "distribution-normalized"),
    ],
)
def test_bad_numbers_meet_the_real_validator(scripted, change, rule):
    error = error_of(scripted(ANSWERS | change))
    assert (error.code, error.validation.rule) == ("invalid-response", rule)
    assert error.usage.input_tokens > 0


def test_faults(scripted):
    codes = ["invalid-response", "invalid-request", "unauthorized", "payment-required"]
    codes += ["not-configured", "too-large", "unavailable", "timeout"]
    faults = [(Fails(code), code) for code in codes] + [
        (Breaks("disconnect"), "unavailable"),
        (Breaks("cut-off"), "unavailable"),
        (RawReply("<html>"), "invalid-response"),
        (RawReply({"detail": "busy"}, status=529), "unavailable"),
    ]
    judge = scripted(*[f for f, _ in faults], Fails("rate-limited", retry_after_ms=1500), ANSWERS)
    assert [error_of(judge).code for _ in faults] == [code for _, code in faults]
    limited = error_of(judge)
    assert (limited.code, limited.retryable, limited.retry_after_ms) == ("rate-limited", True, 1500)
    assert judge.ask(TICKET, QUESTIONS).answers["urgent"].probability == 0.9


@pytest.mark.parametrize("step", [Breaks("hang"), Breaks("drip"), Slow(ANSWERS, delay_ms=60_000)])
def test_a_stall_lasts_until_the_deadline(scripted, step):
    judge, started = scripted(step), time.monotonic()
    assert error_of(judge, timeout_ms=50).code == "timeout"
    assert 0.04 < time.monotonic() - started < 20


def test_a_slow_step_answers_in_the_end(scripted):
    assert scripted(Slow(ANSWERS, delay_ms=30)).ask(TICKET, QUESTIONS).usage.latency_ms >= 25


def test_a_probe_meets_a_fault_but_uses_no_answers(scripted):
    judge = scripted(Fails("unauthorized"), ANSWERS, Fails("timeout"))
    assert judge.health().error.code == "unauthorized"
    assert judge.health().ok
    assert judge.ask(TICKET, QUESTIONS).answers["urgent"].probability == 0.9


def test_the_fake_abstains_and_keeps_what_it_was_asked(fake):
    judge = fake(ANSWERS | {"team": Abstains(), "mood": Abstains("no-answer")}, purposes=["triage"])
    answers = judge.ask(TICKET, QUESTIONS, purpose="triage", attribution={"user": "7"}).answers
    assert (answers["team"].reason, answers["mood"].reason) == ("refusal", "no-answer")
    assert error_of(judge, purpose="triag").code == "unknown-purpose"
    assert judge.health().ok
    assert judge.asks == [Ask(TICKET, QUESTIONS, "triage", None, {"user": "7"})]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"urgent": 1}, "no answer to 'team'"),
        (ANSWERS | {"urgent": "yes"}, "a probability"),
        (ANSWERS | {"team": "legal"}, "one of"),
        (ANSWERS | {"team": {"it": "all"}}, "one of"),
        (ANSWERS | {"mood": 3}, "a level from 0 to 2"),
        (ANSWERS | {"mood": [1]}, "a list of 3"),
        (lambda ask: None, "not NoneType"),
    ],
)
def test_a_mistake_in_the_script_is_no_judgment_error(fake, step, message):
    with pytest.raises(ScriptError, match=message):
        fake(step).ask(TICKET, QUESTIONS)


def test_a_mistyped_step_is_refused_at_once():
    with pytest.raises(ScriptError, match="rate-limited"):
        Fails("rate_limited")
    with pytest.raises(ScriptError, match="each step as an argument"):
        FakeJudge([ANSWERS])


def test_threads_take_each_step_once():
    judge, question = FakeJudge(*({"q": n / 200} for n in range(200))), {"q": noul("?")}
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: judge.ask("x", question), range(200)))
    assert sorted(r.answers["q"].probability for r in results) == [n / 200 for n in range(200)]


@pytest.mark.parametrize("step", [{}, ANSWERS | {"team": Abstains()}, Fails("quota-exceeded")])
def test_the_server_raises_a_mistake_when_it_closes(connect, step):
    server = FakeServer(step)
    assert not error_of(connect(server.config())).retryable
    with pytest.raises(ScriptError):
        server.close()


def test_the_server_refuses_over_decisions_and_checks_the_key(connect, monkeypatch):
    with FakeServer(ANSWERS | {"team": Abstains()}, api_key=KEY) as server:
        assert error_of(connect(server.config("openai-decisions"))).code == "unauthorized"
        monkeypatch.setenv("FAKE_API_KEY", KEY)
        judge = connect(server.config("openai-decisions", credentialRef="FAKE_API_KEY"))
        result = judge.ask(TICKET, QUESTIONS)
    assert (result.answers["team"].reason, result.request_id) == ("refusal", "req_2")
    assert [ask.state for ask in server.asks] == [TICKET]


def test_a_closed_server_is_gone_for_open_connections_too():
    server = FakeServer()
    with Client(server.config()) as judge:
        judge.ask(TICKET, QUESTIONS)
        server.close()
        assert error_of(judge).code == "unavailable"


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"json": {}, "headers": {"host": "elsewhere.test"}}, 403),
        ({"json": {}, "headers": {"origin": "http://elsewhere.test"}}, 403),
        ({"content": "{}"}, 415),
        ({"json": []}, 422),
        ({"json": {"model": "m", "state": "s", "questions": {}}}, 422),
    ],
)
def test_the_server_turns_away_bad_requests(options, status):
    with FakeServer() as server:
        assert httpx.post(server.url(), **options).status_code == status
    assert not server.asks


def test_the_vendors_own_clients_can_read_the_server():
    levels = ["calm", "vexed", "livid"]
    with FakeServer(ANSWERS) as server:
        with typesafe_sdk.TypeSafeClient(api_key=KEY, base_url=server.origin) as client:
            questions = {
                "team": {"type": "choice", "criteria": {"it": None, "facilities": None}},
                "mood": {"type": "score", "criteria": levels},
            }
            answers = client.system_one(state=TICKET, questions=questions).answers
        assert (answers["team"].choice, answers["mood"].score) == ("it", pytest.approx(1.1))
        with openai.OpenAI(api_key=KEY, base_url=f"{server.origin}/v1") as client:
            mood = {"type": "score", "name": "mood", "instructions": "How cross?"}
            questions = [mood | {"levels": [{"label": level} for level in levels]}]
            (answer,) = client.decisions.create(model="m", input="x", questions=questions).answers
        assert [entry.label for entry in answer.probabilities] == levels
