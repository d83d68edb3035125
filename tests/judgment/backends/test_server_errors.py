import json
import time
from email.utils import formatdate

import httpx
import pytest

from dsh_judgment import Client, JudgmentError
from tests.judgment.samples import KEY, QUESTIONS, TICKET, URL, settings


@pytest.fixture
def failure(respx_mock, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)

    def fail(status, body="", state=TICKET, **headers):
        text = body if isinstance(body, str) else json.dumps(body)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        respx_mock.reset()
        respx_mock.post(URL).respond(status, text=text, headers=headers)
        with pytest.raises(JudgmentError) as caught:
            Client(settings(credentialRef="MY_KEY")).ask(state, QUESTIONS)
        assert respx_mock.calls.call_count == 1
        assert caught.value.phase == "dispatch"
        return caught.value

    return fail


def typesafe(error_type, **more):
    return {"detail": {"error_type": error_type, **more}}


def openai(message, code=None):
    return {"error": {"message": message, "type": "invalid_request_error", "code": code}}


@pytest.mark.parametrize(
    ("status", "body", "code", "retryable", "said"),
    [
        (400, {"detail": "Too many levels"}, "invalid-request", False, "Too many levels"),
        (
            400,
            typesafe("api_usage_error", message="No model"),
            "invalid-request",
            False,
            "No model",
        ),
        (400, typesafe("max_tokens_exceeded"), "too-large", False, "max_tokens_exceeded"),
        (400, openai("Too long", "array_above_max_length"), "too-large", False, "Too long"),
        (401, typesafe("authentication_error", message="Who?"), "unauthorized", False, "Who?"),
        (402, typesafe("billing_error", message="Top up"), "payment-required", False, "Top up"),
        (403, typesafe("authentication_error", message="No key"), "unauthorized", False, "No key"),
        (404, openai("No such model", "model_not_found"), "not-configured", False, "No such model"),
        (400, [openai("Unknown name", 400)], "invalid-request", False, "Unknown name"),
        (408, "", "timeout", True, "no message"),
        (413, {"error": "Over 64 KiB"}, "too-large", False, "Over 64 KiB"),
        (415, {"message": "Bad encoding"}, "invalid-request", False, "Bad encoding"),
        (
            422,
            {"detail": [{"loc": ["body", 0], "msg": "Required"}]},
            "invalid-request",
            False,
            "body.0: Required",
        ),
        (429, "", "rate-limited", True, "429"),
        (429, openai("Spent", "insufficient_quota"), "payment-required", False, "Spent"),
        (500, "<h1>Oops</h1>\n\x1b[2J", "unavailable", True, "Oops"),
        (501, openai("Not a decision model"), "not-configured", False, "Not a decision model"),
        (502, openai("Upstream is down", 502), "unavailable", True, "Upstream is down"),
        (
            502,
            openai('It refused to answer question "team"', 502),
            "invalid-request",
            False,
            "team",
        ),
        (200, openai("Slow down", 429), "rate-limited", True, "Slow down"),
        (503, "", "unavailable", True, "503"),
        (529, typesafe("system_overloaded"), "unavailable", True, "system_overloaded"),
        (307, "", "not-configured", False, "redirects are not followed"),
    ],
)
def test_each_error_gets_its_code(failure, status, body, code, retryable, said):
    error = failure(status, body, x_request_id="req_3", location="https://elsewhere.test")
    assert (error.code, error.retryable, error.request_id) == (code, retryable, "req_3")
    assert said in str(error)
    assert str(error).isprintable()
    assert error.usage.input_tokens is None


def test_the_wait_that_the_server_asks_for(failure):
    assert failure(429, retry_after_ms="250", retry_after="9").retry_after_ms == 250
    assert failure(503, retry_after="1.5").retry_after_ms == 1500
    in_a_minute = formatdate(time.time() + 60, usegmt=True)
    assert 40_000 < failure(429, retry_after=in_a_minute).retry_after_ms <= 60_000
    for unusable in ("soon", "nan", "inf", ""):
        assert failure(429, retry_after=unusable).retry_after_ms is None
    assert not failure(500, x_should_retry="false").retryable


def test_an_echoed_key_or_state_stays_out_of_the_message(failure):
    assert "Bad key [key] for [state]" in str(failure(401, openai(f"Bad key {KEY} for {TICKET}")))
    assert "Bad [state]" in str(failure(400, openai('Bad {"card":"4111"}'), {"card": "4111"}))
    violation = {"loc": ["state"], "msg": "Wrong type", "input": {"card": "4111"}}
    assert "4111" not in str(failure(422, {"detail": [violation]}))


@pytest.mark.parametrize(
    ("raised", "code"), [(httpx.ConnectError, "unavailable"), (httpx.ReadTimeout, "timeout")]
)
def test_a_mocked_httpx_exception_is_translated(connect, respx_mock, raised, code):
    respx_mock.post(URL).mock(side_effect=raised)
    with pytest.raises(JudgmentError) as caught:
        connect(settings()).ask(TICKET, QUESTIONS)
    assert (caught.value.code, caught.value.retryable) == (code, True)
