import asyncio
import json
import os
import sqlite3
import threading
import time
from contextlib import closing

import pytest

from dsh_judgment import AsyncCached, AsyncClient, Cached, JudgmentError, choice
from dsh_judgment.testing import AsyncFakeJudge, Fails, FakeJudge, RawReply, Slow, even_odds
from tests.judgment.samples import QUESTIONS, TICKET, Team, answer_well, settings
from tests.judgment.wrapping import billed, kit_fixture, sources  # noqa: F401

SLOW = Slow(even_odds, delay_ms=400)


@pytest.fixture(params=["memory", "disk"])
def store(request, tmp_path):
    return {"folder": tmp_path / "cache"} if request.param == "disk" else {}


def test_a_hit_says_so_and_bills_nothing(kit, store, serve, ledger_rows):
    server = serve(answer_well)
    client = kit.Client(settings(server.url, price={"inputPerMillionUsd": 1}))
    judge = kit.use(kit.Cached(client, **store))
    live, hit = judge.ask(TICKET, QUESTIONS), judge.ask(TICKET, QUESTIONS)
    assert (live.source, live.usage.cost_usd) == ("live", 0.0004)
    assert (hit.source, hit.usage.cost_usd, hit.usage.input_tokens) == ("cache", None, None)
    assert (hit.answers, hit.fingerprint, hit.request_id) == (
        live.answers,
        live.fingerprint,
        "req_1",
    )
    assert (len(server.requests), len(ledger_rows())) == (1, 2)


def test_a_hit_has_the_callers_own_ids_and_no_other_callers_edits(kit, store):
    judge = kit.use(kit.Cached(kit.fake({"team": "it"}), **store))
    judge.ask(TICKET, {"team": choice("Who?", ["facilities", "it"])}).answers.clear()
    team = choice("Who?", Team)
    hit = judge.ask(TICKET, {"team": team})
    assert (hit.source, hit.answer(team).option_id) == ("cache", Team.IT)


def test_entries_expire(kit, store, monkeypatch):
    judge = kit.use(kit.Cached(kit.fake(), ttl_s=100, **store))
    now, found = time.time(), []
    for later_s in (0, 99, 101, 102):
        monkeypatch.setattr(time, "time", lambda later_s=later_s: now + later_s)
        found.append(judge.ask(TICKET, QUESTIONS).source)
    assert found == ["live", "cache", "live", "cache"]


def test_entries_are_bounded(kit, store):
    judge = kit.use(kit.Cached(kit.fake(), max_entries=2, **store))
    found = [judge.ask(state, QUESTIONS).source for state in "abcbca"]
    assert found == ["live", "live", "live", "cache", "cache", "live"]


def test_an_error_is_not_kept(kit, store):
    judge = kit.use(kit.Cached(kit.fake(Fails("unavailable"), even_odds), **store))
    with pytest.raises(JudgmentError):
        judge.ask(TICKET, QUESTIONS)
    assert judge.ask(TICKET, QUESTIONS).source == "live"


def test_identical_calls_in_flight_share_one_request_and_one_bill(kit, store):
    fake = kit.fake(SLOW)
    results = kit.together(kit.Cached(fake, **store), [(TICKET, QUESTIONS)] * 8)
    assert len(fake.asks) == len(billed(results)) == sources(results).count("live") == 1
    assert "shared" in sources(results)


def test_a_shared_failure_is_billed_once(kit):
    body = {"model": "fake", "answers": {}, "usage": {"input_tokens": 40}}
    fake = kit.fake(Slow(RawReply(body), delay_ms=400))
    errors = kit.together(kit.Cached(fake), [(TICKET, QUESTIONS)] * 3)
    assert {error.validation.rule for error in errors} == {"answer-set-equality"}
    assert (billed(errors), len(set(map(id, errors)))) == ([40], 3)


def test_a_short_timeout_fails_only_its_own_caller(kit):
    calls = [(TICKET, QUESTIONS, {"timeout_ms": 20}), (TICKET, QUESTIONS)]
    hurried, patient = kit.together(kit.Cached(kit.fake(SLOW)), calls)
    assert (hurried.code, patient.source) == ("timeout", "live")


@pytest.mark.anyio
async def test_a_cancelled_leader_leaves_the_answer_and_the_bill(store):
    fake = AsyncFakeJudge(SLOW)
    async with AsyncCached(fake, **store) as judge:
        leader, *others = (asyncio.create_task(judge.ask(TICKET, QUESTIONS)) for _ in range(3))
        await asyncio.sleep(0.05)
        leader.cancel()
        results = await asyncio.gather(*others)
    assert leader.cancelled()
    assert (sources(results), len(billed(results)), len(fake.asks)) == (["live", "shared"], 1, 1)


@pytest.mark.anyio
async def test_the_request_ends_with_its_last_caller(serve, ledger_rows):
    server = serve(lambda exchange: exchange.pause(60))
    async with AsyncCached(AsyncClient(settings(server.url))) as judge:
        asks = [asyncio.create_task(judge.ask(TICKET, QUESTIONS)) for _ in range(2)]
        while not server.requests:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        for ask in asks:
            ask.cancel()
        await asyncio.wait(asks)
        assert [row.get("outcome") for row in ledger_rows()] == [None, "cancelled"]


def test_a_follower_asks_again_when_its_leader_is_interrupted():
    results = []
    follower = threading.Thread(target=lambda: results.append(judge.ask(TICKET, QUESTIONS)))

    def interrupt(_):
        follower.start()
        time.sleep(0.1)
        raise KeyboardInterrupt

    judge = Cached(FakeJudge(interrupt, even_odds))
    with pytest.raises(KeyboardInterrupt):
        judge.ask(TICKET, QUESTIONS)
    follower.join()
    assert sources(results) == ["live"]


def test_a_folder_is_private_outlives_the_judge_and_holds_no_text(tmp_path):
    folder = tmp_path / "cache"
    with Cached(FakeJudge(), folder=folder) as judge:
        judge.ask(TICKET, QUESTIONS)
        stored = b"".join(file.read_bytes() for file in folder.iterdir())
        assert not any(path.stat().st_mode & 0o077 for path in [folder, *folder.iterdir()])
    assert b'"v":1' in stored
    assert not any(word in stored for word in (b"printer", b"mends", b"livid"))
    with Cached(FakeJudge(), folder=folder) as judge:
        assert judge.ask(TICKET, QUESTIONS).source == "cache"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda entry: entry.update(v=2),
        lambda entry: entry["result"].update(fingerprint="0" * 64),
        lambda entry: entry["result"]["answers"]["urgent"].update(probability=7),
    ],
)
def test_an_entry_that_is_not_valid_is_replaced(tmp_path, spoil):
    with Cached(FakeJudge(), folder=tmp_path) as judge:
        judge.ask(TICKET, QUESTIONS)
        with closing(sqlite3.connect(tmp_path / "results-v1.sqlite3")) as database, database:
            entry = json.loads(database.execute("SELECT entry FROM entries").fetchone()[0])
            spoil(entry)
            database.execute("UPDATE entries SET entry = ?", (json.dumps(entry),))
        assert [judge.ask(TICKET, QUESTIONS).source for _ in range(2)] == ["live", "cache"]


def test_a_damaged_file_is_logged_once_and_blocks_nothing(kit, tmp_path, caplog):
    (tmp_path / "results-v1.sqlite3").write_text("not a database, by a long way")
    judge = kit.use(kit.Cached(kit.fake(), folder=tmp_path))
    assert [judge.ask(TICKET, QUESTIONS).source for _ in range(2)] == ["live", "live"]
    assert caplog.text.count("delete it") == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_shares_the_folder(tmp_path):
    with Cached(FakeJudge(), folder=tmp_path) as judge:
        judge.ask("parent", QUESTIONS)
        if not (child := os.fork()):
            try:
                found = [judge.ask(state, QUESTIONS).source for state in ("parent", "child")]
                os._exit(found != ["cache", "live"])
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert judge.ask("child", QUESTIONS).source == "cache"
