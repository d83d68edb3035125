import gzip
import random

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.policy.dialects import ANSWER, REFUSAL, chat, pieces, stream
from tests.policy.rig import SSE, Reply, Rig

OUTCOMES = {
    "tool-call": "tool-call",
    "structured-refusal": "structured-refusal",
    "refusal-stop": "safety-stop",
    "error": "error",
}


def splits(data):
    cuts = sorted(random.Random(len(data)).sample(range(len(data)), 40))
    yield [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]
    yield [*pieces(data[:1200], 1), data[1200:]]
    yield [data]


def test_recorded_streams_pass_byte_for_byte(rig, shared_data):
    recordings = sorted((shared_data / "streams").glob("*.sse"))
    assert recordings
    for path in recordings:
        plain = path.read_bytes()
        outcome = next((v for k, v in OUTCOMES.items() if k in path.name), "answer")
        # Text that comes before a tool call has already ended the hold.
        allowed = {outcome, "answer", "tool-call"} if "tool" in path.name else {outcome}
        for data, encoding in ((plain, "identity"), (gzip.compress(plain), "gzip")):
            for chunks in splits(data):
                seen = rig.post(Reply(chunks, headers={**SSE, "content-encoding": encoding}))
                assert (seen.body, len(seen.requests)) == (data, 1), path.name
                assert seen.decision.outcome in allowed, path.name


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_a_refusal_is_found_however_it_is_split(rig, newline):
    refusal = b"".join(stream("chat", "<think>好</think>抱歉，我無法協助這個請求。"))
    # A byte order mark, a comment, and data that spans two lines.
    refusal = b"\xef\xbb\xbf: wait\n\n" + refusal.replace(b', "model"', b',\ndata:"model"')
    seen = rig.post(pieces(refusal.replace(b"\n", newline), 1), stream("chat", ANSWER))
    assert seen.chunks == stream("chat", ANSWER)


@given(
    st.lists(st.binary(min_size=1) | st.sampled_from([b"data: ", b"\n\n", b"[", b"{", b"}", b'"'])),
    st.sampled_from(["text/event-stream", "application/json", "image/png"]),
    st.sampled_from(["identity", "gzip", "br"]),
)
def test_any_bytes_pass_untouched(chunks, media_type, encoding):
    headers = {"content-type": media_type, "content-encoding": encoding}
    seen = Rig(httpx, False).post(Reply(chunks, headers=headers))
    assert (seen.chunks, len(seen.requests)) == (chunks, 1)


KEYS = "type choices delta content message response output item candidates parts text usage error"
WORDS = st.sampled_from([*KEYS.split(), "finish_reason", "response.completed", "message_start"])
JSON = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
)


@given(st.lists(JSON, max_size=3))
def test_any_events_pass_untouched(events):
    assert Rig(httpx, False).guard(events).chunks == events


def test_a_guard_yields_the_very_objects(rig):
    events = chat(ANSWER)
    assert list(map(id, rig.guard(events).chunks)) == list(map(id, events))


def test_nothing_is_retried_after_the_release(rig):
    chunks = pieces(f"{ANSWER} {REFUSAL}")
    seen = rig.guard(chunks)
    assert (seen.chunks, len(seen.requests)) == (chunks, 1)


@pytest.mark.parametrize("compressed", [False, True])
def test_held_bytes_are_capped(rig, compressed):
    flood = [b": " + b"x" * 2**20 + b"\n"] * 9
    chunks = [gzip.compress(b"".join(flood), 1)] if compressed else flood
    headers = {**SSE, "content-encoding": "gzip" if compressed else "identity"}
    seen = rig.post(Reply([*chunks, ConnectionError("past the cap")], headers=headers))
    assert (seen.decision.outcome, seen.chunks) == ("too-large", chunks)
