"""One choice among any number of options."""

import asyncio
import math
import random
from enum import Enum

import pytest

from dsh_judgment import Client, JudgmentError, achoose, choose, image, read_ledger
from dsh_judgment.testing import Abstains, AsyncFakeJudge, Fails, FakeJudge, FakeServer
from tests.judgment.pictures import png

PROMPT = "Which step helps most?"


def options_of(count):
    return [f"step {number}" for number in range(count)]


def judging(merits, noul_of=lambda merit: 1 / (1 + math.exp(4 - merit))):
    """A step for a model whose logits are `merits`, and which rounds each probability alone."""

    def answer(question):
        if question["kind"] == "noul":
            chance = noul_of(merits[question["prompt"]["proposed answer"]])
            return chance if isinstance(chance, Abstains) else round(chance, 2)
        weights = {option: math.exp(merits[option]) for option in question["options"]}
        total = sum(weights.values())
        return {option: round(weight / total, 2) for option, weight in weights.items()}

    return lambda ask: {name: answer(question) for name, question in ask.questions.items()}


def one_stands_out(count, best):
    return dict.fromkeys(options_of(count), 0) | {best: 6}


def shapes(asks):
    """For each request, the size of each choice, or the number of nouls."""
    listed = ([len(q.get("options", ())) for q in ask.questions.values()] for ask in asks)
    return [sizes if all(sizes) else f"{len(sizes)} nouls" for sizes in listed]


def test_one_request_where_one_will_do(caller):
    Step = Enum("Step", {f"S{number}": number for number in range(255)})
    judge = caller.fake({"choice": Step.S254})
    chosen = caller.choose(judge, "A page.", PROMPT, Step)
    assert chosen.answer.option_id is Step.S254
    assert len(chosen.answer.probabilities) == 255
    assert len(judge.asks) == 1


def test_the_right_one_of_400_is_found_at_two_decimals_wherever_it_stands():
    def blurred(merit):
        """An option is judged less well alone than beside its rivals."""
        return 1 / (1 + math.exp(4 - merit + rng.gauss(0, 1)))

    found, merits, options, rng = 0, {}, options_of(400), random.Random()
    server = FakeServer(judging(merits, blurred))
    with server, Client(server.config(argmaxTolerance=0.01)) as judge:
        for seed in range(200):
            rng.seed(seed)
            merits.update({option: rng.gauss(0, 2) for option in options})
            right = options[seed * 399 // 199]
            merits[right] = max(merits.values()) + 1
            found += choose(judge, "A page.", PROMPT, options).answer.option_id == right
    assert found >= 198
    assert len(server.asks) <= 4 * 200


def test_a_rejected_distribution_leads_to_a_shortlist_and_is_paid_for(caller):
    with FakeServer(judging(one_stands_out(200, "step 199"))) as server:
        judge = caller.Cached(caller.Retrying(caller.Client(server.config() | {"ledger": {}})))
        chosen = caller.choose(judge, "A page.", PROMPT, options_of(200))
    assert chosen.answer.option_id == "step 199"
    assert shapes(server.asks)[:3] == [[200], "200 nouls", [16]]
    entries = list(read_ledger())
    assert entries[0].error_code == "invalid-response"
    assert chosen.usage.input_tokens == sum(entry.input_tokens for entry in entries)


def test_a_connections_limits_are_kept_to(caller):
    with FakeServer(judging(one_stands_out(100, "step 77"))) as server:
        judge = caller.Client(server.config(maxOptions=4, maxQuestions=64))
        chosen = caller.choose(judge, "A page.", PROMPT, options_of(100), concurrency=1)
    assert chosen.answer.option_id == "step 77"
    assert shapes(server.asks) == ["64 nouls", "36 nouls", [4]]


def test_a_servers_own_limit_is_found(caller):
    model = judging(one_stands_out(40, "step 39"))
    judge = caller.fake(
        lambda ask: Fails("too-large") if shapes([ask])[0] in ([40], [16]) else model(ask)
    )
    assert caller.choose(judge, "A page.", PROMPT, options_of(40)).answer.option_id == "step 39"
    assert shapes(judge.asks) == [[40], "40 nouls", [16], [8]]


@pytest.mark.parametrize("chance", [0, 0.5, 1])
@pytest.mark.parametrize("best", ["step 0", "step 399", "step 99"])
def test_options_that_the_nouls_cannot_tell_apart_all_compete(chance, best):
    judge = FakeJudge(judging(one_stands_out(400, best), lambda merit: chance))
    assert choose(judge, "A page.", PROMPT, options_of(400)).answer.option_id == best


@pytest.mark.parametrize("seed", range(20))
def test_the_callers_order_changes_nothing_past_a_limit(seed):
    rng = random.Random(seed)
    options = options_of(rng.randint(5, 60))
    merits = {option: rng.choice([0, 0, 3, 5]) for option in options}
    limit = rng.randint(2, 4)
    way_out = options[: rng.randrange(limit)]
    server = FakeServer(judging(merits))
    with server, Client(server.config(maxOptions=limit)) as judge:
        first, second = (
            choose(judge, "A page.", PROMPT, order, always_offer=way_out).answer
            for order in (options, rng.sample(options, len(options)))
        )
    assert first == second
    assert merits[first.option_id] == max(merits.values())
    assert first.probabilities.keys() >= set(way_out)


def test_a_way_out_is_always_offered():
    merits = dict.fromkeys(options_of(300), 0) | {"step 1": 2, "none": 9}
    judge = FakeJudge(judging(merits))
    chosen = choose(judge, "A page.", PROMPT, list(merits), always_offer=["none"])
    assert chosen.answer.option_id == "none"
    assert shapes(judge.asks) == ["300 nouls", [16]]


def test_an_option_whose_noul_is_refused_goes_on():
    merits = one_stands_out(300, "step 5") | {"step 6": 3}
    judge = FakeJudge(judging(merits, lambda merit: Abstains() if merit == 6 else merit / 4))
    assert choose(judge, "A page.", PROMPT, list(merits)).answer.option_id == "step 5"


@pytest.mark.parametrize("count", [3, 300])
def test_an_abstention_is_the_answer(caller, count):
    judge = caller.fake(lambda ask: dict.fromkeys(ask.questions, Abstains()))
    assert caller.choose(judge, "A page.", PROMPT, options_of(count)).answer.reason == "refusal"


def test_a_judge_whose_sums_never_hold_is_not_repaired(caller):
    def low_sums(ask):
        return {
            name: {next(iter(q["options"])): 0.9} if "options" in q else number / 100
            for number, (name, q) in enumerate(ask.questions.items())
        }

    judge = caller.fake(low_sums)
    with pytest.raises(JudgmentError, match="distribution-normalized") as raised:
        caller.choose(judge, "A page.", PROMPT, options_of(40))
    assert shapes(judge.asks) == [[40], "40 nouls", [16], [8], [4], [2]]
    assert raised.value.usage.input_tokens > 40 * 20


def test_another_failure_is_raised_without_a_shortlist(caller):
    judge = caller.fake(Fails("unauthorized"))
    with pytest.raises(JudgmentError) as raised:
        caller.choose(judge, "A page.", PROMPT, options_of(40))
    assert raised.value.code == "unauthorized"
    assert "40 nouls" not in shapes(judge.asks)


def test_is_current_notices_any_change(caller):
    page, actions = {"url": "/cart", "shot": image(png())}, {"pay": "Pay now", "back": None}
    chosen = caller.choose(caller.fake(), page, PROMPT, actions)
    assert chosen.is_current(dict(page), dict(reversed(actions.items())))
    for changed in ({"pay": "Pay 9 euros", "back": None}, ["pay", "back"], ["pay"], {}):
        assert not chosen.is_current(page, changed)
    assert not chosen.is_current(page | {"shot": image(png(seed=1))}, actions)
    page["url"] = "/paid"
    assert not chosen.is_current(page, actions)
    assert "cart" not in repr(chosen)


@pytest.mark.parametrize(
    ("options", "keywords", "cause"),
    [
        ([], {}, "two options or more, not 0"),
        (["only"], {}, "two options or more, not 1"),
        ("ab", {}, "an Enum, a list or a mapping"),
        ([*options_of(300), "step 0"], {}, "listed twice"),
        ([*options_of(509), 7], {}, "must be text or Enum members"),
        ([*options_of(300), Enum("Step", {"FIRST": "step 0"}).FIRST], {}, "distinct"),
        (dict.fromkeys(options_of(300)) | {"last": 1.5}, {}, "description must be text"),
        (["a", "b"], {"always_offer": ["c"]}, "a list of options"),
        (["a", "b"], {"always_offer": "a"}, "a list of options"),
        (options_of(300), {"always_offer": options_of(255)}, "always_offer fills"),
    ],
)
def test_bad_input_is_refused_unsent(caller, options, keywords, cause):
    judge = caller.fake()
    with pytest.raises(JudgmentError, match=cause):
        caller.choose(judge, "A page.", PROMPT, options, **keywords)
    assert not judge.asks


def test_an_option_too_large_for_any_request_is_named():
    options = dict.fromkeys(options_of(5)) | {"essay": "long " * 5000}
    judge = FakeJudge(
        lambda ask: Fails("too-large") if "long" in str(ask) else dict.fromkeys(ask.questions, 1)
    )
    with pytest.raises(JudgmentError, match="option 'essay' does not fit"):
        choose(judge, "A page.", PROMPT, options)


def test_the_wrong_kind_of_judge_is_named():
    with pytest.raises(TypeError, match="use achoose"):
        choose(AsyncFakeJudge(), "A page.", PROMPT, ["a", "b"])
    with pytest.raises(TypeError, match="use choose"):
        asyncio.run(achoose(FakeJudge(), "A page.", PROMPT, ["a", "b"]))
