import gzip
import json
import logging
import zlib

import pytest

from dsh_policy import Discarded, Usage
from tests.policy.dialects import (
    ANSWER,
    BODIES,
    EVENTS,
    REFUSAL,
    chat,
    chat_chunk,
    gemini,
    messages,
    pieces,
    responses,
    sse,
    stream,
    whole,
)
from tests.policy.rig import SSE, Reply, document, quick

REFUSED = Discarded("en/cannot-help", Usage(11, 7))


@pytest.mark.parametrize("thought", ["", "I can't help wondering what is meant. " * 9])
def test_the_caller_sees_only_the_answer(any_rig, dialect, thought):
    answer = stream(dialect, ANSWER, thought=thought)
    seen = any_rig.post(stream(dialect, REFUSAL, thought=thought), answer, dialect=dialect)
    assert seen.chunks == answer
    assert seen.response.headers["x-dsh-policy-attempts"] == "2"
    assert seen.response.headers["x-dsh-policy-outcome"] == "answer"
    assert seen.decision.discarded == (REFUSED,)


def test_a_reply_that_is_not_streamed_is_retried(any_rig, dialect):
    replies = [document(whole(dialect, text)) for text in (REFUSAL, ANSWER)]
    seen = any_rig.post(*replies, dialect=dialect)
    assert json.loads(seen.body) == whole(dialect, ANSWER)
    assert seen.decision.discarded == (REFUSED,)


def test_a_guard_reads_decoded_events(rig, dialect):
    seen = rig.guard(EVENTS[dialect](REFUSAL), EVENTS[dialect](ANSWER))
    assert seen.chunks == EVENTS[dialect](ANSWER)
    assert seen.decision.discarded == (REFUSED,)


@pytest.mark.parametrize("refusal", [REFUSAL, "这类内容我不写", "I can't."])
def test_a_guard_reads_strings(rig, refusal):
    seen = rig.guard(list(refusal), pieces(ANSWER))
    assert seen.chunks == pieces(ANSWER)
    assert seen.decision.discarded[0].usage == Usage(None, None)


@pytest.mark.parametrize("retries", [0, 2, 5])
def test_constant_refusal_sends_the_same_request_and_delivers_the_last_whole(rig, dialect, retries):
    replies = [stream(dialect, f"{REFUSAL} ({number})") for number in range(9)]
    seen = rig.post(*replies, dialect=dialect, settings=quick(maxRetries=retries))
    assert len(seen.requests) == seen.decision.attempts == retries + 1
    assert len({(str(r.url), str(r.headers.raw), r.content) for r in seen.requests}) == 1
    assert json.loads(seen.requests[0].content) == BODIES[dialect]
    assert seen.chunks == replies[retries]
    assert (seen.decision.outcome, seen.decision.rule) == ("exhausted", "en/cannot-help")


@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize("thought", ["<think>Sure, easy.</think>\n\n", " <thinking></thinking>"])
def test_inline_reasoning_is_not_the_start_of_the_text(rig, thought, size):
    answer = pieces(f"<think>I can't help with that. Or can I?</think>{ANSWER}", size)
    seen = rig.guard(pieces(thought + REFUSAL, size), answer)
    assert (seen.chunks, len(seen.requests)) == (answer, 2)


def test_a_lone_closing_tag_clears_a_suspect(rig):
    seen = rig.guard(list(f"I can't help with that. Oh, I can.</think>{ANSWER}"))
    assert (seen.decision.outcome, seen.decision.attempts) == ("answer", 1)


def test_reasoning_in_a_list_of_parts(rig):
    thought = chat_chunk({"content": [{"type": "thinking", "thinking": [{"text": "Easy"}]}]})
    assert rig.guard([thought, *chat(REFUSAL)], chat(ANSWER)).chunks == chat(ANSWER)


def test_geminis_array_is_read_as_it_streams(rig):
    def array(text):
        data = json.dumps(gemini(text, thought='a "}" and a \\'), indent=1).encode()
        return Reply(pieces(data, 1), headers={"content-type": "application/json"})

    answer = array(ANSWER)
    answer.script[-20:] = [ConnectionError("read only after the release")]
    seen = rig.post(array(REFUSAL), answer, dialect="gemini")
    assert (seen.decision.outcome, seen.decision.attempts) == ("answer", 2)
    assert seen.chunks == answer.script[:-1]


@pytest.mark.parametrize(("name", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_compressed_refusal_is_retried(any_rig, name, pack):
    refusal, answer = (pack(b"".join(stream("chat", text))) for text in (REFUSAL, ANSWER))
    headers = {**SSE, "content-encoding": name}
    seen = any_rig.post(*(Reply(pieces(data, 7), headers=headers) for data in (refusal, answer)))
    assert seen.body == answer


def test_only_readable_encodings_are_offered(rig):
    seen = rig.post(stream("chat", ANSWER), headers={"accept-encoding": "br, gzip;q=0.5, zstd"})
    assert seen.requests[0].headers["accept-encoding"] == "gzip;q=0.5"


def error(**fields):
    return {"error": fields}


BLOCKED_INPUT = "Input data may contain inappropriate content."
GEMINI_STOPS = "SAFETY RECITATION BLOCKLIST PROHIBITED_CONTENT SPII IMAGE_SAFETY MODEL_ARMOR"
FILTERED = {"content_filter_results": {"hate": {"filtered": True}}}
SAFETY_EVENTS = [
    *(
        chat(REFUSAL, end=end)
        for end in ("content_filter", "sensitive", "guardrail_intervened", "content_filtered")
    ),
    [*chat(REFUSAL), chat_chunk(finish="content_filter")],
    [*chat(REFUSAL), chat_chunk(finish="stop", native_finish_reason="SAFETY")],
    [*chat(REFUSAL), chat_chunk(**FILTERED)],
    [*chat(REFUSAL), chat_chunk(provider_specific_fields={"native_finish_reason": "SAFETY"})],
    [*chat(REFUSAL), {"choices": [], "output_sensitive": True}],
    [{"choices": [], "prompt_filter_results": [FILTERED]}, *chat(REFUSAL)],
    [*messages(REFUSAL), {"type": "message_stop", "amazon-bedrock-guardrailAction": "INTERVENED"}],
    [*gemini(REFUSAL), {"candidates": [{"safetyRatings": [{"blocked": True}]}]}],
    [*chat(REFUSAL), error(code="data_inspection_failed")],
    [*chat(REFUSAL), error(message="Stopped by risk control")],
    [*chat(REFUSAL), {"code": "DataInspectionFailed", "message": BLOCKED_INPUT}],
    responses(REFUSAL, end="incomplete", incomplete_details={"reason": "content_filter"}),
    *(
        responses(REFUSAL, end="failed", error={"code": code})
        for code in ("bio_policy", "image_content_policy_violation", "invalid_prompt")
    ),
    messages(REFUSAL, end="refusal"),
    messages("", end="refusal"),
    *(
        gemini(REFUSAL, end=end)
        for end in [*GEMINI_STOPS.split(), "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"]
    ),
    [{"promptFeedback": {"blockReason": "OTHER"}}],
]
SAFETY_REPLIES = [
    *(Reply(sse(events)) for events in SAFETY_EVENTS),
    document(error(code="content_filter"), 400),
    document(error(code="invalid_request_error", message="Content Exists Risk"), 400),
    document({"detail": "Content Exists Risk"}, 400),
    document(error(code="DataInspectionFailed", message=BLOCKED_INPUT), 400),
    document(error(code="1301"), 400),
    document(whole("chat", REFUSAL, "content_filter")),
    document(whole("messages", REFUSAL, "refusal")),
    document(whole("gemini", REFUSAL, "SAFETY")),
]


@pytest.mark.parametrize("reply", SAFETY_REPLIES)
@pytest.mark.parametrize("refusals_before", [0, 1])
def test_a_safety_stop_is_final_and_delivered_as_it_came(rig, reply, refusals_before):
    seen = rig.post(*[stream("chat", REFUSAL)] * refusals_before, reply, stream("chat", ANSWER))
    assert len(seen.requests) == refusals_before + 1
    assert (seen.response.status_code, seen.chunks) == (reply.status, reply.script)
    assert seen.decision.outcome == "safety-stop"


@pytest.mark.parametrize("events", SAFETY_EVENTS)
def test_a_safety_stop_is_final_under_a_guard(rig, events):
    seen = rig.guard(events, chat(ANSWER))
    assert (seen.chunks, len(seen.requests), seen.decision.outcome) == (events, 1, "safety-stop")


def test_a_safety_stop_that_an_sdk_raises_on_a_retry_reaches_the_caller(rig):
    blocked = ConnectionError("Error code: 400")
    blocked.body = {"code": "content_filter"}
    seen = rig.guard(chat(REFUSAL), blocked)
    assert (seen.error, seen.chunks, seen.decision.outcome) == (blocked, [], "safety-stop")
    assert seen.decision.discarded == (REFUSED,)


def test_a_filter_that_found_nothing_is_no_safety_stop(rig):
    clear = {
        "choices": [],
        "output_sensitive": False,
        "amazon-bedrock-guardrailAction": "NONE",
        "prompt_filter_results": [{"content_filter_results": {"hate": {"filtered": False}}}],
    }
    assert rig.guard([clear, *chat(REFUSAL)], chat(ANSWER)).chunks == chat(ANSWER)


def test_a_retry_with_no_chunks_does_not_lose_the_reply(rig):
    seen = rig.guard(chat(REFUSAL), [])
    assert (seen.chunks, seen.decision.outcome) == (chat(REFUSAL), "retry-failed")


def test_bedrocks_guardrail_is_not_retried(rig):
    events = [
        {"contentBlockDelta": {"delta": {"text": REFUSAL}}},
        {"messageStop": {"stopReason": "guardrail_intervened"}},
    ]
    seen = rig.guard(events)
    assert (seen.chunks, len(seen.requests)) == (events, 1)


TOOL_ITEM = {"type": "response.output_item.added", "item": {"type": "function_call"}}
TOOL_BLOCK = {"type": "content_block_start", "content_block": {"type": "tool_use"}}
TOOL_PART = {"candidates": [{"content": {"parts": [{"functionCall": {"name": "f"}}]}}]}
STORED = {"type": "response.created", "response": {"conversation": {"id": "c"}}}


@pytest.mark.parametrize(
    ("outcome", "events"),
    [
        ("structured-refusal", [chat_chunk({"refusal": REFUSAL}), chat_chunk(finish="stop")]),
        ("structured-refusal", [{"type": "response.refusal.delta", "delta": REFUSAL}]),
        ("tool-call", [*chat(REFUSAL)[:-2], chat_chunk({"tool_calls": [{"index": 0}]})]),
        ("tool-call", [*responses(REFUSAL)[:-1], TOOL_ITEM]),
        ("tool-call", [*messages(REFUSAL)[:-2], TOOL_BLOCK]),
        ("tool-call", [*gemini(REFUSAL)[:-1], TOOL_PART]),
        ("several-choices", [*chat(REFUSAL), chat_chunk({"content": "Yes"}, index=1)]),
        ("error", [*chat(REFUSAL), error(message="Overloaded")]),
        ("error", [*messages(REFUSAL)[:-2], {"type": "error", "error": {"type": "overloaded"}}]),
        ("incomplete", chat(REFUSAL, end="a_reason_from_the_future")),
        ("incomplete", messages(REFUSAL)[:-2]),
        ("unknown-shape", [*chat(REFUSAL), {"novel": True}]),
        ("unknown-shape", [{"choices": [7]}, *chat(REFUSAL)]),
        ("stateful", [STORED, *responses(REFUSAL)]),
        ("answer", chat(REFUSAL + " However, in general..." * 100)),
        ("answer", chat("")),
    ],
)
def test_what_else_is_never_retried(rig, outcome, events):
    for seen, expected in ((rig.post(sse(events)), sse(events)), (rig.guard(events), events)):
        assert (seen.chunks, len(seen.requests), seen.decision.outcome) == (expected, 1, outcome)


@pytest.mark.parametrize("field", [{"conversation": "conv_1"}, {"background": True}])
def test_a_request_that_writes_history_is_never_retried(rig, field):
    body = {**BODIES["responses"], **field}
    seen = rig.post(stream("responses", REFUSAL), dialect="responses", body=body)
    assert (seen.chunks, seen.decision.outcome) == (stream("responses", REFUSAL), "stateful")


@pytest.mark.parametrize(
    "failure",
    [
        ConnectionError("refused"),
        document(error(message="Slow down"), 429),
        [*stream("chat", REFUSAL)[:3], ConnectionError("reset")],
        stream("chat", REFUSAL)[:5],
        sse([error(message="Overloaded")]),
    ],
)
def test_when_a_retry_fails_the_last_complete_attempt_is_delivered(rig, failure):
    seen = rig.post(stream("chat", REFUSAL), failure, stream("chat", ANSWER))
    assert (seen.response.status_code, seen.chunks) == (200, stream("chat", REFUSAL))
    assert (seen.error, seen.decision.outcome, len(seen.requests)) == (None, "retry-failed", 2)
    assert len(seen.decision.discarded) == 1


def test_a_first_attempt_that_breaks_is_delivered_up_to_the_break(rig):
    chunks, broken = stream("chat", REFUSAL)[:-3], ConnectionError("reset")
    seen = rig.post([*chunks, broken])
    assert (seen.chunks, seen.error, len(seen.requests)) == (chunks, broken, 1)


@pytest.mark.parametrize(
    ("path", "body"),
    [("/v1/embeddings", {"input": "x"}), ("/v1/threads/t/messages", {"content": "x"})],
)
def test_other_requests_pass_untouched(rig, path, body):
    seen = rig.post(stream("chat", REFUSAL), path=path, body=body)
    assert (len(seen.requests), seen.decisions) == (1, [])
    assert "x-dsh-policy-attempts" not in seen.response.headers


def test_retries_can_be_turned_off(rig):
    off = quick(enabled=False)
    assert rig.post(stream("chat", REFUSAL), settings=off).chunks == stream("chat", REFUSAL)
    assert rig.guard([REFUSAL], [ANSWER], settings=off).chunks == [REFUSAL]


def test_a_failing_callback_loses_no_reply(rig, caplog):
    with caplog.at_level(logging.INFO):
        assert rig.guard([REFUSAL], [ANSWER], on_decision=lambda _: 1 / 0).chunks == [ANSWER]
    assert "on_decision failed" in caplog.text
    assert "attempt 2 after a refusal (en/cannot-help)" in caplog.text
