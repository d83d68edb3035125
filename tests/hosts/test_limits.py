"""A framework's own limit on steps, reached during a revision, loses no draft."""

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware

from dsh_reviewer import read_history
from dsh_reviewer.langchain import ReviewMiddleware
from tests.hosts.frameworks import OpenAIAgents, PydanticAI, chat_model, look_up
from tests.hosts.model import Call

pytestmark = pytest.mark.anyio

DRAFT, ENDLESS = "Quick.", ["Quick.", Call("look_up")]


def assert_the_turn_is_recorded():
    last, first = read_history()
    assert (first.decision, last.error, last.answer_attempt) == ("steer", "revision-failed", 1)


@pytest.mark.filterwarnings("ignore:This run is about to make model request")
@pytest.mark.parametrize("mode", ["async", "stream"])
@pytest.mark.parametrize(("framework", "requests"), [(OpenAIAgents, 11), (PydanticAI, 50)])
async def test_the_default_limit(model, framework, requests, mode):
    scripted = model(ENDLESS, [40])
    host = framework(scripted.url, mode=mode)
    assert await host.ask("Light?") == DRAFT
    assert len(scripted.asked) == requests
    assert_the_turn_is_recorded()


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("seconds", [None, 100])
@pytest.mark.parametrize("limit", [1, 3])
async def test_any_max_turns(model, limit, seconds, streams):
    scripted = model(ENDLESS, [40])
    agent = OpenAIAgents(scripted.url).agent
    agent.model_settings = agents.ModelSettings(timeout=seconds)
    if streams:
        result = agents.Runner.run_streamed(agent, "Light?", max_turns=limit)
        async for _ in result.stream_events():
            pass
    else:
        result = await agents.Runner.run(agent, "Light?", max_turns=limit)
    assert (result.final_output, len(scripted.asked)) == (DRAFT, limit + 1)


@pytest.mark.parametrize("limit", [{"tool_calls_limit": 2}, {"request_limit": 2}])
async def test_pydantic_ais_other_limits(model, limit):
    agent = PydanticAI(model(ENDLESS, [40]).url).agent
    result = await agent.run("Light?", usage_limits=pydantic_ai.UsageLimits(**limit))
    assert result.output == DRAFT
    assert_the_turn_is_recorded()


async def test_a_turn_that_spends_more_tokens_than_its_limit_is_recorded(model):
    agent = PydanticAI(model(ENDLESS, [40]).url).agent
    with pytest.raises(pydantic_ai.UsageLimitExceeded):
        await agent.run("Light?", usage_limits=pydantic_ai.UsageLimits(total_tokens_limit=40))
    assert next(read_history()).error == "revision-failed"


@pytest.mark.parametrize("limit", [8, 9, 10, 11])
@pytest.mark.parametrize("others", [[], [ModelCallLimitMiddleware(run_limit=100)]])
async def test_langchains_recursion_limit(model, limit, others):
    llm = chat_model(model(ENDLESS, [40]).url)
    agent = create_agent(llm, [look_up], middleware=[*others, ReviewMiddleware()])
    state = await agent.ainvoke({"messages": "Light?"}, {"recursion_limit": limit})
    assert state["messages"][-1].text == DRAFT
    assert_the_turn_is_recorded()


async def test_on_error_raise_lets_the_limit_through(model):
    with pytest.raises(agents.MaxTurnsExceeded):
        await OpenAIAgents(model(ENDLESS, [40]).url, on_error="raise").ask("Light?")
    assert next(read_history()).answer_attempt is None
