"""Background reviews and sampling in each framework, scored by the agent's own model."""

import asyncio
import random
import threading

import pydantic_ai
import pytest
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from dsh_reviewer import read_history
from dsh_reviewer.pydantic_ai import ReviewCapability
from tests.hosts.frameworks import LangChain, OpenAIAgents, PydanticAI
from tests.hosts.model import Call, lines

ANSWER = "About 300,000 km a second."

every_framework = pytest.mark.parametrize("framework", [PydanticAI, LangChain, OpenAIAgents])


@every_framework
@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["sync", "async", "stream"])
async def test_the_answer_comes_before_its_score(framework, mode, model):
    delivered = threading.Event()
    scripted = model([Call("look_up"), ANSWER], [lambda _: delivered.wait(20) and 40])
    host = framework(scripted.url, mode=mode, background=True)
    assert (await host.ask("How fast is light?"), host.decisions) == (ANSWER, [])
    assert mode != "stream" or len(list(filter(None, host.streamed))) > 2
    assert host.adapter.queue.pending == 1
    delivered.set()
    await (host.adapter.close if framework is OpenAIAgents else host.adapter.aclose)()
    assert [(review.decision, review.score) for review in host.reviews] == [("capped", 40)]
    assert "299792" in scripted.shown()


@every_framework
def test_the_end_of_asyncio_run_loses_no_review(framework, model):
    asyncio.run(framework(model([ANSWER]).url, background=True).ask("How fast is light?"))
    assert [entry.score for entry in read_history()] == [90]


def test_pydantic_ais_own_client_still_scores_after_the_run(model):
    provider = OpenAIProvider(base_url=model([ANSWER], [90]).url, api_key="unused")
    review = ReviewCapability(background=True)
    agent = pydantic_ai.Agent(OpenAIChatModel("m", provider=provider), capabilities=[review])
    asyncio.run(agent.run("How fast is light?"))
    assert [entry.score for entry in read_history()] == [90]


@every_framework
@pytest.mark.anyio
async def test_a_turn_is_held_and_steered_whole_or_not_at_all(framework, model, monkeypatch):
    def answer(request):
        return (
            f"{ANSWER} {len(lines(request))}"
            if lines(request)[-1][0] == "tool"
            else Call("look_up")
        )

    # A second draw within a turn would put every answer on the same side.
    lots = iter([0.1, 0.9, 0.1, 0.9])
    monkeypatch.setattr(random.SystemRandom, "random", lambda _: next(lots))
    host = framework(model([answer], [40]).url, mode="stream", sample=0.5, max_challenges=1)
    for number, decisions in enumerate([["steer", "capped"], []] * 2):
        host.reviews.clear(), host.streamed.clear()
        assert ANSWER in await host.ask("How fast is light?", f"c{number}")
        assert host.decisions == decisions
        assert decisions or len(list(filter(None, host.streamed))) > 2
