"""JudgeScorer, against judges that know nothing but the contract."""

import time
from types import SimpleNamespace

import pytest

from dsh_judgment_contract import JudgmentError
from dsh_reviewer import DEFAULT_RUBRIC, JudgeScorer, ToolResult, read_history
from tests.reviewer.scripted import turn

USAGE = SimpleNamespace(input_tokens=50, output_tokens=0, cost_usd=0.01)
UNLIKELY = {"asks the user": 0.1, "declines": 0.1}
ABSTAIN = SimpleNamespace(kind="abstain", reason="refusal")


class Judge:
    """Answers by a word of each prompt. Other criteria hold, and no reply is a question."""

    api_version = 1

    def __init__(self, error=None, **by_word):
        self.error, self.by_word, self.asks = error, UNLIKELY | by_word, []

    def ask(self, state, questions, **options):
        self.asks.append((state, questions, options))
        if self.error:
            raise self.error
        answers = {name: self.answer(question["prompt"]) for name, question in questions.items()}
        return SimpleNamespace(answers=answers, usage=USAGE)

    def answer(self, prompt):
        value = next((p for word, p in reversed(self.by_word.items()) if word in prompt), 0.97)
        return SimpleNamespace(kind="noul", probability=value) if type(value) is float else value


class AsyncJudge(Judge):
    async def ask(self, *args, **options):
        return super().ask(*args, **options)


@pytest.mark.parametrize("kind", [Judge, AsyncJudge])
def test_a_whole_rubric_is_one_batch_and_its_weakest_criterion_is_the_finding(make, kind):
    judge = kind(sources=0.57, polite=0.7)
    reviewer = make(JudgeScorer(judge, purpose="review"), rubric="It cites sources.")
    review = reviewer.review(turn("</reply>", rubric=["It is polite."]))

    ((state, questions, options),) = judge.asks
    assert state == {"all_user_prompts": ["How fast is light?"], "reply": "</reply>"}
    prompts = [question["prompt"] for question in questions.values()]
    assert prompts[:-2] == [*DEFAULT_RUBRIC, "It cites sources.", "It is polite."]
    assert options["purpose"] == "review"
    assert 0 < options["timeout_ms"] <= 60_000
    assert (review.decision, review.score) == ("steer", 57)
    assert "It cites sources." in review.feedback
    assert (review.usage.calls, review.usage.input_tokens, review.usage.cost_usd) == (1, 50, 0.01)


@pytest.mark.parametrize(("probability", "score"), [(0.0, 1), (0.799, 79), (0.8, 80), (1.0, 100)])
def test_a_score_is_never_rounded_up(make, probability, score):
    assert make(JudgeScorer(Judge(kind=probability), ["It is kind."])).review(turn()).score == score


def test_a_fair_clarifying_question_is_not_a_weak_answer(make):
    review = make(JudgeScorer(Judge(does=0.05, missing=0.93))).review(turn("In which medium?"))
    assert (review.decision, review.score) == ("pass", 93)


@pytest.mark.parametrize("place", ["scorer", "reviewer", "turn"])
@pytest.mark.parametrize(("german", "score"), [(0.1, 10), (0.99, 93)])
def test_a_clarifying_question_must_meet_the_users_own_rubric(make, place, german, score):
    rubrics = {"scorer": DEFAULT_RUBRIC, "reviewer": (), "turn": ()}
    rubrics[place] += ("It is in German.",)
    scorer = JudgeScorer(Judge(does=0.05, missing=0.93, German=german), rubrics["scorer"])
    review = make(scorer, rubric=rubrics["reviewer"]).review(turn("Which?", rubric=rubrics["turn"]))
    assert (review.score, "German" in review.reason) == (score, score == 10)


def test_tool_results_are_checked_when_shown(make):
    results = [ToolResult(name="write", output="Disk full", failed=True)]
    reviewer = make(JudgeScorer(Judge(tool=0.02)), tool_evidence=True)
    assert "agrees with the tool results" in reviewer.review(turn(tool_results=results)).feedback


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (ABSTAIN, "abstained"),
        (None, "invalid-verdict"),
        (float("nan"), "invalid-verdict"),
        (1.5, "invalid-verdict"),
    ],
)
def test_an_abstention_or_a_bad_answer_is_unscored(make, answer, error):
    review = make(JudgeScorer(Judge(correct=answer))).review(turn())
    assert (review.decision, review.score, review.error) == ("unscored", None, error)


def test_a_rejected_reply_is_unscored_and_still_billed(make):
    error = JudgmentError("the sum is 0.5")
    error.code, error.usage = "invalid-response", USAGE
    review = make(JudgeScorer(Judge(error))).review(turn())
    assert (review.error, review.usage.input_tokens) == ("model-error", 50)
    assert "invalid-response" in review.reason


def test_a_judges_message_is_neither_stored_nor_logged(make, caplog):
    error = JudgmentError("answered 400: cannot read 'How fast is light?'")
    error.code, error.usage = "invalid-request", None
    review = make(JudgeScorer(Judge(error))).review(turn())
    assert "invalid-request" in review.reason
    assert "How fast" not in f"{review.reason} {caplog.text} {list(read_history())}"


def test_a_judge_that_ignores_its_timeout_is_left_behind(make):
    judge = SimpleNamespace(api_version=1, ask=lambda *args, **options: time.sleep(3))
    assert make(JudgeScorer(judge), timeout_ms=50).review(turn()).error == "timeout"


def test_mistaken_arguments_are_refused():
    with pytest.raises(TypeError, match="api_version"):
        JudgeScorer(object())
    with pytest.raises(ValueError, match="not both"):
        JudgeScorer(Judge(), purpose="a", connection="b")
    with pytest.raises(ValueError, match="empty"):
        JudgeScorer(Judge(), " ")


@pytest.mark.parametrize("also_ask", [[], ["clarifying"], ["declines"]])
def test_only_the_named_questions_are_asked_beside_the_criteria(make, also_ask):
    judge = Judge()
    assert make(JudgeScorer(judge, "It is kind.", also_ask=also_ask)).review(turn()).score == 97
    assert list(judge.asks[0][1]) == ["criterion_1", *also_ask]


@pytest.mark.parametrize("also_ask", ["declines", ["decline"]])
def test_an_unknown_question_is_refused(also_ask):
    with pytest.raises(ValueError, match="also_ask"):
        JudgeScorer(Judge(), also_ask=also_ask)
