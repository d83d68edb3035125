import asyncio
import json
import time

import httpx
import pytest
import respx

from dsh_reviewer import AsyncReviewer, ChatScorer, SettingsError, read_history
from tests.reviewer.scripted import chat_reply, messages_reply, turn, verdict

KEY = "sk-test-0123456789"


@pytest.fixture
def chat(serve, monkeypatch):
    """A scorer on a server that gives these replies in order: a body, or (body, status, ...)."""
    monkeypatch.setenv("REVIEW_API_KEY", KEY)

    def start(*replies, **options):
        def handler(exchange):
            reply = replies[min(len(server.requests), len(replies)) - 1]
            if callable(reply):
                return reply(exchange)
            return exchange.reply(*reply if isinstance(reply, tuple) else [reply])

        server = serve(handler)
        options = {"credential_ref": "REVIEW_API_KEY"} | options
        return ChatScorer(base_url=f"{server.url}/v1/", model="m", **options), server.requests

    return start


def test_openai(make, chat):
    scorer, requests = chat(chat_reply(verdict(90)), extra_body={"temperature": 0})
    review = make(scorer).review(turn())
    ((path, headers, body),) = requests
    body = json.loads(body)
    assert (path, headers["authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert [message["role"] for message in body.pop("messages")] == ["system", "user"]
    assert body == {"model": "m", "stream": False, "max_tokens": 512, "temperature": 0}
    usage = review.usage
    assert (review.score, usage.input_tokens, usage.output_tokens) == (90, 100, 10)
    assert (usage.complete, usage.cost_usd) == (True, None)


def test_anthropic(make, chat):
    replies = messages_reply("", "max_tokens"), messages_reply(verdict(90))
    scorer, requests = chat(*replies, protocol="anthropic", credential_ref=None, api_key=KEY)
    review = make(scorer).review(turn())
    path, headers, body = requests[1]
    body = json.loads(body)
    assert (path, headers["x-api-key"], headers["authorization"]) == ("/v1/messages", KEY, None)
    assert headers["anthropic-version"] == "2023-06-01"
    assert [message["role"] for message in body["messages"]] == ["user"]
    assert (body["system"][:9], body["max_tokens"]) == ("You grade", 4096)
    assert (review.score, review.usage.input_tokens) == (90, 200)


def test_thinking_that_uses_up_the_limit_twice_names_the_setting(make, chat):
    review = make(chat(chat_reply(None, "length"))[0]).review(turn())
    assert (review.error, review.usage.output_tokens) == ("invalid-verdict", 20)
    assert "raise maxReviewTokens" in review.reason


def test_missing_usage_is_unknown_and_not_zero(make, chat):
    usage = make(chat(chat_reply(verdict(90), usage=None))[0]).review(turn()).usage
    assert (usage.calls, usage.input_tokens, usage.complete) == (1, None, False)


def test_openai_itself_gets_max_completion_tokens(make, configure, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    configure(reviewProvider="openai", reviewModel="gpt-5")
    with respx.mock:
        route = respx.post("https://api.openai.com/v1/chat/completions")
        route.respond(json=chat_reply(verdict(90)))
        assert make().review(turn()).score == 90
        body = json.loads(route.calls.last.request.content)
    assert (body["max_completion_tokens"], "max_tokens" in body) == (512, False)


def test_a_gateway_that_wants_max_completion_tokens_is_remembered(make, chat):
    refusal = {"error": {"message": "Use 'max_completion_tokens' instead."}}
    scorer, requests = chat((refusal, 400), chat_reply(verdict(90)))
    reviewer = make(scorer)
    assert [reviewer.review(turn()).score for _ in range(2)] == [90, 90]
    assert [b"max_completion_tokens" in body for _, _, body in requests] == [False, True, True]


def test_passing_faults_are_retried(make, chat):
    faults = (b"busy", 429, {"retry-after-ms": "20"}), lambda exchange: exchange.raw(b"")
    review = make(chat(*faults, chat_reply(verdict(90)))[0]).review(turn())
    assert (review.score, review.usage.calls) == (90, 3)
    assert review.usage.latency_ms >= 500


@pytest.mark.parametrize(
    ("reply", "calls", "error", "words"),
    [
        ((b"down", 503, {"retry-after": "0"}), 3, "model-error", "HTTP 503 from m"),
        ((b"later", 429, {"retry-after": "3600"}), 1, "model-error", "HTTP 429"),
        (({"error": {"message": f"Bad key {KEY}"}}, 401), 1, "model-error", "check the key"),
        ((b"", 307, {"location": "/elsewhere"}), 1, "model-error", "HTTP 307"),
        ({"error": {"message": "No credit"}}, 1, "model-error", "an error from m"),
        (b"<html>\xff", 1, "model-error", "not in the openai format"),
        ({"choices": []}, 1, "model-error", "not in the openai format"),
        (chat_reply(verdict(99), "content_filter"), 1, "abstained", "declined"),
        (chat_reply(verdict(99), "sensitive"), 1, "abstained", "declined"),
        (chat_reply(verdict(99), "model_length"), 2, "invalid-verdict", "cut off"),
        (chat_reply(verdict(99), "insufficient_system_resource"), 3, "model-error", "had finished"),
    ],
)
def test_failures_are_unscored_and_show_no_key(make, chat, caplog, reply, calls, error, words):
    scorer, requests = chat(reply)
    review = make(scorer).review(turn())
    assert (review.decision, review.error, len(requests)) == ("unscored", error, calls)
    assert words in review.reason
    assert KEY not in f"{review} {caplog.text} {list(read_history())} {vars(scorer)}"


def hang(exchange):
    exchange.pause(60)


def drip(exchange):
    exchange.raw(b"HTTP/1.1 200 OK\r\ncontent-length: 100000\r\n\r\n")
    while exchange.pause(0.02):
        exchange.raw(b" ")


@pytest.mark.parametrize("behaviour", [hang, drip])
def test_a_hung_or_dripping_server_ends_the_turn_in_time(make, chat, behaviour):
    reviewer = make(chat(behaviour)[0], timeout_ms=200)
    started = time.monotonic()
    assert reviewer.review(turn()).error == "timeout"
    assert time.monotonic() - started < 5


def test_the_re_ask_shares_the_deadline(make, chat):
    def slow_prose(exchange):
        exchange.pause(0.3)
        exchange.reply(chat_reply("Fine."))

    assert make(chat(slow_prose)[0], timeout_ms=500).review(turn()).error == "timeout"


@pytest.mark.anyio
async def test_cancellation_ends_a_request_in_flight(chat):
    scorer, requests = chat(hang)
    async with AsyncReviewer(scorer) as reviewer:
        task = asyncio.create_task(reviewer.review(turn()))
        while not requests:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert (len(requests), [entry.error for entry in read_history()]) == (1, ["cancelled"])


def test_the_key_is_looked_up_for_each_review_in_the_reviewers_home(make, chat, tmp_path):
    scorer, requests = chat(chat_reply(verdict(90)), credential_ref="LATE_API_KEY")
    reviewer = make(scorer, home=tmp_path)
    review = reviewer.review(turn())
    assert (review.error, requests) == ("not-configured", [])
    assert "set LATE_API_KEY" in review.reason
    (tmp_path / ".env").write_text("LATE_API_KEY=abc\n")
    assert reviewer.review(turn()).score == 90


def test_an_injected_client_is_used_and_left_open(make, mode):
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json=chat_reply(verdict(90))))
    clients = {"sync": httpx.Client, "async": httpx.AsyncClient}
    for kind, client_class in clients.items():
        client = client_class(transport=transport)
        scorer = ChatScorer(base_url="https://model.test/v1", model="m", http_client=client)
        review = make(scorer).review(turn())
        assert review.error == (None if kind == mode else "not-configured")
        scorer.close()
        assert not client.is_closed


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"base_url": "model.test/v1"}, "whole URL"),
        ({"base_url": "https://model .test/v1"}, "no space"),
        ({"base_url": f"https://me:{KEY}@model.test/v1"}, "user or password"),
        ({"base_url": "http://model.test/v1", "credential_ref": "A_KEY"}, "plain HTTP"),
        ({"base_url": "http://model.test/v1", "api_key": KEY}, "plain HTTP"),
        ({"credential_ref": KEY}, "never the key itself"),
        ({"api_key": f"{KEY}\nmore"}, "one line"),
        ({"protocol": "gemini"}, "'openai' or 'anthropic'"),
    ],
)
def test_unsafe_or_mistaken_arguments_are_refused(options, words):
    with pytest.raises(SettingsError, match=words) as caught:
        ChatScorer(**{"base_url": "https://model.test/v1", "model": "m"} | options)
    assert KEY not in str(caught.value)


@pytest.mark.parametrize("port", ["99999", "80x", "0"])
def test_a_port_that_is_no_port_is_refused_at_once(port):
    with pytest.raises(SettingsError, match="port is a number"):
        ChatScorer(base_url=f"http://127.0.0.1:{port}/v1", model="m")
