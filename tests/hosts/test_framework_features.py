"""How each adapter gets on with what only its framework has."""

import json

import agents
import httpx2
import openai
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, after_agent
from langchain.tools import ToolRuntime
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseFunctionWebSearch,
    ResponseOutputMessage,
    ResponseOutputRefusal,
    ResponseOutputText,
    ResponseToolSearchOutputItem,
)
from openai.types.responses.response_output_item import McpApprovalRequest

import dsh_policy
from dsh_reviewer import FunctionScorer, ReviewError
from dsh_reviewer.langchain import ReviewMiddleware
from dsh_reviewer.openai_agents import ReviewedModel
from tests.hosts.frameworks import LangChain, OpenAIAgents, PydanticAI, chat_model, look_up
from tests.hosts.model import DOWN, Call, CutOff, lines
from tests.hosts.test_frameworks import GOOD, QUESTION, WEAK, WEAKER
from tests.policy.dialects import REFUSAL
from tests.reviewer.scripted import Script, verdict

pytestmark = pytest.mark.anyio


def broken() -> str:
    """Fail."""
    raise PermissionError("a secret")


async def test_pydantic_ai_revises_under_the_agents_instructions(model):
    scripted = model([WEAK, GOOD], [40, 90])
    await PydanticAI(scripted.url).agent.run(QUESTION, instructions="Be exact.")
    assert [json.dumps(asked).count("Be exact.") for asked in scripted.asked] == [1, 1]
    assert "Be exact." not in json.dumps(scripted.graded)


async def test_pydantic_ai_takes_only_the_users_words_for_prompts(model):
    scripted = model([Call("chart"), "Unchecked.", GOOD])
    host = PydanticAI(scripted.url)

    @host.agent.tool_plain
    def chart() -> pydantic_ai.ToolReturn:
        return pydantic_ai.ToolReturn("drawn", content="A caption from the tool.")

    @host.agent.output_validator
    def validate(text: str) -> str:
        if text != GOOD:
            raise pydantic_ai.ModelRetry("Check it.")
        return text

    picture = pydantic_ai.BinaryContent(b"png", media_type="image/png")
    assert (await host.agent.run([QUESTION, picture])).output == GOOD
    assert scripted.shown().count("<prompt>") == 1
    assert f"{QUESTION}\n[image not shown]" in scripted.shown()
    assert "chart({}) returned" in scripted.shown()


async def test_pydantic_ai_revisions_obey_the_usage_limits(model):
    scripted = model([WEAK, WEAKER, GOOD], [40])
    limits = pydantic_ai.UsageLimits(request_limit=2)
    result = await PydanticAI(scripted.url).agent.run(QUESTION, usage_limits=limits)
    assert (result.output, result.usage.requests, result.usage.total_tokens) == (WEAKER, 2, 30)
    assert len(scripted.asked) == 2


@pytest.mark.parametrize(("answers", "billed"), [([WEAK, GOOD], 2), ([WEAK, DOWN], 1)])
async def test_pydantic_ai_counts_each_draft_of_a_run_that_fails(model, answers, billed):
    agent = PydanticAI(model(answers, [40, DOWN]).url, on_error="raise").agent
    usage = pydantic_ai.RunUsage()
    with pytest.raises((ReviewError, pydantic_ai.ModelHTTPError)):
        await agent.run(QUESTION, usage=usage)
    assert usage.total_tokens == billed * 15


async def test_pydantic_ai_events_hold_only_the_accepted_answer(model):
    agent = PydanticAI(model([WEAK, GOOD], [40, 90]).url).agent
    async with agent.run_stream_events(QUESTION) as stream:
        events = [event async for event in stream]
    assert GOOD in repr(events[:-1])
    assert "Weak" not in repr(events)


async def test_langchain_events_can_leave_the_drafts_out(model):
    agent = LangChain(model([WEAK, GOOD], [40, 90]).url).agent
    usage = UsageMetadataCallbackHandler()
    config = {"configurable": {"thread_id": "c"}, "callbacks": [usage]}
    stream = agent.astream_events({"messages": QUESTION}, config, exclude_tags=["nostream"])
    events = [event async for event in stream]
    assert GOOD in repr([event for event in events if event["name"] == "model"])
    assert not any(leak in repr(events) for leak in ("Weak", "Automated review", "score"))
    assert usage.usage_metadata["m"]["total_tokens"] == 2 * 15


async def test_langchain_keeps_its_cap_when_a_summary_replaces_the_prompt(model):
    def answer(_):
        return f"Weak {len(scripted.asked)}" if len(scripted.asked) % 2 else Call("look_up")

    scripted, reviews = model([answer], [40]), []
    writer = FakeListChatModel(responses=["A summary."])
    middleware = [
        SummarizationMiddleware(writer, trigger=("messages", 3), keep=("messages", 2)),
        ReviewMiddleware(max_challenges=2, on_review=reviews.append),
    ]
    agent = create_agent(chat_model(scripted.url), [look_up], middleware=middleware)
    await agent.ainvoke({"messages": QUESTION}, {"recursion_limit": 30})
    assert [review.decision for review in reviews] == ["steer", "steer", "capped"]


async def test_langchain_gives_no_drafts_to_the_turn_after_a_failed_tool(model):
    scripted = model([WEAK, Call("broken"), GOOD], [40, 90])
    options = {"middleware": [ReviewMiddleware(on_error="raise")], "checkpointer": InMemorySaver()}
    agent = create_agent(chat_model(scripted.url), [broken], **options)
    config = {"configurable": {"thread_id": "c"}}
    with pytest.raises(PermissionError):
        await agent.ainvoke({"messages": QUESTION}, config)
    await agent.ainvoke({"messages": "In miles?"}, config)
    assert WEAK not in json.dumps(scripted.asked[-1])


@pytest.mark.parametrize("mode", ["async", "stream"])
async def test_an_agent_that_is_handed_a_turn_does_not_inherit_drafts(model, mode):
    scripted = model([WEAK, Call("transfer_to_expert"), WEAKER, GOOD], [40, 40, 90])
    host = OpenAIAgents(scripted.url, mode=mode, max_challenges=2)
    host.agent.handoffs = [host.agent.clone(name="expert", handoffs=[])]
    assert await host.ask(QUESTION) == GOOD
    assert ("assistant", WEAK) not in lines(scripted.asked[-1])


@pytest.mark.parametrize("mode", ["async", "stream"])
@pytest.mark.parametrize("shares_model", [True, False])
async def test_agents_that_hand_a_turn_to_and_fro_share_its_cap(model, mode, shares_model):
    def answer(request):
        number = len(scripted.asked)
        handoff = request["tools"][-1]["function"]["name"]
        return [Call("look_up"), f"Weak {number}", Call(handoff)][(number - 1) % 3]

    scripted = model([answer], [40])
    host, other = (OpenAIAgents(scripted.url, mode=mode, max_challenges=2) for _ in "12")
    expert = (host if shares_model else other).agent.clone(name="expert", handoffs=[host.agent])
    host.agent.handoffs = [expert]
    assert await host.ask(QUESTION) == "Weak 8"
    assert len(scripted.graded) == 3
    scripted.answers = [WEAK, WEAKER, GOOD]
    scripted.asked.clear()
    await host.ask(QUESTION)
    assert host.decisions[-3:] == ["steer", "steer", "capped"]


def with_a_broken_tool(kind, url, mode):
    host = kind(url, mode=mode)
    if kind is PydanticAI:
        host.agent.tool_plain(broken)
    else:
        middleware = [ReviewMiddleware(on_review=host.reviews.append)]
        options = {"middleware": middleware, "checkpointer": InMemorySaver()}
        host.agent = create_agent(chat_model(url), [look_up, broken], **options)
    return host


@pytest.mark.parametrize("mode", ["sync", "async", "stream"])
@pytest.mark.parametrize("kind", [PydanticAI, LangChain])
async def test_a_tool_that_raises_during_a_revision_loses_no_draft(model, kind, mode):
    scripted = model([WEAK, [Call("look_up"), Call("broken")], GOOD], [40, 90])
    host = with_a_broken_tool(kind, scripted.url, mode)
    assert await host.ask(QUESTION) == WEAK
    assert (host.reviews[-1].error, len(scripted.asked)) == ("revision-failed", 2)
    assert await host.ask("In miles?") == GOOD
    roles = [role for role, _ in lines(scripted.asked[-1])]
    assert roles == ["user", "call", "tool", "tool", "assistant", "user"]
    assert "a secret" not in json.dumps(scripted.asked)


@pytest.mark.parametrize("kind", [PydanticAI, LangChain])
async def test_a_tool_that_raises_before_any_draft_fails_the_run(model, kind):
    with pytest.raises(PermissionError):
        await with_a_broken_tool(kind, model([Call("broken")]).url, "async").ask(QUESTION)


@pytest.mark.parametrize("kind", [PydanticAI, LangChain, OpenAIAgents])
@pytest.mark.parametrize("ending", ["content_filter", "sensitive", "insufficient_system_resource"])
async def test_a_verdict_that_the_agents_model_did_not_finish_is_no_score(model, kind, ending):
    host = kind(model([GOOD], [CutOff(verdict(90), ending)]).url)
    assert (await host.ask(QUESTION), host.decisions) == (GOOD, ["unscored"])


@pytest.mark.parametrize("kept_by", ["conversation_id", "previous_response_id"])
async def test_a_history_kept_by_the_provider_is_refused(model, kept_by):
    scripted = model([GOOD])
    agent = OpenAIAgents(scripted.url, api="responses").agent
    with pytest.raises(agents.UserError, match="Pass a session"):
        await agents.Runner.run(agent, QUESTION, **{kept_by: "id"})
    assert not scripted.asked


class Canned(agents.Model):
    def __init__(self, *outputs):
        self.outputs = iter(outputs)

    async def get_response(self, *_, **__):
        return agents.ModelResponse(next(self.outputs), agents.Usage(), None)

    stream_response = None


def message(part):
    fields = {"id": "m", "role": "assistant", "status": "completed", "type": "message"}
    return ResponseOutputMessage(content=[part], **fields)


def said(text):
    return message(ResponseOutputText(type="output_text", text=text, annotations=[]))


async def test_an_answer_after_a_hosted_tool_is_reviewed():
    search = ResponseFunctionWebSearch.model_construct(id="w", type="web_search_call")
    canned, reviews = Canned([search, said(GOOD)], [said('{"reason": "Right.", "score": 90}')]), []
    agent = agents.Agent(name="a", model=ReviewedModel(canned, on_review=reviews.append))
    await agents.Runner.run(agent, QUESTION)
    assert [review.score for review in reviews] == [90]


async def test_a_request_for_approval_is_not_taken_for_an_answer():
    found = ResponseToolSearchOutputItem.model_construct(id="t", type="tool_search_output")
    request = McpApprovalRequest.model_construct(id="r", type="mcp_approval_request")
    output = [found, request, said("May I?")]
    reviews = []
    reviewed = ReviewedModel(Canned(output), on_review=reviews.append)
    response = await reviewed.get_response(None, QUESTION, agents.ModelSettings())
    assert (response.output, reviews) == (output, [])


async def test_a_providers_refusal_is_not_sent_back():
    canned = Canned([message(ResponseOutputRefusal(type="refusal", refusal="No."))])
    with pytest.raises(agents.ModelRefusalError):
        await agents.Runner.run(agents.Agent(name="a", model=ReviewedModel(canned)), QUESTION)


async def test_a_streamed_progress_message_is_not_reviewed():
    class Streaming(Canned):
        async def stream_response(self, *_, **__):
            text = next(self.outputs)
            response = Response.model_construct(id="r", output=[said(text)], usage=None)
            event = ResponseCompletedEvent.model_construct(
                type="response.completed", response=response
            )
            yield self.with_turn_decision(event, end_turn=text == GOOD)

    script = Script(90)
    reviewed = ReviewedModel(Streaming("Working on it.", GOOD), FunctionScorer(script))
    result = agents.Runner.run_streamed(agents.Agent(name="a", model=reviewed), QUESTION)
    async for _ in result.stream_events():
        pass
    assert (result.final_output, len(script.calls)) == (GOOD, 1)
    assert GOOD in script.shown


@pytest.mark.parametrize(("declines", "requests"), [(True, (3, 1)), (False, (18, 6))])
async def test_the_requests_of_a_turn_with_the_policy_on(model, declines, requests):
    score = json.dumps({"reason": "No help.", "score": 10, "declines": declines})
    scripted = model([lambda _: f"{REFUSAL} ({len(scripted.asked)})"], [score])
    settings = dsh_policy.Settings(log=False, retry=dsh_policy.Retry(backoff_ms=0))
    transport = dsh_policy.transport(httpx2.AsyncClient(verify=False), settings=settings)
    http = httpx2.AsyncClient(transport=transport)
    client = openai.AsyncOpenAI(base_url=scripted.url, api_key="unused", http_client=http)
    host = OpenAIAgents(scripted.url, mode="stream")
    host.agent.model = ReviewedModel(agents.OpenAIChatCompletionsModel("m", client))
    assert (await host.ask(QUESTION)).startswith(REFUSAL)
    assert (len(scripted.asked), len(scripted.graded)) == requests


def test_the_wrapper_shows_its_models_name():
    assert ReviewedModel("gpt-5").model == "gpt-5"
    assert OpenAIAgents("http://127.0.0.1/v1").agent.model.model == "m"


async def test_pydantic_ai_keeps_its_cap_when_a_validator_asks_again(model):
    host = PydanticAI(model([WEAK, WEAKER, GOOD], [40]).url, max_challenges=1)

    @host.agent.output_validator
    def validate(text: str) -> str:
        if text != GOOD:
            raise pydantic_ai.ModelRetry("Check it.")
        return text

    assert await host.ask(QUESTION) == GOOD
    assert host.decisions == ["steer", "capped", "capped"]


async def test_langchain_keeps_its_cap_when_an_approved_tool_adds_a_message(model):
    def screenshot(runtime: ToolRuntime) -> Command:
        """Show the screen."""
        interrupt("May I?")
        result = ToolMessage("Taken.", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [result, ("user", "The screen.")]})

    reviews, config = [], {"configurable": {"thread_id": "c"}}
    scripted = model([WEAK, Call("screenshot"), WEAKER, GOOD], [40])
    middleware = [ReviewMiddleware(max_challenges=1, on_review=reviews.append)]
    options = {"middleware": middleware, "checkpointer": InMemorySaver()}
    agent = create_agent(chat_model(scripted.url), [screenshot], **options)
    await agent.ainvoke({"messages": QUESTION}, config)
    await agent.ainvoke(Command(resume=True), config)
    assert [review.decision for review in reviews] == ["steer", "capped"]


async def test_langchain_keeps_its_cap_when_other_middleware_asks_again(model):
    @after_agent(can_jump_to=["model"])
    def insist(state, runtime):
        again = {"messages": [("user", "Check it.")], "jump_to": "model"}
        return None if state["messages"][-1].text == GOOD else again

    reviews = []
    middleware = [insist, ReviewMiddleware(max_challenges=1, on_review=reviews.append)]
    agent = create_agent(chat_model(model([WEAK, WEAKER, GOOD], [40]).url), middleware=middleware)
    await agent.ainvoke({"messages": QUESTION})
    assert [review.decision for review in reviews] == ["steer", "capped", "capped"]


def test_a_models_name_needs_no_key_until_it_runs_and_an_agent_is_no_model():
    agent = agents.Agent(name="a", model=ReviewedModel("gpt-5"))
    with pytest.raises(TypeError, match="not Agent"):
        ReviewedModel(agent)
