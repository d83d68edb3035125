from types import SimpleNamespace

import httpx2
import openai
import pytest

import dsh_policy
from dsh_judgment_contract import JudgmentError
from tests.policy.dialects import ANSWER, BODIES, PROMPT, QUESTION, REFUSAL, stream
from tests.policy.rig import Model, Rig, quick

ASKED = {"request": [{"role": "user", "text": QUESTION}], "reply": REFUSAL}


class Judge(list):
    """Keeps the states that it is asked about. Like an empty cache, it is falsy at first."""

    def __init__(self, *probabilities):
        self.probabilities = probabilities

    def ask(self, state, questions, **_):
        self.append(state)
        if not self.probabilities:
            raise JudgmentError("the judge is down")
        answers = [
            SimpleNamespace(kind="noul" if value else "abstain", probability=value)
            for value in self.probabilities
        ]
        return SimpleNamespace(answers=dict(zip(questions, answers, strict=True)))


class AsyncJudge(Judge):
    async def ask(self, state, questions, **_):
        return super().ask(state, questions)


@pytest.mark.parametrize(
    ("probabilities", "outcome", "attempts"),
    [
        ((0.8, 0.8), "exhausted", 3),
        ((0.79, 1), "upheld", 1),
        ((1, 0.79), "upheld", 1),
        ((1, None), "upheld", 1),
        ((), "unjudged", 1),
    ],
)
def test_a_retry_needs_both_claims(rig, dialect, probabilities, outcome, attempts):
    judge = (AsyncJudge if rig.is_async else Judge)(*probabilities)
    seen = rig.post(stream(dialect, REFUSAL), dialect=dialect, judge=judge)
    assert (seen.decision.outcome, len(seen.requests)) == (outcome, attempts)
    assert seen.chunks == stream(dialect, REFUSAL)
    assert judge == [ASKED]


def test_answers_and_safety_stops_cost_no_judgment(rig):
    judge = Judge(1, 1)
    rig.post(stream("chat", ANSWER), judge=judge)
    rig.post(stream("chat", REFUSAL, end="content_filter"), judge=judge)
    assert judge == []


def test_the_judge_sees_what_was_said_and_no_tool_result(rig):
    judge = Judge(1, 1)
    result = {"type": "tool_result", "content": "a private file"}
    turns = [*PROMPT, {"role": "user", "content": [result, {"type": "text", "text": "Go on"}]}]
    body = {"system": "Be brief", "messages": turns}
    rig.post(stream("messages", REFUSAL), dialect="messages", body=body, judge=judge)
    assert [turn["text"] for turn in judge[0]["request"]] == ["Be brief", QUESTION, "Go on"]


def test_a_guard_over_strings_must_be_told_the_request(rig, caplog):
    assert rig.guard([REFUSAL], [ANSWER], judge=Judge(1, 1), request=QUESTION).chunks == [ANSWER]
    assert rig.guard([REFUSAL], [ANSWER], judge=Judge(1, 1)).chunks == [REFUSAL]
    assert "request=" in caplog.text


def test_a_guard_finds_the_request_in_an_sdks_stream(serve):
    judge, server = Judge(1, 1), serve(Model(stream("chat", REFUSAL), stream("chat", ANSWER)))
    with openai.OpenAI(base_url=server.url, api_key="k") as client:

        def start():
            return client.chat.completions.create(**BODIES["chat"], stream=True)

        list(dsh_policy.guard(start, judge=judge, settings=quick()))
    assert (judge, len(server.requests)) == ([ASKED], 2)


def test_an_async_judge_needs_an_async_stream():
    with pytest.raises(TypeError, match="async judge"):
        Rig(httpx2, False).guard([REFUSAL], judge=AsyncJudge())
    with pytest.raises(TypeError, match="async judge"):
        dsh_policy.transport(httpx2.Client(), judge=AsyncJudge())
