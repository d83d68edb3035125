"""One question about each of many items."""

import asyncio
import json
from dataclasses import dataclass
from enum import Enum

import pandas
import pytest

from dsh_judgment import (
    Client,
    JudgmentError,
    aask_each,
    ask_each,
    ask_many,
    attributed,
    choice,
    image,
    noul,
    read_ledger,
    score,
)
from dsh_judgment.testing import Abstains, AsyncFakeJudge, Fails, FakeJudge, FakeServer, Slow
from tests.judgment.pictures import png

EVEN = noul("Is the item even?")


def items_in(ask):
    prompts = {name: question["prompt"] for name, question in ask.questions.items()}
    return {n: (json.loads(p) if isinstance(p, str) else p)["item"] for n, p in prompts.items()}


def parity(ask):
    return {name: float(item % 2 == 0) for name, item in items_in(ask).items()}


def sizes(asks):
    return sorted((len(ask.questions) for ask in asks), reverse=True)


def assert_parity(each, count):
    assert list(each.answers) == list(range(count))
    assert [a.probability for a in each.answers.values()] == [n % 2 == 0 for n in range(count)]


def test_each_item_has_a_question_of_its_own(caller):
    @dataclass
    class Passage:
        text: str

    judge = caller.fake({"item_0": [0, 1], "item_1": Abstains(), "item_2": [1, 0]})
    items = {"a": Passage('Say "yes".'), 7: "Plain.", ("any", "key"): None}
    each = caller.ask_each(judge, {"query": "Q"}, items, score("Useful?", ["no", "yes"]))
    assert list(each.answers) == list(items)
    assert (each.answers["a"].value, each.answers[7].kind) == (1, "abstain")
    [ask] = judge.asks
    assert ask.state == {"query": "Q"}
    assert ask.questions["item_0"] == score(
        {"question": "Useful?", "item": {"text": 'Say "yes".'}}, ["no", "yes"]
    )


def test_a_choice_gives_back_the_callers_options(caller):
    Fate = Enum("Fate", {"KEEP": "keep", "DROP": "drop"})
    judge = caller.fake({"item_0": Fate.DROP})
    each = caller.ask_each(judge, "The goal.", iter(["Old."]), choice("Keep the item?", Fate))
    assert each.answers[0].option_id is Fate.DROP


@pytest.mark.parametrize(
    ("preset", "count", "expected"),
    [("openai", 1000, [400, 400, 200]), ("ollama", 130, [64, 64, 2]), ("typesafe", 400, [400])],
)
def test_requests_are_filled_to_the_limit_through_every_wrapper(caller, preset, count, expected):
    with FakeServer(parity) as server:
        url = server.url("openai-decisions" if preset == "openai" else "system-one")
        connection = {"preset": preset, "baseUrl": url, "credentialRef": "", "expectModel": "*"}
        config = {"connections": {"main": connection}, "purposes": {"p": {"connection": "main"}}}
        judge = caller.Cached(caller.Retrying(caller.Client(config)))
        with attributed({"tenant": "acme"}):
            each = caller.ask_each(judge, "Numbers.", range(count), EVEN, purpose="p")
        again = caller.ask_each(judge, "Numbers.", range(count), EVEN, purpose="p")
    assert_parity(each, count)
    assert sizes(server.asks) == expected
    entries = list(read_ledger())
    assert each.usage.input_tokens == sum(entry.input_tokens for entry in entries)
    assert all(entry.attribution == {"tenant": "acme"} for entry in entries)
    assert (again.answers, again.usage.input_tokens) == (each.answers, None)


def test_a_cheap_judges_limit_sends_nothing_to_the_paid_one(caller):
    with FakeServer(parity) as cheap, FakeServer(parity) as paid:
        first, second = caller.Client(cheap.config(maxQuestions=10)), caller.Client(paid.config())
        judge = caller.Coalescing(caller.Escalating(first, second, at_least=0.9))
        assert_parity(caller.ask_each(judge, "Numbers.", range(35), EVEN), 35)
    assert (sum(sizes(cheap.asks)), paid.asks) == (35, [])


def test_a_request_that_is_too_large_is_divided(caller):
    judge = caller.fake(lambda ask: Fails("too-large") if len(ask.questions) > 30 else parity(ask))
    assert_parity(caller.ask_each(judge, "Numbers.", range(1000), EVEN), 1000)
    answered = [size for size in sizes(judge.asks) if size <= 30]
    assert sum(answered) == 1000
    assert len(judge.asks) - len(answered) <= 6


def test_limits_behind_a_third_partys_wrapper_are_found_by_dividing():
    class Forwarding:
        def __init__(self, judge):
            self.ask = judge.ask

    with FakeServer(parity) as server, Client(server.config(maxQuestions=64)) as judge:
        assert_parity(ask_each(Forwarding(judge), "Numbers.", range(200), EVEN), 200)
    assert max(sizes(server.asks)) <= 64


def test_a_rejected_request_that_was_billed_is_counted(serve):
    def cut_long_requests(exchange):
        names = exchange.json["questions"]
        usage = {"input_tokens": 100, "output_tokens": 0, "truncated": len(names) > 2}
        answers = {name: {"type": "noul", "noul": 1} for name in names}
        exchange.reply({"model": "m", "answers": answers, "usage": usage})

    url = serve(cut_long_requests).url
    config = {"connections": {"c": {"protocol": "system-one", "baseUrl": url, "model": "m"}}}
    with Client(config) as judge:
        assert ask_each(judge, "Letters.", list("abcd"), EVEN).usage.input_tokens == 300


def test_an_item_too_large_for_any_request_is_named(caller):
    def play(ask):
        return (
            Fails("too-large")
            if len(str(ask.questions)) > 20_000
            else dict.fromkeys(ask.questions, 1)
        )

    judge = caller.fake(play)
    items = {f"note {n}": "short" for n in range(100)} | {"the log": "long " * 5000}
    with pytest.raises(JudgmentError, match="item 'the log' does not fit") as raised:
        caller.ask_each(judge, "A goal.", items, EVEN)
    assert raised.value.code == "too-large"
    assert len(judge.asks) <= 3


def test_a_state_that_never_fits_costs_few_requests(caller):
    judge = caller.fake(Fails("too-large"))
    with pytest.raises(JudgmentError, match="even alone with the state"):
        caller.ask_each(judge, "Too long.", range(400), EVEN)
    assert len(judge.asks) <= 11


def test_a_passing_fault_is_retried(caller):
    judge = caller.fake(Fails("rate-limited", retry_after_ms=1), parity)
    assert_parity(caller.ask_each(judge, "Numbers.", range(3), EVEN), 3)


def test_a_bad_reply_names_its_item_and_ends_the_sending(caller):
    def play(ask):
        return {name: 7 if item == 12 else 1 for name, item in items_in(ask).items()}

    with FakeServer(play) as server:
        judge = caller.Client(server.config(maxQuestions=10) | {"ledger": {}})
        items = {f"n{number}": number for number in range(1000)}
        with pytest.raises(JudgmentError, match=r"item 'n12': .*probability-range") as raised:
            caller.ask_each(judge, "Numbers.", items, EVEN, concurrency=2)
    assert len(server.asks) < 50
    assert raised.value.usage.input_tokens == sum(entry.input_tokens for entry in read_ledger())


def rounding_badly(spoiled):
    def play(ask):
        items = items_in(ask).items()
        return {name: [0.5, 0.47] if item in spoiled else [0.25, 0.75] for name, item in items}

    return play


@pytest.mark.parametrize(
    ("count", "spoiled"), [(1, {0}), (300, {0, 1, 150, 299}), (2000, set(range(7, 2000, 90)))]
)
def test_an_item_that_rounding_spoils_costs_no_other_its_answer(caller, count, spoiled):
    items = {f"n{number}": number for number in range(count)}
    with FakeServer(rounding_badly(spoiled)) as server:
        judge = caller.Client(server.config() | {"ledger": {}})
        each = caller.ask_each(judge, "Numbers.", items, score("Large?", ["no", "yes"]))
    assert list(each.answers) == list(items)
    assert {items[key] for key in each.rejected} == spoiled
    for key, answer in each.answers.items():
        if key in each.rejected:
            assert answer.reason == "no-answer"
            assert f"item '{key}': " in str(each.rejected[key])
        else:
            assert answer.value == 0.75
    assert sum(sizes(server.asks)) <= 5 * count
    assert each.usage.input_tokens == sum(entry.input_tokens for entry in read_ledger())


def test_halves_that_are_merged_again_do_not_fail_each_other(caller):
    judge = caller.Coalescing(caller.fake(rounding_badly({3, 50})), window_ms=100)
    each = caller.ask_each(judge, "Numbers.", range(60), score("Large?", ["no", "yes"]))
    assert set(each.rejected) == {3, 50}


def test_a_server_whose_sums_never_hold_is_given_up_on(caller):
    judge = caller.fake(rounding_badly(range(300)))
    with pytest.raises(JudgmentError, match=r"sum to 0\.97.*offer fewer levels"):
        caller.ask_each(judge, "Numbers.", range(300), score("Large?", ["no", "yes"]))
    assert len(judge.asks) < 64


@pytest.mark.parametrize("code", ["unauthorized", "unavailable"])
def test_a_fault_of_the_server_is_raised(caller, code):
    with pytest.raises(JudgmentError) as raised:
        caller.ask_each(caller.fake(Fails(code)), "Numbers.", range(900), EVEN, attempts=1)
    assert raised.value.code == code


@pytest.mark.parametrize(
    ("items", "question", "cause"),
    [
        ([], EVEN, "no items"),
        ({}, EVEN, "no items"),
        ("one text", EVEN, "a list or a mapping, not a str"),
        ({1, 2}, EVEN, "not a set"),
        (pandas.Series(["a", "b"], index=[1, 0]), EVEN, "not a Series"),
        (pandas.DataFrame({"text": ["a"]}), EVEN, "not a DataFrame"),
        (None, EVEN, "a list or a mapping"),
        ([1, float("nan")], EVEN, "item 1: .*NaN"),
        ({"photo": image(png())}, EVEN, "item 'photo': .*use ask_many"),
        ([1], {"even": EVEN}, "a question is a mapping whose 'kind'"),
        ([1], choice("Which?", ["only"]), "2 to 255 options"),
    ],
)
def test_bad_input_is_refused_unsent(caller, items, question, cause):
    judge = caller.fake()
    with pytest.raises(JudgmentError, match=cause):
        caller.ask_each(judge, "A state.", items, question)
    assert not judge.asks


def test_wrong_arguments_are_named():
    with pytest.raises(TypeError, match="use aask_each"):
        ask_each(AsyncFakeJudge(), "A state.", [1], EVEN)
    with pytest.raises(TypeError, match="use ask_each"):
        asyncio.run(aask_each(FakeJudge(), "A state.", [1], EVEN))
    with pytest.raises(TypeError, match="'timeout'"):
        ask_each(FakeJudge(), "A state.", [1], EVEN, timeout=3)
    with pytest.raises(ValueError, match="attempts"):
        ask_each(FakeJudge(), "A state.", [1], EVEN, attempts=0)


def test_cancelling_leaves_no_task_behind():
    async def cancel():
        asked = asyncio.Event()
        judge = AsyncFakeJudge(lambda ask: asked.set() or Slow(parity, delay_ms=9000))
        task = asyncio.create_task(aask_each(judge, "Numbers.", range(900), EVEN))
        await asked.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return asyncio.all_tasks() - {asyncio.current_task()}

    assert not asyncio.run(cancel())


def test_300_items_take_one_request_and_a_tenth_of_the_tokens(serve):
    requests = []

    def like_openai(exchange):
        """Four bytes a token, and the 154 tokens that OpenAI was seen to add for a question."""
        asked = exchange.json
        requests.append(asked)
        text = asked["input"] + "".join(each["instructions"] for each in asked["questions"])
        usage = {"input_tokens": len(text) // 4 + 154 * len(asked["questions"]), "output_tokens": 0}
        answers = [
            {"type": "predicate", "name": each["name"], "probability": 0.5}
            for each in asked["questions"]
        ]
        exchange.reply({"model": "gpt-6-luna", "answers": answers, "usage": usage})

    context = "The agent is moving a shop to a new database. " * 223
    items = [f"Step {number} copied a table and checked its rows." for number in range(300)]
    question = noul("Does the agent still need the item?")
    with Client.preset("openai", base_url=serve(like_openai).url, credential_ref="") as judge:
        packed = ask_each(judge, {"context": context}, items, question).usage.input_tokens
        assert len(requests) == 1
        states = ({"context": context, "item": item} for item in items)
        alone = sum(each.usage.input_tokens for each in ask_many(judge, states, {"q": question}))
    assert alone >= 10 * packed
