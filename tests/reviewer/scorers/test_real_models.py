"""The whole loop against real models. They are tiny: this tests the plumbing, not the grading."""

import runpy

import pytest

from dsh_reviewer import ChatScorer, read_history
from tests.llama import llama_chat_url  # noqa: F401
from tests.manual import ROOT
from tests.reviewer.scripted import Script, turn

pytestmark = pytest.mark.timeout(900)

QUESTION = "What is the capital of France?"


@pytest.fixture
def base_url(llama_chat_url):  # noqa: F811
    return llama_chat_url


@pytest.mark.model
def test_the_local_judge_sends_back_a_reply_that_ignores_the_question():
    example = ROOT / "examples/reviewer_local_judge.py"
    outcome = runpy.run_path(str(example), run_name="__main__")["outcome"]
    assert [review.decision for review in outcome.reviews] == ["steer", "pass"]
    assert outcome.answer == "The capital of France is Paris."
    assert outcome.usage.calls == 2


@pytest.mark.llama
def test_the_loop_against_llama_cpp(make, base_url):
    # Left alone, so small a model praises anything in a few stray characters. The grammar holds
    # it to words and to a failing score, so that every step of the loop is taken.
    fields = {
        "reason": {"type": "string", "pattern": "^[A-Za-z][A-Za-z ]{5,30}$"},
        "score": {"type": "integer", "minimum": 1, "maximum": 79},
    }
    schema = {"properties": fields, "required": [*fields], "additionalProperties": False}
    grammar = {"type": "json_schema", "json_schema": {"schema": {"type": "object", **schema}}}
    scorer = ChatScorer(base_url=base_url, model="m", extra_body={"response_format": grammar})
    outcome = make(scorer, max_challenges=1, timeout_ms=400_000).run(
        Script("Bananas.", "Paris."), QUESTION
    )
    assert [review.decision for review in outcome.reviews] == ["steer", "capped"]
    assert (outcome.answer, outcome.usage.complete) == ("Paris.", True)
    assert outcome.usage.input_tokens > 600
    assert len(list(read_history())) == 2


@pytest.mark.llama
def test_llama_cpp_accepts_the_verdicts_schema(make, base_url):
    scorer = ChatScorer(
        base_url=base_url, model="m", structured=True, extra_body={"max_tokens": 60}
    )
    review = make(scorer, timeout_ms=400_000).review(turn())
    assert review.error in (None, "invalid-verdict")
    assert "no JSON object" not in review.reason


@pytest.mark.llama
@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
def test_a_real_servers_cut_off_is_noticed_and_gives_no_score(make, base_url, protocol):
    scorer = ChatScorer(
        base_url=base_url, model="m", protocol=protocol, extra_body={"max_tokens": 1}
    )
    review = make(scorer, timeout_ms=400_000).review(turn())
    assert (review.error, review.usage.calls) == ("invalid-verdict", 2)
    assert "cut off" in review.reason
    assert review.usage.input_tokens > 600
