import asyncio
import os
import pickle
import signal
import socket
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from dsh_judgment import AsyncCached, AsyncClient, Cached, Client, JudgmentError
from tests.judgment.redis_server import PASSWORD, redis_server_fixture  # noqa: F401
from tests.judgment.samples import QUESTIONS, TICKET, Team, answer_well, settings

MAIN = "dsh-judgment:quota:v1:default:connection:main"


def shared(url, **quota):
    return settings(url, quota=quota) | {"quotaStore": {"redisUrlRef": "REDIS_URL"}}


def refusal(judge, **options):
    with pytest.raises(JudgmentError) as raised:
        judge.ask(TICKET, QUESTIONS, **options)
    assert (raised.value.code, raised.value.retryable) == ("quota-exceeded", False)
    return raised.value


def age(server, key, seconds):
    """Make everything that was counted so far older."""
    for index, item in enumerate(server.client.lrange(key, 0, -1)):
        second, totals = item.split(b" ", 1)
        server.client.lset(key, index, b"%d %s" % (int(second) - seconds, totals))


@pytest.fixture
def server(serve, redis_server):
    return serve(answer_well)


def test_clients_with_different_homes_share_a_quota(connect, server, tmp_path, ledger_rows):
    config = shared(server.url, callsPerHour=3)
    here, there = connect(config), connect(config, home=tmp_path / "elsewhere")
    for judge in (here, there, here):
        judge.ask(TICKET, QUESTIONS)
    error = refusal(there)
    assert 3_540_000 < error.retry_after_ms <= 3_601_001
    assert error.fingerprint == here.fingerprint(TICKET, QUESTIONS)
    assert (len(server.requests), len(ledger_rows())) == (3, 4)


def test_tokens_are_counted_before_ask_returns(connect, server):
    judge = connect(shared(server.url, inputTokensPerHour=800))
    judge.ask(TICKET, QUESTIONS)
    judge.ask(TICKET, QUESTIONS)
    assert "800 inputTokensPerHour" in str(refusal(judge))


def test_a_call_refused_by_its_purpose_costs_the_connection_nothing(connect, server):
    config = shared(server.url, callsPerHour=2)
    config["purposes"] = {"triage": {"connection": "main", "quota": {"callsPerHour": 1}}}
    judge = connect(config)
    judge.ask(TICKET, QUESTIONS, purpose="triage")
    assert "purpose 'triage'" in str(refusal(judge, purpose="triage"))
    judge.ask(TICKET, QUESTIONS)
    assert "connection 'main'" in str(refusal(judge))


def test_namespaces_keep_quotas_apart(connect, server):
    config = shared(server.url, callsPerHour=1)
    connect(config).ask(TICKET, QUESTIONS)
    config["quotaStore"]["namespace"] = "staging"
    assert connect(config).ask(TICKET, QUESTIONS).source == "live"


def test_the_hour_slides(server, redis_server):
    judge = Client(shared(server.url, callsPerHour=3))
    for _ in range(3):
        judge.ask(TICKET, QUESTIONS)
        age(redis_server, MAIN, 1000)
    assert 540_000 < refusal(judge).retry_after_ms <= 601_001
    stricter = Client(shared(server.url, callsPerHour=2))
    assert 1_540_000 < refusal(stricter).retry_after_ms <= 1_601_001
    age(redis_server, MAIN, 601)
    judge.ask(TICKET, QUESTIONS)
    assert 940_000 < refusal(judge).retry_after_ms <= 1_000_001


def test_no_clock_that_is_wrong_frees_the_quota(server, redis_server, monkeypatch):
    judge = Client(shared(server.url, callsPerHour=2))
    judge.ask(TICKET, QUESTIONS)
    age(redis_server, MAIN, -500)
    judge.ask(TICKET, QUESTIONS)
    tomorrow = time.time() + 86_400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    refusal(judge)


def admitted(judge):
    return sum(judge.health().ok for _ in range(25))


def test_the_count_is_exact_across_processes(serve, redis_server):
    probe = {"model": "jev-1.13.0", "answers": {"probe": {"type": "noul", "noul": 1.0}}}
    server = serve(lambda exchange: exchange.reply(probe))
    judge = Client(shared(server.url, callsPerHour=41))
    with ProcessPoolExecutor(3, get_context("spawn")) as pool:
        assert sum(pool.map(admitted, [judge] * 6)) == len(server.requests) == 41


def test_calls_are_refused_while_redis_is_down(connect, server, redis_server):
    judge = connect(shared(server.url, callsPerHour=9))
    judge.ask(TICKET, QUESTIONS)
    redis_server.stop()
    assert "cannot be counted" in str(refusal(judge))
    assert len(server.requests) == 1
    redis_server.start()
    assert judge.ask(TICKET, QUESTIONS).source == "live"


def test_a_damaged_count_refuses_the_call(server, redis_server):
    redis_server.client.rpush(MAIN, "scribble")
    assert "delete it" in str(refusal(Client(shared(server.url, callsPerHour=9))))


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
@pytest.mark.anyio
async def test_a_silent_redis_neither_blocks_the_loop_nor_queues_calls(server, redis_server):
    async with AsyncClient(shared(server.url, callsPerHour=999)) as judge:
        await judge.ask(TICKET, QUESTIONS)
        redis_server.process.send_signal(signal.SIGSTOP)
        asks = [asyncio.create_task(judge.ask(TICKET, QUESTIONS)) for _ in range(200)]
        await asyncio.sleep(0.05)
        assert not any(ask.done() for ask in asks)
        errors = await asyncio.wait_for(asyncio.gather(*asks, return_exceptions=True), 12)
    assert {error.code for error in errors} == {"quota-exceeded"}
    assert len(server.requests) == 1


@pytest.mark.anyio
async def test_a_cancelled_call_still_counts_its_tokens(serve, redis_server):
    server = serve(lambda exchange: exchange.pause(60))
    async with AsyncClient(shared(server.url, inputTokensPerHour=10)) as judge:
        ask = asyncio.create_task(judge.ask(TICKET, QUESTIONS))
        while not server.requests:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        ask.cancel()
        await asyncio.wait([ask])
        with pytest.raises(JudgmentError, match="inputTokensPerHour"):
            await judge.ask(TICKET, QUESTIONS)


@pytest.mark.parametrize(
    ("old", "new"), [("@", "x@"), ("@", "/x@"), ("@", "#x@"), ("redis:", "http:"), ("/0", "?a=1")]
)
def test_a_bad_url_is_explained_without_its_password(server, monkeypatch, old, new):
    monkeypatch.setenv("REDIS_URL", os.environ["REDIS_URL"].replace(old, new))
    error = refusal(Client(shared(server.url, callsPerHour=9)))
    assert "REDIS_URL" in str(error)
    assert PASSWORD not in "".join(traceback.format_exception(error))


def test_a_missing_variable_is_named(server, monkeypatch):
    monkeypatch.delenv("REDIS_URL")
    assert "set REDIS_URL" in str(refusal(Client(shared(server.url, callsPerHour=9))))


def test_a_url_in_place_of_a_name_is_refused_and_not_repeated():
    url = f"redis://:{PASSWORD}@127.0.0.1:1"
    with pytest.raises(JudgmentError, match="name of a variable") as in_settings:
        Client(settings() | {"quotaStore": {"redisUrlRef": url}})
    with pytest.raises(ValueError, match="name of a variable") as in_code:
        Cached(Client(settings()), redis_url_ref=url)
    assert PASSWORD not in f"{in_settings.value} {in_code.value}"


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    for module in ("dsh_judgment._accounts.redis", "dsh_judgment._accounts.quota.redis_counts"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    with pytest.raises(JudgmentError, match="pip install redis"):
        Client(shared("http://127.0.0.1:1", callsPerHour=1)).ask(TICKET, QUESTIONS)


def test_a_cache_is_shared_and_holds_no_text(server, redis_server):
    with Cached(Client(settings(server.url)), redis_url_ref="REDIS_URL", ttl_s=60) as judge:
        live = judge.ask(TICKET, QUESTIONS)
        assert PASSWORD.encode() not in pickle.dumps(judge)

    async def elsewhere():
        client = AsyncClient(settings(server.url))
        async with AsyncCached(client, redis_url_ref="REDIS_URL") as judge:
            return await judge.ask(TICKET, QUESTIONS)

    hit = asyncio.run(elsewhere())
    assert (hit.source, hit.answers["team"].option_id) == ("cache", Team.IT)
    assert len(server.requests) == 1
    key = f"dsh-judgment:cache:v1:{live.fingerprint}"
    assert 0 < redis_server.client.ttl(key) <= 60
    assert not any(word in redis_server.client.get(key) for word in (b"printer", b"mends"))


def test_a_cache_finds_its_url_in_the_clients_home(server, redis_server, monkeypatch, tmp_path):
    monkeypatch.delenv("REDIS_URL")
    (own := tmp_path / "own").mkdir()
    (own / ".env").write_text(f"REDIS_URL={redis_server.url}")
    with Cached(Client(settings(server.url), home=own), redis_url_ref="REDIS_URL") as judge:
        assert [judge.ask(TICKET, QUESTIONS).source for _ in range(2)] == ["live", "cache"]


def test_a_cache_is_bounded(server, redis_server):
    judge = Cached(Client(settings(server.url)), redis_url_ref="REDIS_URL", max_entries=3)
    for number in range(8):
        judge.ask(f"ticket {number}", QUESTIONS)
    assert redis_server.client.dbsize() == 3 + 1
    assert judge.ask("ticket 7", QUESTIONS).source == "cache"
    assert judge.ask("ticket 0", QUESTIONS).source == "live"


def test_a_cache_that_is_down_is_passed_over(server, redis_server, caplog):
    judge = Cached(Client(settings(server.url)), redis_url_ref="REDIS_URL")
    redis_server.stop()
    assert [judge.ask(TICKET, QUESTIONS).source for _ in range(2)] == ["live", "live"]
    assert caplog.text.count("go uncached") == 1


def test_a_request_that_never_left_is_taken_back(connect, server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        judge = connect(shared(f"http://127.0.0.1:{closed.getsockname()[1]}/", callsPerHour=1))
        for _ in range(2):
            with pytest.raises(JudgmentError, match="cannot be reached"):
                judge.ask(TICKET, QUESTIONS)
    judge = connect(shared(server.url, callsPerHour=1))
    judge.ask(TICKET, QUESTIONS)
    assert refusal(judge).code == "quota-exceeded"
