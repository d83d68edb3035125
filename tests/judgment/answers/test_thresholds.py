import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import pytest

from dsh_judgment import Ask, Form, JudgmentError, Thresholds, choice, noul, score
from dsh_judgment.testing import FakeJudge

QUESTIONS = {
    "urgent": noul("Urgent?", true="today"),
    "team": choice("Who?", {"billing": "money", "technical": None}),
    "mood": score("Mood?", ["calm", "cross"]),
}
VERSION_1 = {
    "version": 1,
    "model": "fake",
    "precision": 0.9,
    "questions": {
        "urgent": {"question": QUESTIONS["urgent"], "yes": 0.7, "no": 0.3},
        "team": {"question": QUESTIONS["team"], "top": 0.7},
        "mood": {"question": QUESTIONS["mood"]},
    },
}


@dataclass
class Ticket:
    urgent: Annotated[bool | None, Ask("Urgent?")]
    team: Annotated[Literal["billing", "sales"] | None, Ask("Who?")]


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "thresholds.json"
    path.write_text(json.dumps(VERSION_1))
    return path


def test_a_file_that_version_1_wrote_decides_as_it_did():
    thresholds = Thresholds.load(Path(__file__).with_name("released") / "thresholds.json")
    form = Form(Ticket, thresholds=thresholds)
    sure = FakeJudge({"urgent": 0.1, "team": {"billing": 0.9, "sales": 0.1}})
    unsure = FakeJudge({"urgent": 0.4, "team": {"billing": 0.6, "sales": 0.4}})
    assert form.ask(sure, "x") == Ticket(False, "billing")
    assert form.ask(unsure, "x") == Ticket(None, None)


@pytest.mark.parametrize(
    ("limits", "decided"),
    [
        ({}, "billing"),
        ({"ceilings": {"sales": 0.11, "billing": 0.1}, "floors": {"sales": None}}, "billing"),
        ({"ceilings": {"sales": 0.1}}, None),
        ({"floors": {"billing": 0.9}}, "billing"),
        ({"floors": {"billing": 0.91}}, None),
        ({"floors": {"billing": None}}, None),
    ],
)
def test_each_options_limits_are_saved_and_applied(path, limits, decided):
    team = {"question": Form(Ticket).questions["team"], "top": 0.6, **limits}
    document = VERSION_1 | {"version": 2, "questions": {"team": team}}
    path.write_text(json.dumps(document))
    Thresholds.load(path).save(path)
    assert json.loads(path.read_text()) == document
    judge = FakeJudge({"urgent": 0.1, "team": {"billing": 0.9, "sales": 0.1}})
    assert Form(Ticket, thresholds=Thresholds.load(path)).ask(judge, "x").team == decided


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_again_means_the_same(path, encoding):
    expected = Thresholds.load(path)
    path.write_text(json.dumps(VERSION_1, indent=2), encoding=encoding, newline="\r\n")
    assert Thresholds.load(path) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not valid JSON"),
        ("[]", "Expected `object`"),
        (json.dumps(VERSION_1 | {"version": 3, "more": 1}), "only versions 1 and 2"),
        (json.dumps(VERSION_1).replace("0.7", "70"), "<= 1"),
        (json.dumps(VERSION_1).replace('"top"', '"tpo"'), "unknown field `tpo`"),
        (json.dumps(VERSION_1).replace('"choice"', '"pick"'), "question 'team'"),
    ],
)
def test_a_damaged_file_is_named_with_its_fault(path, text, cause):
    path.write_text(text)
    with pytest.raises(JudgmentError, match=r"thresholds\.json cannot be read") as caught:
        Thresholds.load(path)
    assert cause in str(caught.value)
    assert caught.value.code == "not-configured"


def test_a_missing_file_says_how_to_make_one(tmp_path):
    with pytest.raises(JudgmentError, match=r"No such file.*calibrate --save"):
        Thresholds.load(tmp_path / "none.json")


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"urgent": noul("Pressing?", true="today")}, "'urgent' has changed.*its prompt"),
        ({"urgent": noul("Urgent?")}, "its criteria"),
        ({"team": noul("Who?")}, "it was a choice and is a noul"),
        ({"team": choice("Who?", ["billing", "sales"])}, r"gained \['sales'\] and lost \['tech"),
        ({"team": choice("Who?", {"technical": None, "billing": "money"})}, "another order"),
        ({"mood": score("Mood?", ["calm", "cross", "furious"])}, "its levels"),
        ({"pressing": QUESTIONS["urgent"]}, r"for the questions \['urgent'.*not \['pressing'\]"),
    ],
)
def test_another_question_is_an_error_that_says_what_changed(path, changed, words):
    with pytest.raises(JudgmentError, match=words):
        Thresholds.load(path).check_questions(changed)


def test_fewer_or_further_questions_are_no_change(path):
    thresholds = Thresholds.load(path)
    assert thresholds.check_questions({"team": QUESTIONS["team"]}) is None
    assert thresholds.check_questions(QUESTIONS | {"spam": noul("Spam?")}) is None


def test_another_model_is_an_error_that_carries_the_bill(path):
    result = FakeJudge(model="newer").ask("x", QUESTIONS)
    with pytest.raises(JudgmentError, match="for the model 'fake', not 'newer'") as caught:
        Thresholds.load(path).check_model(result)
    assert caught.value.usage == result.usage
