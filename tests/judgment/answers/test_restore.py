import json

import pytest

from dsh_judgment import Client, JudgmentError, choice, noul
from dsh_judgment._answers.documents import result_document
from dsh_judgment._answers.restore import restore_result
from tests.judgment.samples import QUESTIONS, TICKET, Team, reply, settings


@pytest.fixture
def ask(serve):
    def ask(body, **fields):
        server = serve(lambda exchange: exchange.reply(body))
        with Client(settings(server.url, **fields)) as judge:
            return judge.ask(TICKET, QUESTIONS)

    return ask


def stored(result):
    return json.loads(json.dumps(result_document(result)))


def test_a_document_gives_back_the_result_with_its_enum(ask):
    result = ask(reply())
    restored = restore_result(stored(result), QUESTIONS)
    assert restored == result
    assert restored.answer(QUESTIONS["team"]).option_id is Team.IT


def test_option_ids_are_those_of_the_questions_given(ask):
    plain = {**QUESTIONS, "team": choice("Who mends it?", ["facilities", "it"])}
    assert restore_result(stored(ask(reply())), plain).answers["team"].option_id == "it"


def test_an_answer_within_a_declared_tolerance_is_restored(ask):
    rounded = reply(team={"probabilities": {"it": 0.495, "facilities": 0.505}})
    result = ask(rounded, argmaxTolerance=0.01)
    assert restore_result(stored(result), QUESTIONS) == result


def test_an_abstention_is_restored(ask):
    document = stored(ask(reply()))
    document["answers"]["mood"] = {"kind": "abstain", "reason": "refusal"}
    assert restore_result(document, QUESTIONS).answers["mood"].reason == "refusal"


@pytest.mark.parametrize(
    ("name", "change", "rule"),
    [
        ("urgent", {"probability": 1.5}, "probability-range"),
        ("urgent", {"kind": "verdict"}, "answer-shape"),
        ("team", {"optionId": "facilities"}, "argmax-consistent"),
        ("mood", {"probabilities": [0.5, 0.5]}, "distribution-complete"),
        ("mood", {"value": 2}, "score-consistent"),
    ],
)
def test_an_edited_document_is_rejected(ask, name, change, rule):
    document = stored(ask(reply()))
    document["answers"][name].update(change)
    with pytest.raises(JudgmentError) as raised:
        restore_result(document, QUESTIONS)
    assert (raised.value.code, raised.value.validation.rule) == ("invalid-response", rule)


def test_a_document_for_other_questions_is_rejected(ask):
    with pytest.raises(JudgmentError, match="answer-set-equality"):
        restore_result(stored(ask(reply())), {"spam": noul("Is it spam?")})
