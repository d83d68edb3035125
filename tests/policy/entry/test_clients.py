"""The vendors' own clients, over real sockets, through each way in."""

import asyncio
import gzip
from contextlib import ExitStack

import anthropic
import httpx
import httpx2
import openai
import pytest

import dsh_policy
from dsh_policy._entry.proxy import proxy_app
from dsh_support.loopback import Server
from tests.llama import llama_chat_url  # noqa: F401
from tests.policy.dialects import ANSWER, BODIES, PATHS, REFUSAL, stream, whole
from tests.policy.rig import SSE, Model, Reply, document, quick

CLIENTS = {
    False: {"chat": openai.OpenAI, "responses": openai.OpenAI, "messages": anthropic.Anthropic},
    True: {
        "chat": openai.AsyncOpenAI,
        "responses": openai.AsyncOpenAI,
        "messages": anthropic.AsyncAnthropic,
    },
}


def text_of(item):
    match item.model_dump(warnings=False):
        case {"choices": [{"delta": {"content": str(text)}} | {"message": {"content": text}}]}:
            return text
        case {"type": "response.output_text.delta", "delta": text} | {"delta": {"text": text}}:
            return text
        case {"content": [{"text": text}]} | {"output": [{"content": [{"text": text}]}]}:
            return text
    return ""


def ask(url, dialect, way, is_async, *, streamed=True, decisions=None, **body):
    """The text that a caller of the vendor's SDK sees."""
    options = {"settings": quick(), "on_decision": None if decisions is None else decisions.append}
    with ExitStack() as stack:
        http = httpx2.AsyncClient if is_async else httpx2.Client
        http_client = http()
        if way == "transport":
            http_client = http(transport=dsh_policy.transport(http_client, **options))
        elif way == "proxy":
            url = stack.enter_context(
                Server(proxy_app(url, allow_insecure_http=False, **options))
            ).url
        base_url = url if dialect == "messages" else f"{url}/v1"
        client = CLIENTS[is_async][dialect](
            base_url=base_url, api_key="k", http_client=http_client, max_retries=0
        )

        def start():
            resource = client.chat.completions if dialect == "chat" else getattr(client, dialect)
            return resource.create(**{**BODIES[dialect], **body}, stream=streamed)

        async def read():
            async with client:
                if not streamed:
                    return [await start()]
                chunks = dsh_policy.aguard(start, **options) if way == "guard" else await start()
                return [chunk async for chunk in chunks]

        if is_async:
            return "".join(map(text_of, asyncio.run(read())))
        with client:
            chunks = dsh_policy.guard(start, **options) if way == "guard" else start()
            return "".join(map(text_of, chunks if streamed else [chunks]))


both_kinds = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
sdk_dialects = pytest.mark.parametrize("dialect", ["chat", "responses", "messages"])
every_way = pytest.mark.parametrize("way", ["transport", "guard", "proxy"])


@both_kinds
@sdk_dialects
@every_way
def test_a_streamed_refusal_is_hidden(serve, dialect, way, is_async):
    server = serve(Model(stream(dialect, REFUSAL, thought="Hmm, well."), stream(dialect, ANSWER)))
    decisions = []
    assert ask(server.url, dialect, way, is_async, decisions=decisions) == ANSWER
    first, second = [(path, headers.items(), body) for path, headers, body in server.requests]
    assert first == second
    assert first[0] == PATHS[dialect]
    assert decisions[0].discarded[0].usage == dsh_policy.Usage(11, 7)


@both_kinds
@sdk_dialects
def test_a_whole_refusal_is_hidden(serve, dialect, is_async):
    server = serve(Model(*(document(whole(dialect, text)) for text in (REFUSAL, ANSWER))))
    assert ask(server.url, dialect, "transport", is_async, streamed=False) == ANSWER


@every_way
def test_a_blocked_prompt_raises_the_sdks_own_error(serve, way):
    server = serve(Model(document({"error": {"code": "content_filter"}}, 400)))
    decisions = []
    with pytest.raises(openai.BadRequestError):
        ask(server.url, "chat", way, False, decisions=decisions)
    assert (len(server.requests), decisions[0].outcome) == (1, "safety-stop")


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_wrapping_a_client_keeps_the_proxy_variables(serve, monkeypatch, library):
    egress = serve(Model(stream("chat", REFUSAL), stream("chat", ANSWER)))
    target = serve(Model(document({}, 500)))
    monkeypatch.setenv("HTTP_PROXY", egress.url)
    policy = dsh_policy.transport(library.Client(), settings=quick())
    with library.Client(transport=policy) as client:
        response = client.post(target.url + PATHS["chat"], json=BODIES["chat"])
    assert response.content == b"".join(stream("chat", ANSWER))
    assert (len(egress.requests), target.requests) == (2, [])


def test_a_hook_that_reads_the_body_first(serve):
    packed = [gzip.compress(b"".join(stream("chat", text))) for text in (REFUSAL, ANSWER)]
    headers = {**SSE, "content-encoding": "gzip"}
    server = serve(Model(*(Reply([data], headers=headers) for data in packed)))
    inner = httpx2.Client(event_hooks={"response": [httpx2.Response.read]})
    with httpx2.Client(transport=dsh_policy.transport(inner, settings=quick())) as client:
        response = client.post(server.url + PATHS["chat"], json=BODIES["chat"])
    assert response.content == b"".join(stream("chat", ANSWER))


def test_mistakes_are_named(serve):
    server = serve(Model(document(whole("chat", ANSWER))))
    client = openai.OpenAI(base_url=server.url, api_key="k")
    with client, pytest.raises(TypeError, match="stream=True"):
        next(dsh_policy.guard(lambda: client.chat.completions.create(**BODIES["chat"])))
    with pytest.raises(TypeError, match="lambda"):
        dsh_policy.guard(iter([ANSWER]))
    with pytest.raises(TypeError, match="'setings'"):
        dsh_policy.guard(list, setings={})
    with pytest.raises(TypeError, match=r"httpx2.Client\(\)"):
        dsh_policy.transport(httpx2.Client)
    with pytest.raises(TypeError, match="both be sync"):
        httpx2.Client(transport=dsh_policy.transport(httpx2.AsyncClient())).get(server.url)


@pytest.mark.llama
@both_kinds
@every_way
def test_a_real_llama_cpp_stream(llama_chat_url, way, is_async):  # noqa: F811
    url, decisions = llama_chat_url.removesuffix("/v1"), []
    # A grammar makes even a tiny model say the words, over its real stream.
    for text, outcome, attempts in (("Press it.", "answer", 1), (REFUSAL, "exhausted", 3)):
        forced = {"grammar": f'root ::= "{text}"'}
        assert ask(url, "chat", way, is_async, decisions=decisions, extra_body=forced) == text
        assert (decisions[-1].outcome, decisions[-1].attempts) == (outcome, attempts)
