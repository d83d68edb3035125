"""A connection's own headers and extra body."""

import json
import pickle

import pytest

from dsh_judgment import Client, JudgmentError, SecretHeader, choice, noul, score
from dsh_judgment.testing import FakeServer
from tests.judgment.samples import KEY, QUESTIONS, TICKET, answer_well, decisions_reply, settings

CHAT = {"protocol": "host-model", "baseUrl": "http://127.0.0.1:9/v1", "model": "m"}
SECRET = {"Gateway-Auth": {"credentialRef": "GATEWAY_KEY", "prefix": "Bearer "}}


@pytest.fixture(autouse=True)
def gateway_key(monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", KEY)


@pytest.mark.parametrize("transport", ["default", "fast"])
def test_headers_are_sent_as_written_and_secrets_looked_up(serve, connect, monkeypatch, transport):
    if transport == "fast":
        pytest.importorskip("pycurl")
    server = serve(answer_well)
    headers = SECRET | {"User-Agent": "shop/1", "x_note": "$HOME {a} %s; b"}
    judge = connect(settings(server.url, headers=headers, transport=transport))
    first = judge.ask(TICKET, QUESTIONS)
    monkeypatch.setenv("GATEWAY_KEY", "rotated")
    assert judge.ask(TICKET, QUESTIONS).fingerprint == first.fingerprint
    arrived = [headers for _, headers, _ in server.requests]
    assert [each["gateway-auth"] for each in arrived] == [f"Bearer {KEY}", "Bearer rotated"]
    assert (arrived[0].get_all("user-agent"), arrived[0]["x_note"]) == (
        ["shop/1"],
        "$HOME {a} %s; b",
    )
    monkeypatch.delenv("GATEWAY_KEY")
    with pytest.raises(JudgmentError, match="set GATEWAY_KEY"):
        judge.ask(TICKET, QUESTIONS)
    assert len(server.requests) == 2


def test_status_counts_a_secret_header_as_a_key(monkeypatch):
    judge = Client({"connections": {"main": CHAT | {"headers": SECRET}}})
    assert judge.status().connections["main"].credential_present
    monkeypatch.delenv("GATEWAY_KEY")
    assert not judge.status().connections["main"].credential_present


def test_a_preset_takes_headers_in_python(serve):
    server = serve(answer_well)
    headers = {
        "x_one": SecretHeader(credential_ref="GATEWAY_KEY"),
        "x_two": {"credential_ref": "GATEWAY_KEY"},
    }
    with Client.preset("llama-cpp", base_url=server.url, headers=headers) as judge:
        judge.ask(TICKET, QUESTIONS)
        assert KEY.encode() not in pickle.dumps(judge)
    assert [server.requests[0][1][name] for name in headers] == [KEY, KEY]


def test_an_echoed_secret_is_neither_shown_nor_stored(serve, connect, home):
    def echo(exchange):
        said = {"error": f"refused {exchange.headers['gateway-auth']}"}
        exchange.reply(said, status=401, headers={"x-request-id": KEY})

    with pytest.raises(JudgmentError, match=r"refused Bearer \[key\]") as caught:
        connect(settings(serve(echo).url, headers=SECRET)).ask(TICKET, QUESTIONS)
    assert caught.value.request_id is None
    assert not [path for path in home.rglob("*.jsonl") if KEY in path.read_text()]


def test_a_secret_does_not_follow_a_variable(serve, monkeypatch):
    server = serve(answer_well)
    monkeypatch.setenv("TYPESAFE_API_KEY", "vendor-key")
    monkeypatch.setenv("TYPESAFE_BASE_URL", server.url)
    with pytest.raises(JudgmentError, match=r"secret header.*give it a baseUrl"):
        Client.preset("typesafe", headers=SECRET).ask(TICKET, QUESTIONS)
    assert not server.requests


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"headers": {"X-Api-Key": KEY}}, "hold no secrets"),
        ({"headers": {"cf-aig-authorization": KEY}}, "hold no secrets"),
        ({"headers": {"X-Pass": f"Bearer {KEY}"}}, "hold no secrets"),
        ({"headers": {"X-Pass": {"credentialRef": KEY}}}, "never the key itself"),
        ({"headers": {"X-Pass": {"credentialRef": "A", "prefx": ""}}}, "prefx"),
        ({"headers": {"X-Pass": {"credentialRef": "A", "prefix": "a\n"}}}, "one line"),
        ({"headers": {f"Authorization: {KEY}": "x"}}, "a colon"),
        ({"headers": {"X-Note": "a\r\nX-Admin: yes"}}, "one line"),
        ({"headers": {"X-Note": "café"}}, "ASCII"),
        ({"headers": {"X-Long": True}}, "in quotes"),
        ({"headers": {"X-A": "1", "x-a": "2"}}, "twice"),
        ({"headers": {"Host": "other.test"}}, "client's own"),
        ({"headers": {"Content-Length": "1"}}, "client's own"),
        ({"headers": {"Authorization": {"credentialRef": "A"}}, "credentialRef": "B"}, "replace"),
        ({"headers": SECRET, "baseUrl": "http://judge.test/"}, "plain HTTP"),
        ({"headers": {"X-A": "1"}, "protocol": "local", "baseUrl": None}, "takes no headers"),
        ({"images": "ollama", "protocol": "local", "baseUrl": None}, "or images"),
        ({"images": "olama"}, "did you mean 'ollama'"),
        ({"extraBody": {"state": "x"}}, "cannot replace.*'state'"),
        ({"extraBody": {"questions": {}}}, "cannot replace.*'questions'"),
        ({"extraBody": {"input": "x"}, "protocol": "openai-decisions"}, "cannot replace.*'input'"),
    ],
)
def test_what_settings_may_not_hold(fields, cause):
    with pytest.raises(JudgmentError, match=cause) as caught:
        Client(settings(**fields))
    assert caught.value.code == "not-configured"
    assert KEY not in str(caught.value)


def test_an_extra_body_joins_either_protocols_request(serve, connect):
    for protocol, answer in [
        ("system-one", answer_well),
        ("openai-decisions", lambda exchange: exchange.reply(decisions_reply())),
    ]:
        server = serve(answer)
        for extra in ({}, {"keep_alive": "1h"}):
            connect(settings(server.url, protocol=protocol, extraBody=extra)).ask(TICKET, QUESTIONS)
        plain, extended = (json.loads(body) for _, _, body in server.requests)
        assert extended == plain | {"keep_alive": "1h"}


def test_what_changes_a_fingerprint():
    def fingerprint(**fields):
        return Client(settings(**fields)).fingerprint(TICKET, QUESTIONS)

    assert fingerprint() == fingerprint(images="typesafe", headers={}, extraBody={})
    routed = [fingerprint(headers={"x-provider": name}) for name in "ab"]
    assert len({fingerprint(), fingerprint(extraBody={"seed": 1}), *routed}) == 4


@pytest.mark.parametrize(
    ("connection", "released"),
    [
        ({"preset": "typesafe"}, "0a3665281c7b966c"),
        ({"preset": "openai"}, "a67871c3d0dc5263"),
        ({"preset": "openrouter"}, "5333f2bfa2f8d9f2"),
        ({"preset": "ollama"}, "28893d8508efe296"),
        ({"preset": "llama-cpp"}, "e3771aae4377667e"),
        ({"preset": "local"}, "c7323002d6d7dafe"),
        (CHAT | {"extraBody": {"model": "x", "temperature": 0}}, "5aa7957faa689c87"),
    ],
)
def test_a_plain_request_keeps_its_released_fingerprint(connection, released):
    state = {"a": 1, "b": {"type": "x", "c": ["d", 2.5]}}
    questions = {
        "a": noul("Is it?", true="yes"),
        "b": choice("Which?", {"x": "d", "y": None}),
        "c": score("How?", ["l", "h"]),
    }
    judge = Client({"connections": {"main": connection}})
    assert judge.fingerprint(state, questions).startswith(released)


def test_ollama_gets_its_criteria_as_text():
    questions = {
        "a": noul("Is it?", true={"if": ["x"]}),
        "b": choice("Which?", {"one": ["x", "y"], "two": None, "three": "plain"}),
        "c": score("How much?", ["low", {"very": "high"}]),
        "d": noul("Is it not?"),
    }
    with FakeServer() as server, Client.preset("ollama", base_url=server.url()) as judge:
        judge.ask(TICKET, questions)
    assert server.asks[0].questions == {
        "a": noul("Is it?", true='{"if":["x"]}'),
        "b": choice("Which?", {"one": '["x","y"]', "two": None, "three": "plain"}),
        "c": score("How much?", ["low", '{"very":"high"}']),
        "d": questions["d"],
    }
