"""A connection's limits on questions and options, which are checked before anything is sent."""

import pickle

import pytest

from dsh_judgment import Client, JudgmentError, choice, noul, score
from dsh_judgment.testing import FakeServer
from tests.judgment.wrapping import kit_fixture  # noqa: F401


def nouls(count):
    return {f"q{number}": noul(f"Is it number {number}?") for number in range(count)}


def one_choice(count):
    return {"pick": choice("Which?", [f"option {number}" for number in range(count)])}


def refusal(judge, questions):
    with pytest.raises(JudgmentError) as raised:
        judge.ask("A state.", questions)
    return raised.value


@pytest.fixture
def server():
    with FakeServer() as running:
        yield running


def on_preset(server, preset, **fields):
    url = server.url("openai-decisions" if preset == "openai" else "system-one")
    connection = {"preset": preset, "baseUrl": url, "credentialRef": "", **fields}
    return {"connections": {"main": connection}}


@pytest.mark.parametrize(
    ("preset", "make", "limit", "setting"),
    [
        ("openai", nouls, 400, "maxQuestions"),
        ("ollama", nouls, 64, "maxQuestions"),
        ("ollama", one_choice, 26, "maxOptions"),
    ],
)
def test_a_preset_refuses_what_its_vendor_would(
    connect, server, ledger_rows, preset, make, limit, setting
):
    judge = connect(on_preset(server, preset))
    error = refusal(judge, make(limit + 1))
    assert (error.code, error.phase, error.retryable) == ("too-large", "validate-request", False)
    assert all(str(part) in str(error) for part in (limit, limit + 1, setting))
    assert (server.asks, ledger_rows()) == ([], [])

    assert judge.ask("A state.", make(limit)).answers
    assert connect(on_preset(server, preset, **{setting: limit + 1})).ask("A", make(limit + 1))


def test_without_a_limit_any_number_is_sent(connect, server):
    judge = connect(on_preset(server, "typesafe"))
    assert len(judge.ask("A state.", nouls(1000) | one_choice(255)).answers) == 1001


def test_levels_are_not_options(connect, server):
    judge = connect(server.config(maxOptions=2))
    assert judge.ask("A state.", {"mood": score("How cross?", ["calm", "vexed", "livid"])}).answers
    assert "question 'pick'" in str(refusal(judge, one_choice(3)))


def test_limits_do_not_change_fingerprints(server):
    free, limited = Client(server.config()), Client(server.config(maxQuestions=2, maxOptions=2))
    for questions in (nouls(2), nouls(3), one_choice(3)):
        assert free.fingerprint("A", questions) == limited.fingerprint("A", questions)


def test_limits_come_from_arguments_variables_and_pickles(monkeypatch, server):
    by_argument = Client.preset("llama-cpp", base_url=server.url(), max_questions=2, max_options=3)
    variables = {"PRESET": "llama-cpp", "BASE_URL": server.url(), "MAX_QUESTIONS": "2"}
    for name, value in (variables | {"MAX_OPTIONS": "3"}).items():
        monkeypatch.setenv(f"DSH_JUDGMENT_{name}", value)
    for judge in (by_argument, pickle.loads(pickle.dumps(by_argument)), Client()):
        assert refusal(judge, nouls(3)).code == refusal(judge, one_choice(4)).code == "too-large"


@pytest.mark.parametrize(
    ("key", "value"),
    [("maxQuestions", 0), ("maxQuestions", "many"), ("maxOptions", 1), ("maxOptions", 256)],
)
def test_an_impossible_limit_is_named(server, key, value):
    with pytest.raises(JudgmentError, match=f"connections.fake.{key}"):
        Client(server.config(**{key: value}))


def test_coalescing_merges_no_more_than_the_connection_takes(kit, server):
    with FakeServer() as paid:
        first, second = kit.Client(server.config(maxQuestions=4)), kit.Client(paid.config())
        judge = kit.Coalescing(kit.Escalating(first, second, at_least=0.5), window_ms=200)
        kit.together(judge, [("A state.", {name: each}) for name, each in nouls(8).items()])
    assert (sum(len(ask.questions) for ask in server.asks), paid.asks) == (8, [])
