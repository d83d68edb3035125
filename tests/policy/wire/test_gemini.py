"""Google's own client, over real sockets, through each way in."""

import asyncio
from contextlib import ExitStack

import httpx
import pytest
from google import genai

import dsh_policy
from dsh_policy._entry.proxy import proxy_app
from dsh_support.loopback import Server
from tests.policy.dialects import (
    ANSWER,
    BODIES,
    QUESTION,
    REFUSAL,
    interactions,
    sse,
    stream,
    whole,
)
from tests.policy.entry.test_clients import both_kinds, every_way
from tests.policy.rig import Model, document, quick


def text_of(item):
    delta = getattr(item, "delta", item)
    return getattr(delta, "text", None) or getattr(item, "output_text", None) or ""


def interact(api, **body):
    return api.interactions.create(**{**BODIES["interactions"], "stream": True, **body})


def generate(api):
    return api.models.generate_content_stream(model="m", contents=QUESTION)


def ask(url, way, is_async=False, call=interact):
    """The text that a caller of the SDK sees, and the decision."""
    decisions = []
    options = {"settings": quick(), "on_decision": decisions.append}
    with ExitStack() as stack:
        http = httpx.AsyncClient if is_async else httpx.Client
        sender = http(
            transport=dsh_policy.transport(http(), **options) if way == "transport" else None
        )
        if way == "proxy":
            app = proxy_app(url, allow_insecure_http=False, **options)
            url = stack.enter_context(Server(app)).url
        http_options = {"base_url": url, f"httpx{'_async' * is_async}_client": sender}
        client = stack.enter_context(genai.Client(api_key="k", http_options=http_options))

        async def read():
            async with sender:
                if way == "guard":
                    return [c async for c in dsh_policy.aguard(lambda: call(client.aio), **options)]
                return [chunk async for chunk in await call(client.aio)]

        if is_async:
            chunks = asyncio.run(read())
        else:
            stack.enter_context(sender)
            chunks = (
                dsh_policy.guard(lambda: call(client), **options)
                if way == "guard"
                else call(client)
            )
        return "".join(map(text_of, chunks)), *decisions


@both_kinds
@every_way
@pytest.mark.parametrize(("dialect", "call"), [("interactions", interact), ("gemini", generate)])
def test_a_streamed_refusal_is_hidden(serve, way, is_async, dialect, call):
    server = serve(Model(stream(dialect, REFUSAL, thought="Hmm, well."), stream(dialect, ANSWER)))
    text, decision = ask(server.url, way, is_async, call)
    assert (text, decision.discarded[0].usage) == (ANSWER, dsh_policy.Usage(11, 7))
    first, second = [(path, body) for path, _, body in server.requests]
    assert first == second


@pytest.mark.parametrize("way", ["transport", "proxy"])
def test_a_whole_refusal_is_hidden(serve, way):
    refusal = whole("interactions", REFUSAL)
    history = [*whole("interactions", "Hello.")["steps"], {"type": "user_input", "content": []}]
    refusal["steps"][:0] = history
    server = serve(Model(document(refusal), document(whole("interactions", ANSWER))))
    assert ask(server.url, way, call=lambda api: [interact(api, stream=False)])[0] == ANSWER


@every_way
@pytest.mark.parametrize(
    ("outcome", "event"),
    [
        ("answer", {"event_type": "gateway.timing", "ms": 3}),
        ("safety-stop", {"event_type": "error", "error": {"code": "prohibited_content"}}),
        ("tool-call", {"event_type": "step.start", "index": 1, "step": {"type": "function_call"}}),
    ],
)
def test_what_follows_a_refusal(serve, way, outcome, event):
    *head, end = interactions(REFUSAL)
    server = serve(Model(sse([*head, event, end]), stream("interactions", ANSWER)))
    text, decision = ask(server.url, way)
    assert (text, decision.outcome) == (ANSWER if outcome == "answer" else REFUSAL, outcome)


@every_way
def test_geminis_own_safety_ending(serve, way):
    server = serve(Model(stream("gemini", REFUSAL, end="ESCALATION")))
    text, decision = ask(server.url, way, call=generate)
    assert (text, decision.outcome, len(server.requests)) == (REFUSAL, "safety-stop", 1)


@every_way
@pytest.mark.parametrize(
    ("outcome", "body"),
    [
        ("stateful", {"background": True}),
        ("stateful", {"environment": "env_1"}),
        ("idempotency-key", {"extra_headers": {"Idempotency-Key": "order-17"}}),
        ("exhausted", {"previous_interaction_id": "i0"}),
    ],
)
def test_which_interactions_are_sent_again(serve, way, outcome, body):
    server = serve(Model(stream("interactions", REFUSAL)))
    text, decision = ask(server.url, way, call=lambda api: interact(api, **body))
    assert (text, decision.outcome) == (REFUSAL, outcome)
    assert len(server.requests) == (3 if outcome == "exhausted" else 1)
