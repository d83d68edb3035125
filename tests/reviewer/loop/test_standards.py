"""A threshold and a rubric for one run or one turn, and the evidence that a scorer sees."""

import pytest

from dsh_reviewer import FunctionScorer, Reviewer, ToolResult, read_history, reviewed_with
from tests.reviewer.scripted import Script, scoring, turn


def test_a_run_has_its_own_threshold_and_rubric(make):
    model = Script(85)
    reviewer = make(FunctionScorer(model), rubric="Is polite.", max_challenges=0)
    outcome = reviewer.run(Script("Fast."), "Light?", threshold=90, rubric=["Cites a source."])
    assert (outcome.decision, next(read_history()).threshold) == ("capped", 90)
    assert "Cites a source." in model.shown
    assert "Is polite." in model.shown
    assert reviewer.run(Script("Fast."), "Light?").decision == "pass"
    assert "Cites a source." not in model.shown
    assert reviewer.review(turn(threshold=86)).decision == "capped"


def test_blocks_nest_and_reach_a_background_review():
    model = Script(85)
    reviewer = Reviewer(FunctionScorer(model), background=True)
    with reviewer, reviewed_with(threshold=90, rubric="Is short."), reviewed_with(rubric=["Fun."]):
        reviewer.review(turn())
    assert (next(read_history()).decision, model.shown.count("<criterion>")) == ("capped", 2)


@pytest.mark.parametrize("threshold", [0, 101, 0.9, "90", True])
def test_a_bad_threshold_is_refused_before_the_agent_is_called(make, threshold):
    agent = Script("Fast.")
    with pytest.raises(ValueError, match="threshold must be a whole number from 1 to 100"):
        make(scoring(90)).run(agent, "Light?", threshold=threshold)
    assert not agent.calls


def test_a_misspelt_option_of_a_run_is_refused(make):
    with pytest.raises(TypeError, match=r"treshold.*threshold"):
        make(scoring(90)).run(Script("Fast."), "Light?", treshold=90)


def evidence(reads, failed):
    model, read = Script(90), ToolResult(name="read", output="x" * 5000)
    output = "1 failed" if failed else f"{'.' * 3000}1 failed{'.' * 3000}"
    tests = ToolResult(name="pytest", output=output + "." * 3000, failed=failed)
    reviewer = Reviewer(FunctionScorer(model), tool_evidence=True)
    return reviewer.review(turn(tool_results=[tests, *[read] * reads])), model.shown


def test_tool_results_use_the_spare_room():
    review, shown = evidence(7, failed=False)
    assert "1 failed" in shown
    assert not review.shortened


def test_a_failed_result_is_kept_before_newer_ones():
    review, shown = evidence(100, failed=True)
    assert "1 failed" in shown
    assert review.shortened
    assert len(shown) < 122_000
