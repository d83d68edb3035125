"""Vendors' endings and reasoning tags in `host-model`, from a server and from a function."""

import httpx
import openai
import pytest
from openai.types.chat import ChatCompletion

from dsh_judgment import HostModelJudge, JudgmentError, noul
from tests.judgment.backends.test_host_model import TEXT, chat_settings, completion
from tests.judgment.samples import QUESTIONS, TICKET


@pytest.fixture(params=["server", "function"])
def ask(request, serve, connect):
    def ask_once(reply, state=TICKET):
        if request.param == "server":
            server = serve(lambda exchange: exchange.reply(reply))
            return connect(chat_settings(server.url)).ask(state, QUESTIONS)
        with HostModelJudge(lambda messages: ChatCompletion.construct(**reply)) as judge:
            return judge.ask(state, QUESTIONS)

    return ask_once


@pytest.mark.parametrize(
    "reply",
    [
        completion(TEXT, finish_reason="sensitive"),
        completion(TEXT, finish_reason="guardrail_intervened"),
        completion(TEXT, finish_reason="content_filter: PROHIBITED_CONTENT"),
        completion(TEXT, native_finish_reason="PUP_LIMITED_DISABLED"),
        completion(TEXT) | {"moderation": {"input": {"flagged": True}}},
    ],
)
def test_a_safety_stop_abstains_whatever_was_written(ask, reply):
    assert {answer.reason for answer in ask(reply).answers.values()} == {"refusal"}


@pytest.mark.parametrize(
    ("ending", "code", "retryable"),
    [
        ({"finish_reason": "insufficient_system_resource"}, "unavailable", True),
        ({"finish_reason": "error"}, "unavailable", True),
        ({"error": {"code": 502}}, "unavailable", True),
        ({"native_finish_reason": "schema_enforcement_failed"}, "invalid-response", False),
        ({"finish_reason": "model_length"}, "invalid-response", False),
    ],
)
def test_an_unfinished_reply_is_discarded_and_billed(ask, ending, code, retryable):
    with pytest.raises(JudgmentError) as caught:
        ask(completion(TEXT, **ending))
    error = caught.value
    assert (error.code, error.retryable, error.usage.input_tokens) == (code, retryable, 700)


@pytest.mark.parametrize(
    "form",
    ["<thought>{}</thought>", "<thinking>{}</thinking>", "<|channel>thought\n{}<channel|>"],
)
def test_reasoning_is_left_out(ask, form):
    result = ask(completion(form.format('Perhaps {"q1": 1}.') + TEXT))
    assert (result.answers["urgent"].probability, result.usage.output_tokens) == (0.25, 30)


def test_a_function_may_return_anthropics_message():
    message = {
        "content": [{"type": "text", "text": TEXT}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 600, "output_tokens": 30},
    }
    with HostModelJudge(lambda messages: message) as judge:
        assert judge.ask(TICKET, QUESTIONS).answers["urgent"].probability == 0.25
        message["stop_reason"] = "refusal"
        assert judge.ask(TICKET, QUESTIONS).answers["urgent"].reason == "refusal"


@pytest.mark.parametrize(
    ("status", "name", "headers", "expected"),
    [
        (429, "rate_limit_exceeded", {"retry-after": "2"}, ("rate-limited", True, 2000)),
        (429, "insufficient_quota", {}, ("payment-required", False, None)),
        (503, None, {"x-should-retry": "false"}, ("unavailable", False, None)),
        (400, "content_filter", {}, ("invalid-request", False, None)),
    ],
)
def test_an_sdks_error_keeps_its_meaning_and_not_its_words(status, name, headers, expected):
    def complete(messages):
        request = httpx.Request("POST", "https://model.test")
        response = httpx.Response(status, headers=headers, request=request)
        raise openai.APIStatusError(TICKET, response=response, body={"code": name})

    with HostModelJudge(complete) as judge, pytest.raises(JudgmentError) as caught:
        judge.ask(TICKET, QUESTIONS)
    error = caught.value
    assert (error.code, error.retryable, error.retry_after_ms) == expected
    assert TICKET not in str(error)


@pytest.mark.parametrize("kept", [2050, 4095, 4096, 3000])
def test_a_state_that_the_server_cut_is_not_judged(ask, kept):
    state = "The lift in the east wing is stuck between two floors. " * 700
    reply = completion(TEXT) | {"usage": {"prompt_tokens": kept, "completion_tokens": 30}}
    with pytest.raises(JudgmentError, match="OLLAMA_CONTEXT_LENGTH") as caught:
        ask(reply, state)
    assert (caught.value.code, caught.value.usage.input_tokens) == ("too-large", kept)
    reply["usage"]["prompt_tokens"] = 9000
    assert ask(reply, state).answers["urgent"].probability == 0.25


def test_a_gateway_that_streams_by_default_is_told_not_to(serve, connect):
    server = serve(
        lambda exchange: exchange.reply(
            completion(TEXT) if exchange.json.get("stream") is False else b"data: {}\n\n"
        )
    )
    result = connect(chat_settings(server.url)).ask(TICKET, QUESTIONS)
    assert result.answers["urgent"].probability == 0.25


def test_stored_fingerprints_still_match():
    with HostModelJudge(str) as judge:
        found = judge.fingerprint("The lift is stuck.", {"urgent": noul("Urgent?")})
    assert found == "f6c710b51d03494dcfc2fb92249887545a8471f952fb20bf8499c4490950726c"
