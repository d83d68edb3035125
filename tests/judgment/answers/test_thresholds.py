import json

import pytest

from dsh_judgment import JudgmentError, Thresholds, choice, noul, score
from dsh_judgment._tools.learning.calibration.assured import assured_thresholds
from dsh_judgment._tools.learning.calibration.thresholds import Ranking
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


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "thresholds.json"
    path.write_text(json.dumps(VERSION_1))
    return path


def test_assured_cuts_are_saved_at_version_1(tmp_path):
    marks = [(0.95, True)] * 200 + [(0.66, False)] * 100
    noes = [(0.05, True)] * 200 + [(0.34, False)] * 100
    advice = {
        "urgent": [Ranking("yes", marks, 300).advise(0.9), Ranking("no", noes, 300).advise(0.9)],
        "team": [Ranking("top", marks, 300).advise(wanted) for wanted in (0.9, 0.5)],
        "mood": [Ranking("top", marks[:3], 3).advise(0.9)],
    }
    thresholds = assured_thresholds("fake", 0.9, QUESTIONS, advice)
    thresholds.save(tmp_path / "saved.json")
    assert json.loads((tmp_path / "saved.json").read_text()) == VERSION_1
    assert Thresholds.load(tmp_path / "saved.json") == thresholds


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
        (json.dumps(VERSION_1 | {"version": 2, "more": 1}), "only version 1"),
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
