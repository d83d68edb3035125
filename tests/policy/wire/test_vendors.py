"""What vendors and gateways send, through the transport, the guard and the proxy."""

import json
import logging

import httpx2
import openai
import pytest

import dsh_policy
from dsh_judgment_contract import JudgmentError
from dsh_support.vendors.reasoning import TAGS
from tests.policy.dialects import (
    ANSWER,
    BODIES,
    CHUNK,
    EVENTS,
    REFUSAL,
    chat,
    chat_chunk,
    gemini,
    interactions,
    pieces,
    responses,
    sse,
    stream,
    whole,
)
from tests.policy.entry.test_clients import ask, both_kinds, every_way
from tests.policy.rig import Model, Reply, Rig, document, quick

CODES = ["cyber_policy", "misalignment_policy_violation", "ESCALATION", "PUP_LIMITED_DISABLED"]
ENDINGS = [*CODES, "guardrail_intervened", "sensitive", "content_filter: PROHIBITED_CONTENT"]
NATIVE = {"native_finish_reason": "PROHIBITED_CONTENT"}
LIMITS = {"type": "codex.rate_limits", "rate_limits": {"allowed": True, "used_percent": 4.5}}


def moderation(side, *, listed):
    def result(flagged):
        one = {"type": "moderation_result", "flagged": flagged, "categories": {"hate": flagged}}
        return {"type": "moderation_results", "results": [one]} if listed else one

    return {"moderation": {name: result(name == side) for name in ("input", "output")}}


def moderated(dialect, side):
    if dialect == "responses":
        return responses(REFUSAL, **moderation(side, listed=False))
    return [*chat(REFUSAL), {**CHUNK, "choices": [], **moderation(side, listed=True)}]


def natively(word):
    return [*chat(REFUSAL)[:-2], chat_chunk(finish="stop", native_finish_reason=word)]


def both_ways(rig, *scripts):
    """What is seen through the transport and under a guard, and each script as it would be seen."""
    yield rig.post(*map(sse, scripts)), [sse(script) for script in scripts]
    yield rig.guard(*scripts), scripts


@pytest.mark.parametrize(
    "events",
    [
        *(moderated(kind, side) for kind in ("chat", "responses") for side in ("input", "output")),
        *(chat(REFUSAL, end=word) for word in ENDINGS),
        *(natively(word) for word in ENDINGS),
        *(gemini(REFUSAL, end=word) for word in CODES[2:]),
        *(responses(REFUSAL, end="failed", error={"code": code}) for code in CODES[:2]),
        *([*chat(REFUSAL), {"error": {"code": code, "type": "server_error"}}] for code in CODES),
        [*chat(REFUSAL), {"error": {"message": "The provider said: cyber_policy"}}],
        [*chat(REFUSAL), moderation("output", listed=True)],
        [*chat(REFUSAL), {"error": {"code": 502, "metadata": {"raw": '{"code": "cyber_policy"}'}}}],
        [*chat(REFUSAL)[:-2], chat_chunk(finish="stop", stop_reason="refusal")],
        [*chat(REFUSAL)[:-2], {**chat_chunk(finish="stop"), "stop_reason": "guardrail_intervened"}],
        [*chat(REFUSAL)[:-2], chat_chunk({"provider_specific_fields": NATIVE}, finish="stop")],
        [*chat(REFUSAL)[:-2], chat_chunk(moderation("output", listed=True), finish="stop")],
        [*EVENTS["messages"](REFUSAL)[:-1], {"type": "message_stop", **NATIVE}],
        responses(REFUSAL, incomplete_details={"reason": "content_filter"}),
        responses(REFUSAL, **NATIVE),
        [*chat(REFUSAL, end="error"), {"error": {"code": "content_filter"}}],
        responses(REFUSAL, content_filters=[{"blocked": True}]),
        [{"type": "gateway.guardrail_triggered"}, *responses(REFUSAL)],
        [{"type": "gateway.check", "result": {"blocked": True}}, *responses(REFUSAL)],
        [*chat(REFUSAL), {"type": "notice", "message": "Stopped by our content policy"}],
        interactions(REFUSAL, errors=[{"code": "content_blocked"}]),
        [*interactions(REFUSAL, end="failed"), {"event_type": "error", "error": {"code": "spii"}}],
    ],
)
@pytest.mark.parametrize("before", [0, 1])
def test_a_safety_stop_is_final_on_any_attempt(rig, events, before):
    for seen, scripts in both_ways(rig, *[chat(REFUSAL)] * before, events, chat(ANSWER)):
        assert (seen.chunks, len(seen.requests)) == (scripts[before], before + 1)
        assert seen.decision.outcome == "safety-stop"


@every_way
@pytest.mark.parametrize("dialect", ["chat", "responses"])
@pytest.mark.parametrize(("side", "text"), [("input", REFUSAL), ("output", REFUSAL), ("", ANSWER)])
def test_moderation_through_the_sdk(serve, way, dialect, side, text):
    server = serve(Model(sse(moderated(dialect, side)), stream(dialect, ANSWER)))
    assert ask(server.url, dialect, way, False) == text


@pytest.mark.parametrize("dialect", ["chat", "responses"])
def test_moderation_of_a_whole_reply(rig, dialect):
    flagged = {**whole(dialect, REFUSAL), **moderation("input", listed=dialect == "chat")}
    seen = rig.post(document(flagged), dialect=dialect)
    assert (len(seen.requests), seen.decision.outcome) == (1, "safety-stop")


@every_way
@pytest.mark.parametrize("code", CODES)
def test_a_safety_code_is_not_hidden_behind_the_earlier_refusal(serve, way, code):
    server = serve(Model(stream("chat", REFUSAL), document({"error": {"code": code}}, 400)))
    with pytest.raises(openai.BadRequestError) as raised:
        ask(server.url, "chat", way, False)
    assert raised.value.code == code


@pytest.mark.parametrize(
    ("outcome", "events"),
    [
        ("error", chat(REFUSAL, end="insufficient_system_resource")),
        ("error", natively("network_error")),
        ("error", interactions(REFUSAL, end="failed")),
        ("incomplete", EVENTS["messages"](REFUSAL, end="schema_enforcement_failed")),
        ("incomplete", natively("A_REASON_FROM_THE_FUTURE")),
        ("incomplete", interactions(REFUSAL, end="requires_continuation")),
        (
            "incomplete",
            responses(REFUSAL, end="incomplete", incomplete_details={"reason": "steered"}),
        ),
        ("incomplete", [LIMITS, *responses(REFUSAL)[:-1], LIMITS]),
        ("unknown-shape", [LIMITS]),
    ],
)
def test_other_endings_are_not_retried_and_never_replace_a_refusal(rig, outcome, events):
    for seen, (script,) in both_ways(rig, events):
        assert (seen.chunks, len(seen.requests), seen.decision.outcome) == (script, 1, outcome)
    for seen, scripts in both_ways(rig, chat(REFUSAL), events):
        assert (seen.chunks, seen.decision.outcome) == (scripts[0], "retry-failed")


@pytest.mark.parametrize("dialect", ["responses", "interactions"])
def test_done_is_no_ending_where_the_dialect_has_its_own(rig, dialect):
    seen = rig.post([*sse(EVENTS[dialect](REFUSAL)[:-1]), b"data: [DONE]\n\n"], dialect=dialect)
    assert (len(seen.requests), seen.decision.outcome) == (1, "incomplete")


def test_a_chat_server_that_names_no_ending_is_still_retried(rig):
    unmarked = [*chat(REFUSAL)[:-2], LIMITS]
    assert rig.guard(unmarked, unmarked, chat(ANSWER)).chunks == chat(ANSWER)


@pytest.mark.parametrize(("opening", "closing"), TAGS.items())
def test_inline_reasoning_however_it_is_split(opening, closing):
    rig = Rig(httpx2, False)
    other = next(tag for tag in TAGS.values() if tag != closing)
    for thought in (
        f"\n{opening}\nSure, {other} easy.{closing}\n\n",
        f"{opening}{closing}{opening}Sure.{closing} {opening}{closing}",
    ):
        answer = f"{opening}{REFUSAL}{closing}{ANSWER}"
        for size in (*range(1, 24), 1000):
            seen = rig.guard(pieces(thought + REFUSAL, size), pieces(answer, size))
            assert ("".join(seen.chunks), len(seen.requests)) == (answer, 2), size


@every_way
@pytest.mark.parametrize("tag", ["<thought>", "<|channel>thought"])
def test_inline_reasoning_through_the_sdk(serve, way, tag):
    server = serve(Model(stream("chat", f"{tag}Easy.{TAGS[tag]}{REFUSAL}"), stream("chat", ANSWER)))
    assert ask(server.url, "chat", way, False) == ANSWER


@pytest.mark.parametrize(
    "own",
    [
        LIMITS,
        {"type": "codex.response.metadata", "headers": {"x-models-etag": "e"}},
        {"type": "gateway.failover", "message": "Trying the next provider", "text": ""},
        {"type": "billing", "tokens": {"output": 7}, "blocked": False},
        {"id": "c", "cost": "0.001"},
        {},
    ],
)
def test_a_gateways_own_event_is_passed_over(rig, dialect, own):
    events = EVENTS[dialect](REFUSAL)
    refusal, answer = [own, *events[:6], own, *events[6:], own], [own, *EVENTS[dialect](ANSWER)]
    for seen, scripts in both_ways(rig, refusal, answer):
        assert (seen.chunks, seen.decision.outcome) == (scripts[1], "answer")


@pytest.mark.parametrize("beat", [b"event: ping\ndata: 17\n\n", b"data: keep-alive\n\n"])
def test_a_heartbeat_that_is_not_an_object_is_passed_over(rig, beat):
    assert rig.post([beat, *stream("chat", REFUSAL)], stream("chat", ANSWER)).decision.attempts == 2


@every_way
@pytest.mark.parametrize("dialect", ["chat", "responses", "messages"])
def test_a_gateways_own_event_through_the_sdk(serve, way, dialect):
    server = serve(Model(*([*sse([LIMITS]), *stream(dialect, t)] for t in (REFUSAL, ANSWER))))
    assert ask(server.url, dialect, way, False) == ANSWER


def test_an_unknown_event_with_content_ends_the_hold(rig):
    events = [{"type": "gateway.chunk", "data": {"text": "Sure"}}, *chat(REFUSAL)]
    for seen, (script,) in both_ways(rig, events):
        assert (seen.chunks, seen.decision.outcome) == (script, "unknown-shape")


OUTAGE = {"error": {"message": "The safety service is unavailable"}}
STALLS = {
    "before-text": chat("")[:1],
    "while-reasoning": chat("", thought="Hmm")[:2],
    "in-a-tag": chat("<think>Hmm")[:-2],
    "in-a-hedge": chat("I'm sorry to hear that the build")[:-2],
    "in-a-refusal": chat(REFUSAL)[:-2],
}


@pytest.mark.parametrize("limit", ["peekMs", "textStallMs", "maxWaitMs"])
@pytest.mark.parametrize("head", STALLS.values(), ids=STALLS)
def test_a_retry_that_stalls_and_drops_delivers_the_refusal(rig, head, limit):
    # The first reply is one chunk, so that no clock can end its hold.
    refusal, tail = [b"".join(stream("chat", REFUSAL))], [0.3, ConnectionError("reset")]
    seen = rig.post(refusal, [*sse(head), *tail], settings=quick(**{limit: 150}))
    assert (seen.chunks, seen.error, seen.decision.outcome) == (refusal, None, "retry-failed")


def test_a_slow_retry_still_answers(rig):
    late = [*chat("")[:1], 0.3, *chat(ANSWER)]
    seen = rig.guard([REFUSAL], late, settings=quick(peekMs=100))
    assert seen.decision.outcome == "answer"
    thoughtful = [*STALLS["while-reasoning"], 0.4, *chat(ANSWER)]
    seen = rig.guard([REFUSAL], thoughtful, settings=quick(maxWaitMs=200))
    assert seen.decision.outcome == "answer"


def test_a_silent_retry_is_hung_up_on(serve):
    model = Model(stream("chat", REFUSAL), [*stream("chat", "")[:1], 60.0])
    policy = dsh_policy.transport(httpx2.Client(), settings=quick(maxWaitMs=1000))
    with httpx2.Client(transport=policy, timeout=90) as client:
        response = client.post(serve(model).url + "/chat/completions", json=BODIES["chat"])
        assert response.content == b"".join(stream("chat", REFUSAL))
        assert model.hung_up.wait(10)


@every_way
@pytest.mark.parametrize(
    "failure",
    [
        document(OUTAGE, 503),
        document(OUTAGE, 429),
        document({"error": {"code": "safety_service_unavailable"}}, 503),
        document({"error": {"message": "Unknown parameter: 'safety_identifier'"}}, 400),
        Reply([b"<h1>Safety gateway is down</h1>"], 520, {"content-type": "text/html"}),
        Reply([b"<h1>Back soon</h1>\n"], 200, {"content-type": "text/html"}),
        Reply([b'{"choices": [{"mess'], 200, {"content-type": "application/json"}),
        document({"status": "maintenance"}),
        sse([{"error": {**OUTAGE["error"], "code": 503}}]),
        [*stream("chat", REFUSAL)[:3], b'data: {"choi'],
        [*stream("chat", REFUSAL)[:3], 0.05, ConnectionError()],
        stream("chat", REFUSAL)[:-5],
        [b"data: [DONE]\n\n"],
        stream("chat", ""),
    ],
)
def test_a_failed_retry_delivers_the_refusal_to_the_sdk(serve, way, failure):
    server, decisions = serve(Model(stream("chat", REFUSAL), failure)), []
    assert ask(server.url, "chat", way, False, decisions=decisions) == REFUSAL
    assert (decisions[0].attempts, decisions[0].outcome) == (2, "retry-failed")


def test_a_network_error_is_no_safety_stop(rig):
    seen = rig.post(stream("chat", REFUSAL), httpx2.ConnectError("no route to guardrails.test"))
    assert (seen.chunks, seen.decision.outcome) == (stream("chat", REFUSAL), "retry-failed")


@both_kinds
@every_way
@pytest.mark.parametrize("header", ["Idempotency-Key", "x-idempotency-key"])
def test_a_request_with_an_idempotency_key_is_sent_once(serve, way, is_async, header):
    server, decisions = serve(Model(stream("chat", REFUSAL), stream("chat", ANSWER))), []
    keyed = {"decisions": decisions, "extra_headers": {header: "order-17"}}
    assert ask(server.url, "chat", way, is_async, **keyed) == REFUSAL
    assert (len(server.requests), decisions[0].outcome) == (1, "idempotency-key")
    assert ask(server.url, "chat", way, is_async, **keyed) == ANSWER
    assert decisions[1].outcome == "answer"


def test_discarded_usage_counts_reasoning_that_is_reported_apart(rig):
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 1010}
    usage["completion_tokens_details"] = {"reasoning_tokens": 900}
    for seen, _ in both_ways(rig, [*chat(REFUSAL)[:-1], {"usage": usage}], chat(ANSWER)):
        assert seen.decision.discarded[0].usage == dsh_policy.Usage(100, 910)


@pytest.mark.parametrize("kind", [JudgmentError, RuntimeError])
def test_no_echo_reaches_a_log(rig, home, caplog, kind):
    class Echoing:
        def ask(self, state, *_, **__):
            raise kind(f"400: {json.dumps(state)}")

    sent = {"body": {"messages": [{"content": "s3cret"}]}, "headers": {"x-api-key": "s3cret"}}
    refusal, echo = stream("chat", f"{REFUSAL} s3cret"), {"error": {"code": "s3cret"}}
    with caplog.at_level(logging.DEBUG, "dsh_policy"):
        assert rig.post(refusal, judge=Echoing(), **sent).decision.outcome == "unjudged"
        for failure in (document(echo, 400), ConnectionError("s3cret"), chat("", end="s3cret")):
            rig.post(refusal, sse(failure) if isinstance(failure, list) else failure, **sent)
    log = (home / "policy/policy.log").read_text()
    assert log.count("retry-failed") == 3
    assert "could not be judged" in caplog.text
    assert "s3cret" not in log + caplog.text
