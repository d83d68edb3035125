"""A framework's own limit, reached during a revision, loses no draft."""

from decimal import Decimal

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware, ToolCallLimitMiddleware
from pydantic_ai.models.function import FunctionModel

from dsh_reviewer import read_history
from dsh_reviewer.langchain import ReviewMiddleware
from dsh_reviewer.pydantic_ai import ReviewCapability
from tests.hosts.frameworks import OpenAIAgents, PydanticAI, chat_model, look_up
from tests.hosts.model import Call
from tests.hosts.test_frameworks import Speed
from tests.reviewer.scripted import scoring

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


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(("limit", "spent"), [(20, 15), (40, 30), (50, 45)])
async def test_pydantic_ai_asks_for_no_revision_that_its_tokens_cannot_pay(
    model, limit, spent, streams
):
    agent = PydanticAI(model(ENDLESS, [40]).url).agent
    limits = pydantic_ai.UsageLimits(total_tokens_limit=limit)
    if streams:
        async with agent.run_stream("Light?", usage_limits=limits) as result:
            output = await result.get_output()
    else:
        output = (result := await agent.run("Light?", usage_limits=limits)).output
    assert (output, result.usage.total_tokens) == (DRAFT, spent)
    assert_the_turn_is_recorded()


def spending(*steps):
    """An agent whose responses are these parts, each at a cent for each of its input tokens."""
    script = iter(steps)

    def respond(messages, info):
        part, tokens = next(script)
        usage = pydantic_ai.RequestUsage(input_tokens=tokens, cost=Decimal(tokens) / 100)
        part = pydantic_ai.TextPart(part) if isinstance(part, str) else part
        return pydantic_ai.ModelResponse([part], usage=usage)

    review = ReviewCapability(scoring(40, 90))
    return pydantic_ai.Agent(FunctionModel(respond), tools=[look_up], capabilities=[review])


@pytest.mark.parametrize("limit", ["total_tokens_limit", "per_request_input_tokens_limit"])
@pytest.mark.parametrize(
    ("revision", "answer"), [("Better.", "Better."), (pydantic_ai.ToolCallPart("look_up"), DRAFT)]
)
async def test_a_revision_that_overruns_its_tokens_is_counted(limit, revision, answer):
    agent = spending((DRAFT, 10), (revision, 500))
    result = await agent.run("Light?", usage_limits=pydantic_ai.UsageLimits(**{limit: 100}))
    assert (result.output, result.usage.requests, result.usage.input_tokens) == (answer, 2, 510)
    assert result.response.text == answer


async def test_a_streamed_revision_that_overruns_its_tokens_is_counted():
    answers = iter([DRAFT, long := "Better. " * 2000])

    async def respond(messages, info):
        yield next(answers)

    review = ReviewCapability(scoring(40, 90))
    agent = pydantic_ai.Agent(FunctionModel(stream_function=respond), capabilities=[review])
    limits, usage = pydantic_ai.UsageLimits(output_tokens_limit=100), pydantic_ai.RunUsage()
    async with agent.run_stream("Light?", usage=usage, usage_limits=limits) as result:
        assert await result.get_output() == long
    assert (usage.requests, usage.output_tokens > 2000) == (2, True)


async def test_no_request_follows_a_revision_that_overran_its_tokens():
    agent, usage = spending((DRAFT, 10), ("Better.", 500)), pydantic_ai.RunUsage()

    @agent.output_validator
    def validate(text: str) -> str:
        raise pydantic_ai.ModelRetry("Check it.")

    limits = pydantic_ai.UsageLimits(total_tokens_limit=100)
    with pytest.raises(pydantic_ai.UsageLimitExceeded):
        await agent.run("Light?", usage=usage, usage_limits=limits)
    assert (usage.requests, usage.input_tokens) == (2, 510)


async def test_pydantic_ais_cost_limit():
    limits = pydantic_ai.UsageLimits(cost_limit=Decimal(1))
    result = await spending((DRAFT, 60)).run("Light?", usage_limits=limits)
    assert (result.output, result.usage.cost) == (DRAFT, Decimal("0.6"))
    assert_the_turn_is_recorded()


@pytest.mark.parametrize("revision", ["Better.", pydantic_ai.ToolCallPart("look_up")])
async def test_nothing_is_delivered_after_a_revision_that_overruns_its_cost(revision):
    limits, usage = pydantic_ai.UsageLimits(cost_limit=Decimal(1)), pydantic_ai.RunUsage()
    with pytest.raises(pydantic_ai.UsageLimitExceeded, match="cost_limit"):
        await spending((DRAFT, 10), (revision, 500)).run("Light?", usage=usage, usage_limits=limits)
    last, _ = read_history()
    assert (last.error, last.answer_attempt, last.usage.calls) == ("revision-failed", None, 0)
    assert (last.rewrite.cost_usd, usage.requests, usage.cost) == (5, 2, Decimal("5.1"))


@pytest.mark.parametrize("limit", [{"total_tokens_limit": 100}, {"cost_limit": Decimal(1)}])
async def test_a_first_draft_over_the_limit_raises_as_without_the_reviewer(limit):
    limits, usage = pydantic_ai.UsageLimits(**limit), pydantic_ai.RunUsage()
    with pytest.raises(pydantic_ai.UsageLimitExceeded):
        await spending((DRAFT, 500)).run("Light?", usage=usage, usage_limits=limits)
    assert (usage.requests, usage.input_tokens, list(read_history())) == (1, 500, [])


def handing_off(model, mode="async", **expert):
    scripted = model([DRAFT, Call("transfer_to_expert"), Call("look_up")], [40])
    host = OpenAIAgents(scripted.url, mode=mode)
    host.agent.handoffs = [OpenAIAgents(scripted.url).agent.clone(name="expert", **expert)]
    return host


@pytest.mark.parametrize("mode", ["async", "stream"])
async def test_max_turns_after_a_handoff(model, mode):
    assert await handing_off(model, mode).ask("Light?") == DRAFT
    assert_the_turn_is_recorded()


async def test_a_handoff_takes_no_draft_past_its_guardrails_or_to_another_type(model):
    typed, guarded = handing_off(model, output_type=Speed), handing_off(model)
    trips = agents.GuardrailFunctionOutput(None, tripwire_triggered=True)
    guarded.agent.output_guardrails = [agents.OutputGuardrail(lambda *_: trips)]
    for host in (typed, guarded):
        with pytest.raises(agents.MaxTurnsExceeded):
            await agents.Runner.run(host.agent, "Light?", max_turns=3)


@pytest.mark.parametrize("is_sync", [False, True])
@pytest.mark.parametrize(
    ("limit", "requests"),
    [
        (ModelCallLimitMiddleware(run_limit=1), 2),
        (ModelCallLimitMiddleware(thread_limit=3, exit_behavior="error"), 4),
        (ToolCallLimitMiddleware(run_limit=2, exit_behavior="end"), 4),
        (ToolCallLimitMiddleware(run_limit=2, exit_behavior="error"), 4),
    ],
)
async def test_langchains_call_limits(model, limit, requests, is_sync):
    scripted, given = model(ENDLESS, [40]), {"messages": "Light?"}
    agent = create_agent(
        chat_model(scripted.url), [look_up], middleware=[limit, ReviewMiddleware()]
    )
    state = agent.invoke(given) if is_sync else await agent.ainvoke(given)
    assert (state["messages"][-1].text, len(scripted.asked)) == (DRAFT, requests)
    assert_the_turn_is_recorded()


@pytest.mark.parametrize("limit", [4, 5, 6, 7, 8, 9, 10, 11])
@pytest.mark.parametrize("others", [[], [ModelCallLimitMiddleware(run_limit=100)]])
async def test_langchains_recursion_limit(model, limit, others):
    llm = chat_model(model(ENDLESS, [40]).url)
    agent = create_agent(llm, [look_up], middleware=[*others, ReviewMiddleware()])
    state = await agent.ainvoke({"messages": "Light?"}, {"recursion_limit": limit})
    assert state["messages"][-1].text == DRAFT
    assert_the_turn_is_recorded()


@pytest.mark.parametrize(
    ("others", "limit"), [([], 4), ([ModelCallLimitMiddleware(run_limit=2)], 8)]
)
async def test_a_revision_that_just_fits_langchains_limits_is_finished(model, others, limit):
    llm = chat_model(model([*ENDLESS, "Better."], [40, 90]).url)
    agent = create_agent(llm, [look_up], middleware=[*others, ReviewMiddleware()])
    state = await agent.ainvoke({"messages": "Light?"}, {"recursion_limit": limit})
    assert state["messages"][-1].text == "Better."


async def test_on_error_raise_lets_the_limit_through(model):
    with pytest.raises(agents.MaxTurnsExceeded):
        await OpenAIAgents(model(ENDLESS, [40]).url, on_error="raise").ask("Light?")
    assert next(read_history()).answer_attempt is None


def flaky(number: int) -> str:
    """Never succeed."""
    raise pydantic_ai.ModelRetry("Try again.")


@pytest.mark.parametrize("mode", ["async", "stream"])
@pytest.mark.parametrize("call", [Call("flaky", {"number": 1}), Call("flaky"), Call("unknown")])
async def test_pydantic_ais_limit_on_a_tools_retries(model, call, mode):
    scripted = model([DRAFT, call], [40])
    host = PydanticAI(scripted.url, mode=mode)
    host.agent.tool_plain(flaky)
    assert (await host.ask("Light?"), len(scripted.asked)) == (DRAFT, 3)
    assert_the_turn_is_recorded()


@pytest.mark.parametrize("mode", ["async", "stream"])
async def test_a_revision_that_calls_a_tool_which_the_openai_agent_lacks(model, mode):
    host = OpenAIAgents(model([DRAFT, Call("unknown")], [40]).url, mode=mode)
    assert await host.ask("Light?") == DRAFT
    assert_the_turn_is_recorded()
