"""Whatever a server echoes, wherever in its reply, is neither shown nor stored."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from click.testing import CliRunner

from dsh_judgment import Cached, Client, Coalescing, JudgmentError, choice, noul
from dsh_judgment._cli import main
from dsh_judgment.testing import Recorder
from tests.judgment.samples import KEY, QUESTIONS, URL, reply, settings

STATE = 'Zoë Quixby wrote:\n"card 4111111111111111 was stolen"'
PROMPT = "Does this mention project Nightjar at all?"
SIGNATURE = "s1gn4tur3-zz9"
SECRETS = ("Quixby", "4111111111111111", "Nightjar", KEY[-9:], SIGNATURE)
ECHOES = [STATE, json.dumps(STATE), STATE[10:40], PROMPT, KEY, SIGNATURE]
PLACES = {
    "message": lambda echo: (400, {"error": {"message": f"cannot read {echo}"}}),
    "code": lambda echo: (500, {"error": {"code": echo}}),
    "inside a 200": lambda echo: (200, {"error": {"code": 502, "message": echo}}),
    "choice": lambda echo: (200, reply(team={"choice": echo})),
    "answer's name": lambda echo: (200, reply() | {"answers": reply()["answers"] | {echo: {}}}),
    "model": lambda echo: (200, reply(model=echo)),
    "id": lambda echo: (200, reply(id=echo)),
}


def stored(*folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return b"".join(path.read_bytes() for path in files).decode(errors="replace")


@pytest.mark.parametrize("place", PLACES)
def test_no_echo_is_shown_or_stored(place, respx_mock, monkeypatch, home, tmp_path, caplog):
    monkeypatch.setenv("MY_KEY", KEY)
    caplog.set_level(logging.DEBUG, "dsh_judgment")
    config = settings(f"{URL}?sig={SIGNATURE}", credentialRef="MY_KEY", expectModel="*")
    shown = []
    for number, echo in enumerate(ECHOES):
        status, body = PLACES[place](echo)
        respx_mock.post(url__startswith=URL).respond(status, json=body)
        cached = Cached(Client(config), folder=tmp_path / str(number))
        with Recorder(cached, tmp_path / "take.jsonl") as judge:
            try:
                shown.append(judge.ask(STATE, QUESTIONS | {"urgent": noul(PROMPT)}))
            except JudgmentError as error:
                shown.append((error, vars(error)))
    everything = f"{shown} {caplog.text} {stored(home, tmp_path)}"
    assert [secret for secret in SECRETS if secret in everything] == []


def test_a_batch_stores_none_of_a_servers_words(respx_mock, tmp_path):
    refusal = {"error": "a paraphrase: Zoe's plastic went missing"}
    answers = {"lost": {"type": "noul", "noul": 0.5}}
    # The probe that follows is answered, which shows that the refusal was the row's own.
    respx_mock.post(URL).side_effect = [
        httpx.Response(400, json=refusal),
        httpx.Response(200, json=reply(answers=answers)),
    ]
    (tmp_path / "judgment.json").write_text(json.dumps(settings()))
    (tmp_path / "questions.json").write_text(json.dumps({"lost": noul(PROMPT)}))
    (tmp_path / "rows.jsonl").write_text(json.dumps(STATE))
    paths = {"config": "judgment.json", "questions": "questions.json", "output": "out.jsonl"}
    options = [f"--{option}={tmp_path / name}" for option, name in paths.items()]
    CliRunner().invoke(main, ["batch", str(tmp_path / "rows.jsonl"), *options])
    assert "answered 400: [not kept]" in (tmp_path / "out.jsonl").read_text()
    assert "plastic" not in stored(tmp_path)


@pytest.mark.parametrize("broken", ["mine", "theirs"])
def test_a_merged_request_shows_no_caller_anothers_option(respx_mock, broken):
    def answer(first, second):
        return {"type": "choice", "choice": first, "probabilities": {first: 0.9, second: 0.1}}

    answers = {"mine": answer("a", "b"), "theirs": answer("merger", "layoff")}
    answers[broken] = answer("merger", "b") if broken == "theirs" else answer("a", "b")
    answers["mine"]["choice"] = "layoff" if broken == "mine" else "a"
    respx_mock.post(URL).respond(json=reply() | {"answers": answers})
    asks = [{"mine": choice("Which?", ["a", "b"])}, {"theirs": choice("?", ["merger", "layoff"])}]
    judge = Coalescing(Client(settings()), window_ms=20_000, max_questions=2)
    with judge, ThreadPoolExecutor(2) as pool:
        mine, _ = [pool.submit(judge.ask, STATE, questions) for questions in asks]
        error = mine.exception()
    assert error.code == "invalid-response"
    assert "layoff" not in f"{error} {error.validation}"
