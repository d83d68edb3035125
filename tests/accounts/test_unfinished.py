"""What was paid for is on record even if its turn never ends, and what was free is not billed."""

import asyncio

import pytest

from dsh_judgment import Cached, Client, Escalating
from dsh_reviewer import AsyncReviewer, Completion, FunctionScorer, JudgeScorer, Reviewer
from tests.reviewer.scripted import scoring, turn, verdict

from .reports import groups, report, spent
from .vendor import prompt

ACME = {"customer": "acme"}


def replying(*replies):
    """A model that gives these replies, and raises those that are exceptions."""
    queue = iter(replies)

    def model(_messages):
        if isinstance(reply := next(queue), BaseException):
            raise reply
        return reply

    return model


def acme():
    return groups("reviewer", "attribution.customer")["acme"]


@pytest.mark.anyio
async def test_a_review_cancelled_in_its_second_call_keeps_the_first_ones_tokens():
    answers, heard = [Completion("No verdict.", 900, 20, 0.01)], []

    async def model(_messages):
        if answers:
            return answers.pop()
        task.cancel()
        return await asyncio.Event().wait()

    reviewer = AsyncReviewer(FunctionScorer(model), on_review=heard.append, on_error="raise")
    task = asyncio.create_task(reviewer.run(lambda _: "A draft.", "Hi", attribution=ACME))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (acme()["unscored"], heard) == ({"cancelled": 1}, [])
    assert spent(acme()["reviews"], "count") == [1, 900, 20, None]


@pytest.mark.parametrize(
    ("error", "ending"),
    [(KeyboardInterrupt, ({"cancelled": 1}, 0)), (OSError, ({}, 1))],
)
def test_a_turn_that_ends_in_its_revision_is_counted(error, ending):
    reviewer = Reviewer(scoring(40), on_error="raise")
    with pytest.raises(error):
        reviewer.run(replying("A draft.", error()), "Hi", attribution=ACME)
    figures = acme()
    assert (figures["unscored"], figures["failedRevisions"]) == ending
    assert (figures["turns"], figures["meanGain"]) == (1, None)
    assert (figures["rewrites"]["count"], figures["rewrites"]["withUnknownCost"]) == (1, 1)


def test_a_first_draft_that_fails_is_no_turn():
    with pytest.raises(OSError, match="down"):
        Reviewer(scoring(40)).run(replying(OSError("down")), "Hi")
    assert report("reviewer")["total"]["turns"] == 0


def test_a_host_can_ask_again_after_a_cancelled_review():
    model = replying(verdict(60), KeyboardInterrupt(), verdict(30))
    reviewer = Reviewer(FunctionScorer(model), max_challenges=1)
    reviewer.review(turn("First"))
    with pytest.raises(KeyboardInterrupt):
        reviewer.review(turn("Second"))
    review = reviewer.review(turn("Second"))
    assert (review.attempt, review.answer) == (2, "First")


@pytest.mark.parametrize(
    "wrapped", [Cached, lambda judge: Cached(Escalating(judge, judge, at_least=0.95))]
)
def test_a_judges_reviews_cost_what_its_ledger_says(vendor, wrapped):
    with Client() as judge:
        reviewer = Reviewer(JudgeScorer(wrapped(judge), also_ask=[]))
        for _ in range(3):
            reviewer.run(lambda _: "Draft 0", prompt("acme", 1, [90]), attribution=ACME)
    reviews = acme()["reviews"]
    assert (acme()["turns"], reviews["count"], reviews["withUnknownCost"]) == (3, 1, 0)
    assert spent(reviews, "count")[1:] == pytest.approx(vendor.billed("acme", "ask")[1:])
