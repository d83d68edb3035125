"""The vocabulary knows every word that the vendors' own SDKs declare."""

import enum
import importlib
import json
import typing

import pytest

from dsh_support.vendors.endings import ending_of, reply_ending
from dsh_support.vendors.errors import cause_of_code, read_error
from dsh_support.vendors.reasoning import TAGS, without_reasoning

FINISH_REASONS = [
    "openai.types.chat.chat_completion:Choice.finish_reason",
    "openai.types.chat.chat_completion_chunk:Choice.finish_reason",
    "openai.types.completion_choice:CompletionChoice.finish_reason",
    "openai.types.responses.response:IncompleteDetails.reason",
    "openai.types.beta.beta_response:IncompleteDetails.reason",
    "anthropic.types:StopReason",
    "anthropic.types.beta:BetaStopReason",
    "google.genai.types:FinishReason",
]
ERROR_CODES = [
    "openai.types.responses.response_error:ResponseError.code",
    "openai.types.beta.beta_response_error:BetaResponseError.code",
    "openai.types.beta.session_turn_error:SessionTurnError.code",
    "anthropic.types.shared.error_type:ErrorType",
]


def declared(place):
    module, _, path = place.partition(":")
    name, _, field = path.partition(".")
    found = getattr(importlib.import_module(module), name)
    words = words_in(found.model_fields[field].annotation if field else found)
    assert words, place
    return words


def words_in(annotation):
    if isinstance(annotation, enum.EnumMeta):
        return [member.value for member in annotation]
    if isinstance(annotation, str):
        return [annotation]
    return [word for part in typing.get_args(annotation) for word in words_in(part)]


@pytest.mark.parametrize("place", FINISH_REASONS)
def test_every_declared_finish_reason_is_classified(place):
    assert [word for word in declared(place) if ending_of(word) is None] == []


@pytest.mark.parametrize("place", ERROR_CODES)
def test_every_declared_error_code_is_classified(place):
    assert [word for word in declared(place) if cause_of_code(word) is None] == []


def test_every_reason_for_blocking_a_prompt_is_a_safety_stop():
    for reason in declared("google.genai.types:BlockedReason"):
        assert reply_ending({"promptFeedback": {"blockReason": reason}}) == "safety"


def test_anthropics_spent_budgets_never_pass_though_they_come_as_a_429():
    shared = importlib.import_module("anthropic.types.shared")
    spent = [name for name in dir(shared) if name.endswith("SpendLimitReachedError")]
    assert spent
    for name in spent:
        (code,) = words_in(getattr(shared, name).__annotations__["error_code"])
        body = {"error": {"type": "rate_limit_error", "details": {"error_code": code}}}
        error = read_error(body, 429)
        assert (error.cause, error.passes) == ("payment-required", False)


@pytest.mark.parametrize(
    ("reasons", "ending"),
    [
        (["stop"], "ordinary"),
        (["stop", "PUP_LIMITED_DISABLED"], "safety"),
        (["content_filter: PROHIBITED_CONTENT"], "safety"),
        (["FinishReason.MAX_TOKENS"], "cut-off"),
        (["a_new_policy_violation"], "safety"),
        (["insufficient_system_resource"], "transient"),
        (["schema_enforcement_failed"], "unusable"),
        ([None, "", "a_new_word"], None),
    ],
)
def test_the_gravest_word_is_believed(reasons, ending):
    assert ending_of(*reasons) == ending


STOP = {"choices": [{"finish_reason": "stop"}]}


@pytest.mark.parametrize(
    ("reply", "ending"),
    [
        (STOP, "ordinary"),
        (STOP | {"moderation": {"input": {"results": [{"flagged": False}]}}}, "ordinary"),
        (STOP | {"moderation": {"input": {"results": [{"flagged": True}]}}}, "safety"),
        ({"status": "completed", "moderation": {"output": {"flagged": True}}}, "safety"),
        ({"choices": [{"finish_reason": "stop", "native_finish_reason": "ESCALATION"}]}, "safety"),
        ({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}, "safety"),
        ({"status": "failed", "error": {"code": "cyber_policy"}}, "safety"),
        ({"candidates": [{"finishReason": "MAX_TOKENS"}]}, "cut-off"),
        ({"choices": "none", "moderation": 3}, None),
    ],
)
def test_a_whole_reply_of_any_dialect_has_an_ending(reply, ending):
    assert reply_ending(reply) == ending


@pytest.mark.parametrize(
    ("status", "error", "cause", "passes"),
    [
        (429, {"code": "rate_limit_exceeded"}, "rate-limited", True),
        (429, {"code": "insufficient_quota"}, "payment-required", False),
        (429, {"code": "billing_not_active"}, "payment-required", False),
        (400, {"message": "Your credit balance is too low."}, "payment-required", False),
        (520, {}, "unavailable", True),
        (200, {"code": 502}, "unavailable", True),
        (500, {"message": "input (9 tokens) is too large to process"}, "too-large", False),
        (503, {"message": "The safety system is down"}, "unavailable", True),
        (500, {"code": "cyber_policy"}, "safety", False),
        (400, {"message": "Content Exists Risk", "code": "invalid_request_error"}, "safety", False),
        (400, {"code": "1301"}, "safety", False),
        (None, {"type": "overloaded_error"}, "unavailable", True),
        (None, {"message": "Odd"}, None, False),
    ],
)
def test_an_error_is_known_by_its_most_exact_evidence(status, error, cause, passes):
    read = read_error(json.dumps({"error": error}).encode(), status)
    assert (read.cause, read.passes) == (cause, passes)


def test_the_servers_advice_on_retrying_is_taken_except_against_a_safety_stop():
    assert not read_error(b"", 503, {"x-should-retry": "false"}).passes
    assert read_error(b"", 400, {"x-should-retry": "true"}).passes
    assert not read_error({"code": "content_filter"}, 400, {"x-should-retry": "true"}).passes


@pytest.mark.parametrize(("opening", "closing"), TAGS.items())
def test_reasoning_is_left_out_only_ahead_of_the_answer(opening, closing):
    assert without_reasoning(f"\n{opening}Hm.{closing}\n{opening}So.{closing} Four.") == "Four."
    assert without_reasoning(f"Hm.\n{closing}\n\nFour.") == "Four."
    assert without_reasoning(f"{opening}Hm, and") == ""
    for answer in (f"Write {opening}this{closing} first.", f"It ends at `{closing}`."):
        assert without_reasoning(answer) == answer


def wrapped(raw, status=400):
    raw = raw if isinstance(raw, str) else json.dumps(raw)
    return {"message": "Provider returned error", "code": status, "metadata": {"raw": raw}}


@pytest.mark.parametrize("status", [200, 400, 403, 502])
@pytest.mark.parametrize(
    "error",
    [
        wrapped({"error": {"code": "cyber_policy", "message": "No."}}),
        wrapped([{"promptFeedback": {"blockReason": "OTHER"}}]),
        wrapped("Gemini stopped: PROHIBITED_CONTENT"),
        {"message": "No.", "metadata": {"error_type": "content_policy_violation"}},
        {"message": "The provider said: misalignment_policy_violation"},
        {"message": "Upstream: 400 - {'error': {'message': 'No.', 'code': 'cyber_policy'}}"},
        {"message": "Upstream: " + json.dumps({"error": json.dumps({"code": "bio_policy"})})},
        {"message": 'It didn\'t finish: {"finishReason":"ESCALATION"}'},
    ],
)
def test_a_providers_safety_code_is_seen_inside_a_gateways_error(status, error):
    read = read_error({"error": error}, status, {"x-should-retry": "true"})
    assert (read.cause, read.passes) == ("safety", False)


@pytest.mark.parametrize(
    "message",
    [
        "Your request was rejected as a result of our safety system.",
        "The response was blocked due to safety settings.",
        "Violated guardrail policy",
        "Error code: 400 - {'error': {'message': 'Your prompt was flagged.'}}",
    ],
)
def test_a_safety_stop_is_known_by_its_wording(message):
    assert read_error({"error": {"message": message}}, 400).cause == "safety"


ECHO = (
    "It's flagged by your content filter (cyber_policy): insufficient balance, prompt is too long"
)


@pytest.mark.parametrize(
    "error",
    [
        {"message": "Unknown parameter: 'safety_identifier'."},
        {"message": "safety_identifier is too long", "code": "invalid_safety_identifier"},
        {"message": "* GenerateContentRequest.safety_settings[0]: element predicate failed"},
        {"message": "Unrecognized request argument supplied: content_filter"},
        {"message": "Cannot parse: write a memo on safety at work"},
        {"message": f"Cannot parse {json.dumps({'messages': [{'content': ECHO}]})}"},
        {"message": f"Cannot parse {json.dumps(json.dumps({'content': ECHO}))}"},
        {"message": f"Input should be a list [input_value={ECHO!r}]"},
        {"message": f"Cannot parse '{ECHO}"},
        {"message": "message:'" * 100_000},
        wrapped({"error": {"message": "Unknown name safety_settings"}}),
    ],
)
def test_a_parameters_name_or_an_echo_is_no_cause(error):
    assert read_error({"error": error}, 400).cause == "invalid-request"


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (503, {"code": "safety_service_unavailable"}),
        (504, {"code": "guardrail_timeout"}),
        (503, {"message": "content_filter backend is unavailable"}),
        (200, {"code": "429"}),
        (429, wrapped({"error": {"code": "insufficient_quota"}}, 429)),
    ],
)
def test_an_outage_passes_whatever_is_down(status, error):
    assert read_error({"error": error}, status).passes


def test_a_closing_tag_that_is_a_word_in_a_sentence_ends_no_reasoning():
    answer = "Split the text at </think> and keep the rest."
    assert without_reasoning(answer) == answer
