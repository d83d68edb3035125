"""The promises of one judge hold through any stack of wrappers, for one ask and for many."""

import asyncio
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from functools import partial

import pytest

from dsh_judgment import Cached, Coalescing, JudgmentError, aask_many, ask_many, noul
from dsh_judgment._bulk import connection
from dsh_judgment.testing import Fails, FakeJudge, RawReply, Slow
from tests.judgment.samples import settings
from tests.judgment.wrapping import kit_fixture  # noqa: F401

QUESTIONS = {"q": noul("Is it?")}
USAGE = {"input_tokens": 10, "output_tokens": 1, "cost": 1.0}
ROWS = 400
CONCURRENCY = 16


def answer(probability, model="fake"):
    return {"model": model, "answers": {"q": {"type": "noul", "noul": probability}}, "usage": USAGE}


# Each fault, with what the server charges for it.
FAULTS = {
    "dead key": (RawReply({}, status=401), 0),
    "no credit": (RawReply({}, status=402), 0),
    "outage": (RawReply({}, status=503), 0),
    "firewall": (RawReply("Blocked", status=403), 0),
    "timeout": (Fails("timeout"), 1),
    "invalid": (RawReply(answer(7)), 1),
    "busy": (RawReply({}, status=429), 0),
    "overloaded": (RawReply({"error": {"code": 503, "message": "later"}, "usage": USAGE}), 1),
}
LASTING = ["dead key", "no credit", "outage", "firewall", "timeout", "invalid"]
PASSING = ["outage", "timeout", "busy", "overloaded"]


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(connection, "FIRST_PAUSE_S", 0.001)


class Server:
    """Keeps its own bill. It is unsure of the rows that `is_sure` turns down."""

    def __init__(self, is_sure=lambda _: True):
        self.is_sure, self.lock = is_sure, threading.Lock()
        self.bad_rows, self.once = {}, {}
        self.dies_after, self.cause_of_death = float("inf"), None
        self.bill, self.wasted, self.answered = 0, 0, Counter()

    def __call__(self, ask):
        with self.lock:
            fault = self.bad_rows.get(ask.state) or self.once.pop(ask.state, None)
            if self.answered.total() >= self.dies_after:
                fault, self.wasted = self.cause_of_death, self.wasted + 1
            if fault:
                self.bill += FAULTS[fault][1]
                return FAULTS[fault][0]
            self.bill += 1
            self.answered[ask.state] += 1
            return RawReply(answer(0.99 if self.is_sure(ask.state) else 0.5))


def stack(kit, dice, paid, servers):
    """Up to four wrappers around the paid server. Each `Escalating` adds a cheaper server."""
    judge = kit.fake(paid)
    for wrapper in dice.choices(["Retrying", "Cached", "Coalescing", "Escalating"], k=4):
        if dice.random() < 0.25:
            continue
        if wrapper == "Escalating":
            servers.append(Server(lambda state: state.isdigit() and int(state) % 2))
            cheap = kit.fake(servers[-1])
            judge = kit.Escalating(dice.choice([cheap, kit.Cached(cheap)]), judge, at_least=0.9)
        else:
            options = {"Retrying": {"backoff_ms": 1}, "Coalescing": {"window_ms": 0.01}}
            judge = getattr(kit, wrapper)(judge, **options.get(wrapper, {}))
    return judge


def one_by_one(kit, judge, states):
    async def ask_all():
        asks = (judge.ask(state, QUESTIONS) for state in states)
        return [(await asyncio.gather(ask, return_exceptions=True))[0] for ask in asks]

    def ask(state):
        try:
            return judge.ask(state, QUESTIONS)
        except JudgmentError as error:
            return error

    return asyncio.run(ask_all()) if kit.is_async else list(map(ask, states))


def in_bulk(kit, judge, states, **options):
    """The outcomes, and the error that stopped the run, if any."""
    outcomes = []

    async def as_tasks():
        async for outcome in aask_many(judge, states, QUESTIONS, **options):
            outcomes.append(outcome)

    try:
        if kit.is_async:
            asyncio.run(as_tasks())
        else:
            for outcome in ask_many(judge, states, QUESTIONS, **options):
                outcomes.append(outcome)
    except JudgmentError as error:
        return outcomes, error
    return outcomes, None


@pytest.mark.parametrize("seed", range(24))
def test_any_stack_keeps_every_promise(kit, seed):
    dice, paid = random.Random(seed), Server()
    judge = stack(kit, dice, paid, servers := [paid])
    states = [str(number) for number in range(ROWS)]
    reach_the_paid_server = states[::2]
    # One by one, which also warms any cache, for some rows that meet no fault.
    warm = dice.sample(states, 40)
    kinds = dice.sample(list(FAULTS), 3)
    paid.once = {state: dice.choice(kinds) for state in warm[:10] if dice.random() < 0.5}
    outcomes = one_by_one(kit, judge, warm)
    assert all(times == 1 for server in servers for times in server.answered.values())

    for server in servers:
        server.answered.clear()
    cold = [state for state in reach_the_paid_server if state not in warm]
    lasting, passing = sorted({*kinds} & {*LASTING}), sorted({*kinds} & {*PASSING})
    paid.bad_rows = {state: dice.choice(lasting) for state in dice.sample(cold, 6)}
    paid.once = {state: dice.choice(passing) for state in dice.sample(cold, 6 * bool(passing))}
    if seed % 2:
        paid.dies_after, paid.cause_of_death = dice.randrange(60), dice.choice(lasting)
    many, stopped_by = in_bulk(kit, judge, states, concurrency=CONCURRENCY)

    if paid.cause_of_death:
        assert stopped_by is not None
        assert paid.wasted <= 50 + CONCURRENCY
    else:
        assert stopped_by is None
        pairs = zip(states, many, strict=True)
        assert {state for state, each in pairs if isinstance(each, JudgmentError)} == {
            *paid.bad_rows
        }
    assert all(times == 1 for server in servers for times in server.answered.values())
    outcomes += [*many, *filter(None, [stopped_by])]
    known = sum(each.usage.cost_usd or 0 for each in outcomes if each.usage)
    bill = sum(server.bill for server in servers)
    if "timeout" in kinds and known != bill:
        live = [each for each in outcomes if getattr(each, "source", "live") == "live"]
        assert known < bill
        assert any(each.usage.cost_usd is None for each in live)
    else:
        assert known == bill


@pytest.mark.parametrize("wrapper", ["Escalating", "Cached"])
@pytest.mark.parametrize(
    ("status", "code"), [(401, "unauthorized"), (402, "payment-required"), (503, "unavailable")]
)
def test_answers_from_elsewhere_do_not_hide_a_dead_server(kit, serve, wrapper, status, code):
    server = serve(lambda exchange: exchange.reply(answer(0.9, "jev-1.13.0")))
    client, states = kit.Client(settings(server.url)), [str(number) for number in range(400)]
    if wrapper == "Cached":
        judge = kit.Cached(client)
        in_bulk(kit, judge, states[::2])
    else:
        cheap = kit.fake(Server(lambda state: state.isdigit() and int(state) % 4))
        judge = kit.Escalating(cheap, client, at_least=0.9)
    server.handler, before = lambda exchange: exchange.reply({}, status), len(server.requests)
    _, stopped_by = in_bulk(kit, judge, states, concurrency=CONCURRENCY)
    kit.use(judge)
    assert stopped_by.code == code
    assert len(server.requests) - before <= 50


def test_the_second_judge_starts_as_slowly_as_it_does_alone(kit):
    def slow(ask):
        began.append(time.monotonic())
        return Slow({"q": 0.99}, delay_ms=300)

    began = []
    judge = kit.Escalating(kit.fake({"q": 0.5}), kit.fake(slow), at_least=0.9)
    outcomes, _ = in_bulk(kit, judge, [str(number) for number in range(50)], timeout_ms=400)
    assert (
        [each.answers["q"].probability for each in outcomes] == [0.99] * len(began) == [0.99] * 50
    )
    assert began[8] - began[0] >= 0.29


def test_a_run_goes_on_with_the_second_judge_while_the_first_is_down(kit):
    first, second = kit.fake(Fails("unavailable")), kit.fake(Server())
    judge = kit.Escalating(first, second, at_least=0.9)
    outcomes, stopped_by = in_bulk(kit, judge, [str(number) for number in range(200)])
    assert (stopped_by, {each.usage.cost_usd for each in outcomes}) == (None, {1.0})
    assert len(first.asks) <= 50


@pytest.mark.parametrize("code", ["unauthorized", "payment-required"])
def test_a_first_judges_dead_key_stops_the_run_and_is_not_paid_over(kit, code):
    first, second = kit.fake(Fails(code)), kit.fake(Server())
    judge = kit.Escalating(first, second, at_least=0.9)
    outcomes, stopped_by = in_bulk(kit, judge, [str(number) for number in range(200)])
    assert (outcomes, stopped_by.code, second.asks) == ([], code, [])


class Own:
    """A caller's own wrapper."""

    def __init__(self, ask):
        self.ask = ask


def test_a_callers_own_wrapper_hides_no_connection(kit):
    paid = Server()
    paid.dies_after, paid.cause_of_death = 10, "dead key"
    cheap = kit.fake(Server(lambda state: state.isdigit() and int(state) % 4))
    judge = Own(kit.Escalating(cheap, kit.fake(paid), at_least=0.9).ask)
    _, stopped_by = in_bulk(kit, judge, [str(number) for number in range(2000)], concurrency=16)
    assert (stopped_by.code, paid.wasted <= 50) == ("unauthorized", True)


def test_a_callers_own_wrapper_does_not_multiply_the_attempts(kit):
    paid = kit.fake(lambda ask: Fails("timeout") if ask.state == "bad" else {"q": 0.9})
    outcomes, _ = in_bulk(kit, Own(kit.Cached(paid).ask), ["good", "bad"], attempts=4)
    assert outcomes[1].code == "timeout"
    assert [ask.state for ask in paid.asks].count("bad") == 4


def test_a_callers_own_wrapper_hides_no_dead_key_that_few_rows_meet(kit):
    cheap = kit.fake(Server(lambda state: state != "3"))
    judge = Own(kit.Escalating(cheap, kit.fake(Fails("unauthorized")), at_least=0.9).ask)
    _, stopped_by = in_bulk(kit, judge, [str(number) for number in range(100)])
    assert stopped_by.code == "unauthorized"


@pytest.mark.anyio
@pytest.mark.parametrize(("code", "rows"), [("unauthorized", 5), ("unavailable", 100)])
async def test_an_async_wrapper_may_call_a_sync_judge_in_a_thread(code, rows):
    judge = Own(partial(asyncio.to_thread, Cached(FakeJudge(Fails(code))).ask))
    with pytest.raises(JudgmentError, match=code):
        _ = [each async for each in aask_many(judge, map(str, range(rows)), QUESTIONS)]


def test_work_that_a_wrapper_leaves_for_later_outlives_the_run():
    inner, later = Cached(FakeJudge({"q": 0.9})), []

    def ask(*args, **options):
        later.append(copy_context())
        return inner.ask(*args, **options)

    list(ask_many(Own(ask), ["a"], QUESTIONS))
    assert later[0].run(inner.ask, "b", QUESTIONS).answers["q"].probability == 0.9


def test_answers_from_elsewhere_do_not_hide_that_every_paid_reply_is_rejected(kit):
    paid = kit.fake(lambda ask: FAULTS["invalid"][0] if ask.state.isdigit() else {"q": 0.9})
    cheap = kit.fake(Server(lambda state: state.isdigit() and int(state) % 2))
    judge = kit.Escalating(cheap, paid, at_least=0.9)
    _, stopped_by = in_bulk(kit, judge, [str(number) for number in range(800)], concurrency=16)
    assert "200 replies in a row were paid for and rejected" in str(stopped_by)
    assert len(paid.asks) <= 280


@pytest.mark.parametrize("wrap", [Cached, partial(Coalescing, window_ms=500)])
def test_a_run_that_stops_does_not_fail_a_caller_who_shares_its_request(wrap):
    def script(ask):
        if ask.state == "shared" and not refused.is_set():
            refused.set()
            return Fails("rate-limited", retry_after_ms=60_000)
        return Slow({"q": 0.9}, delay_ms=200)

    def ask_too():
        sent.wait(30)
        time.sleep(0.1)
        return judge.ask("shared", QUESTIONS)

    def states():
        yield from ["first", "shared"]
        sent.set()

    sent, refused, judge = threading.Event(), threading.Event(), wrap(FakeJudge(script))
    with ThreadPoolExecutor() as pool:
        other = pool.submit(ask_too)
        with closing(ask_many(judge, states(), QUESTIONS)) as outcomes:
            next(outcomes)
            refused.wait(30)
            time.sleep(0.3)  # For the other caller to join.
        assert other.result(30).answers["q"].probability == 0.9
