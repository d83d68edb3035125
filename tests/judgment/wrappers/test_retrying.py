import asyncio
import time
from itertools import pairwise

import pytest

from dsh_judgment import AsyncRetrying, JudgmentError, Retrying
from dsh_judgment.testing import AsyncFakeJudge, Breaks, Fails, FakeJudge, RawReply, even_odds
from tests.judgment.samples import QUESTIONS, TICKET, reply, settings
from tests.judgment.wrapping import kit_fixture  # noqa: F401


def code_of(judge, **options):
    with pytest.raises(JudgmentError) as raised:
        judge.ask(TICKET, QUESTIONS, **options)
    return raised.value.code


def test_each_attempt_has_its_pair_in_the_ledger(kit, serve, ledger_rows):
    statuses = [503, 429, 200]
    server = serve(lambda exchange: exchange.reply(reply(), statuses.pop(0)))
    judge = kit.use(kit.Retrying(kit.Client(settings(server.url)), backoff_ms=1))
    assert judge.ask(TICKET, QUESTIONS, attribution={"job": "7"}).source == "live"
    rows = ledger_rows()
    assert [row["attribution"] for row in rows[::2]] == [{"job": "7"}] * 3
    assert [row.get("errorCode") for row in rows[1::2]] == ["unavailable", "rate-limited", None]
    assert len({row["id"] for row in rows}) == 3


@pytest.mark.parametrize("attempts", [1, 4])
def test_the_last_error_is_raised_when_attempts_run_out(kit, attempts):
    fake = kit.fake(*[Fails("unavailable")] * (attempts - 1), Fails("timeout"))
    assert code_of(kit.use(kit.Retrying(fake, attempts=attempts, backoff_ms=1))) == "timeout"
    assert len(fake.asks) == attempts


@pytest.mark.parametrize(
    ("step", "code"),
    [
        (RawReply({"model": "fake", "answers": {}}), "invalid-response"),
        (RawReply({"error": "no"}, headers={"x-should-retry": "true"}), "invalid-response"),
        (RawReply("", status=503, headers={"x-should-retry": "false"}), "unavailable"),
        (Fails("quota-exceeded", retry_after_ms=1), "quota-exceeded"),
        (Fails("unauthorized"), "unauthorized"),
    ],
)
@pytest.mark.parametrize("before", [[], [Fails("unavailable")]])
def test_a_lasting_failure_is_not_asked_again(kit, before, step, code):
    fake = kit.fake(*before, step, even_odds)
    assert code_of(kit.use(kit.Retrying(fake, backoff_ms=1))) == code
    assert len(fake.asks) == len(before) + 1


def test_retry_after_is_waited_for(kit):
    fake = kit.fake(Fails("rate-limited", retry_after_ms=200), even_odds)
    started = time.monotonic()
    kit.use(kit.Retrying(fake, backoff_ms=1)).ask(TICKET, QUESTIONS)
    assert time.monotonic() - started >= 0.199


@pytest.mark.parametrize(("wait_ms", "deadline_ms"), [(3_600_000, None), (20_000, 15_000)])
def test_a_wait_past_the_deadline_is_not_begun(kit, wait_ms, deadline_ms):
    fake = kit.fake(Fails("rate-limited", retry_after_ms=wait_ms), even_odds)
    started = time.monotonic()
    assert code_of(kit.use(kit.Retrying(fake, deadline_ms=deadline_ms))) == "rate-limited"
    assert time.monotonic() - started < 5


def test_pauses_double_with_jitter():
    times = []
    fake = FakeJudge(lambda _: times.append(time.monotonic()) or Fails("unavailable"))
    code_of(Retrying(fake, attempts=4, backoff_ms=20))
    pauses = [later - earlier for earlier, later in pairwise(times)]
    assert all(pause >= least for pause, least in zip(pauses, (0.02, 0.04, 0.08), strict=True))


@pytest.mark.parametrize(
    ("made", "asked"),
    [({"deadline_ms": 400}, {}), ({"deadline_ms": 400}, {"timeout_ms": 900})],
    ids=str,
)
def test_the_deadline_covers_every_attempt(kit, made, asked):
    fake = kit.fake(Fails("unavailable"), Breaks("hang"))
    judge = kit.use(kit.Retrying(fake, attempts=9, backoff_ms=20, **made))
    assert code_of(judge, **asked) == "timeout"
    first, second = (ask.timeout_ms for ask in fake.asks)
    assert second <= 380 < first == 400


def test_a_distant_deadline_leaves_the_connections_timeout(kit, serve):
    server = serve(lambda exchange: exchange.pause(60))
    client = kit.Cached(kit.Client(settings(server.url, timeoutMs=100)))
    started = time.monotonic()
    assert code_of(kit.use(kit.Retrying(client, backoff_ms=1, deadline_ms=50_000))) == "timeout"
    assert time.monotonic() - started < 20


@pytest.mark.anyio
async def test_a_pause_can_be_cancelled():
    fake = AsyncFakeJudge(Fails("unavailable"))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(AsyncRetrying(fake, backoff_ms=30_000).ask(TICKET, QUESTIONS), 0.1)
    assert len(fake.asks) == 1
