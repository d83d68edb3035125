"""Against the vendors' recorded replies, and the requests that their own SDKs send."""

import json

import openai
import pytest
import typesafe_sdk

from dsh_judgment import Client, JudgmentError, choice, noul, score
from tests.judgment.samples import TICKET, URL, decisions_reply, reply, settings

ERROR_CODES = {
    400: "invalid-request",
    401: "unauthorized",
    403: "unauthorized",
    404: "not-configured",
}


def questions_of(recording):
    asked = recording["request"]["questions"]
    named = asked if isinstance(asked, dict) else {question["name"]: question for question in asked}
    questions = {}
    for name, wire in named.items():
        if wire["type"] == "choice":
            options = wire.get("criteria") or [option["value"] for option in wire["choices"]]
            questions[name] = choice(wire["instructions"], options)
        elif wire["type"] == "score":
            questions[name] = score(wire["instructions"], wire.get("criteria") or wire["levels"])
        else:
            questions[name] = noul(wire["instructions"])
    return questions


def assert_as_recorded(answer, wire):
    assert answer.kind == {"predicate": "noul", "refusal": "abstain"}.get(
        wire["type"], wire["type"]
    )
    sent = wire.get("probabilities")
    if isinstance(sent, list):
        sent = {str(entry["value"]): entry["probability"] for entry in sent}
    if answer.kind == "noul":
        assert answer.probability == wire.get("noul", wire.get("probability"))
    elif answer.kind == "choice":
        assert (answer.option_id, answer.probabilities) == (wire["choice"], sent)
    elif answer.kind == "score":
        assert answer.value == wire["score"]
        assert {str(level): p for level, p in enumerate(answer.probabilities)} == sent
    assert getattr(answer, "confidence", None) == wire.get("confidence")


def test_every_recorded_reply(connect, shared_data, respx_mock):
    lines = (shared_data / "wire/recordings.jsonl").read_text(encoding="utf-8").splitlines()
    assert lines
    for recording in map(json.loads, lines):
        body, status = recording["response"], recording["status"]
        respx_mock.post(URL).respond(status, json=body, headers=recording["headers"])
        model = recording["request"]["model"] if status == 200 else "any"
        judge = connect(settings(protocol=recording["protocol"], model=model))
        if status != 200:
            with pytest.raises(JudgmentError) as caught:
                judge.ask(TICKET, {"q": noul("Is it?")})
            code = "too-large" if "array_above_max_length" in str(body) else ERROR_CODES[status]
            assert (caught.value.code, caught.value.retryable) == (code, False)
            assert (body.get("error") or body["detail"])["message"] in str(caught.value)
            continue
        result = judge.ask(TICKET, questions_of(recording))
        answers = body["answers"]
        by_name = answers if isinstance(answers, dict) else {a["name"]: a for a in answers}
        assert result.answers.keys() == by_name.keys()
        for name, wire in by_name.items():
            assert_as_recorded(result.answers[name], wire)
        assert (result.model, result.usage.input_tokens) == (
            body["model"],
            body["usage"]["input_tokens"],
        )


OPTIONS = {"facilities": "Rooms and furniture", "it": None}
LEVELS = ["calm", "vexed", "livid"]
OURS = {
    "urgent": noul("Today?", true="Work has stopped", false="It can wait"),
    "team": choice("Who?", OPTIONS),
    "mood": score("How cross?", LEVELS),
}


def assert_same_request(server):
    ours, theirs = (
        (path, headers["authorization"], headers["content-type"], json.loads(body))
        for path, headers, body in server.requests
    )
    assert ours == theirs


@pytest.mark.parametrize("state", [TICKET, {"ticket": "打印机", "floor": [2, None]}])
def test_our_request_is_typesafes(serve, monkeypatch, state):
    monkeypatch.setenv("TYPESAFE_API_KEY", "shared-key")
    server = serve(
        lambda e: e.reply(reply(mood={"confidence": 1, "legend": dict(enumerate(LEVELS))}))
    )
    Client.preset("typesafe", base_url=f"{server.url}/v1/systemone").ask(state, OURS)
    theirs = {
        "urgent": typesafe_sdk.Noul(instructions="Today?", criteria=OURS["urgent"]["criteria"]),
        "team": typesafe_sdk.Choice(instructions="Who?", criteria=OPTIONS),
        "mood": typesafe_sdk.Score(instructions="How cross?", criteria=LEVELS),
    }
    with typesafe_sdk.TypeSafeClient(base_url=server.url) as client:
        client.system_one(state, theirs, model="jev-1.13.0")
    assert_same_request(server)


@pytest.mark.parametrize(("state", "text"), [(TICKET, TICKET), ({"at": "二楼"}, '{"at":"二楼"}')])
def test_our_request_is_openais(serve, monkeypatch, state, text):
    monkeypatch.setenv("OPENAI_API_KEY", "shared-key")
    server = serve(lambda e: e.reply(decisions_reply() | {"model": "gpt-6-luna"}))
    Client.preset("openai", base_url=f"{server.url}/v1/decisions").ask(state, OURS)
    choices = [{"value": "facilities", "description": "Rooms and furniture"}, {"value": "it"}]
    levels = [{"label": level} for level in LEVELS]
    theirs = [
        {
            "type": "predicate",
            "name": "urgent",
            "instructions": "Today?\nYes: Work has stopped\nNo: It can wait",
        },
        {"type": "choice", "name": "team", "instructions": "Who?", "choices": choices},
        {"type": "score", "name": "mood", "instructions": "How cross?", "levels": levels},
    ]
    with openai.OpenAI(base_url=f"{server.url}/v1") as client:
        client.decisions.create(model="gpt-6-luna", input=text, questions=theirs)
    assert_same_request(server)
