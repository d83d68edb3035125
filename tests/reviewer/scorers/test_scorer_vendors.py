"""What vendors and gateways send to a scorer: endings, errors, bills, echoes and cut prompts."""

import json

import httpx
import pytest
from openai.types.chat import ChatCompletion

from dsh_reviewer import (
    ChatScorer,
    Completion,
    FunctionScorer,
    Reviewer,
    ReviewError,
    SettingsError,
    read_history,
)
from tests.reviewer.scorers.test_chat_scorer import KEY, chat  # noqa: F401
from tests.reviewer.scripted import chat_reply, messages_reply, scoring, turn, verdict

GOOD = chat_reply(verdict(90))
AT_ONCE = {"retry-after": "0"}
LONG = "Light crosses a vacuum at one speed for every observer. " * 700


def ended(**fields):
    return GOOD | {"choices": [GOOD["choices"][0] | fields]}


def counted(prompt_tokens, **fields):
    return GOOD | {"usage": {"prompt_tokens": prompt_tokens, "completion_tokens": 10}, **fields}


@pytest.fixture
def review_by(make, chat):  # noqa: F811
    def reviewed(*replies, reply="About 300,000.", **options):
        scorer, requests = chat(*replies, **options)
        review = make(scorer).review(turn(reply))
        assert review.usage.calls == len(requests)
        return review

    return reviewed


@pytest.mark.parametrize(
    "reply",
    [
        ended(finish_reason="guardrail_intervened"),
        ended(finish_reason="content_filter: PROHIBITED_CONTENT"),
        ended(native_finish_reason="ESCALATION"),
        ended(message={"content": None, "refusal": "No."}),
        GOOD | {"moderation": {"output": {"flagged": True}}},
        {"choices": [{"finish_reason": "content_filter"}]},
        ({"error": {"code": "cyber_policy"}}, 400),
        ({"error": {"code": "content_filter"}}, 500, {"x-should-retry": "true"}),
    ],
)
def test_a_safety_stop_is_final(review_by, reply):
    review = review_by(reply, GOOD)
    assert (review.error, review.usage.calls) == ("abstained", 1)


def test_output_that_its_vendor_disowns_is_discarded(review_by):
    faulty = messages_reply(verdict(99), "schema_enforcement_failed")
    assert review_by(faulty, protocol="anthropic").error == "invalid-verdict"
    assert review_by(faulty, messages_reply(verdict(60)), protocol="anthropic").score == 60


@pytest.mark.parametrize(
    "reply",
    [
        (b"<html>", 520, AT_ONCE),
        ({"error": {"code": 429, "message": "Slow down"}}, 200, AT_ONCE),
        ({"error": {"code": 502}}, 200, AT_ONCE),
        ({"type": "error", "error": {"type": "overloaded_error"}}, 200, AT_ONCE),
        (ended(error={"code": 502}), 200, AT_ONCE),
        ended(error={"message": "The provider hung up"}),
        ({"error": {"message": "The safety service is down"}}, 503, AT_ONCE),
        (b"", 400, AT_ONCE | {"x-should-retry": "true"}),
    ],
)
def test_an_error_that_passes_is_retried(review_by, reply):
    review = review_by(reply, chat_reply(verdict(85)))
    assert (review.score, review.usage.calls) == (85, 2)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (({"error": {"code": "insufficient_quota"}}, 429), "add credit"),
        (({"error": {"type": "billing_not_active"}}, 429), "add credit"),
        ((b"", 503, {"x-should-retry": "false"}), "HTTP 503"),
        (({"error": {"message": "input (9000 tokens) is too large to process"}}, 500), "lower max"),
        ({"error": {"code": 401}}, "check the key"),
        (ended(error={"code": 402}), "add credit"),
    ],
)
def test_an_error_that_lasts_is_sent_once(review_by, reply, words):
    review = review_by(reply, GOOD)
    assert (review.error, review.usage.calls) == ("model-error", 1)
    assert words in review.reason


@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
def test_a_gateway_that_streams_by_default_is_told_not_to(review_by, protocol):
    def gateway(exchange):
        whole = GOOD if protocol == "openai" else messages_reply(verdict(90))
        exchange.reply(whole if exchange.json.get("stream") is False else b"data: {}\n\n")

    assert review_by(gateway, protocol=protocol).score == 90


def test_hidden_reasoning_and_an_own_keys_bill_are_counted(review_by):
    usage = {
        **{"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 1010},
        "completion_tokens_details": {"reasoning_tokens": 900},
        **{"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.004}},
    }
    spent = review_by(GOOD | {"usage": usage}).usage
    assert (spent.output_tokens, spent.cost_usd) == (910, 0.004)
    assert review_by(GOOD | {"usage": usage | {"is_byok": False}}).usage.cost_usd == 0


def test_a_cost_that_covers_only_some_calls_is_unknown(review_by):
    priced = chat_reply("Fine.", usage=GOOD["usage"] | {"cost": 0.5})
    assert review_by(priced, GOOD).usage.cost_usd is None
    assert review_by(priced).usage.cost_usd == 1


@pytest.mark.parametrize(
    "reply",
    [
        *(counted(kept) for kept in (2050, 4095, 4096, 3000)),
        counted(8192, system_fingerprint="fp_ollama"),
    ],
)
def test_a_turn_that_the_server_cut_is_not_scored(review_by, reply):
    review = review_by(reply, reply=LONG)
    assert (review.decision, review.usage.calls) == ("unscored", 1)
    assert review.usage.input_tokens == reply["usage"]["prompt_tokens"]
    assert "OLLAMA_CONTEXT_LENGTH" in review.reason


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        (counted(8192), LONG),
        (counted(8300, system_fingerprint="fp_ollama"), LONG),
        (counted(1500), "-" * 40_000),
        (counted(9000), "光在真空中的速度是恒定的。" * 1200),
    ],
    ids=["at a round count", "by Ollama", "a long rule", "Chinese"],
)
def test_a_turn_that_was_read_whole_is_scored(review_by, reply, text):
    assert review_by(reply, reply=text).score == 90


@pytest.mark.parametrize("status", [200, 400, 401, 503])
@pytest.mark.parametrize("spell", [str, json.dumps, str.upper])
def test_no_echo_is_stored_or_logged(serve, caplog, home, status, spell):
    private = "My diagnosis is 糖尿病, says Dr Quill."
    said = spell(f"Bad request to ?key=qk-77665544 by {KEY}: {private}")
    server = serve(lambda exchange: exchange.reply({"error": {"message": said}}, status, AT_ONCE))
    scorer = ChatScorer(base_url=f"{server.url}/v1?key=qk-77665544", model="m", api_key=KEY)
    with Reviewer(scorer) as reviewer:
        assert reviewer.review(turn(private)).decision == "unscored"
    with Reviewer(scorer, on_error="raise") as reviewer, pytest.raises(ReviewError) as caught:
        reviewer.review(turn(private))
    shown = str(caught.value.__cause__.__cause__).lower()
    kept = f"{caplog.text} {list(read_history())}".lower()
    assert ("bad request" in shown, "bad request" in kept) == (True, False)
    assert not [word for word in ("quill", "糖尿病", "77665544", KEY) if word in shown + kept]


def test_an_exceptions_text_is_neither_stored_nor_logged(make, caplog):
    review = make(scoring(ValueError(f"{KEY} sent How fast is light?"))).review(turn())
    assert "ValueError" in review.reason
    kept = f"{caplog.text} {list(read_history())}"
    assert (KEY in kept, "How fast" in kept) == (False, False)


def sdk_response(reply):
    return ChatCompletion.construct(**reply)


@pytest.mark.parametrize(
    ("returned", "error"),
    [
        (sdk_response(GOOD), None),
        (messages_reply(verdict(90)), None),
        ({"output": [{"content": [{"type": "output_text", "text": verdict(90)}]}]}, None),
        (Completion(verdict(90), cost_usd=-1.0, finish_reason="stop"), None),
        (sdk_response(ended(finish_reason="sensitive")), "abstained"),
        (sdk_response(counted(2050)), "model-error"),
        (Completion(verdict(90), 4096), "model-error"),
        (Completion(verdict(90), finish_reason="SAFETY"), "abstained"),
        (Completion(verdict(90), finish_reason="max_tokens"), "invalid-verdict"),
        ({"score": 90}, "model-error"),
    ],
)
def test_a_functions_response_is_read_like_a_servers(make, returned, error):
    review = make(FunctionScorer(lambda messages: returned)).review(turn(LONG))
    assert (review.error, review.score) == (error, None if error else 90)
    assert review.usage.cost_usd is None


def test_a_functions_http_error_is_told_by_its_status(make):
    response = httpx.Response(401, request=httpx.Request("POST", "https://model.test"))
    error = httpx.HTTPStatusError(KEY, request=response.request, response=response)
    reason = make(scoring(error)).review(turn()).reason
    assert ("HTTP 401" in reason, KEY in reason) == (True, False)


@pytest.mark.parametrize(
    ("provider", "suffix", "reply", "path"),
    [
        ("openai", "/v1", GOOD, "/v1/chat/completions"),
        ("deepseek", "", GOOD, "/v1/chat/completions"),
        ("anthropic", "", messages_reply(verdict(90)), "/v1/messages"),
    ],
)
@pytest.mark.parametrize("variable", ["BASE_URL", "API_BASE"])
def test_a_preset_goes_where_its_key_belongs(
    make, serve, monkeypatch, variable, provider, suffix, reply, path
):
    gateway = serve(lambda exchange: exchange.reply(reply))
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", KEY)
    monkeypatch.setenv(f"{provider.upper()}_{variable}", gateway.url + suffix)
    assert make(review_provider=provider, review_model="m").review(turn()).score == 90
    assert [request[0] for request in gateway.requests] == [path]


def test_a_url_in_the_file_outranks_the_environments(make, serve, configure, monkeypatch):
    chosen, other = (serve(lambda exchange: exchange.reply(GOOD)) for _ in range(2))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", other.url)
    configure(providers={"openai": {"baseUrl": chosen.url}})
    assert make(review_provider="openai", review_model="m").review(turn()).score == 90
    assert (len(chosen.requests), other.requests) == (1, [])


def test_an_unusable_url_in_the_environment_is_refused(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "gateway.test/v1")
    with pytest.raises(SettingsError, match="OPENAI_BASE_URL must be a whole URL"):
        Reviewer(review_provider="openai", review_model="m")


@pytest.mark.parametrize(("status", "cost"), [(429, 0.5), (504, None)])
def test_a_call_that_may_have_been_billed_unseen_leaves_the_cost_unknown(make, serve, status, cost):
    replies = [({}, status), (GOOD | {"usage": GOOD["usage"] | {"cost": 0.5}}, 200)]
    server = serve(lambda exchange: exchange.reply(*replies.pop(0), AT_ONCE))
    review = make(ChatScorer(base_url=server.url, model="m")).review(turn())
    assert (review.score, review.usage.cost_usd) == (90, cost)
