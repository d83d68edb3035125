"""Agents that stream, and what their users can be shown."""

import asyncio
import contextvars
import gc
import random
import threading
from contextlib import contextmanager

import anthropic
import openai
import pytest
from google import genai

from dsh_reviewer import AsyncReviewer, FunctionScorer, Reviewer, attributed, read_history
from tests.hosts.model import Call, ScriptedModel, responses
from tests.policy import dialects as wire
from tests.reviewer.scripted import Script, scoring, turn

GOOD = "About 300,000 km/s. 完成"
CUTS = {
    "chat": ["length", "content_filter"],
    "responses": ["incomplete", "failed"],
    "messages": ["max_tokens", "refusal"],
    "gemini": ["MAX_TOKENS", "SAFETY"],
    "interactions": ["incomplete", "failed"],
}
dialects = pytest.mark.parametrize("dialect", CUTS)


def streaming(*streams):
    script = Script(*streams)
    return lambda messages: iter(script(messages))


@dialects
def test_a_stream_is_read_as_its_whole_response_is(make, dialect):
    def course(agent):
        model = Script(40, 90)
        outcome = make(FunctionScorer(model)).run(agent, "Hi")
        assert "Musing" not in model.shown
        rewrite = outcome.reviews[1].rewrite
        return outcome.messages, outcome.gain, rewrite.input_tokens, rewrite.output_tokens

    texts, events = ("Fast.", GOOD), getattr(wire, dialect)
    streamed = course(streaming(*(events(text, thought="Musing") for text in texts)))
    assert streamed == course(Script(*(wire.whole(dialect, text) for text in texts)))
    assert streamed[1:] == (50, 11, 7)


@dialects
def test_a_stopped_or_unfinished_revision_leaves_the_draft(make, dialect):
    events = getattr(wire, dialect)
    for stream in [*(events(GOOD, end=end) for end in CUTS[dialect]), events(GOOD)[:-3]]:
        outcome = make(scoring(40, 90)).run(streaming(events("Fast."), stream), "Hi")
        assert (outcome.answer, outcome.reviews[1].reason) == ("Fast.", "the reply was interrupted")


@dialects
def test_the_last_of_several_responses_is_the_reply(make, dialect):
    events = getattr(wire, dialect)
    first = [event | {"id": "first"} for event in events("Let me look.")]
    outcome = make(scoring(90)).run(streaming(first + events(GOOD)), "Hi")
    assert (outcome.answer, outcome.decision) == (GOOD, "pass")


def chat_chunk(**choice):
    return {"id": "c", "choices": [{"finish_reason": "stop", **choice}]}


def gemini_chunk(**part):
    return {"candidates": [{"content": {"parts": [part]}, "finishReason": "STOP"}]}


@pytest.mark.parametrize(
    "chunks",
    [
        [chat_chunk(delta={"content": text}) for text in ("Very ", "fast.")],
        [gemini_chunk(text=text) for text in ("Very ", "fast.")],
        [chat_chunk(message={"role": "assistant", "content": "Very fast."})],
        [
            chat_chunk(delta={"content": "Hm.", "tool_calls": [{"id": "t"}]}),
            chat_chunk(delta={"content": "Very fast."}),
        ],
        [gemini_chunk(functionCall={"name": "look"}), gemini_chunk(text="Very fast.")],
    ],
)
def test_chunks_that_each_state_an_ending(make, chunks):
    outcome = make(scoring(90)).run(streaming(chunks), "Hi")
    assert (outcome.answer, outcome.decision) == ("Very fast.", "pass")


@pytest.mark.parametrize("repeats_id", [False, True])
def test_calls_that_share_an_index_keep_their_own_arguments(make, repeats_id):
    chunks = []
    for name in "ab":
        start = {"index": 0, "id": name, "function": {"name": "look", "arguments": '{"at": '}}
        rest = {"index": 0, "id": name * repeats_id, "function": {"arguments": f'"{name}"}}'}}
        chunks += [{"choices": [{"delta": {"tool_calls": [call]}}]} for call in (start, rest)]
    outcome = make(scoring(90)).run(streaming([*chunks, chat_chunk(delta={})]), "Hi")
    calls = outcome.messages[-1]["tool_calls"]
    assert [call["function"]["arguments"] for call in calls] == ['{"at": "a"}', '{"at": "b"}']


@dialects
def test_what_is_shown_is_what_is_scored(make, dialect):
    choices = random.Random(dialect).choices
    reviewer = make(scoring(90), max_challenges=0)
    for length in range(1, 30, 4):
        text = "x" + "".join(choices('ab "\n完', k=length))
        stream = reviewer.stream(streaming(getattr(wire, dialect)(text, thought="Hm")), "Hi")
        assert (list(stream), stream.outcome.answer) == (wire.pieces(text), text)


def sdk_agent(name, url, is_async):
    prefix = "Async" if is_async else ""
    if name.startswith("messages"):
        api = getattr(anthropic, f"{prefix}Anthropic")(base_url=url, api_key="k").messages
        given = {"max_tokens": 9, "messages": []}
    else:
        client = getattr(openai, f"{prefix}OpenAI")(base_url=url, api_key="k")
        is_chat = name.startswith("chat")
        api = client.chat.completions if is_chat else client.responses
        given = {"messages": []} if is_chat else {"input": []}
    if name.endswith("manager"):
        return lambda _: api.stream(model="m", **given)
    return lambda _: api.create(model="m", stream=True, **given)


@pytest.mark.parametrize(
    "name", ["chat", "chat manager", "responses", "messages", "messages manager"]
)
def test_the_sdks_streams_and_managers(make, mode, serve, name):
    url = serve(ScriptedModel(["Fast.", GOOD, Call("refund", {"order": 7})], ())).url
    agent, reviewer = sdk_agent(name, url, mode == "async"), make(scoring(40, 90))
    outcome = reviewer.run(agent, "Hi")
    assert (outcome.answer, outcome.gain) == (GOOD, 50)
    assert outcome.reviews[1].rewrite.output_tokens
    pending = reviewer.run(agent, "Refund me")
    assert pending.decision == "skipped"
    assert all(word in str(pending.messages[-1]) for word in ("refund", "call-3", "7}"))


def replying(events):
    body = b"".join(wire.sse(events))
    return lambda exchange: exchange.reply(body, headers={"content-type": "text/event-stream"})


def test_the_responses_manager(make, mode, serve):
    events = responses(GOOD, 1)[1]
    part = {"type": "output_text", "text": "", "annotations": []}
    events.insert(2, events[2] | {"type": "response.content_part.added", "part": part})
    agent = sdk_agent("responses manager", serve(replying(events)).url, mode == "async")
    stream = make(scoring(90), max_challenges=0).stream(agent, "Hi")
    assert ("".join(stream), stream.outcome.answer, stream.outcome.score) == (GOOD, GOOD, 90)


@pytest.mark.parametrize("dialect", ["gemini", "interactions"])
def test_geminis_sdk(make, mode, serve, dialect):
    url = serve(replying(getattr(wire, dialect)(GOOD, thought="Musing"))).url
    client = genai.Client(api_key="k", http_options={"base_url": url})
    api = client.aio if mode == "async" else client

    def agent(messages):
        if dialect == "gemini":
            return api.models.generate_content_stream(model="m", contents="Hi")
        return api.interactions.create(model="m", input="Hi", stream=True)

    outcome = make(scoring(40, 90)).run(agent, "Hi")
    assert (outcome.answer, outcome.score) == (GOOD, 90)
    assert outcome.reviews[1].rewrite.output_tokens == 7


@pytest.mark.parametrize("options", [{"background": True}, {"max_challenges": 0}, {"sample": 0}])
def test_words_are_shown_as_written_if_none_can_be_sent_back(make, options):
    written = []

    def agent(messages):
        for piece in ("About ", "300,000."):
            written.append(piece)
            yield piece

    stream = make(scoring(40), **options).stream(agent, "Hi")
    assert [next(stream)] == written
    with pytest.raises(RuntimeError, match="read to its end"):
        _ = stream.outcome
    assert (list(stream), stream.outcome.answer) == (["300,000."], "About 300,000.")
    assert list(make(scoring(40), **options).stream(Script("Whole."), "Hi")) == ["Whole."]


def test_no_draft_is_shown(make):
    stream = make(scoring(40, 90)).stream(streaming(["Fa", "st."], ["Very ", "fast."]), "Hi")
    assert list(stream) == ["Very fast."]


def test_an_edit_of_the_settings_does_not_send_back_what_was_shown(make, configure):
    configure(maxChallenges=0)
    stream = make(scoring(40)).stream(streaming(["Fa", "st."]), "Hi")
    next(stream)
    configure(maxChallenges=5, threshold=81)
    assert (list(stream), stream.outcome.decision) == (["st."], "capped")


def test_a_reader_that_leaves_closes_the_agents_stream(make):
    closed = []

    @contextmanager
    def agent(messages):
        yield iter(["One", "Two"])
        closed.append(True)

    stream = make(scoring(90), background=True).stream(agent, "Hi")
    assert next(stream) == "One"
    stream.close()
    assert (closed, list(read_history())) == ([True], [])


def test_cancelling_closes_an_async_generator():
    closed = []

    async def agent(messages):
        try:
            yield "One"
            await asyncio.sleep(100)
        finally:
            closed.append(True)

    async def main():
        stream = AsyncReviewer(scoring(90), background=True).stream(agent, "Hi")
        assert await anext(stream) == "One"
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(stream), 0.01)
        assert closed

    asyncio.run(main())


def test_cancelling_closes_a_sync_stream_once_its_read_returns():
    reading, may_return, closed = (threading.Event() for _ in range(3))

    def chunks():
        try:
            reading.set()
            may_return.wait(20)
            yield "One"
        finally:
            closed.set()

    async def main():
        run = asyncio.create_task(AsyncReviewer(scoring(90)).run(lambda _: stream, "Hi"))
        await asyncio.to_thread(reading.wait, 20)
        run.cancel()
        await asyncio.wait([run])

    stream = chunks()
    asyncio.run(main())
    may_return.set()
    assert closed.wait(20)


def test_breaking_out_of_the_loop_closes_the_agents_stream(request):
    gc.disable()
    request.addfinalizer(gc.enable)
    chunks = (word for word in ("One", "Two"))
    for _ in Reviewer(scoring(90), background=True).stream(lambda _: chunks, "Hi"):
        break
    assert not list(chunks)


def test_a_revision_that_breaks_off_keeps_its_actions(make):
    work = [
        {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "refund"}}]},
        {"role": "tool", "tool_call_id": "c", "content": "receipt-7"},
    ]

    def agent(messages):
        yield "Draft."
        if len(messages) > 1:
            messages += work
            raise OSError

    outcome = make(scoring(40)).run(agent, "Hi")
    assert (outcome.answer, outcome.messages[1:3], type(outcome.error)) == ("Draft.", work, OSError)


def test_a_stream_keeps_the_context_that_it_was_made_in(make):
    reviewer = make(scoring(90), max_challenges=0)
    with attributed({"customer": "acme"}):
        stream = reviewer.stream(streaming(["A", "B"]), "Hi", attribution={"app": "chat"})
    next(stream)
    assert not reviewer.review(turn()).attribution
    assert contextvars.Context().run(list, stream) == ["B"]
    assert stream.outcome.reviews[0].attribution == {"customer": "acme", "app": "chat"}


@pytest.mark.parametrize(
    ("chunks", "message"),
    [
        ([b"Hi"], "streamed bytes"),
        (["It is ", 300_000, " km/s."], "streamed int"),
        (["Hi", *wire.chat("Hi")], "one kind"),
    ],
)
def test_unreadable_chunks(make, chunks, message):
    with pytest.raises(TypeError, match=message):
        make(scoring(90)).run(streaming(chunks), "Hi")


def test_an_async_stream_needs_the_async_reviewer():
    async def agent(messages):
        yield "Hi"

    with pytest.raises(TypeError, match="AsyncReviewer"):
        Reviewer(scoring(90)).run(agent, "Hi")
