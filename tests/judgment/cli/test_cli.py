import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from dsh_judgment._cli import main
from tests.judgment.samples import KEY, TICKET, URL, reply, settings

FLAGS = [
    *("--noul", "urgent=Today?"),
    *("--choice", "team=Who?", "facilities=Rooms, desks | it"),
    *("--score", "mood=How cross?", "calm, vexed,livid"),
]
QUESTION_FILES = {
    "q.json": """{"urgent": {"kind": "noul", "prompt": "Today?"},
        "team": {"kind": "choice", "prompt": "Who?",
                 "options": {"facilities": "Rooms, desks", "it": null}},
        "mood": {"kind": "score", "prompt": "How cross?", "levels": ["calm", "vexed", "livid"]}}""",
    "q.yaml": """
urgent: {kind: noul, prompt: "Today?"}
team: {kind: choice, prompt: "Who?", options: {facilities: "Rooms, desks", it: }}
mood: {kind: score, prompt: "How cross?", levels: [calm, vexed, livid]}""",
}


@pytest.fixture
def route(respx_mock):
    Path("judge.json").write_text(json.dumps(settings() | {"purposes": {"p": {"connection": "x"}}}))
    return respx_mock.post(URL).respond(json=reply())


def run(command, *arguments, stdin=None):
    arguments = [command, "--config", "judge.json", *arguments]
    return CliRunner().invoke(main, arguments, input=stdin, catch_exceptions=False)


def test_bars(route):
    lines = run("ask", TICKET, *FLAGS).output.splitlines()
    assert lines[:2] == ["urgent: 25% yes  (Today?)", f"  yes         {'█' * 6}{'░' * 18} 0.25"]
    assert "team: it  (Who?)" in lines
    assert "mood: 1.10 on a scale of 0 to 2  (How cross?)" in lines


def test_on_windows_the_state_is_taken_as_written(route, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    monkeypatch.setattr("click.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    arguments = ["ask", "--config", "judge.json", "Where is $TOKEN set?", *FLAGS]
    monkeypatch.setattr("sys.argv", ["dsh-judgment", *arguments])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert json.loads(route.calls.last.request.content)["state"] == "Where is $TOKEN set?"


def test_json(route):
    printed = json.loads(run("ask", TICKET, *FLAGS, "--json").output)
    team = {"optionId": "it", "probabilities": {"facilities": 0.2, "it": 0.8}, "confidence": 0.6}
    assert printed["answers"]["team"] == {"kind": "choice", **team}
    assert (printed["usage"]["inputTokens"], printed["usage"]["costUsd"]) == (400, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_way_of_giving_input_sends_the_same_request(route, encoding):
    state = "Línea one\nline two"
    for name, text in (QUESTION_FILES | {"state.txt": state + "\n"}).items():
        Path(name).write_text(text, encoding=encoding, newline="\r\n")
    run("ask", state, *FLAGS)
    run("ask", "--file", "state.txt", "--questions", "q.json")
    run("ask", "--questions", "q.yaml", stdin=Path("state.txt").read_bytes())
    run("ask", "-", *FLAGS, stdin=state)
    assert route.call_count == 4
    assert len({call.request.content for call in route.calls}) == 1


def test_a_file_may_list_a_choices_options(route):
    Path("q.toml").write_text('[team]\nkind = "choice"\nprompt = "Who?"\noptions = ["a", "b"]')
    run("ask", TICKET * 100, "--questions", "q.toml")
    run("ask", TICKET * 100, "--choice", "team=Who?", "a,b")
    assert route.calls[0].request.content == route.calls[1].request.content


def test_bars_in_an_encoding_that_lacks_the_prompts_letters(route):
    arguments = ["ask", TICKET, "--config", "judge.json", "--noul", "urgent=急?", *FLAGS[2:]]
    result = CliRunner(charset="cp1252").invoke(main, arguments, catch_exceptions=False)
    assert result.output.startswith("urgent: 25% yes  (\\u6025?)")


def test_a_json_state_and_yaml_keys_keep_their_meaning(route):
    Path("state.json").write_text('{"floor": 2}')
    Path("q.yml").write_text("q: {kind: choice, prompt: P, options: {yes: , no: , 010: }}")
    run("ask", "--file", "state.json", "--questions", "q.yml")
    sent = json.loads(route.calls.last.request.content)
    assert sent["state"] == {"floor": 2}
    assert list(sent["questions"]["q"]["criteria"]) == ["yes", "no", "010"]


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        ([TICKET], None, "give a question"),
        (FLAGS, " \n", "empty"),
        (["", *FLAGS], None, "the state is empty"),
        ([TICKET, "--noul", "urgent="], None, "the prompt of 'urgent' is empty"),
        (FLAGS, b"caf\xe9 au lait", "UTF-8"),
        (["judge.json", *FLAGS], None, "--file"),
        (["--file", "missing.txt", *FLAGS], None, "missing.txt"),
        ([TICKET, *FLAGS, "--noul", "team=Again?"], None, "two questions are named 'team'"),
        ([TICKET, "--choice", "Who?", "alone"], None, "choice-arity"),
        ([TICKET, "--questions", "judge.json"], None, "'kind'"),
        ([TICKET, *FLAGS, "--preset", "local"], None, "not both"),
        ([TICKET, *FLAGS, "--purpose", "other"], None, "unknown-purpose"),
        ([TICKET, "--noul", "Not in the reply?"], None, "invalid-response"),
    ],
)
def test_an_error_is_one_line(route, arguments, stdin, cause):
    result = run("ask", *arguments, stdin=stdin)
    assert (result.exit_code > 0, result.stdout) == (True, "")
    (line,) = result.stderr.splitlines()
    assert cause in line


def test_status(route):
    status = json.loads(run("status", "--json").output)
    assert status["connections"]["main"]["credentialPresent"] is False
    assert status["purposes"]["p"]["error"]["code"] == "unknown-connection"
    assert "jev-1.13.0" in run("status").output
    assert "--preset local" in CliRunner().invoke(main, ["status"]).output
    assert not route.called


def test_status_tells_a_missing_key_from_one_that_is_not_needed(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    presets = {name: {"preset": name} for name in ("typesafe", "openai", "ollama")}
    Path("judge.json").write_text(json.dumps({"connections": presets}))
    keys = [line.rpartition("  ")[2] for line in run("status").output.splitlines()[1:]]
    assert keys == ["TYPESAFE_API_KEY: missing", "OPENAI_API_KEY: found", "not needed"]


def test_health(route):
    route.respond(json=reply(answers={"probe": {"type": "noul", "noul": 1}}))
    assert run("health").output.startswith("ok: main (jev-1.13.0)")
    route.respond(503)
    result = run("health", "--json")
    assert (result.exit_code, json.loads(result.stdout)["error"]["code"]) == (1, "unavailable")
