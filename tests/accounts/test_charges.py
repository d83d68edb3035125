"""In each product, a cost covers everything that a reply was billed for, or is None."""

import json

import httpx
import pytest

import dsh_policy
from dsh_judgment import Client, noul
from dsh_reviewer import ChatScorer, FunctionScorer, Reviewer, Turn, read_history
from dsh_support.vendors.prices import Price, cost_at
from dsh_support.vendors.usage import read_spent
from tests.policy.dialects import REFUSAL

RATES = {"inputPerMillionUsd": 1, "outputPerMillionUsd": 10}
CACHE_RATES = {"cachedInputPerMillionUsd": 0.1, "cacheWritePerMillionUsd": 2}
PRICE = Price(input_per_million_usd=1, output_per_million_usd=10)
PLAIN = {"input_tokens": 100, "output_tokens": 10}
GEMINI = {"promptTokenCount": 100, "candidatesTokenCount": 10}
STANDARD_USD = pytest.approx(200e-6)
VERDICT = '{"reason": "Right.", "score": 90}'

STANDARD = [
    {},
    {"service_tier": "standard", "speed": "standard", "inference_geo": "not_available"},
    {"cache_creation": {"ephemeral_1h_input_tokens": 0, "ephemeral_5m_input_tokens": 0}},
    {"server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 2}},
    {"iterations": [PLAIN | {"type": "message"}], "fallback_credit": None},
    {"input_tokens_details": {"audio_tokens": 0, "image_tokens": 50}},
]
OTHER = [
    {"cache_creation_input_tokens": 9, "cache_creation": {"ephemeral_1h_input_tokens": 9}},
    {"input_tokens_details": {"cache_write_tokens_details": {"ttl_12h_tokens": 9}}},
    *({"iterations": [PLAIN | {"type": kind}]} for kind in ("compaction", "advisor_message")),
    {"server_tool_use": {"web_search_requests": 1}},
    {"service_tier": "priority"},
    {"speed": "fast"},
    {"inference_geo": "us"},
    {"input_tokens_details": {"audio_tokens": 50}},
    {"output_tokens_details": {"image_tokens": 5}},
    {"num_sources_used": 3},
    {"grounding_tool_count": [{"type": "google_search", "count": 1}]},
]


def turn(reply="Because.", **more):
    return Turn(session_id="s", turn=1, prompts=["Why?"], reply=reply, **more)


def asked(usage, headers=None):
    document = {
        "model": "jev-1.13.0",
        "answers": {"q": {"type": "noul", "noul": 0.9}},
        "usage": usage,
    }
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json=document, headers=headers))
    connection = {"preset": "typesafe", "credentialRef": "", "price": RATES | CACHE_RATES}
    http = httpx.Client(transport=transport)
    with Client({"connections": {"main": connection}}, http_client=http) as judge:
        return judge.ask("x", {"q": noul("Is it?")}).usage.cost_usd


def reviewed(usage):
    reply = {"content": [{"type": "text", "text": VERDICT}], "usage": usage}
    scorer = FunctionScorer(lambda _: reply, price=RATES | CACHE_RATES)
    return Reviewer(scorer).review(turn()).usage.cost_usd


def discarded(usage, headers=()):
    """The usage comes with the first event of the stream, and only the output with the last."""

    def stream(text):
        events = [
            {"type": "message_start", "message": {"role": "assistant", "usage": usage}},
            {
                "type": "content_block_delta",
                "index": 0,
                "delta": {"type": "text_delta", "text": text},
            },
            {
                "type": "message_delta",
                "delta": {"stop_reason": "end_turn"},
                "usage": {"output_tokens": 10},
            },
            {"type": "message_stop"},
        ]
        body = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)
        return httpx.Response(
            200, text=body, headers={"content-type": "text/event-stream", **dict(headers)}
        )

    replies = iter([stream(REFUSAL), stream("Here it is.")])
    upstream, decisions = httpx.MockTransport(lambda _: next(replies)), []
    prices = {"m": RATES | CACHE_RATES}
    transport = dsh_policy.transport(
        upstream, settings={"prices": prices}, on_decision=decisions.append
    )
    with httpx.Client(transport=transport) as http:
        http.post(
            "http://127.0.0.1/v1/messages", json={"model": "m", "stream": True, "messages": []}
        )
    return decisions[0].discarded[0].usage.cost_usd


@pytest.mark.parametrize("cost_of", [asked, reviewed, discarded])
def test_a_charge_that_the_price_does_not_cover_makes_the_cost_unknown(cost_of):
    assert [cost_of(PLAIN | more) for more in STANDARD] == [STANDARD_USD] * len(STANDARD)
    assert [cost_of(PLAIN | more) for more in OTHER] == [None] * len(OTHER)
    assert cost_of(PLAIN | {"speed": "fast", "cost": 0.5}) == 0.5


@pytest.mark.parametrize(
    ("reply", "is_standard"),
    [
        ({"usage": PLAIN, "service_tier": "default"}, True),
        ({"usage": PLAIN, "service_tier": "flex"}, False),
        ({"response": {"usage": PLAIN, "output": [{"type": "message"}]}}, True),
        ({"response": {"usage": PLAIN, "output": [{"type": "web_search_call"}]}}, False),
        *(
            ({"response": {"usage": PLAIN, "tool_usage": {tool: {key: count}}}}, not count)
            for tool, key in [("web_search", "num_requests"), ("image_gen", "total_tokens")]
            for count in (0, 2)
        ),
        *(
            ({"usage": PLAIN, "output": [{"type": "shell_call", "environment": place}]}, is_local)
            for place, is_local in [
                ({"type": "local"}, True),
                ({"type": "container_reference"}, False),
            ]
        ),
        *(
            ({"usageMetadata": GEMINI, "candidates": [{"groundingMetadata": found}]}, is_standard)
            for found, is_standard in [
                ({"groundingChunks": [{"web": {"uri": "a"}}]}, True),
                ({"groundingChunks": [{"maps": {"uri": "a"}}]}, False),
                ({"imageSearchQueries": ["a"]}, False),
            ]
        ),
        ({"usageMetadata": GEMINI | {"trafficType": "ON_DEMAND"}}, True),
        ({"usageMetadata": GEMINI | {"trafficType": "ON_DEMAND_PRIORITY"}}, False),
        *(
            ({"usageMetadata": GEMINI | {key: [{"modality": kind, "tokenCount": 5}]}}, is_standard)
            for key, kind, is_standard in [
                ("promptTokensDetails", "IMAGE", True),
                ("promptTokensDetails", "AUDIO", False),
                ("candidatesTokensDetails", "TEXT", True),
                ("candidatesTokensDetails", "IMAGE", False),
            ]
        ),
        (
            {
                "usageMetadata": GEMINI,
                "candidates": [{"groundingMetadata": {"webSearchQueries": ["a"]}}],
            },
            False,
        ),
        ({"usage": PLAIN | {"cache_read_input_tokens": 9}}, False),
        ({"usage": PLAIN | {"cache_creation_input_tokens": 9}}, False),
    ],
)
def test_what_each_vendor_shows_beside_its_tokens(reply, is_standard):
    assert cost_at(PRICE, read_spent(reply)) == (STANDARD_USD if is_standard else None)


def test_a_compactions_tokens_are_counted():
    spent = read_spent({"usage": PLAIN | {"iterations": [PLAIN | {"type": "compaction"}]}})
    assert (spent.input_tokens, spent.output_tokens) == (200, 20)


@pytest.mark.parametrize(
    ("stated", "cost"), [("2.5e-05", 2.5e-5), ("0.0", STANDARD_USD), ("None", STANDARD_USD)]
)
def test_a_cost_in_litellms_header_is_read(serve, stated, cost):
    headers = {"x-litellm-response-cost": stated}
    assert asked(PLAIN, headers) == cost
    assert discarded(PLAIN, headers) == cost
    reply = {
        "choices": [{"message": {"content": VERDICT}, "finish_reason": "stop"}],
        "usage": PLAIN,
    }
    server = serve(lambda exchange: exchange.reply(reply, 200, headers))
    with Reviewer(ChatScorer(model="m", base_url=server.url, price=RATES)) as reviewer:
        assert reviewer.review(turn()).usage.cost_usd == cost


@pytest.mark.parametrize(
    ("details", "about", "cost"),
    [
        ({"audio": 0}, {"service_tier": "default"}, STANDARD_USD),
        ({"ephemeral_1h_input_tokens": 9}, {}, None),
        ({"priority": 100}, {}, None),
        ({}, {"usage": {"server_tool_use": {"web_search_requests": 1}}}, None),
    ],
)
def test_a_rewrite_in_langchain(details, about, cost):
    messages = pytest.importorskip("langchain_core.messages")
    usage = PLAIN | {"total_tokens": 110, "input_token_details": details}
    about = about | {"model_name": "m"}
    response = messages.AIMessage("Because.", usage_metadata=usage, response_metadata=about)
    verdicts = iter([VERDICT.replace("90", "10"), VERDICT])
    reviewer = Reviewer(FunctionScorer(lambda _: next(verdicts)), prices={"m": RATES})
    reviewer.review(turn("No."))
    reviewer.review(turn(responses=[response]))
    assert next(read_history()).rewrite.cost_usd == cost


def test_a_chat_models_output_is_not_free_because_its_price_leaves_it_out(serve):
    message = {"message": {"content": VERDICT}, "finish_reason": "stop"}
    server = serve(lambda exchange: exchange.reply({"choices": [message], "usage": PLAIN}))
    scorer = ChatScorer(model="m", base_url=server.url, price={"inputPerMillionUsd": 1})
    with Reviewer(scorer) as reviewer:
        assert reviewer.review(turn()).usage.cost_usd is None
