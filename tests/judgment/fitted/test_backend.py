"""Asking the `fitted` preset."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dsh_judgment import Client, Escalating, JudgmentError, choice, image, noul, score
from dsh_judgment._backends.fitted.familiarity import Familiarity
from dsh_judgment.testing import FakeJudge
from tests.judgment.pictures import png

from .tiny import FURIOUS_ABOUT_BILLING, QUESTIONS, STRANGE, TEAM, tickets


def test_a_call_is_free_and_in_the_ledger(connect, saved, ledger_rows):
    judge = connect({"connections": {"mine": {"preset": "fitted", "model": str(saved)}}})
    result = judge.ask(FURIOUS_ABOUT_BILLING, QUESTIONS)
    assert result.answer(TEAM).option_id == "billing"
    assert (result.usage.input_tokens, result.usage.cost_usd) == (8, 0)
    assert result.model.startswith("fitted-")
    assert (ledger_rows()[-1]["outcome"], ledger_rows()[-1]["model"]) == ("ok", result.model)
    assert judge.health().ok


def test_an_unfamiliar_state_gets_no_answer(judge):
    assert {answer.kind for answer in judge.ask(STRANGE, QUESTIONS).answers.values()} == {"abstain"}


def test_one_window_among_strange_ones_must_be_clearly_familiar():
    known = Familiarity(np.eye(2), window_floor=0.5, state_floor=0.5, lone_floor=0.7).known
    assert known(np.array([0.6])).tolist() == [True]
    assert known(np.array([0.1, 0.1, 0.6])) is None
    assert known(np.array([0.1, 0.1, 0.8])).tolist() == [False, False, True]


def test_the_end_of_a_long_state_is_read(judge):
    state = f"{STRANGE}\n" * 300 + tickets(1)[0]["body"]
    assert judge.ask(state, QUESTIONS).answer(TEAM).option_id == tickets(1)[0]["team"]


def test_a_long_state_is_undecided_where_its_sentences_disagree(judge):
    rows = [row for row in tickets(60) if row["team"] == "billing"]
    calm, angry = ([row["body"] for row in rows if row["angry"] == side] for side in (False, True))
    assert judge.ask("\n".join(calm[:12]), QUESTIONS).answers["angry"].probability < 0.1
    for mixed in ([*calm[:12], angry[0]], [calm[0], *angry[:3]], [calm[0], angry[0]]):
        team, anger, _ = judge.ask("\n".join(mixed), QUESTIONS).answers.values()
        assert (team.option_id, anger.kind) == ("billing", "abstain")


def test_long_unlabelled_rows_do_not_make_long_states_decidable(learn):
    rows = tickets(60)
    calm, angry = ([row["body"] for row in rows if row["angry"] == side] for side in (False, True))
    learn(rows + [{"body": "\n".join(row["body"] for row in tickets(6, n))} for n in range(70)])
    with Client.preset("fitted", model="model") as judge:
        result = judge.ask("\n".join([*calm[:5], angry[0]]), QUESTIONS)
    assert result.answers["angry"].kind == "abstain"


def test_a_row_of_empty_cells_gets_no_answer(learn):
    learn([row | {"about": ""} for row in tickets(12)], columns=["about", "body"])
    with Client.preset("fitted", model="model") as judge:
        for empty in ("", " ", None, []):
            result = judge.ask({"about": "", "body": empty}, QUESTIONS)
            assert (result.answer(TEAM).kind, result.usage.input_tokens) == ("abstain", 2)


def test_an_answer_does_not_depend_on_other_states_or_questions(judge):
    states = [row["body"] for row in tickets(30, seed=2)]
    with ThreadPoolExecutor(8) as pool:
        together = [result.answer(TEAM) for result in pool.map(judge.ask, states, [QUESTIONS] * 30)]
    assert together == [judge.ask(state, {"team": TEAM}).answer(TEAM) for state in states]


def test_only_the_fitted_column_is_judged(judge):
    def answers(state):
        return judge.ask(state, QUESTIONS).answers

    body = FURIOUS_ABOUT_BILLING
    for state in ({"body": body}, {"text": body}, {"id": 7, "Body": body, "note": "parcel thanks"}):
        assert answers(state) == answers(body)
    assert {each.kind for each in answers({"body": "", "note": body}).values()} == {"abstain"}
    with pytest.raises(JudgmentError, match="has no key 'body'"):
        answers({"id": 7, "text": body})


def test_a_judge_of_several_columns_needs_those_that_every_row_had(learn):
    rows = [row | {"about": "my order"} for row in tickets(20)]
    learn([rows[0] | {"note": "hello again"}, *rows[1:]], columns=())
    state = {"body": FURIOUS_ABOUT_BILLING, "about": "my order"}
    with Client.preset("fitted", model="model") as judge:
        reordered = {"id": 7, **dict(reversed(state.items()))}
        assert judge.ask(reordered, QUESTIONS).answers == judge.ask(state, QUESTIONS).answers
        for lacking in (FURIOUS_ABOUT_BILLING, {"body": FURIOUS_ABOUT_BILLING}):
            with pytest.raises(JudgmentError, match="has no key 'about'"):
                judge.ask(lacking, QUESTIONS)
        assert judge.health().ok


@pytest.mark.parametrize(
    ("questions", "cause"),
    [
        ({"team": choice("Who?", ["billing", "shipping", "legal"])}, "prompt is different"),
        ({"team": choice(TEAM["prompt"], ["billing", "shipping"])}, r"lost \['legal'\]"),
        ({"team": choice(TEAM["prompt"], [*TEAM["options"], "sales"])}, r"gained \['sales'\]"),
        (
            {"team": choice(TEAM["prompt"], {**TEAM["options"], "legal": "Law"})},
            "other descriptions",
        ),
        ({"team": noul(TEAM["prompt"])}, "it was a choice"),
        ({"angry": noul("They are angry", true="Shouting")}, "criteria are different"),
        ({"mood": score("Mood?", ["FURIOUS", "ANNOYED", "CALM"])}, "levels are different"),
        ({"renamed": noul("They are angry ")}, "prompt is different"),
    ],
)
def test_a_changed_question_is_refused_and_never_escalated(judge, questions, cause):
    for asked in (judge, Escalating(judge, FakeJudge(), at_least=0.9)):
        with pytest.raises(JudgmentError, match=cause) as caught:
            asked.ask("hello", questions)
        assert caught.value.code == "not-configured"


def test_a_question_that_was_never_fitted_is_an_invalid_request(judge):
    with pytest.raises(JudgmentError, match="'other' was not fitted") as caught:
        judge.ask("hello", {"other": noul("It rains")})
    assert caught.value.code == "invalid-request"


def test_a_question_edited_in_place_is_refused(judge):
    questions = {"team": dict(TEAM)}
    judge.ask("hello", questions)
    questions["team"]["prompt"] = "Who?"
    with pytest.raises(JudgmentError, match="prompt is different"):
        judge.ask("hello", questions)


def test_a_question_may_be_renamed_and_its_options_reordered(judge):
    same = choice(TEAM["prompt"], ["legal", "shipping", "billing"])
    renamed = judge.ask(FURIOUS_ABOUT_BILLING, {"who": same}).answer(same)
    assert renamed == judge.ask(FURIOUS_ABOUT_BILLING, QUESTIONS).answer(TEAM)


@pytest.mark.parametrize(
    ("state", "cause"),
    [(["hello", image(png())], "image"), ("x" * 1_000_001, "1,000,000")],
    ids=len,
)
def test_a_state_that_it_cannot_read_is_refused(judge, state, cause):
    with pytest.raises(JudgmentError, match=cause):
        judge.ask(state, QUESTIONS)


def test_a_long_state_keeps_to_the_timeout(judge):
    state = "\n".join(f"order {number}" for number in range(5000))
    with pytest.raises(JudgmentError) as caught:
        judge.ask(state, QUESTIONS, timeout_ms=1)
    assert caught.value.code == "timeout"
    assert judge.ask(FURIOUS_ABOUT_BILLING, QUESTIONS).answer(TEAM).option_id == "billing"


def test_more_long_states_than_cores_all_get_their_turn(judge):
    state = "\n".join(row["body"] for row in tickets(200))
    with ThreadPoolExecutor(6) as pool:
        answers = [result.answers for result in pool.map(judge.ask, [state] * 6, [QUESTIONS] * 6)]
    assert answers == [judge.ask(state, QUESTIONS).answers] * 6


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_judging_needs_no_fitting_library_and_survives_a_fork(saved):
    program = """
import os, sys
sys.modules.update(sklearn=None, scipy=None, threadpoolctl=None, torch=None)
from dsh_judgment import Client, noul
judge = Client.preset("fitted", model=sys.argv[1])
def ask():
    return judge.ask(sys.argv[2], {"angry": noul("They are angry")}).answers["angry"].probability
before = ask()
if not os.fork():
    sys.exit(ask() != before)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    command = [sys.executable, "-c", program, saved, FURIOUS_ABOUT_BILLING]
    assert subprocess.run(command, timeout=120, check=False).returncode == 0
