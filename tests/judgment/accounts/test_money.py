"""A cost is right or None, a quota is spent only on what left, and traffic goes where told."""

import random
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import genai_prices
import httpx
import pytest
from click.testing import CliRunner

from dsh_judgment import Cached, Client, JudgmentError, Retrying
from dsh_judgment._cli import main
from dsh_judgment.testing import FakeJudge, ScriptError
from tests.judgment.samples import KEY, QUESTIONS, TICKET, URL, decisions_reply, reply, settings

PRICED_AT = datetime(2027, 1, 2, tzinfo=UTC)


def answered(document, preset="typesafe", **fields):
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json=document))
    config = {"connections": {"main": {"preset": preset, "credentialRef": "", **fields}}}
    with Client(config, http_client=httpx.Client(transport=transport)) as judge:
        return judge.ask(TICKET, QUESTIONS).usage


def luna(tokens, cached=0, written=0, model="gpt-6-luna"):
    details = {"cached_tokens": cached, "cache_write_tokens": written}
    usage = {"input_tokens": tokens, "input_tokens_details": details, "output_tokens": 3}
    return decisions_reply() | {"model": model, "usage": usage}


def code_of(judge, state=TICKET):
    with pytest.raises(JudgmentError) as caught:
        judge.ask(state, QUESTIONS)
    return caught.value.code


def test_decisions_prices_agree_with_genai_prices():
    rng = random.Random(0)
    cases = [(10_000, 9_900, 0), (300_000, 0, 300_000), (272_000, 0, 0), (272_001, 5, 7)]
    for tokens in rng.choices(range(2, 600_000), k=10):
        cases.append((tokens, rng.randrange(tokens // 2), rng.randrange(tokens // 2)))
    for tokens, cached, written in cases:
        usage = genai_prices.Usage(
            input_tokens=tokens, cache_read_tokens=cached, cache_write_tokens=written
        )
        listed = genai_prices.calc_price(
            usage, "gpt-6-luna", provider_id="openai-decisions", genai_request_timestamp=PRICED_AT
        )
        cost = answered(luna(tokens, cached, written), "openai").cost_usd
        assert cost == pytest.approx(float(listed.total_price))


@pytest.mark.parametrize("model", ["jev-1.13.0", "jev-1.14.0", "jev-1.16.0"])
def test_jev_prices_agree_with_genai_prices(model):
    usage = genai_prices.Usage(input_tokens=400, output_tokens=50)
    listed = genai_prices.calc_price(
        usage, model, provider_id="typesafe", genai_request_timestamp=PRICED_AT
    )
    cost = answered(reply(model=model), model="jev-latest").cost_usd
    assert cost == pytest.approx(float(listed.total_price))


@pytest.mark.parametrize(
    ("document", "fields"),
    [
        (luna(100, model="gpt-6-luna-pro"), {"model": "gpt-6-luna-pro"}),
        (luna(100), {"baseUrl": "https://eu.api.openai.com/v1/decisions"}),
        (luna(100), {"baseUrl": "https://gw.test/api.openai.com/v1/decisions"}),
        (luna(100, cached=101), {}),
        (luna(100, cached=101), {"price": {"inputPerMillionUsd": 1}}),
        (reply(model="gpt-6-luna"), {"protocol": "system-one"}),
        (luna(100) | {"usage": {"input_tokens": 100, "cost": 0, "is_byok": True}}, {}),
    ],
)
def test_a_price_that_may_be_wrong_is_not_given(document, fields):
    assert answered(document, "openai", **fields).cost_usd is None


def test_a_users_price_has_cache_rates_and_a_tier():
    long = {"aboveInputTokens": 1000, "inputPerMillionUsd": 4, "cachedInputPerMillionUsd": 4}
    price = {"inputPerMillionUsd": 2, "cachedInputPerMillionUsd": 1, "longContext": long}
    costs = [answered(luna(n, 600), "openai", price=price).cost_usd for n in (1000, 2000)]
    assert costs == pytest.approx([0.0014, 0.008])


def test_the_users_own_key_and_hidden_reasoning_are_counted():
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 1010, "cost": 0}
    usage |= {"is_byok": True, "cost_details": {"upstream_inference_cost": 0.004}}
    found = answered(reply(usage=usage))
    assert (found.output_tokens, found.cost_usd) == (910, 0.004)


@pytest.mark.parametrize("transport", ["default", "fast"])
@pytest.mark.parametrize(("listens", "code"), [(False, "unavailable"), (True, "timeout")])
def test_a_request_that_never_left_spends_no_quota(connect, transport, listens, code):
    """A socket that listens and never accepts leaves the TLS handshake unanswered."""
    if transport == "fast":
        pytest.importorskip("pycurl")
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        url = f"https://127.0.0.1:{server.getsockname()[1]}/"
        quota = {"inputTokensPerHour": 10, "callsPerHour": 1}
        options = {"quota": quota, "timeoutMs": 400 if listens else 5000}
        judge = connect(settings(url, transport=transport, **options))
        assert [code_of(judge), code_of(judge)] == [code, code]


def test_a_deadline_that_passes_before_connecting_spends_no_quota(serve):
    # Loading the certificates takes longer than this deadline, and the server speaks no TLS.
    url = serve(lambda exchange: exchange.reply({})).url.replace("http:", "https:")
    with Client(settings(url, timeoutMs=1, quota={"callsPerHour": 1})) as judge:
        assert "quota-exceeded" not in (code_of(judge), code_of(judge))


@pytest.mark.parametrize(
    ("status", "is_spent"), [(401, False), (429, False), (503, False), (500, True), (504, True)]
)
def test_only_a_request_that_may_have_been_read_spends_tokens(respx_mock, status, is_spent):
    respx_mock.post(URL).respond(status)
    with Client(settings(quota={"inputTokensPerHour": 10})) as judge:
        code_of(judge)
        assert (code_of(judge) == "quota-exceeded") == is_spent


def test_a_rate_limit_inside_a_200_spends_no_tokens(respx_mock):
    respx_mock.post(URL).respond(json={"error": {"code": 429}})
    with Client(settings(quota={"inputTokensPerHour": 10})) as judge:
        assert [code_of(judge), code_of(judge)] == ["rate-limited"] * 2


@pytest.mark.parametrize(
    ("preset", "base", "endpoint"),
    [
        ("typesafe", "https://gw.test/ts/", "https://gw.test/ts/v1/systemone"),
        ("openai", "https://gw.test/v1", "https://gw.test/v1/decisions"),
        ("openrouter", "https://gw.test/api/v1", "https://gw.test/api/v1/systemone"),
    ],
)
def test_a_preset_follows_a_url_set_after_it_was_made(
    respx_mock, monkeypatch, preset, base, endpoint
):
    gateway = respx_mock.post(endpoint).respond(418)
    with Client.preset(preset) as judge:
        judge.status()
        monkeypatch.setenv(f"{preset.upper()}_API_KEY", KEY)
        monkeypatch.setenv(f"{preset.upper()}_BASE_URL", base)
        assert code_of(judge) == "invalid-request"
    assert gateway.call_count == 1
    assert endpoint in CliRunner().invoke(main, ["status", "--preset", preset]).output


def test_the_starter_key_brings_its_url_and_model_from_an_env_file(respx_mock, home):
    lines = f"API_KEY={KEY} BASE_URL=https://judge.test DEFAULT_MODEL=jev-1.14.0".split()
    (home / ".env").write_text("".join(f"TYPESAFE_{line}\n" for line in lines))
    respx_mock.post(URL).respond(json=reply(model="jev-1.14.0"))
    with Client() as judge:
        assert judge.ask(TICKET, QUESTIONS).model == "jev-1.14.0"
        assert judge.status().connections["typesafe"].verified_at is not None


def test_given_fields_and_other_keys_do_not_follow_the_environment(monkeypatch):
    monkeypatch.setenv("TYPESAFE_BASE_URL", "https://gw.test")
    monkeypatch.setenv("TYPESAFE_DEFAULT_MODEL", "other")
    given = Client.preset("typesafe", base_url=URL, model="mine").status().connections["typesafe"]
    assert (given.endpoint, given.model) == (URL, "mine")
    own = Client.preset("typesafe", credential_ref="MY_KEY").status().connections["typesafe"]
    assert own.endpoint == "https://api.typesafe.ai/v1/systemone"


@pytest.mark.parametrize("base", ["gw.test", "http://gw.test", "https://u:p@gw.test"])
def test_an_unusable_base_url_is_refused_and_not_replaced(respx_mock, monkeypatch, base):
    monkeypatch.setenv("TYPESAFE_API_KEY", KEY)
    monkeypatch.setenv("TYPESAFE_BASE_URL", base)
    with pytest.raises(JudgmentError, match="TYPESAFE_BASE_URL"):
        Client().ask(TICKET, QUESTIONS)
    assert not respx_mock.calls


@pytest.mark.parametrize(
    ("status", "error", "code"),
    [
        (429, {"code": "billing_not_active"}, "payment-required"),
        (400, {"message": "Your credit balance is too low"}, "payment-required"),
        (500, {"message": "input (900 tokens) is too large to process"}, "too-large"),
        (403, {"code": "cyber_policy"}, "invalid-request"),
    ],
)
def test_a_lasting_error_is_sent_once_whatever_its_status(respx_mock, status, error, code):
    route = respx_mock.post(URL).respond(status, json={"error": error})
    with Retrying(Client(settings()), backoff_ms=1) as judge:
        assert (code_of(judge), route.call_count) == (code, 1)


def test_timeout_ms_bounds_each_attempt(respx_mock):
    def hang_once(request, route):
        if route.call_count == 0:
            threading.Event().wait(0.06)
            raise httpx.ReadTimeout("")
        return httpx.Response(200, json=reply())

    respx_mock.post(URL).mock(side_effect=hang_once)
    with Retrying(Client(settings()), backoff_ms=1) as judge:
        assert judge.ask(TICKET, QUESTIONS, timeout_ms=50).source == "live"


def test_a_locked_disk_cache_is_waited_for_once_and_still_read(tmp_path, monkeypatch):
    writes, connect = [], sqlite3.connect

    def watched(*args, **options):
        database = connect(*args, **options)
        database.set_trace_callback(lambda sql: sql.startswith("REPLACE") and writes.append(sql))
        return database

    monkeypatch.setattr(sqlite3, "connect", watched)
    with Cached(FakeJudge(), folder=tmp_path) as judge, ThreadPoolExecutor(8) as pool:
        judge.ask(TICKET, QUESTIONS)
        other = connect(tmp_path / "results-v1.sqlite3")
        other.execute("BEGIN IMMEDIATE")
        results = pool.map(lambda n: judge.ask(f"ticket {n}", QUESTIONS), range(8))
        assert {result.source for result in results} == {"live"}
        assert judge.ask(TICKET, QUESTIONS).source == "cache"
        other.close()
    assert 2 <= len(writes) < 5


@pytest.mark.parametrize("name", [{"purpose": "gate"}, {"connection": "main"}])
def test_a_fake_with_no_purposes_cannot_fail_a_gate_closed(name):
    for judge in (FakeJudge(), Cached(FakeJudge())):
        with pytest.raises(ScriptError, match="purposes="):
            judge.ask(TICKET, QUESTIONS, **name)
    with pytest.raises(JudgmentError):
        FakeJudge(purposes=[]).ask(TICKET, QUESTIONS, **name)


def test_a_gateway_named_as_langchain_does_is_followed_and_has_no_list_price(
    respx_mock, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_BASE", "https://gw.test/v1")
    respx_mock.post("https://gw.test/v1/decisions").respond(json=luna(100))
    with Client.preset("openai") as judge:
        assert judge.ask(TICKET, QUESTIONS).usage.cost_usd is None


def test_a_relay_on_loopback_keeps_the_list_price():
    usage = answered(luna(10_000, 9_900), "openai", baseUrl="http://127.0.0.1:9/v1/decisions")
    assert usage.cost_usd == pytest.approx(0.000109)


def test_a_cache_that_is_counted_apart_is_input_and_not_reasoning():
    document = luna(100, cached=1000)
    document["usage"]["total_tokens"] = 1103
    usage = answered(document, "openai")
    assert (usage.input_tokens, usage.output_tokens) == (1100, 3)
    assert usage.cost_usd == pytest.approx(0.00002)


def test_an_alias_never_gets_an_older_models_price():
    assert answered(reply(model="jev-1.17.0"), model="jev-latest").cost_usd is None
