"""What a served judge promises its callers, and its owner."""

import asyncio
import json
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest
from msgspec.structs import replace

from dsh_judgment import (
    AsyncCached,
    AsyncClient,
    AsyncCoalescing,
    AsyncRetrying,
    Cached,
    Client,
    Escalating,
    JudgmentError,
    Retrying,
    attributed,
    choice,
    choose,
    image,
    noul,
    read_ledger,
)
from dsh_judgment.testing import (
    Abstains,
    AsyncFakeJudge,
    Fails,
    FakeJudge,
    FakeServer,
    check_judge,
)
from tests.judgment.pictures import png
from tests.judgment.samples import KEY, QUESTIONS, TICKET, Team, reply, settings

from .conftest import BEARER, BODY, NOUL, TOKEN

ANSWERS = {"urgent": 0.9, "team": Team.IT, "mood": [0.2, 0.5, 0.3]}
STACKS = {
    "sync": lambda *steps: FakeJudge(*steps),
    "async": lambda *steps: AsyncFakeJudge(*steps),
    "sync wrappers": lambda *steps: Cached(Retrying(FakeJudge(*steps))),
    "async wrappers": lambda *steps: AsyncCached(
        AsyncCoalescing(AsyncRetrying(AsyncFakeJudge(*steps)))
    ),
    "escalating": lambda *steps: Escalating(FakeJudge(*steps), FakeJudge(*steps), at_least=0.1),
}


def error_of(judge):
    with pytest.raises(JudgmentError) as caught:
        judge.ask(TICKET, QUESTIONS)
    return caught.value


@pytest.mark.parametrize("stack", STACKS.values(), ids=STACKS)
def test_our_client_gets_the_answers_that_it_would_get_directly(served, stack):
    step = ANSWERS | {"urgent": Abstains("no-answer")}
    state = {"ticket": TICKET, "photo": image(png())}
    remote = served(stack(step)).judge
    assert remote.ask(state, QUESTIONS).answers == FakeJudge(step).ask(state, QUESTIONS).answers
    assert remote.health().ok


def test_a_served_judge_passes_the_conformance_suite(served):
    check_judge(served(FakeJudge()).judge)


@pytest.mark.parametrize(
    ("code", "status", "seen_as"),
    [
        ("invalid-request", 400, "invalid-request"),
        ("payment-required", 402, "payment-required"),
        ("unauthorized", 403, "unauthorized"),
        ("not-configured", 404, "not-configured"),
        ("too-large", 413, "too-large"),
        ("rate-limited", 429, "rate-limited"),
        ("quota-exceeded", 429, "rate-limited"),
        ("internal", 500, "unavailable"),
        ("invalid-response", 502, "unavailable"),
        ("unavailable", 503, "unavailable"),
        ("timeout", 504, "timeout"),
    ],
)
def test_errors_become_the_protocols_statuses(served, code, status, seen_as):
    step = Fails(code, retry_after_ms=1500)
    server = served(FakeJudge(step))
    typesafe, openai = server.post(), server.decide("x", {"type": "predicate", "instructions": "?"})
    assert typesafe.status_code == openai.status_code == status
    assert typesafe.headers["retry-after"] == openai.headers["retry-after"] == "2"
    assert typesafe.json()["detail"]["code"] == openai.json()["error"]["code"] == code
    assert {"error_type", "message"} < typesafe.json()["detail"].keys()
    error, direct = error_of(server.judge), error_of(FakeJudge(step))
    assert (error.code, error.retryable, error.retry_after_ms) == (seen_as, direct.retryable, 1500)
    assert server.judge.health().error.code == seen_as


def test_an_abstention_is_an_error_that_names_the_question(served):
    refused = served(FakeJudge({"urgent": Abstains()})).post()
    [detail] = refused.json()["detail"]
    assert (refused.status_code, detail["type"], detail["loc"][-1]) == (422, "abstained", "urgent")


@pytest.mark.parametrize("given", [None, "Bearer wrong", f"Basic {TOKEN}", "Bearer"])
@pytest.mark.parametrize("path", ["/v1/systemone", "/v1/decisions", "/v1/models", "/"])
def test_every_path_needs_the_token(served, given, path):
    url = served(judge := FakeJudge()).url + path
    refused = httpx.post(url, json=BODY, headers={"authorization": given} if given else {})
    assert (refused.status_code, judge.asks) == (401, [])
    assert "DSH_JUDGMENT_SERVE_TOKEN" in refused.text
    assert TOKEN not in refused.text


def test_a_web_page_is_refused_and_a_wrong_path_is_explained(served):
    server = served(FakeJudge())
    assert server.post(headers={"origin": "http://elsewhere.test"}).status_code == 403
    assert server.post(headers={"host": "elsewhere.test"}).status_code == 403
    for wrong, status in ((server.http.get("/v1/systemone"), 405), (server.http.post("/v1"), 404)):
        assert (wrong.status_code, "POST to /v1/systemone" in wrong.text) == (status, True)


@pytest.mark.parametrize("judge", [Client, AsyncClient])
@pytest.mark.parametrize("status", [400, 401, 500])
def test_the_token_and_the_upstream_key_stay_on_their_own_sides(
    served, serve, monkeypatch, judge, status
):
    seen = []

    def echo(exchange):
        seen.append(str(exchange.headers))
        exchange.reply({"error": f"bad key {KEY}"}, status=status)

    monkeypatch.setenv("MY_API_KEY", KEY)
    failed = served(judge(settings(serve(echo).url, credentialRef="MY_API_KEY"))).post()
    assert KEY in seen[0]
    assert TOKEN not in seen[0]
    assert KEY not in failed.text + str(failed.headers)


def test_a_header_carries_attribution_to_the_ledger_which_counts_a_call_once(served, serve):
    upstream = serve(lambda exchange: exchange.reply(reply()))
    server = served(AsyncClient(settings(upstream.url, price={"inputPerMillionUsd": 1})))
    with attributed({"team": "支持"}):
        usage = server.judge.ask(TICKET, QUESTIONS, attribution={"customer": "a&b"}).usage
    assert (usage.input_tokens, usage.output_tokens, usage.cost_usd) == (400, 50, 0.0004)
    [entry] = read_ledger()
    assert (entry.cost_usd, entry.attribution) == (0.0004, {"team": "支持", "customer": "a&b"})
    assert server.post(headers={"x-dsh-attribution": "nonsense"}).status_code == 422


def test_a_cache_hit_is_free_and_an_unknown_count_is_marked(served, serve):
    upstream = serve(lambda exchange: exchange.reply(reply(usage={})))
    server = served(Client(settings(upstream.url)))
    usage = server.judge.ask(TICKET, QUESTIONS).usage
    assert (usage.input_tokens, usage.cost_usd) == (None, None)
    team = {"type": "choice", "criteria": {"it": None, "facilities": None}}
    questions = {"urgent": NOUL, "team": team, "mood": {"type": "score", "criteria": [*"abc"]}}
    assert server.post(BODY | {"questions": questions}).json()["usage"]["x_incomplete"]
    cached = served(Cached(FakeJudge()))
    first, second = (cached.post().json()["usage"] for _ in range(2))
    assert (first["input_tokens"] > 0, second["input_tokens"], second["cost"]) == (True, 0, 0)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "not valid JSON"),
        (b"\xff\xfe\xfd", "not a valid system-one request"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"state": "s", "questions": {"q": {}, "q": {}}}', "given twice"),
        (b'{"state": [NaN], "questions": {"q": {"type": "noul", "instructions": "?"}}}', "NaN"),
        (b'{"state": 7, "questions": {}}', "$.state"),
        (b'{"state": "s", "questions": {}}', "at least one question"),
        (b'{"state": "s", "questions": {"\\ud800": {"type": "box"}}}', ""),
        (b'{"state": "s", "questions": {"q": {"type": "choice"}}}', "options must be a mapping"),
        (b'{"state": "s", "questions": {}, "images": ["photo.png"]}', "must be base64"),
    ],
    ids=range(10),
)
def test_a_bad_body_gets_its_cause(served, body, words):
    server = served(judge := FakeJudge())
    refused = server.post(None, content=body, headers={"content-type": "application/json"})
    assert (refused.status_code, judge.asks) == (422, [])
    assert words in refused.json()["detail"][0]["msg"]


def test_a_bad_decision_is_refused_and_no_address_is_fetched(served, serve):
    fetched = []
    photo = {"type": "input_image", "image_url": serve(fetched.append).url}
    server, predicate = served(FakeJudge()), {"type": "predicate", "instructions": "?"}
    assert server.decide([{"role": "user", "content": [photo]}], predicate).status_code == 400
    twins = {"type": "choice", "instructions": "?", "choices": [{"value": v} for v in "aab"]}
    assert "read the same" in server.decide("x", twins).json()["error"]["message"]
    assert not fetched


def test_a_body_over_the_limit_is_refused_unread(served):
    server = served(FakeJudge())
    head = f"POST /v1/systemone HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {TOKEN}\r\n"
    with socket.create_connection(("127.0.0.1", server.http.base_url.port)) as caller:
        caller.sendall(f"{head}content-length: {2**30}\r\n\r\n".encode())
        assert caller.recv(100).startswith(b"HTTP/1.1 413")


def test_requests_in_flight_are_bounded_and_a_sync_judge_takes_them_together(served):
    arrived, release = threading.Barrier(4), threading.Event()

    def wait(ask):
        if not release.is_set():
            arrived.wait(60)
            release.wait(60)
        return {"urgent": 1}

    server = served(FakeJudge(wait), max_in_flight=3)
    with ThreadPoolExecutor(3) as pool:
        held = [pool.submit(server.post) for _ in range(3)]
        arrived.wait(60)
        refused = server.post()
        release.set()
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert [each.result().status_code for each in held] == [200] * 3
    assert server.post().status_code == 200


def test_a_caller_that_leaves_cancels_its_ask(served):
    cancelled = threading.Event()

    async def ask(*_, **__):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    url = served(SimpleNamespace(ask=ask)).url
    with pytest.raises(httpx.ReadTimeout):
        httpx.post(
            f"{url}/v1/systemone", json=BODY, headers=BEARER, timeout=httpx.Timeout(60, read=1)
        )
    assert cancelled.wait(60)


def test_a_sync_ask_stays_in_flight_after_its_caller_has_left(served):
    release = threading.Event()
    server = served(FakeJudge(lambda ask: {"urgent": release.wait(60)}), max_in_flight=1)
    with pytest.raises(httpx.ReadTimeout):
        server.post(timeout=httpx.Timeout(60, read=1))
    server.http.get("/v1/models")  # By now the server has seen the first caller leave.
    try:
        assert server.post(timeout=10).status_code == 429
    finally:
        release.set()


def test_a_refused_upstream_key_is_not_blamed_on_the_callers_token(served, monkeypatch):
    with FakeServer(api_key="another") as upstream:
        server = served(AsyncClient(upstream.config()))
        message = str(error_of(server.judge))
    assert "your token was accepted" in message
    assert message.endswith("”"), "the client adds no remedy of its own"
    monkeypatch.setenv("DSH_JUDGMENT_SERVE_TOKEN", "wrong")
    assert str(error_of(server.judge)).endswith("(check the key that credentialRef names)")


def test_other_callers_are_answered_while_a_large_body_is_read(served, monkeypatch):
    reading, release, loads = threading.Event(), threading.Event(), json.loads

    def slowly(text, **options):
        if len(text) > 2**20:
            reading.set()
            release.wait(60)
        return loads(text, **options)

    monkeypatch.setattr(json, "loads", slowly)
    server = served(AsyncFakeJudge())
    with ThreadPoolExecutor(1) as pool:
        large = pool.submit(server.post, BODY | {"state": "x" * 2**20})
        assert reading.wait(60)
        try:
            assert server.post(timeout=30).status_code == 200
        finally:
            release.set()
    assert large.result().status_code == 200


def test_a_third_partys_judge_is_validated_and_its_crash_shows_no_text(served, caplog):
    result = FakeJudge().ask("x", {"urgent": noul("?")})
    lying = replace(result, answers={"urgent": replace(result.answers["urgent"], probability=7)})
    assert served(SimpleNamespace(ask=lambda *_, **__: lying)).post().status_code == 502

    def crash(state, *_, **__):
        raise RuntimeError(f"{KEY} {state}")

    with caplog.at_level(logging.ERROR):
        failed = served(SimpleNamespace(ask=crash)).post()
    assert (failed.status_code, "in crash" in caplog.text) == (500, True)
    assert KEY not in failed.text + caplog.text


def test_our_client_learns_of_a_rejection_and_can_work_around_it(served):
    def play(ask):
        if "choice" not in ask.questions:
            return {name: float(name == "option_3") for name in ask.questions}
        return {"choice": {"3": 0.9 if len(ask.questions["choice"]["options"]) > 16 else 1}}

    behind, options = FakeJudge(play), [str(number) for number in range(40)]
    server, questions = served(behind), {"choice": choice("Which?", options)}
    errors = []
    for judge in (behind, server.judge):
        with pytest.raises(JudgmentError) as raised:
            judge.ask("A page.", questions)
        errors.append(raised.value)
    assert len({(e.code, str(e), e.validation, e.usage.input_tokens) for e in errors}) == 1
    assert choose(server.judge, "A page.", "Which?", options).answer.option_id == "3"
    question = {"type": "choice", "instructions": "Which?", "criteria": dict.fromkeys(options)}
    assert server.post(BODY | {"questions": {"choice": question}}).status_code == 502


def test_a_plain_function_may_wrap_an_async_judge(served):
    inner = AsyncFakeJudge({"urgent": 0.9})
    server = served(SimpleNamespace(ask=lambda *given, **options: inner.ask(*given, **options)))
    assert server.post().json()["answers"] == {"urgent": {"type": "noul", "noul": 0.9}}


def test_one_protocol_is_translated_to_the_other(served):
    with FakeServer(ANSWERS) as upstream:
        server = served(AsyncClient(upstream.config("openai-decisions")))
        assert server.judge.ask(TICKET, QUESTIONS).answers["team"].option_id is Team.IT


@pytest.mark.parametrize("newline", [b"\r\n", b"\n", b"\r"])
@pytest.mark.parametrize(
    ("parts", "status", "words"),
    [(1000, 422, "a part named 'request'"), (1001, 413, "more than 1,000 parts")],
)
def test_the_parts_of_a_form_are_bounded(served, newline, parts, status, words):
    body = (b"--edge" + newline * 3) * parts + b"--edge--"
    headers = {"content-type": "multipart/form-data; boundary=edge"}
    refused = served(FakeJudge()).post(None, content=body, headers=headers)
    assert (refused.status_code, words in refused.text) == (status, True)


def test_a_name_that_the_reply_cannot_repeat_is_refused_before_the_ask(served):
    fake = FakeJudge()
    unnamed = {"type": "predicate", "instructions": "Is it urgent?"}
    body = json.dumps({"input": "Help!", "questions": [unnamed | {"name": "\ud800"}, unnamed]})
    headers = {"content-type": "application/json"}
    refused = served(fake).http.post("/v1/decisions", content=body, headers=headers)
    assert (refused.status_code, "lone surrogate" in refused.text, fake.asks) == (400, True, [])


def test_a_wrong_method_is_told_the_right_one(served):
    refused = served(FakeJudge()).http.get("/v1/systemone")
    assert (refused.status_code, refused.headers["allow"]) == (405, "POST")
