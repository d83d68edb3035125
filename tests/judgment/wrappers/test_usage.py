"""A result or an error accounts for every request that was made for it."""

import logging

import pytest

from dsh_judgment import JudgmentError, noul
from dsh_judgment.testing import Breaks, Fails, RawReply
from tests.judgment.wrapping import kit_fixture  # noqa: F401

QUESTIONS = {"q": noul("Is it?")}
USAGE = {"input_tokens": 10, "output_tokens": 1, "cost": 0.25}


def priced(probability):
    answers = {"q": {"type": "noul", "noul": probability}}
    return RawReply({"model": "fake", "answers": answers, "usage": USAGE})


BILLED_OUTAGE = RawReply({"error": {"code": 503, "message": "overloaded"}, "usage": USAGE})


@pytest.mark.parametrize(
    ("failure", "tokens", "cost"),
    [
        (RawReply({}, status=429), 10, 0.25),
        (RawReply({}, status=503), 10, 0.25),
        (BILLED_OUTAGE, 30, 0.75),
        (Fails("timeout"), None, None),
        (RawReply({}, status=500), None, None),
        (Breaks("disconnect"), None, None),
    ],
)
def test_retrying_covers_every_attempt(kit, failure, tokens, cost):
    judge = kit.use(kit.Retrying(kit.fake(failure, failure, priced(0.5)), backoff_ms=1))
    usage = judge.ask("x", QUESTIONS).usage
    assert (usage.input_tokens, usage.cost_usd, usage.complete) == (tokens, cost, bool(tokens))


def test_the_last_error_carries_the_attempts_before_it(kit):
    fake = kit.fake(BILLED_OUTAGE, BILLED_OUTAGE, RawReply({}, status=401))
    with pytest.raises(JudgmentError, match="401") as caught:
        kit.use(kit.Retrying(fake, backoff_ms=1)).ask("x", QUESTIONS)
    assert caught.value.usage.cost_usd == 0.5


def test_a_first_judge_that_timed_out_leaves_the_cost_unknown(kit):
    judge = kit.Escalating(kit.fake(Fails("timeout")), kit.fake(priced(0.5)), at_least=0.9)
    assert kit.use(judge).ask("x", QUESTIONS).usage.cost_usd is None


def test_a_retry_of_the_second_judge_does_not_pay_the_first_again(kit):
    first, second = kit.fake(priced(0.5)), kit.fake(RawReply({}, status=503), priced(0.5))
    judge = kit.use(kit.Retrying(kit.Escalating(first, second, at_least=0.9), backoff_ms=1))
    assert judge.ask("x", QUESTIONS).usage.cost_usd == 0.5
    assert (len(first.asks), len(second.asks)) == (1, 2)
    judge.ask("x", QUESTIONS)
    assert len(first.asks) == 2


def test_a_merged_request_that_timed_out_before_it_was_refused_is_accounted_for(kit):
    fake = kit.fake(Fails("timeout"), Fails("too-large"), priced(0.5))
    judge = kit.Coalescing(kit.Retrying(fake, backoff_ms=1), window_ms=60_000, max_questions=2)
    results = kit.together(judge, [("x", {"q": noul("One?")}), ("x", {"q": noul("Two?")})])
    assert {result.usage.cost_usd for result in results} == {None, 0.25}


def test_an_ask_that_the_first_judge_can_never_take_is_logged_once(kit, caplog):
    def refuse(_):
        error = JudgmentError("question 'q' was never fitted")
        error.code, error.phase = "invalid-request", "validate-request"
        raise error

    judge = kit.use(kit.Escalating(kit.fake(refuse), kit.fake(priced(0.5)), at_least=0.9))
    assert [judge.ask(state, QUESTIONS).usage.cost_usd for state in "abc"] == [0.25] * 3
    (warning,) = [record for record in caplog.records if record.levelno == logging.WARNING]
    assert "never fitted" in warning.getMessage()
