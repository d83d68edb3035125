"""Where settings come from, how they route a call, and what is said when they are wrong."""

import json
import pickle
import traceback
from pathlib import Path

import pytest

from dsh_judgment import Client, Config, Connection, JudgmentError, Purpose
from tests.judgment.samples import KEY, QUESTIONS, TICKET, URL, reply, settings

TOML = f"""\
defaultConnection = "main"
[connections.main]
protocol = "system-one"
baseUrl = "{URL}"
model = "jev-1.13.0"
[connections.spare]
preset = "ollama"
[purposes."browser.action"]
connection = "spare"
[purposes.orphan]
connection = "gone"
"""


def refusal(action):
    with pytest.raises(JudgmentError) as caught:
        action()
    assert caught.value.phase == "resolve"
    return caught.value


def model_of(judge):
    return judge.status().connections["main"].model


@pytest.fixture
def file(home):
    path = home / "judgment.toml"
    path.write_text(TOML)
    return path


def test_every_source_gives_the_same_connection(file, tmp_path):
    (tmp_path / "a.JSON").write_text(json.dumps(settings()))
    (tmp_path / "a.yml").write_text(
        f"connections:\n main:\n  protocol: system-one\n  baseUrl: {URL}\n  model: jev-1.13.0"
    )
    typed = Config(
        connections={"main": Connection(protocol="system-one", base_url=URL, model="jev-1.13.0")},
        purposes={"triage": Purpose(connection="main")},
    )
    sources = [None, file, str(file), tmp_path / "a.JSON", tmp_path / "a.yml", settings(), typed]
    clients = [Client(source) for source in sources]
    clients += [pickle.loads(pickle.dumps(client)) for client in clients]
    assert len({client.fingerprint(TICKET, QUESTIONS) for client in clients}) == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(file, encoding):
    file.write_text(TOML, encoding=encoding, newline="\r\n")
    assert model_of(Client()) == "jev-1.13.0"


def test_nothing_is_picked_unasked(connect, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    Path("judgment.toml").write_text(TOML)
    judge = connect()
    error = refusal(lambda: judge.ask(TICKET, QUESTIONS))
    assert error.code == "not-configured"
    assert all(way in str(error) for way in ("TYPESAFE_API_KEY", "judgment.toml", "local"))
    assert not judge.status().configured
    assert judge.health().error.code == "not-configured"


def test_the_typesafe_key_selects_its_preset_until_there_is_a_file(home, respx_mock, monkeypatch):
    monkeypatch.setenv("TYPESAFE_API_KEY", KEY)
    respx_mock.post("https://api.typesafe.ai/v1/systemone").respond(json=reply())
    judge = Client()
    assert judge.ask(TICKET, QUESTIONS).connection == "typesafe"
    (home / "judgment.toml").write_text(TOML)
    assert list(judge.status().connections) == ["main", "spare"]
    (home / "judgment.toml").unlink()
    assert list(judge.status().connections) == ["main", "spare"]


def test_routing(file, respx_mock):
    respx_mock.post(URL).respond(json=reply())
    respx_mock.post("http://127.0.0.1:11434/v1/systemone").respond(json=reply(model="nimble"))

    def ask(**route):
        return Client().ask(TICKET, QUESTIONS, **route).connection

    assert [ask(), ask(purpose="browser.action"), ask(connection="spare")] == [
        "main",
        "spare",
        "spare",
    ]
    assert refusal(lambda: ask(purpose="orphan")).code == "unknown-connection"
    assert refusal(lambda: ask(connection="other")).code == "unknown-connection"
    assert refusal(lambda: ask(purpose="orphan", connection="main")).code == "invalid-request"
    error = refusal(lambda: ask(purpose="browser.acton"))
    assert (error.code, "'browser.action'" in str(error)) == ("unknown-purpose", True)
    file.write_text(TOML.partition("\n")[2])
    assert "defaultConnection" in str(refusal(ask))


def test_status_and_health(connect, file, respx_mock):
    probe = respx_mock.post(URL).respond(401, json={"message": "No"})
    judge = connect()
    purposes = judge.status().purposes
    assert (purposes["browser.action"].usable, purposes["browser.action"].error) == (True, None)
    assert (purposes["orphan"].usable, purposes["orphan"].error.code) == (
        False,
        "unknown-connection",
    )
    assert not probe.called

    health = judge.health()
    assert (health.ok, health.connection, health.error.code) == (False, "main", "unauthorized")
    assert judge.status().connections["main"].verified_at is None

    probe.respond(json=reply(answers={"probe": {"type": "noul", "noul": 1}}))
    health = judge.health()
    assert (health.ok, health.model, health.error) == (True, "jev-1.13.0", None)
    assert judge.status().connections["main"].verified_at.tzinfo is not None


def test_edits_apply_at_once_and_a_broken_one_is_logged_once(file, caplog):
    judge = Client()
    for patch in range(1, 10):
        file.write_text(TOML.replace("1.13.0", f"1.13.{patch}"))
        assert model_of(judge) == f"jev-1.13.{patch}"
    file.write_text(TOML + "[unclosed")
    assert [model_of(judge) for _ in range(3)] == ["jev-1.13.9"] * 3
    assert ["judgment.toml" in message for message in caplog.messages] == [True]
    file.write_text(TOML)
    assert model_of(judge) == "jev-1.13.0"


def test_a_file_caught_empty_while_it_is_saved_changes_nothing(file):
    judge = Client()
    file.write_text("")
    assert model_of(judge) == "jev-1.13.0"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('[purposes."browser.action"]', "[purposes.browser.action]", '[purposes."browser.action"]'),
        ('[purposes."browser.action"]', "[purposes.a.b.c]", '[purposes."a.b.c"]'),
        ("model =", f'credentialRef = "{KEY}"\nmodel =', "never the key itself"),
        ("model =", f'apiKey = "{KEY}"\nmodel =', "settings hold no keys"),
        ("model =", f"credentialRef = {KEY}\nmodel =", "line 5"),
        ("https://", f"https://user:{KEY}@", "user or password"),
        ('baseUrl = "https', 'credentialRef = "K"\nbaseUrl = "http', "allowInsecureHttp"),
        ("https://", "", "https://"),
        (
            "model =",
            "quota = { callsPerHr = 5 }\nmodel =",
            "main.quota.callsPerHr'; did you mean 'callsPerHour'",
        ),
        ("model =", "quotas = { callsPerHour = 5 }\nmodel =", "did you mean 'quota'"),
        ("model =", "quota = { callsPerHour = -1 }\nmodel =", "main.quota.callsPerHour"),
        ("model =", 'timeoutMs = "10"\nmodel =', "connections.main.timeoutMs"),
        ("model =", "argmaxTolerance = 0.02\nmodel =", "0.01"),
        ("baseUrl", "base_url", "did you mean 'baseUrl'"),
        ("system-one", "systemone", "did you mean 'system-one'"),
        ('protocol = "system-one"', "", "set a preset, or a protocol"),
        ('= "main"', '= "mian"', "did you mean 'main'"),
    ],
)
def test_a_broken_file_names_the_cause_and_no_key(file, old, new, cause):
    file.write_text(TOML.replace(old, new, 1))
    error = refusal(Client)
    assert error.code == "not-configured"
    assert str(file) in str(error)
    assert cause in str(error)
    assert KEY not in "".join(traceback.format_exception(error))


def test_other_broken_sources(tmp_path):
    assert "no such file" in str(refusal(lambda: Client(tmp_path / "missing.toml")))
    (tmp_path / "twice.json").write_text('{"ledger": {}, "ledger": {}}')
    assert "twice" in str(refusal(lambda: Client(tmp_path / "twice.json")))
    typed = Config(connections={"main": Connection(preset="local", timeout_ms=-1)})
    assert "timeoutMs" in str(refusal(lambda: Client(typed)))
    assert "'typesafe'" in str(refusal(lambda: Client.preset("typsafe")))
    assert KEY not in str(refusal(lambda: Client.preset("typesafe", api_key=KEY)))


def test_a_key_given_in_place_of_the_settings_is_not_echoed():
    error = refusal(lambda: Client(KEY))
    assert "Client.preset" in str(error)
    assert KEY not in str(error)


def test_settings_without_a_connection_do_not_ask_for_a_key_in_vain(file, monkeypatch):
    monkeypatch.setenv("TYPESAFE_API_KEY", KEY)
    file.write_text("[ledger]\nenabled = false\n")
    message = str(refusal(lambda: Client().ask(TICKET, QUESTIONS)))
    assert f"add a connection to {file}" in message
    assert "TYPESAFE_API_KEY" not in message


def test_a_route_is_named_in_text(file):
    error = refusal(lambda: Client().ask(TICKET, QUESTIONS, purpose=["browser.action"]))
    assert error.code == "invalid-request"


def test_an_extra_body_is_json_and_is_sent_as_written(respx_mock):
    def chat(**extra_body):
        return Client.preset("ollama", protocol="host-model", base_url=URL, extra_body=extra_body)

    assert "extraBody holds" in str(refusal(lambda: chat(seed=object())))
    assert "extraBody holds" in str(refusal(lambda: chat(temperature=float("nan"))))
    route = respx_mock.post(URL).respond(503)
    chat(max_tokens=9).health()
    assert json.loads(route.calls.last.request.content)["max_tokens"] == 9


def test_home_can_be_given(home, tmp_path, respx_mock):
    respx_mock.post(URL).respond(json=reply())
    Client.preset("llama-cpp", base_url=URL, home=tmp_path, quota={"calls_per_hour": 5}).ask(
        TICKET, QUESTIONS
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["judgment-ledger", "judgment-quota"]
    assert not list(home.iterdir())
