"""Each framework's reviews carry their attribution, and its rewrites their cost."""

import pytest

from dsh_reviewer import attributed
from tests.accounts.reports import groups, spent
from tests.hosts.frameworks import LangChain, OpenAIAgents, PydanticAI
from tests.hosts.model import Call

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.parametrize("framework", [PydanticAI, LangChain, OpenAIAgents]),
    pytest.mark.parametrize("mode", ["async", "stream"]),
]
PRICES = {"m": {"inputPerMillionUsd": 1, "outputPerMillionUsd": 2}}


async def test_a_rewrite_counts_its_tool_calls(framework, mode, model):
    scripted = model(["Fast.", Call("look_up"), "About 300,000 km a second."], [40, 90])
    host = framework(scripted.url, mode=mode, prices=PRICES, attribution={"app": "shop"})
    with attributed({"customer": "acme"}):
        await host.ask("How fast is light?")
    acme = groups("reviewer", "attribution.customer")["acme"]
    assert spent(acme["reviews"], "count") == [2, 20, 10, 0.00004]
    assert spent(acme["rewrites"], "count") == [1, 20, 10, 0.00004]
    assert list(groups("reviewer", "attribution.app")) == ["shop"]


async def test_a_background_review_keeps_its_attribution(framework, mode, model):
    host = framework(model(["Fast."]).url, mode=mode, prices=PRICES, background=True)
    with attributed({"customer": "acme"}):
        await host.ask("How fast is light?")
    await (host.adapter.close if framework is OpenAIAgents else host.adapter.aclose)()
    acme = groups("reviewer", "attribution.customer")["acme"]
    assert spent(acme["reviews"], "count") == [1, 10, 5, 0.00002]
