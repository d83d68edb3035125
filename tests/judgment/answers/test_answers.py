"""A valid reply, as a caller sees it."""

import asyncio
import pickle
from enum import Enum, StrEnum

import pytest

from dsh_judgment import Client, JudgmentError, choice, likeliest_level, noul, score
from tests.judgment.samples import QUESTIONS, TICKET, URL, Team, decisions_reply, reply, settings


@pytest.mark.parametrize(
    ("protocol", "body", "header"),
    [
        ("system-one", reply(), "x-typesafe-request-id"),
        ("openai-decisions", decisions_reply(), "x-request-id"),
    ],
)
def test_answers_come_back_as_sent(connect, respx_mock, protocol, body, header):
    route = respx_mock.post(URL).respond(json=body, headers={header: "req_7"})
    judge = connect(settings(protocol=protocol))

    result = judge.ask(TICKET, QUESTIONS)

    urgent, team, mood = map(result.answer, QUESTIONS.values())
    assert (urgent.kind, urgent.probability, urgent.confidence) == ("noul", 0.25, None)
    assert (team.kind, team.option_id) == ("choice", Team.IT)
    assert list(team.probabilities.items()) == [(Team.FACILITIES, 0.2), (Team.IT, 0.8)]
    assert (mood.kind, mood.value, mood.probabilities) == ("score", 1.1, (0.2, 0.5, 0.3))
    assert likeliest_level(mood) == 1
    assert (result.source, result.provider, result.connection) == ("live", protocol, "main")
    assert (result.model, result.request_id) == ("jev-1.13.0", "req_7")
    assert result.fingerprint == judge.fingerprint(TICKET, QUESTIONS)
    assert route.call_count == 1
    assert pickle.loads(pickle.dumps(result)).answer(QUESTIONS["team"]) == team
    assert "Who mends it?" not in repr(result)


def test_a_refused_question_abstains_alone(connect, respx_mock):
    body = decisions_reply()
    body["answers"][0] = {"type": "refusal", "name": "urgent"}
    respx_mock.post(URL).respond(json=body)
    answers = connect(settings(protocol="openai-decisions")).ask(TICKET, QUESTIONS).answers
    assert [answer.kind for answer in answers.values()] == ["abstain", "choice", "score"]
    assert answers["urgent"].reason == "refusal"


def test_extra_fields_and_whole_numbers_are_accepted(connect, respx_mock):
    team = {"probabilities": {"it": 1, "facilities": 0}, "note": "a: b"}
    mood = {"legend": {"0": "calm: very"}}
    respx_mock.post(URL).respond(json=reply(team=team, mood=mood, object="x", request_id="r1"))
    result = connect(settings()).ask(TICKET, QUESTIONS)
    assert repr(result.answers["team"].probabilities[Team.IT]) == "1.0"
    assert result.request_id == "r1"


def test_a_question_is_found_by_identity_then_by_unique_equality(respx_mock):
    first, twin, other = noul("Same?"), noul("Same?"), noul("Other?")
    answers = {
        name: {"type": "noul", "noul": p} for name, p in zip("abc", (0.1, 0.2, 0.3), strict=True)
    }
    respx_mock.post(URL).respond(json=reply(answers=answers))
    result = Client(settings()).ask(TICKET, {"a": first, "b": twin, "c": other})
    assert result.answer(twin).probability == 0.2
    assert result.answer(noul("Other?")).probability == 0.3
    for unclear in (noul("Same?"), noul("Never asked?")):
        with pytest.raises(LookupError):
            result.answer(unclear)


def test_each_call_gets_its_own_kind_of_option_id(respx_mock):
    text_enum = StrEnum("Text", ["facilities", "it"])
    numbered = Enum("Numbered", ["facilities", "it"])
    respx_mock.post(URL).respond(json=reply())
    judge = Client(settings())
    for options in (["facilities", "it"], text_enum, numbered, Team, ["facilities", "it"]):
        questions = QUESTIONS | {"team": choice("Who?", options)}
        chosen = judge.ask(TICKET, questions).answers["team"].option_id
        assert type(chosen) is type(list(options)[1])
        assert chosen == list(options)[1]


PRICE = {"inputPerMillionUsd": 2, "outputPerMillionUsd": 10}


@pytest.mark.parametrize(
    ("fields", "changes", "expected"),
    [
        ({}, {}, (400, 50, None, True)),
        ({"price": PRICE}, {}, (400, 50, 0.0013, True)),
        ({"price": PRICE}, {"usage": {"input_tokens": 4, "cost": 0.5}}, (4, None, 0.5, False)),
        ({"price": PRICE}, {"usage": {"input_tokens": 4}}, (4, None, None, False)),
        ({"price": PRICE}, {"usage": None}, (None, None, None, False)),
        (
            {},
            {"usage": {"input_tokens": True, "output_tokens": -1, "cost": True}},
            (None, None, None, False),
        ),
        ({}, {"provider_metadata": {"gateway": {"cost": "0.25"}}}, (400, 50, 0.25, True)),
        ({"preset": "typesafe", "credentialRef": ""}, {}, (400, 50, None, True)),
    ],
)
def test_cost_is_the_servers_else_the_price_else_unknown(respx_mock, fields, changes, expected):
    respx_mock.post(URL).respond(json=reply(**changes))
    usage = Client(settings(**fields)).ask(TICKET, QUESTIONS).usage
    seen = (usage.input_tokens, usage.output_tokens, usage.cost_usd, usage.complete)
    assert seen == pytest.approx(expected)


def test_the_sync_client_works_inside_a_running_loop(respx_mock):
    respx_mock.post(URL).respond(json=reply())

    async def handler():
        return Client(settings()).ask(TICKET, QUESTIONS)

    assert asyncio.run(handler()).answers["urgent"].probability == 0.25


def test_builders_give_plain_dicts():
    assert noul("P", true="T") == {"kind": "noul", "prompt": "P", "criteria": {"true": "T"}}
    assert choice("P", ["a", "b"])["options"] == {"a": None, "b": None}
    assert score("P", ["x", "y"]) == {"kind": "score", "prompt": "P", "levels": ["x", "y"]}
    for options in ("ab", {"a", "b"}, ["a", "a", "b"]):
        with pytest.raises(JudgmentError):
            choice("P", options)
