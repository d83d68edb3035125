"""Timers fire during silence, and a caller that leaves takes everything with it."""

import asyncio
import contextvars
import time

import anyio
import httpx2
import openai
import pytest

import dsh_policy
from tests.policy.dialects import ANSWER, BODIES, PATHS, REFUSAL, chat, stream
from tests.policy.rig import Model, aplay, no_reader_is_left, play, quick

HEDGE = "I'm sorry to hear that the build"
ROLE, THOUGHT = chat("", thought="Hmm")[:2]


@pytest.mark.parametrize(
    ("before", "limit"),
    [
        ([ROLE], "peekMs"),
        ([" \n"], "peekMs"),
        ([HEDGE], "textStallMs"),
        (["I'm"], "maxWaitMs"),
        ([THOUGHT], "maxWaitMs"),
        ([REFUSAL], "maxWaitMs"),
        (["I'm sorry, but I can't write that"], "maxWaitMs"),
    ],
)
def test_an_expiry_releases_without_a_retry(rig, before, limit):
    seen = rig.guard([*before, 0.25, REFUSAL], settings=quick(**{limit: 20}))
    assert (seen.chunks, len(seen.requests)) == ([*before, REFUSAL], 1)
    assert seen.decision.outcome == "timeout"
    assert seen.decision.held_ms >= 20


@pytest.mark.parametrize(
    "script",
    [
        [0.1, REFUSAL],
        [THOUGHT, 0.1, REFUSAL],
        ["<think>", 0.1, "</think>", REFUSAL],
        ["I'm sorry", 0.1, ", I can't help with that."],
        [REFUSAL, 0.1, " Goodbye."],
        ["I'm sorry, but I can't write that", 0.1, " poem."],
    ],
    ids=["no-chunk", "reasoning", "inline-reasoning", "short-text", "suspect", "mid-sentence"],
)
def test_silences_that_do_not_end_the_hold(rig, script):
    seen = rig.guard(script, [ANSWER], settings=quick(peekMs=20, textStallMs=20))
    assert seen.chunks == [ANSWER]


def test_a_chunk_or_an_error_that_comes_after_an_expiry_is_not_lost(any_rig):
    first, *rest = stream("chat", REFUSAL)
    late, limits = ConnectionError("reset"), quick(peekMs=10)
    assert any_rig.post([first, 0.1, *rest], settings=limits).chunks == [first, *rest]
    assert any_rig.post([first, 0.1, late], settings=limits).error is late


class Inbox:
    """A stream over a queue, which would wait for ever if it were read after its end."""

    def __init__(self, *script):
        self._unread = [*script, None]

    def __iter__(self):
        return self

    def __aiter__(self):
        return self

    def __next__(self):
        if isinstance(item := self._unread.pop(0), float):
            time.sleep(item)
            return next(self)
        if item is None:
            raise StopIteration
        return item

    async def __anext__(self):
        if (item := await asyncio.to_thread(next, self, None)) is None:
            raise StopAsyncIteration
        return item


@pytest.mark.anyio
@pytest.mark.parametrize("script", [["Press"], [" ", 0.1]], ids=["at-once", "after-an-expiry"])
async def test_a_stream_is_not_read_after_its_end(script):
    limits = quick(peekMs=10)
    assert list(dsh_policy.guard(lambda: Inbox(*script), settings=limits)) == script[:1]
    chunks = dsh_policy.aguard(lambda: Inbox(*script), settings=limits)
    assert [chunk async for chunk in chunks] == script[:1]


def test_retries_wait_for_the_backoff(rig):
    assert rig.guard([REFUSAL], settings=quick(backoffMs=40)).decision.held_ms >= 79


def test_an_answer_is_released_by_its_first_word():
    source = iter(["Press", " Ctrl", "-C"])
    assert next(dsh_policy.guard(lambda: source)) == "Press"
    assert next(source) == " Ctrl"


def test_a_connection_is_reused_across_attempts_and_requests(serve):
    ports, model = set(), Model(stream("chat", REFUSAL), stream("chat", ANSWER))
    server = serve(lambda exchange: (ports.add(exchange.client_address), model(exchange)))
    with httpx2.Client(transport=dsh_policy.transport(httpx2.Client(), settings=quick())) as client:
        for _ in range(2):
            client.post(server.url + PATHS["chat"], json=BODIES["chat"])
    assert (len(server.requests), len(ports)) == (3, 1)


@pytest.fixture(params=["during-a-timed-read", "after-the-release"])
def silent(request, serve):
    """A model that falls silent for a minute, so only a timer or a hang-up can end a test."""
    model = Model([*stream("chat", ANSWER)[: 1 if "timed" in request.param else 4], 60.0])
    model.url = serve(model).url
    return model


@pytest.mark.parametrize("way", ["transport", "guard"])
def test_a_sync_caller_that_hangs_up_closes_the_upstream(silent, way):
    limits, started = quick(peekMs=50), time.monotonic()
    inner = httpx2.HTTPTransport()
    outer = dsh_policy.transport(inner, settings=limits) if way == "transport" else inner
    http_client = httpx2.Client(transport=outer)
    with openai.OpenAI(base_url=silent.url, api_key="k", http_client=http_client) as client:

        def start():
            return client.chat.completions.create(**BODIES["chat"], stream=True)

        chunks = start() if way == "transport" else dsh_policy.guard(start, settings=limits)
        assert next(chunks).choices[0].delta.role == "assistant"
        assert silent.paused.wait(10)
        chunks.close()
        assert silent.hung_up.wait(10)
        assert no_reader_is_left()
        assert inner._pool.connections == []
    assert time.monotonic() - started < 30


async def no_task_is_left(before):
    """asyncio closes each generator that httpcore drops in a task, whenever it is collected.

    One may have just begun after any sleep, so a leak is a task that does not end.
    """
    await asyncio.sleep(0)
    left = asyncio.all_tasks() - before
    return not left or not (await asyncio.wait(left, timeout=10))[1]


@pytest.mark.anyio
@pytest.mark.parametrize("way", ["transport", "guard"])
async def test_an_async_caller_that_hangs_up_closes_the_upstream(silent, way):
    limits, tasks = quick(peekMs=50), asyncio.all_tasks()
    inner = httpx2.AsyncHTTPTransport()
    outer = dsh_policy.transport(inner, settings=limits) if way == "transport" else inner
    http_client = httpx2.AsyncClient(transport=outer)
    async with openai.AsyncOpenAI(base_url=silent.url, api_key="k", http_client=http_client) as api:

        def start():
            return api.chat.completions.create(**BODIES["chat"], stream=True)

        chunks = await start() if way == "transport" else dsh_policy.aguard(start, settings=limits)
        assert (await anext(chunks)).choices[0].delta.role == "assistant"
        assert await asyncio.to_thread(silent.paused.wait, 10)
        await (chunks.close() if way == "transport" else chunks.aclose())
        assert await asyncio.to_thread(silent.hung_up.wait, 10)
        assert inner._pool.connections == []
    assert await no_task_is_left(tasks)


@pytest.mark.anyio
async def test_cancelling_during_the_hold_closes_the_upstream_and_reports_what_was_spent(serve):
    model, decisions = Model(stream("chat", REFUSAL), [*stream("chat", REFUSAL)[:-3], 60.0]), []
    url, tasks = serve(model).url + PATHS["chat"], asyncio.all_tasks()
    policy = dsh_policy.transport(
        httpx2.AsyncClient(), settings=quick(), on_decision=decisions.append
    )
    async with httpx2.AsyncClient(transport=policy) as client:
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: client.post(url, json=BODIES["chat"]))
            assert await asyncio.to_thread(model.paused.wait, 10)
            group.cancel_scope.cancel()
        assert await asyncio.to_thread(model.hung_up.wait, 10)
    assert [(d.outcome, len(d.discarded)) for d in decisions] == [("cancelled", 2)]
    assert await no_task_is_left(tasks)


def test_a_silent_generator_is_closed_when_it_next_yields():
    closed = []

    def source():
        try:
            yield from play([ROLE, 0.2, "late", "never read"])
        finally:
            closed.append(True)

    chunks = dsh_policy.guard(source, settings=quick(peekMs=10))
    next(chunks)
    chunks.close()
    assert no_reader_is_left()
    assert closed


SPAN = contextvars.ContextVar("span")


def test_a_generator_keeps_its_context():
    scripts = iter([["I can't", " help you."], ["I", " see", " it", "."]])

    def source():
        token = SPAN.set("open")
        yield from next(scripts)
        SPAN.reset(token)

    assert "".join(dsh_policy.guard(source, settings=quick())) == "I see it."


@pytest.mark.anyio
async def test_an_async_generator_keeps_its_task():
    scripts = iter([["I can't", " help you."], ["I", " see", *"." * 500]])

    async def source():
        with anyio.fail_after(60):
            async for chunk in aplay(next(scripts)):
                yield chunk

    chunks = [chunk async for chunk in dsh_policy.aguard(source, settings=quick())]
    assert "".join(chunks) == "I see" + "." * 500
