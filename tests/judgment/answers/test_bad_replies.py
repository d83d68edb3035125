"""Every rule on a reply, with its numbers."""

import json
import pickle

import pytest

from dsh_judgment import Client, JudgmentError
from tests.judgment.samples import QUESTIONS, TICKET, URL, decisions_reply, reply, settings


@pytest.fixture
def ask(respx_mock):
    def send(body, **fields):
        respx_mock.post(URL).respond(text=body if isinstance(body, str) else json.dumps(body))
        return Client(settings(**fields)).ask(TICKET, QUESTIONS)

    return send


@pytest.fixture
def rejection(ask):
    def rejected(body, **fields):
        with pytest.raises(JudgmentError) as caught:
            ask(body, **fields)
        error = caught.value
        assert (error.code, error.phase) == ("invalid-response", "validate-response")
        assert not error.retryable
        assert pickle.loads(pickle.dumps(error)).validation == error.validation
        return error

    return rejected


def teams(facilities, it):
    return reply(team={"probabilities": {"facilities": facilities, "it": it}})


def edited(body, old, new):
    assert old in json.dumps(body)
    return json.dumps(body).replace(old, new, 1)


def with_answers(**changes):
    return reply(answers={k: v for k, v in (reply()["answers"] | changes).items() if v != "gone"})


@pytest.mark.parametrize(
    ("body", "rule", "question", "cause"),
    [
        (with_answers(mood="gone"), "answer-set-equality", "mood", "no answer"),
        (
            with_answers(more={"type": "noul", "noul": 1}),
            "answer-set-equality",
            "more",
            "not asked",
        ),
        (
            edited(reply(), '"urgent"', '"team": 1, "urgent"'),
            "answer-set-equality",
            "team",
            "twice",
        ),
        (with_answers(urgent=None), "answer-shape", "urgent", "null"),
        (with_answers(urgent={"type": "refusal"}), "answer-shape", "urgent", "refusal"),
        (with_answers(team={"type": "noul", "noul": 1}), "answer-shape", "team", "noul"),
        (reply(urgent={"noul": None}), "answer-shape", "urgent", "null"),
        (reply(urgent={"noul": True}), "answer-shape", "urgent", "boolean"),
        (reply(urgent={"noul": "0.5"}), "answer-shape", "urgent", "string"),
        (reply(urgent={"noul": float("nan")}), "probability-range", "urgent", "NaN"),
        (reply(urgent={"noul": 1.01}), "probability-range", "urgent", "1.01"),
        (reply(urgent={"noul": 10**400}), "probability-range", "urgent", "between 0 and 1"),
        (
            edited(reply(), '"noul": 0.25', '"noul": 0.9, "noul": 0.25'),
            "answer-shape",
            "urgent",
            "duplicate",
        ),
        (teams(None, 1), "answer-shape", "team", "null"),
        (teams(False, True), "answer-shape", "team", "boolean"),
        (teams("0", "1"), "answer-shape", "team", "string"),
        (teams(float("nan"), 1), "probability-range", "team", "NaN"),
        (teams(-0.2, 1.2), "probability-range", "team", "-0.2"),
        (reply(team={"confidence": 7}), "probability-range", "team", "confidence"),
        (reply(team={"choice": "legal"}), "answer-shape", "team", "not offered"),
        (reply(team={"probabilities": {}}), "distribution-complete", "team", "no entry"),
        (
            reply(team={"probabilities": {"it": 1, "legal": 0}}),
            "distribution-complete",
            "team",
            "facilities",
        ),
        (
            edited(reply(), '"it": 0.8', '"it": 0.8, "legal": 0'),
            "distribution-complete",
            "team",
            "legal",
        ),
        (
            edited(reply(), '"it": 0.8', '"it": 0.1, "it": 0.8'),
            "distribution-complete",
            "team",
            "duplicate",
        ),
        (
            edited(reply(id="\0"), '"it": 0.8', '"it": 0.1, "it": 0.8').replace("u0000", "u003a"),
            "distribution-complete",
            "team",
            "duplicate",
        ),
        (edited(reply(), '"0": 0.2', '"0": 0.2, "3": 0'), "distribution-complete", "mood", "“3”"),
        (teams(0, 0), "distribution-normalized", "team", "sum to 0"),
        (
            reply(mood={"probabilities": {"0": 0, "1": 1, "2": 0.1}}),
            "distribution-normalized",
            "mood",
            "1.1",
        ),
        (teams(0.51, 0.49), "argmax-consistent", "team", "0.51"),
        (reply(mood={"score": None}), "answer-shape", "mood", "null"),
        (reply(mood={"score": float("nan")}), "score-consistent", "mood", "NaN"),
        (reply(mood={"score": 2.5}), "score-consistent", "mood", "off the scale"),
        (reply(mood={"score": 1.15}), "score-consistent", "mood", "mean is 1.1"),
        (reply(model=None), "model-name", None, "does not name"),
        (reply(answers=[]), "answer-shape", None, "list"),
        ("<html>Sign in</html>", "answer-shape", None, "not JSON"),
        ("", "answer-shape", None, "not JSON"),
        (json.dumps(reply())[:-9], "answer-shape", None, "cut off"),
        pytest.param("[" * 100_000, "answer-shape", None, "not JSON", id="deep"),
        ("[]", "answer-shape", None, "not a JSON object"),
    ],
)
def test_a_broken_rule_rejects_the_batch(rejection, body, rule, question, cause):
    error = rejection(body)
    assert (error.validation.rule, error.validation.question_id) == (rule, question)
    assert cause in str(error)


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ('"value": "facilities"', '"value": "it"', "distribution-complete"),
        ('"value": 0,', '"value": 1,', "distribution-complete"),
        ('"value": 0,', '"value": "0",', "answer-shape"),
        ('"value": 0,', '"value": false,', "answer-shape"),
        ('"value": 0,', '"index": 0,', "answer-shape"),
        ('"probability": 0.8', '"probability": 0.1, "probability": 0.8', "answer-shape"),
        ('"probability": 0.25', '"probability": null', "answer-shape"),
        ('"probability": 0.25', '"probability": NaN', "probability-range"),
        ('"name": "urgent"', '"name": "team"', "answer-set-equality"),
        ('"name": "urgent"', '"name": null', "answer-shape"),
        ('"type": "predicate"', '"type": "noul"', "answer-shape"),
        ('"score": 1.1', '"score": 0.5', "score-consistent"),
    ],
)
def test_the_same_rules_hold_for_openai(rejection, old, new, rule):
    error = rejection(edited(decisions_reply(), old, new), protocol="openai-decisions")
    assert error.validation.rule == rule


def test_a_rejection_carries_its_numbers_and_its_bill(rejection):
    error = rejection(teams(0.17, 0.8))
    broken = error.validation
    assert (broken.option_count, broken.sum, broken.tolerance) == (2, 0.97, 0.02)
    assert (error.usage.input_tokens, len(error.fingerprint)) == (400, 64)
    broken = rejection(reply(urgent={"noul": 2})).validation
    assert (broken.option_count, broken.sum, broken.tolerance) == (None, None, None)
    assert rejection(reply(mood={"score": 1.141})).validation.tolerance == pytest.approx(0.04)


@pytest.mark.parametrize(
    "body", [teams(0.18, 0.8), teams(0.22, 0.8), teams(0.5, 0.5), reply(mood={"score": 1.14})]
)
def test_a_value_on_its_limit_passes_unchanged(ask, body):
    answers = ask(body).answers
    sent = body["answers"]
    assert {k.value: p for k, p in answers["team"].probabilities.items()} == sent["team"][
        "probabilities"
    ]
    assert answers["mood"].value == sent["mood"]["score"]


def test_a_rounding_server_may_declare_its_tolerance(ask, rejection):
    near_tie = teams(0.5, 0.49)
    assert rejection(near_tie).validation.tolerance == 1e-6
    assert ask(near_tie, argmaxTolerance=0.01).answers["team"].option_id.value == "it"
    assert rejection(teams(0.51, 0.49), argmaxTolerance=0.01).validation.tolerance == 0.01


@pytest.mark.parametrize(
    ("fields", "named", "accepted"),
    [
        ({"model": "typesafe/jev-1.13"}, "typesafe/jev-1.13-20260917", True),
        ({"model": "jev-1.13"}, "jev-1.13.0", True),
        ({"model": "jev-1.1"}, "jev-1.13.0", False),
        ({"model": "gpt-6"}, "gpt-6-mini", False),
        ({"model": "jev-1.14.0"}, "jev-1.13.0", False),
        ({"model": "jev-latest"}, "anything", True),
        ({"model": "jev-preview"}, "anything", True),
        ({"expectModel": "laya-*"}, "laya-rl-agent", True),
        ({"expectModel": "laya-*"}, "jev-1.13.0", False),
    ],
)
def test_the_reply_must_come_from_the_model_asked(ask, rejection, fields, named, accepted):
    if accepted:
        assert ask(reply(model=named), **fields).model == named
    else:
        assert rejection(reply(model=named), **fields).validation.rule == "model-name"


def test_a_state_that_the_server_cut_is_not_judged(ask):
    with pytest.raises(JudgmentError) as caught:
        ask(reply(usage={"input_tokens": 9, "truncated": True}))
    assert (caught.value.code, caught.value.usage.input_tokens) == ("too-large", 9)
