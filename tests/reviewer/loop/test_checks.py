"""Checks, with a scorer and without one."""

import asyncio
import functools
import json
import sys
import threading
import time

import pytest
from click.testing import CliRunner

from dsh_reviewer import (
    CheckError,
    CheckSkipped,
    FunctionScorer,
    Reviewer,
    ReviewError,
    ToolResult,
    is_feedback,
    read_history,
)
from dsh_reviewer._cli.report import report
from tests.reviewer.scripted import Script, scoring, turn


def is_json(turn):
    return None if turn.reply.startswith("{") else f"Not JSON: {turn.reply}"


async def is_short(turn):
    await asyncio.sleep(0)
    return None if len(turn.reply) < 20 else "Too long."


def skips(turn):
    raise CheckSkipped


def test_checks_alone_need_no_settings_and_no_model(make):
    agent = Script("secret", "{}")
    outcome = make(checks=[is_json, is_short]).run(agent, "Give JSON.")
    assert (outcome.answer, outcome.decision, outcome.score) == ("{}", "pass", None)
    first = outcome.reviews[0]
    assert (first.decision, first.check, first.reason) == ("steer", "is_json", "Not JSON: secret")
    assert is_feedback(feedback := agent.calls[1][-1]["content"])
    assert '\n"Not JSON: secret"\n' in feedback
    assert "If you declined the request, keep your answer." in feedback
    assert outcome.usage.calls == 0


def test_the_history_names_the_check_and_the_report_counts_it(make, home, caplog):
    caplog.set_level("DEBUG")
    make(checks=[is_json]).run(Script("secret", "{}"), "Give JSON.")
    rows = [(row.decision, row.check, row.reason) for row in read_history()]
    assert rows[1] == ("steer", "is_json", "the check 'is_json' failed")
    assert rows[0][:2] == ("pass", None)
    assert "secret" not in "".join(path.read_text() for path in home.rglob("*.jsonl"))
    assert "secret" not in repr([vars(record) for record in caplog.records])
    total = json.loads(CliRunner().invoke(report, ["--json"]).output)["total"]
    assert (total["failedChecks"], total["firstPassRate"]) == ({"is_json": 1}, 0)
    assert (total["revised"], total["improved"], total["meanGain"]) == (1, 1, None)


def test_the_first_finding_spares_later_checks_and_the_scorer(make):
    seen, model = [], Script(90)
    reviewer = make(FunctionScorer(model), checks=[is_json, seen.append])
    assert reviewer.run(Script("Text", "{}"), "Hi").score == 90
    assert ([each.reply for each in seen], len(model.calls)) == (["{}"], 1)


def test_a_check_sees_the_whole_turn(make):
    seen = []
    whole = turn("<think>So.</think>" + "x" * 9000, tool_results=[ToolResult(name="t", output="y")])
    make(scoring(90), checks=[seen.append], max_input_chars=1000).review(whole)
    assert seen == [whole]


@pytest.mark.parametrize(
    ("drafts", "answer"),
    [
        (["{}", "Text", "More"], "{}"),
        (["Text", "{" * 30, "More"], "{" * 30),
        (["One", "Two", "Three"], "Three"),
    ],
)
def test_the_draft_that_got_furthest_is_delivered(make, drafts, answer):
    reviewer = make(scoring(1), checks=[is_json, is_short], max_challenges=2)
    outcome = reviewer.run(Script(*drafts), "Hi")
    assert (outcome.answer, outcome.decision, len(outcome.reviews)) == (answer, "capped", 3)


def test_a_skipped_check_is_no_pass_and_no_failure(make):
    assert make(checks=[skips]).review(turn()).decision == "skipped"
    assert make(checks=[skips, is_short]).review(turn()).decision == "pass"
    assert make(scoring(30), checks=[skips]).review(turn()).decision == "steer"


def test_a_safety_stop_is_not_checked(make):
    assert make(checks=[is_json]).review(turn("I", interrupted=True)).decision == "skipped"


def raises(error, turn):
    raise error


async def exits(turn):
    sys.exit(1)


@pytest.mark.parametrize(
    ("check", "error", "cause"),
    [
        (functools.partial(raises, OSError("sk-1")), "check-error", "'raises' raised OSError"),
        (functools.partial(raises, CheckError("no linter")), "check-error", "no linter"),
        (functools.partial(raises, CheckError("slow", timed_out=True)), "timeout", "slow"),
        (lambda turn: sys.exit(1), "check-error", "raised SystemExit"),
        (exits, "check-error", "raised SystemExit"),
        (functools.partial(raises, asyncio.CancelledError()), "check-error", "CancelledError"),
        (lambda turn: False, "check-error", "it returned bool; return None to pass"),
        (lambda turn: "", "check-error", "an empty text"),
    ],
)
def test_a_check_that_breaks_lets_the_answer_stand(make, caplog, check, error, cause):
    outcome = make(scoring(10), checks=[check]).run(Script("Answer"), "Hi")
    (review,) = outcome.reviews
    assert (outcome.answer, review.decision, review.error) == ("Answer", "unscored", error)
    assert cause in review.reason
    assert cause in caplog.text
    assert "sk-1" not in caplog.text
    with pytest.raises(ReviewError):
        make(checks=[check], on_error="raise").review(turn())


def test_a_flood_of_output_is_cut(make):
    review = make(checks=[lambda turn: "Start" + "\ud800x" * 10**6 + "End"]).review(turn())
    assert len(review.feedback.encode()) < 12_000
    assert review.reason.startswith("Start")
    assert review.reason.endswith("End")


@pytest.mark.parametrize("role", ["check", "scorer"])
def test_a_function_that_hangs_holds_a_bounded_number_of_threads(make, role):
    release, threads = threading.Event(), set()

    def hang(given):
        threads.add(threading.current_thread())
        release.wait(600)

    options = {"checks": [hang]} if role == "check" else {"scorer": FunctionScorer(hang)}
    try:
        reviewer = make(**options, timeout_ms=20)
        reviews = [reviewer.review(turn()) for _ in range(100)]
    finally:
        release.set()
    assert {review.error for review in reviews} == {"timeout"}
    assert "are still running" in reviews[-1].reason
    assert len(threads) < 50
    recovered = make(**options)
    while "still running" in recovered.review(turn()).reason:
        time.sleep(0.01)


def test_the_same_words_after_new_tool_calls_are_a_new_draft(make):
    reviewer, edit = make(checks=[is_json]), ToolResult(name="edit", output="ok")
    reviews = [reviewer.review(turn("Done.", tool_results=[edit] * n)) for n in (1, 2, 2)]
    assert [review.capped_by for review in reviews] == [None, None, "repeated"]


class Project:
    """An agent whose steps are a reply after an edit, and the tests of what it edits."""

    def __init__(self, *steps):
        self.steps, self.is_broken, self.asked = iter(steps), False, []

    def agent(self, messages):
        self.asked.append(list(messages))
        edit, reply = next(self.steps)
        if edit:
            self.is_broken, call_id = edit == "breaks", str(len(messages))
            call = {"id": call_id, "function": {"name": "edit"}}
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call_id, "content": "Edited."})
        return reply

    def tests(self, turn):
        return "A test fails." if self.is_broken else None


@pytest.mark.parametrize(
    ("steps", "answer", "decisions"),
    [
        ([(None, "")], "", "skipped"),
        ([("mends", "")], "", "skipped"),
        ([("breaks", ""), ("mends", "Done.")], "Done.", "steer pass"),
        ([("breaks", "Done."), (None, "")], "Done.", "steer skipped"),
        ([("breaks", "Done."), ("mends", "")], "Done.", "steer skipped"),
        ([("breaks", "Done."), ("breaks", ""), ("breaks", "")], "Done.", "steer steer capped"),
        ([("breaks", "Done."), ("breaks", ""), (None, "Stuck.")], "Stuck.", "steer steer capped"),
    ],
)
def test_an_edit_is_checked_even_if_the_reply_is_empty(make, steps, answer, decisions):
    project, model = Project(*steps), Script(90)
    reviewer = make(FunctionScorer(model), checks=[project.tests], max_challenges=2)
    outcome = reviewer.run(project.agent, "Speed it up.")
    assert (outcome.answer, [r.decision for r in outcome.reviews]) == (answer, decisions.split())
    assert len(model.calls) == (decisions == "steer pass")
    assert all(message.get("content") != "" for message in project.asked[-1])


def test_an_empty_reply_after_reading_runs_no_check(make):
    read = ToolResult(name="read", output="Text.", read_only=True)
    assert make(checks=[is_json]).review(turn("", tool_results=[read])).decision == "skipped"


def test_a_call_that_is_left_for_the_caller_is_not_checked(make):
    project = Project(("breaks", {"role": "assistant", "tool_calls": [{"id": "next"}]}))
    outcome = make(checks=[project.tests]).run(project.agent, "Speed it up.")
    assert (outcome.decision, outcome.messages[-1]["tool_calls"]) == ("skipped", [{"id": "next"}])


def test_nothing_is_recorded_as_delivered_when_the_review_raises(make):
    with pytest.raises(ReviewError):
        make(scoring(40, OSError()), on_error="raise").run(Script("One", "Two"), "Hi")
    last = next(read_history())
    assert (last.attempt, last.answer_attempt, last.answer_score) == (2, None, None)


def test_checks_run_in_the_background(make):
    reviewer = make(checks=[is_short, is_json], background=True)
    assert reviewer.review(turn()).decision == "queued"
    reviewer.close()
    assert [(row.decision, row.check) for row in read_history()] == [("capped", "is_json")]


@pytest.mark.parametrize("checks", [is_json, "pytest -q", ["pytest -q"]])
def test_what_is_no_list_of_checks_is_refused(checks):
    with pytest.raises(TypeError, match="checks must be a list of functions"):
        Reviewer(checks=checks)


@pytest.mark.parametrize("last", [is_json, functools.partial(raises, OSError())])
def test_checks_of_every_kind_run_in_order_and_the_right_one_is_named(make, last):
    ran = []

    def note(number, turn):
        ran.append(number)

    async def anote(number, turn):
        ran.append(number)

    kinds = [note, note, anote, lambda *given: anote(*given), note, note]
    checks = [functools.partial(kind, number) for number, kind in enumerate(kinds)]
    review = make(checks=[*checks[:5], skips, checks[5], last, checks[0]]).review(turn())
    assert (ran, review.check) == ([*range(6)], "is_json" if last is is_json else "raises")
