"""The contract's names, IntEnum scores and plain dicts, through `dsh_judgment` alone."""

import json
from enum import Enum, IntEnum

import pytest

import dsh_judgment
import dsh_judgment_contract
from dsh_judgment import JudgmentError, choice, likeliest_level, result_document, score
from dsh_judgment.testing import FakeJudge

Mood = IntEnum("Mood", {"FURIOUS": 10, "CALM": -1, "CROSS": 3, "ANNOYED": 3})
Team = Enum("Team", {"BILLING": "billing", "SALES": 2})


def test_every_name_of_the_contract_is_exported():
    for name in dsh_judgment_contract.__all__:
        assert name in dsh_judgment.__all__
        assert getattr(dsh_judgment, name) is getattr(dsh_judgment_contract, name)


@pytest.mark.parametrize("member", Mood)
def test_an_int_enum_is_a_scale_in_order_of_value(member):
    mood = score("How upset?", Mood)
    assert mood["levels"] == ["CALM", "CROSS", "FURIOUS"]
    answer = FakeJudge({"mood": member}).ask("Well!", {"mood": mood}).answer(mood)
    assert likeliest_level(answer, Mood) is member
    assert mood["levels"][likeliest_level(answer)] == member.name


def test_another_scale_is_refused():
    with pytest.raises(JudgmentError, match="a list or an IntEnum"):
        score("Who?", Team)
    answer = FakeJudge().ask("Well!", {"q": score("How?", ["low", "high"])}).answers["q"]
    with pytest.raises(ValueError, match="not on the 3 levels of Mood"):
        likeliest_level(answer, Mood)


def test_a_result_becomes_a_plain_dict():
    questions = {"team": choice("Who?", Team), "mood": score("How upset?", Mood)}
    document = result_document(FakeJudge({"team": Team.SALES, "mood": 0}).ask("Hi", questions))
    assert json.loads(json.dumps(document)) == document
    assert document["answers"]["team"]["probabilities"] == {"billing": 0, "SALES": 1}
