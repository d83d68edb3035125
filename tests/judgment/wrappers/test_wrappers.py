import asyncio
import pickle
from itertools import permutations

import pytest

from dsh_judgment import AsyncCached, Cached, Coalescing, JudgmentError, Retrying, noul
from dsh_judgment.testing import (
    AsyncFakeJudge,
    Fails,
    FakeJudge,
    FakeServer,
    acheck_judge,
    check_judge,
    even_odds,
)
from tests.judgment.samples import KEY, QUESTIONS, TICKET, Team, answer_well, settings
from tests.judgment.wrapping import billed, kit_fixture  # noqa: F401
from tests.manual import run_examples

OPTIONS = {"Retrying": {"backoff_ms": 1}, "Cached": {}, "Coalescing": {"window_ms": 2}}
ORDERS = pytest.mark.parametrize("order", list(permutations(OPTIONS)), ids="-".join)


def stacked(kit, judge, order=OPTIONS):
    for name in order:
        judge = getattr(kit, name)(judge, **OPTIONS[name])
    return judge


@pytest.mark.parametrize("order", [*([name] for name in OPTIONS), list(OPTIONS)], ids="-".join)
def test_wrappers_keep_the_contract(kit, order):
    judge = stacked(kit, kit.fake(), order)
    asyncio.run(acheck_judge(judge)) if kit.is_async else check_judge(judge)


@ORDERS
def test_in_any_order_each_paid_request_is_billed_once(kit, order):
    def answer(ask):
        return {name: int(question["prompt"]) / 10 for name, question in ask.questions.items()}

    fake = kit.fake(Fails("unavailable"), answer)
    calls = [(TICKET, {"q": noul(str(n % 4))}) for n in range(12)]
    results = kit.together(stacked(kit, fake, order), calls)
    assert [result.answers["q"].probability for result in results] == [0, 0.1, 0.2, 0.3] * 3
    assert [result.fingerprint for result in results] == [fake.fingerprint(*c) for c in calls]
    assert len(billed(results)) == len(fake.asks) - 1


def test_health_is_one_real_probe(kit):
    judge = kit.use(stacked(kit, kit.fake(even_odds, Fails("unavailable"), even_odds)))
    judge.ask(TICKET, QUESTIONS)
    assert [judge.health().ok, judge.health().ok] == [False, True]


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize(
    "options", [{"timeout_ms": "soon"}, {"timeout_ms": 0}, {"attribution": {"a": []}}], ids=str
)
def test_bad_options_get_the_judges_own_error_even_on_a_hit(kit, name, options):
    judge = kit.use(stacked(kit, kit.fake(), [name]))
    judge.ask(TICKET, QUESTIONS)
    with pytest.raises(JudgmentError) as raised:
        judge.ask(TICKET, QUESTIONS, **options)
    assert raised.value.code == "invalid-request"


def test_clients_and_wrappers_pickle_without_keys_or_entries(kit, serve, monkeypatch, tmp_path):
    monkeypatch.setenv("MY_KEY", KEY)
    server = serve(answer_well)
    judge = stacked(kit, kit.Client(settings(server.url, credentialRef="MY_KEY")))
    judge = kit.Cached(judge, folder=tmp_path)
    result = kit.use(judge).ask(TICKET, QUESTIONS)
    data = pickle.dumps(judge)
    assert not any(text.encode() in data for text in (KEY, result.fingerprint))
    monkeypatch.setenv("MY_KEY", "the-workers-own")
    copy = kit.use(pickle.loads(data))
    assert copy.ask(TICKET, QUESTIONS).source == "cache"
    assert copy.ask("another", QUESTIONS).source == "live"
    assert server.requests[-1][1]["authorization"] == "Bearer the-workers-own"
    assert pickle.loads(pickle.dumps(result)).answer(QUESTIONS["team"]).option_id is Team.IT


def test_a_judge_needs_only_the_contract():
    class Bare:
        api_version = 1
        fake = FakeJudge()
        ask, fingerprint, status, health = fake.ask, fake.fingerprint, fake.status, fake.health

    with Cached(Coalescing(Retrying(Bare(), deadline_ms=9000))) as judge:
        assert [judge.ask(TICKET, QUESTIONS).source for _ in range(2)] == ["live", "cache"]


def test_mistakes_in_making_a_wrapper_are_named():
    with pytest.raises(TypeError, match="use AsyncRetrying"):
        Retrying(AsyncFakeJudge())
    with pytest.raises(TypeError, match="use Cached"):
        AsyncCached(FakeJudge())
    with pytest.raises(ValueError, match="max_questions"):
        Coalescing(FakeJudge(), max_questions=0)
    with pytest.raises(ValueError, match="ttl_s must be a finite number"):
        Cached(FakeJudge(), ttl_s=None)
    with pytest.raises(ValueError, match="not both"):
        Cached(FakeJudge(), folder="cache", redis_url_ref="REDIS_URL")


@pytest.mark.parametrize("page", ["docs/guides/wrappers.md", "docs/guides/batch.md"])
def test_the_manual(page, home):
    with FakeServer() as server:
        connection = f'protocol = "system-one"\nbaseUrl = "{server.url()}"\nmodel = "fake"'
        (home / "judgment.toml").write_text(f"[connections.main]\n{connection}")
        run_examples(page)
    assert server.asks
