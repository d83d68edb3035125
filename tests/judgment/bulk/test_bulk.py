import asyncio
import contextvars
import itertools
import random
import selectors
import threading
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from dsh_judgment import JudgmentError, aask_many, ask_many, noul
from dsh_judgment._bulk import connection
from dsh_judgment._bulk.pace import Pace
from dsh_judgment.testing import AsyncFakeJudge, Fails, FakeJudge, RawReply, Slow
from tests.judgment.wrapping import kit_fixture  # noqa: F401

QUESTIONS = {"q": noul("Is it?")}


def echo(ask):
    return {"q": int(ask.state) / 10_000}


def echo_or_probe(ask):
    return echo if ask.state.isdigit() else {"q": 0.0}


def numbers(outcomes):
    return [
        o.code if isinstance(o, JudgmentError) else round(o.answers["q"].probability * 10_000)
        for o in outcomes
    ]


@pytest.fixture
def collect(kit):
    """Appends a run's outcomes to a list, so that they outlive its failure."""

    def collect(judge, states, into=None, most=None, **options):
        into = [] if into is None else into

        async def as_tasks():
            outcomes = aask_many(judge, states, QUESTIONS, **options)
            async for outcome in outcomes:
                into.append(outcome)
                if len(into) == most:
                    await outcomes.aclose()

        if kit.is_async:
            asyncio.run(as_tasks())
        else:
            for outcome in itertools.islice(ask_many(judge, states, QUESTIONS, **options), most):
                into.append(outcome)
        return into

    return collect


@pytest.fixture
def brisk(monkeypatch):
    monkeypatch.setattr(connection, "FIRST_PAUSE_S", 0.001)


def texts(count):
    return map(str, range(count))


def test_outcomes_come_in_order_however_they_finish(kit, collect):
    fake = kit.fake(lambda ask: Slow(echo, delay_ms=int(ask.state) * 7 % 23))
    assert numbers(collect(fake, texts(300))) == list(range(300))
    assert collect(fake, []) == []


def test_a_source_may_reuse_one_object_for_every_row(kit, collect):
    def states():
        row = {"ticket": {}}
        for number in range(40):
            row["ticket"]["id"] = float("nan") if number == 3 else number
            yield row

    fake = kit.fake(lambda ask: {"q": ask.state["ticket"]["id"] / 10_000})
    assert numbers(collect(fake, states())) == [0, 1, 2, "invalid-request", *range(4, 40)]


def test_a_bad_state_or_reply_fails_only_its_row_and_is_not_resampled(kit, collect):
    fake = kit.fake(lambda ask: RawReply({"model": "fake"}) if ask.state == "2" else echo)
    outcomes = collect(fake, ["0", None, "2", "3"])
    assert numbers(outcomes) == [0, "invalid-request", "invalid-response", 3]
    assert len(fake.asks) == 3


@pytest.mark.usefixtures("brisk")
def test_passing_faults_are_retried_up_to_the_attempts(kit, collect):
    tries = Counter()

    def flaky(ask):
        tries[ask.state] += 1
        return Fails("unavailable") if tries[ask.state] <= int(ask.state) else echo

    assert numbers(collect(kit.fake(flaky), texts(4), attempts=3)) == [0, 1, 2, "unavailable"]
    assert tries == {"0": 1, "1": 2, "2": 3, "3": 3}


def test_options_and_context_reach_the_judge(kit, collect):
    tenant = contextvars.ContextVar("tenant")
    tenant.set("7")
    fake = kit.fake(lambda _: {"q": int(tenant.get()) / 10_000}, purposes=["triage"])
    options = {"purpose": "triage", "timeout_ms": 5000, "attribution": {"job": "a"}}
    assert numbers(collect(fake, ["x"], **options)) == [7]
    assert {name: getattr(fake.asks[0], name) for name in options} == options


def test_input_is_read_only_so_far_ahead_of_a_slow_row(kit, collect):
    source = itertools.count()
    fake = kit.fake(lambda ask: Slow(echo, delay_ms=300) if ask.state == "0" else echo)
    assert numbers(collect(fake, map(str, source), most=3, concurrency=4)) == [0, 1, 2]
    assert next(source) <= 4 * 16 + 3


def test_concurrency_grows_to_its_bound_and_no_further():
    lock, open_now, seen = threading.Lock(), set(), []

    def watch(ask):
        with lock:
            open_now.add(ask.state)
            seen.append(len(open_now))
        time.sleep(0.05)
        open_now.remove(ask.state)
        return echo

    list(ask_many(FakeJudge(watch), texts(150), QUESTIONS, concurrency=20))
    assert 8 < max(seen) <= 20


def test_a_spent_quota_stops_the_run_and_loses_nothing_paid_for(kit, collect):
    code = "quota-exceeded"
    fake = kit.fake(
        lambda ask: Slow(Fails(code), delay_ms=100) if ask.state == "2" else Slow(echo, delay_ms=60)
    )
    outcomes = []
    with pytest.raises(JudgmentError) as raised:
        collect(fake, texts(5000), outcomes)
    assert raised.value.code == code
    assert 8 <= len(fake.asks) < 1000
    assert numbers(outcomes) == [0, 1, code, *range(3, len(fake.asks))]


FAULTS = {
    "unauthorized": Fails("unauthorized"),
    "payment-required": Fails("payment-required"),
    "unavailable": Fails("unavailable"),
    "invalid-request": Fails("invalid-request"),
    "invalid-response": RawReply({"model": "fake", "usage": {"input_tokens": 9}}),
}


@pytest.mark.usefixtures("brisk")
@pytest.mark.parametrize("code", FAULTS)
@pytest.mark.parametrize("healthy", [0, 300])
def test_a_fault_of_the_run_stops_it_soon_and_is_no_rows_outcome(kit, collect, code, healthy):
    sent, outcomes = itertools.count(), []
    fake = kit.fake(lambda _: echo if next(sent) < healthy else FAULTS[code])
    with pytest.raises(JudgmentError) as raised:
        collect(fake, texts(5000), outcomes, concurrency=16)
    assert raised.value.code == code
    assert len(fake.asks) - healthy <= 50
    assert sum(not isinstance(each, JudgmentError) for each in outcomes) == healthy
    assert not outcomes or not isinstance(outcomes[-1], JudgmentError)


@pytest.mark.usefixtures("brisk")
def test_an_outage_under_full_load_wastes_little_more_than_what_was_in_flight(kit, collect):
    sent = itertools.count()
    fake = kit.fake(lambda _: Slow(echo if next(sent) < 600 else Fails("timeout"), delay_ms=40))
    with pytest.raises(JudgmentError, match="timeout"):
        collect(fake, texts(5000))
    assert len(fake.asks) - 600 <= 128 + 32


@pytest.mark.usefixtures("brisk")
@pytest.mark.parametrize("code", FAULTS)
@pytest.mark.parametrize("concurrency", [1, 128])
@pytest.mark.parametrize(
    "bad", [range(1), range(100), range(120, 220), range(0, 300, 3), range(299, 300)], ids=str
)
def test_a_rows_own_fault_costs_that_row_wherever_it_stands(kit, collect, code, concurrency, bad):
    def script(ask):
        if not ask.state.isdigit():
            return {"q": 0.0}
        return FAULTS[code] if int(ask.state) in bad else echo

    fake = kit.fake(script)
    outcomes = collect(fake, texts(300), concurrency=concurrency)
    assert numbers(outcomes) == [code if number in bad else number for number in range(300)]
    asked = Counter(int(ask.state) for ask in fake.asks if ask.state.isdigit())
    most = 4 if code == "unavailable" else 1
    assert all(times <= (most if number in bad else 1) for number, times in asked.items())


@pytest.mark.usefixtures("brisk")
@pytest.mark.parametrize("code", FAULTS)
def test_a_probe_shows_that_a_last_block_of_bad_rows_is_no_outage(kit, collect, code):
    bad = set(map(str, range(50, 150)))
    fake = kit.fake(lambda ask: FAULTS[code] if ask.state in bad else {"q": 0.0})
    assert numbers(collect(fake, texts(150))) == [0] * 50 + [code] * 100


@pytest.mark.usefixtures("brisk")
@pytest.mark.parametrize("concurrency", [1, 128])
def test_rows_that_met_a_short_outage_are_answered_after_it(kit, collect, concurrency):
    sent = itertools.count()
    fake = kit.fake(lambda _: Fails("unavailable") if 50 <= next(sent) < 64 else echo_or_probe)
    outcomes = collect(fake, texts(400), concurrency=concurrency, attempts=15)
    assert numbers(outcomes) == list(range(400))


@pytest.mark.usefixtures("brisk")
@pytest.mark.parametrize("slow", [150, 3000])
def test_a_job_that_starts_with_rows_that_time_out_is_finished(kit, collect, slow):
    bad = set(texts(slow))
    fake = kit.fake(lambda ask: Fails("timeout") if ask.state in bad else echo_or_probe)
    outcomes = collect(fake, texts(slow + 50))
    assert numbers(outcomes) == ["timeout"] * slow + list(range(slow, slow + 50))
    assert sum(ask.state in bad for ask in fake.asks) <= slow + 120


def test_a_run_does_not_pay_for_rejected_replies_without_end(kit, collect):
    fake = kit.fake(lambda ask: FAULTS["invalid-response"] if ask.state.isdigit() else {"q": 0.0})
    with pytest.raises(JudgmentError, match="200 replies in a row were paid for and rejected"):
        collect(fake, map(str, itertools.count()))
    assert len(fake.asks) <= 280


def test_a_few_states_that_all_fail_get_their_errors_unless_the_key_is_blamed(kit, collect):
    assert numbers(collect(kit.fake(Fails("too-large")), texts(5))) == ["too-large"] * 5
    with pytest.raises(JudgmentError, match="unauthorized"):
        collect(kit.fake(Fails("unauthorized")), texts(5))


@pytest.mark.parametrize(
    "attribution",
    [lambda: lambda state: {"customer": state}, lambda: ({"customer": text} for text in texts(9))],
)
def test_each_state_may_have_its_own_attribution(kit, collect, attribution):
    fake = kit.fake(echo)
    collect(fake, texts(9), attribution=attribution())
    assert sorted(ask.state for ask in fake.asks if ask.attribution == {"customer": ask.state}) == [
        *texts(9)
    ]
    with pytest.raises(ValueError, match="fewer"):
        collect(fake, texts(9), attribution=[None])


def test_a_fault_in_the_input_is_raised_after_the_rows_before_it(kit, collect):
    def states():
        yield from texts(20)
        raise OSError("the disk went away")

    outcomes = []
    with pytest.raises(OSError, match="disk"):
        collect(kit.fake(Slow(echo, delay_ms=10)), states(), outcomes)
    assert numbers(outcomes) == list(range(20))


def test_a_bug_in_a_judge_is_raised_as_it_is(kit, collect):
    with pytest.raises(ZeroDivisionError):
        collect(kit.fake(lambda _: 1 / 0), texts(50))


def test_a_rate_limit_loses_no_row_and_is_not_hammered(kit, collect):
    lock, admitted = threading.Lock(), []

    def limited(_):
        with lock:
            now = time.monotonic()
            if len(admitted) >= 20 and now - admitted[-20] < 0.1:
                return Fails("rate-limited", retry_after_ms=50)
            admitted.append(now)
            return echo

    fake = kit.fake(limited)
    assert numbers(collect(fake, texts(300), attempts=1)) == list(range(300))
    assert len(fake.asks) < 450


@pytest.mark.parametrize("limit", [2, 20, 200])
def test_the_pace_stays_near_a_limit_and_follows_it_upwards(limit):
    pace, now, tokens = Pace(128), 100.0, 0.0
    sent, admitted = Counter(), Counter()
    while now < 140:
        rate = limit if now < 120 else 3 * limit
        step = min(max(pace.wait_s(now), 1 / (20 * limit)), 0.25)
        now, tokens = now + step, min(tokens + step * rate, max(2, rate / 10))
        if pace.wait_s(now) < 1e-9:
            pace.start(now)
            sent[now // 10] += 1
            if tokens >= 1:
                tokens -= 1
                admitted[now // 10] += 1
                pace.admitted(now, 0.01, answered=True)
            else:
                pace.limited(now, 0.01)
    assert admitted[11] >= 0.95 * 10 * limit
    assert sent[11] <= 10 * (limit + 2.5 * limit**0.5)
    assert admitted[13] >= 0.95 * 30 * limit


class SimulatedClock(selectors.SelectSelector):
    """Lets an event loop skip to its next timer."""

    now = 0.0

    def select(self, timeout=None):
        self.now += max(timeout, 1e-6)
        return []


@pytest.mark.parametrize(
    ("workers", "takes_s", "timeout_ms"), [(2, 0.15, 2000), (8, 2, 10_000), (16, 3, 10_000)]
)
def test_a_server_that_queues_is_kept_busy_and_no_request_times_out(
    monkeypatch, workers, takes_s, timeout_ms
):
    async def ask(state, questions, *, timeout_ms, **_):
        began = clock.now
        async with turns:
            await asyncio.sleep(takes_s * dice.uniform(0.9, 1.1))
        waits_ms.append((clock.now - began) * 1000)
        return result

    async def ask_all():
        judge = SimpleNamespace(ask=ask)
        return [o async for o in aask_many(judge, texts(150), QUESTIONS, timeout_ms=timeout_ms)]

    clock, turns, dice = SimulatedClock(), asyncio.Semaphore(workers), random.Random(0)
    result, waits_ms = FakeJudge({"q": 0.9}).ask("a", QUESTIONS), []
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    monkeypatch.setattr(time, "perf_counter", lambda: clock.now)
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(clock)) as runner:
        assert len(runner.run(ask_all())) == 150
    assert max(waits_ms) < timeout_ms
    assert clock.now < 1.25 * 150 * takes_s / workers


def test_slots_shrink_when_the_server_queues_or_times_out():
    pace = Pace(128)
    for took_s in [0.1] * 12 + [5] * 4:
        pace.admitted(10, took_s, answered=True)
    assert pace.slots == 16
    for _ in range(5):
        pace.timed_out(20, 10)
    assert pace.slots == 8


def test_after_a_timeout_slots_shrink_before_replies_are_that_slow_again():
    pace = Pace(128)
    pace.admitted(3, 3, answered=True)
    pace.timed_out(10, 10)
    for took_s in [6, 9]:
        pace.admitted(20, took_s, answered=True)
    assert pace.slots == 2


def test_a_server_that_takes_requests_in_turn_may_catch_up_and_then_gets_one_at_a_time():
    pace = Pace(128)
    pace.admitted(6, 6, answered=True)
    for _ in range(7):
        pace.timed_out(10, 10)
    assert pace.wait_s(10) == 7 * 6
    for now in range(58, 118, 6):
        pace.admitted(now, 6, answered=True)
    assert pace.slots == 1


def test_a_server_that_answers_requests_together_is_not_held_up_by_a_timeout():
    pace = Pace(128)
    for _ in range(8):
        pace.admitted(6, 6, answered=True)
    pace.timed_out(10, 10)
    pace.admitted(12, 6, answered=True)
    assert (pace.wait_s(10), pace.slots) == (0, 9)


def test_a_probe_has_the_attribution_of_the_row_that_failed(kit, collect):
    fake = kit.fake(Fails("unauthorized"))
    with pytest.raises(JudgmentError, match="unauthorized"):
        collect(fake, ["1"], attribution={"customer": "acme"})
    assert fake.asks[-1].attribution == {"customer": "acme", "via": "probe"}


@pytest.mark.usefixtures("brisk")
def test_a_probe_that_timed_out_leaves_the_server_time_to_catch_up(kit, collect):
    def script(ask):
        if ask.state.isdigit():
            return Fails("timeout")
        probed_at.append(time.monotonic())
        return Slow(Fails("timeout"), delay_ms=50)

    probed_at = []
    with pytest.raises(JudgmentError, match="timeout"):
        collect(kit.fake(script), texts(50), attempts=2)
    assert probed_at[1] - probed_at[0] >= 0.14


@pytest.mark.parametrize(
    ("latencies_s", "fewest", "most"),
    [([0.001, 0.01], 12, 17), ([0.02], 60, 80), ([0.001, 0.5, 0.5], 127, 128)],
)
def test_a_near_server_gets_no_more_slots_than_keep_it_busy(latencies_s, fewest, most):
    pace = Pace(128)
    for took_s in latencies_s * 500:
        pace.admitted(10, took_s, answered=True)
    assert fewest <= pace.slots <= most


def test_a_steady_pace_keeps_its_slots_however_slow_the_answers():
    pace = Pace(128, steady=True)
    for took_s in [0.1] + [9] * 50:
        pace.admitted(10, took_s, answered=True)
    assert pace.slots == 128


def test_mistakes_are_raised_before_anything_is_read():
    with pytest.raises(JudgmentError, match="iterable of states"):
        ask_many(FakeJudge(), "one state", QUESTIONS)
    with pytest.raises(JudgmentError, match="column names"):
        ask_many(FakeJudge(), type("DataFrame", (list,), {"iterrows": None})(["text"]), QUESTIONS)
    with pytest.raises(JudgmentError, match="questions-nonempty"):
        ask_many(FakeJudge(), ["a"], {})
    with pytest.raises(ValueError, match="concurrency"):
        ask_many(FakeJudge(), ["a"], QUESTIONS, concurrency=0)
    with pytest.raises(TypeError, match="aask_many"):
        ask_many(AsyncFakeJudge(), ["a"], QUESTIONS)


@pytest.mark.anyio
async def test_states_may_come_from_an_async_iterable():
    async def states():
        for text in texts(30):
            await asyncio.sleep(0)
            yield text

    outcomes = [outcome async for outcome in aask_many(AsyncFakeJudge(echo), states(), QUESTIONS)]
    assert numbers(outcomes) == list(range(30))


@pytest.mark.anyio
async def test_cancelling_a_run_leaves_no_task():
    before = asyncio.all_tasks()
    outcomes = aask_many(AsyncFakeJudge(Slow(echo, delay_ms=9000)), texts(99), QUESTIONS)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(outcomes), 0.05)
    assert asyncio.all_tasks() == before


@pytest.mark.anyio
@pytest.mark.usefixtures("brisk")
async def test_a_source_that_waits_holds_up_no_outcome_and_no_retry():
    before, inbox = asyncio.all_tasks(), asyncio.Queue()

    async def states():
        while True:
            yield await inbox.get()

    outcomes = aask_many(AsyncFakeJudge(Fails("unavailable"), echo), states(), QUESTIONS)
    for number in range(3):
        inbox.put_nowait(str(number))
        assert numbers([await asyncio.wait_for(anext(outcomes), 20)]) == [number]
    await outcomes.aclose()
    assert asyncio.all_tasks() == before


@pytest.mark.anyio
async def test_a_failure_is_not_held_for_an_answer_that_may_never_come():
    async def states():
        yield "1"
        await asyncio.Event().wait()

    outcomes = aask_many(AsyncFakeJudge(Fails("invalid-request")), states(), QUESTIONS)
    assert numbers([await asyncio.wait_for(anext(outcomes), 20)]) == ["invalid-request"]
    await outcomes.aclose()


@pytest.mark.anyio
async def test_a_fault_in_an_async_source_is_raised_after_the_rows_before_it():
    async def states():
        yield "1"
        raise OSError("the queue went away")

    outcomes = aask_many(AsyncFakeJudge(Slow(echo, delay_ms=10)), states(), QUESTIONS)
    assert numbers([await anext(outcomes)]) == [1]
    with pytest.raises(OSError, match="queue"):
        await anext(outcomes)


@pytest.mark.anyio
async def test_a_source_that_blocks_does_not_hold_back_the_rows_that_it_gave():
    fake, behind = AsyncFakeJudge(echo), []

    def states():
        for number in range(30):
            behind.append(number - len(fake.asks))
            time.sleep(0.01)
            yield str(number)

    assert numbers([each async for each in aask_many(fake, states(), QUESTIONS)]) == [*range(30)]
    assert max(behind) <= 1
