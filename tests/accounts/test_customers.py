"""Each report's counts, tokens and cost equal those in the server's own books."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import dsh_policy
from dsh_judgment import attributed
from dsh_reviewer import ChatScorer, read_history

from .reports import groups, report, spent
from .shop import Shop
from .vendor import PRICES, prompt

BY = "attribution.customer"
# For each turn: the scores of its drafts, and the refusals before each draft.
TURNS = {
    "acme": [([90], 0), ([40, 85], 1), ([95], 0), ([82], 2)],
    "birch": [([30, 70, 50], 2), ([88], 0)],
    "cedar": [([60, 90], 0), ([70, 75, 100], 1), ([81], 0)],
}
ORDERS = [
    (prompt(customer, number, *script), {"customer": customer})
    for customer, scripts in TURNS.items()
    for number, script in enumerate(scripts)
]


def in_threads(shop):
    def answer(order):
        with attributed(order[1]):
            shop.answer(order[0])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(answer, ORDERS))


def in_tasks(shop):
    async def answer_all():
        async with shop.async_reviewer, shop.async_model:
            await asyncio.gather(*(shop.aanswer(*order) for order in ORDERS))

    asyncio.run(answer_all())


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("serve_all", [in_threads, in_tasks])
def test_three_customers(vendor, serve_all, stream):
    with Shop(stream, max_challenges=2) as shop:
        serve_all(shop)

    asks, reviews, decisions = (groups(each, BY) for each in ("judgment", "reviewer", "policy"))
    assert list(asks) == list(reviews) == list(decisions) == list(TURNS)
    for customer, scripts in TURNS.items():
        review, policy = reviews[customer], decisions[customer]
        for work, ours in {
            "ask": spent(asks[customer], "calls"),
            "review": spent(review["reviews"], "count"),
            "rewrite": spent(review["rewrites"], "count"),
            "waste": [policy["retries"], *spent(policy["wasted"], "requests")[1:]],
        }.items():
            assert ours == pytest.approx(vendor.billed(customer, work), rel=1e-9), (customer, work)
        retried = sum(len(scores) for scores, refusals in scripts if refusals)
        assert (policy["retried"], policy["answeredAfterRetry"]) == (retried, retried)
        assert policy["requests"] == review["reviews"]["count"]

    results = [(r["turns"], r["firstPassRate"], r["meanGain"]) for r in reviews.values()]
    assert results == [(4, 0.75, 11.25), (2, 0.5, 20), (3, 0.3333, 20)]
    assert reviews["birch"]["capped"] == {"max-challenges": 1}
    (capped,) = [entry for entry in read_history() if entry.decision == "capped"]
    assert (capped.model, capped.answer_attempt, capped.answer_score) == ("scorer", 2, 70)
    assert groups("judgment", "attribution.caller")["dsh-policy"]["calls"] == 9
    assert list(groups("policy", "model")) == ["agent"]
    assert not any("customer" in f"{headers}{body}" for _, headers, body in vendor.server.requests)


@pytest.mark.parametrize("serve_all", [in_threads, in_tasks])
def test_background_reviews_keep_their_customer(vendor, serve_all):
    with Shop(background=True) as shop:
        serve_all(shop)
    reviews = groups("reviewer", BY)
    assert list(reviews) == list(TURNS)
    for customer, review in reviews.items():
        assert spent(review["reviews"], "count") == pytest.approx(vendor.billed(customer, "review"))
        assert (review["turns"], review["rewrites"]["count"]) == (len(TURNS[customer]), 0)


@pytest.mark.parametrize("background", [False, True])
def test_the_scorers_own_calls_are_told_apart(vendor, background):
    with httpx.Client(transport=dsh_policy.transport(httpx.HTTPTransport())) as http:
        url = f"{vendor.server.url}/v1"
        scorer = ChatScorer(base_url=url, model="scorer", price=PRICES["scorer"], http_client=http)
        with Shop(scorer=scorer, background=background, prices={}) as shop:
            shop.answer(prompt("acme", 1, [90]), {"customer": "acme"})
    seen = [(entry.model, entry.attribution) for entry in dsh_policy.read_decisions()]
    assert seen == [
        ("agent", {"customer": "acme"}),
        ("scorer", {"customer": "acme", "caller": "dsh-reviewer"}),
    ]
    total = report("reviewer")["total"]
    assert spent(total["reviews"], "count") == pytest.approx(vendor.billed("acme", "review"))
