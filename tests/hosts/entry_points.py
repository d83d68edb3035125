"""Every way into the loop, each playing one scripted agent in a conversation of its own."""

import copy
import itertools

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage
from pydantic_ai import messages as ai
from pydantic_ai.models.function import FunctionModel

from dsh_reviewer import AsyncReviewer, Reviewer, Turn
from dsh_reviewer.dsh import HarnessReviewer
from dsh_reviewer.langchain import ReviewMiddleware
from dsh_reviewer.openai_agents import ReviewedModel
from dsh_reviewer.pydantic_ai import ReviewCapability
from tests.hosts import test_harness_bridge as dsh
from tests.reviewer.loop.test_agents import STYLES
from tests.reviewer.scripted import chat_reply
from tests.reviewer.turns.test_host_messages import HOSTS, NOTICE, SCREENSHOT, said, user

agents.set_tracing_disabled(True)
IDS = (f"call-{number}" for number in itertools.count())


class OutageError(Exception):
    pass


class EntryPoint:
    """`ask` gives the answer and the saved history. `play` is the agent of the current turn."""

    def __init__(self, scorer, random, **settings):
        self.random, self.history, self.play = random, [], None
        self.build(scorer, **settings)

    def work(self, messages):
        """Call the tool until there is a step that would end the turn, adding to `messages`."""
        while (step := self.play.next_step(messages)).kind == "tool":
            call = {"id": next(IDS), "function": {"name": "act", "arguments": "{}"}}
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": self.play.act()}
            )
            if self.play.adds_message():
                messages.append(NOTICE)
        return step

    async def close(self):
        await self.adapter.aclose()


class Run(EntryPoint):
    def build(self, scorer, **settings):
        self.adapter = Reviewer(scorer, **settings)

    def agent(self, messages):
        given = len(messages)
        step = self.work(messages)
        if step.kind != "draft":
            return chat_reply(step.text, step.ending)
        work, messages[given:] = messages[given:], []
        return self.random.choice(STYLES)(messages, work, step.text)

    def end(self, outcome):
        self.history = outcome.messages
        return outcome.answer, self.history

    async def ask(self, prompt):
        return self.end(self.adapter.run(self.agent, [*self.history, user(prompt)]))

    async def close(self):
        self.adapter.close()


class AsyncRun(Run):
    def build(self, scorer, **settings):
        self.adapter = AsyncReviewer(scorer, **settings)

    async def ask(self, prompt):
        async def agent(messages):
            return self.agent(messages)

        return self.end(await self.adapter.run(agent, [*self.history, user(prompt)]))

    close = EntryPoint.close


class Review(Run):
    """Each prompt is either new or an edit of the last, whose steer may still be pending."""

    async def ask(self, prompt):
        messages = [*self.history, user(prompt)]
        while True:
            try:
                step = self.work(messages)
                text, stopped = step.text, step.kind == "stopped"
            except OutageError:
                text, stopped = "", True
            messages.append(said(text))
            review = self.decide(messages, stopped)
            if review.feedback is None:
                break
            if self.random.random() < 0.1:
                return None, messages
            messages += copy.deepcopy(self.random.choice(self.hosts)(review.feedback))
        if self.random.random() < 0.5:
            self.history = messages
        return review.answer, messages

    hosts = tuple(host for name, host in HOSTS.items() if name != "screenshot")

    def decide(self, messages, stopped):
        return self.adapter.review(
            Turn.from_messages(messages, session_id="s", interrupted=stopped)
        )


class Harness(Review):
    """The plugin's requests, always for the same turn, so that each prompt is an edit."""

    hosts = (lambda text: [{"role": "plugin", "content": text}],)

    def build(self, scorer, **settings):
        self.reviews = []
        self.adapter = HarnessReviewer(scorer, on_review=self.reviews.append, **settings)
        self.shim = dsh.shim_of(self.adapter)

    def decide(self, messages, stopped):
        events = []
        for message in messages:
            role, content = message["role"], message.get("content")
            if role == "tool":
                result = {"role": role, "toolCallId": message["tool_call_id"], "content": content}
                events.append(dsh.event("tool/result", message=result))
            elif role == "assistant":
                events.append(dsh.assistant(content or ""))
            elif message is NOTICE or role == "plugin":
                events.append(dsh.user(content, "dsh-reviewer" if role == "plugin" else "notice"))
            else:
                events += [dsh.START, dsh.user(content)]
        events[-1]["data"]["interrupted"] = stopped
        assert dsh.review(self.shim, *events)["feedback"] == self.reviews[-1].feedback
        return self.reviews[-1]

    async def close(self):
        self.adapter.close()


class LangChain(EntryPoint):
    def build(self, scorer, **settings):
        host = self

        class Model(BaseChatModel):
            _llm_type = "scripted"

            def bind_tools(self, *_, **__):
                return self

            def _generate(self, messages, *_, **__):
                step = host.play.next_step(messages)
                calls = [{"name": "act", "args": {}, "id": next(IDS)}] * (step.kind == "tool")
                ending = {"finish_reason": step.ending}
                message = AIMessage(step.text, tool_calls=calls, response_metadata=ending)
                return ChatResult(generations=[ChatGeneration(message=message)])

        def act(runtime: ToolRuntime) -> Command:
            """Act."""
            added = [ToolMessage(self.play.act(), tool_call_id=runtime.tool_call_id)]
            if self.play.adds_message():
                added.append(HumanMessage(self.random.choice([SCREENSHOT["content"], next(IDS)])))
            return Command(update={"messages": added})

        self.adapter = ReviewMiddleware(scorer, **settings)
        options = {"middleware": [self.adapter], "checkpointer": InMemorySaver()}
        self.agent = create_agent(Model(), [act], **options)

    async def ask(self, prompt):
        given = {"messages": prompt}, {"configurable": {"thread_id": "c"}}
        is_sync = self.random.random() < 0.5
        state = self.agent.invoke(*given) if is_sync else await self.agent.ainvoke(*given)
        return state["messages"][-1].text, state["messages"]


class PydanticAI(EntryPoint):
    def build(self, scorer, **settings):
        async def respond(messages, _):
            step = self.play.next_step(messages)
            is_call = step.kind == "tool"
            part = ai.ToolCallPart("act", {}, next(IDS)) if is_call else ai.TextPart(step.text)
            return ai.ModelResponse([part], finish_reason=step.ending)

        async def act() -> pydantic_ai.ToolReturn:
            caption = "A caption." if self.play.adds_message() else None
            return pydantic_ai.ToolReturn(self.play.act(), content=caption)

        self.adapter = ReviewCapability(scorer, **settings)
        model = FunctionModel(respond)
        self.agent = pydantic_ai.Agent(model, tools=[act], capabilities=[self.adapter])

    async def ask(self, prompt):
        result = await self.agent.run(prompt, message_history=self.history)
        self.history = result.all_messages()
        return result.output, self.history


class OpenAIAgents(EntryPoint):
    def build(self, scorer, **settings):
        host = self

        class Model(agents.Model):
            stream_response = None

            async def get_response(self, _, messages, *__, **___):
                step = host.play.next_step(messages)
                if step.kind == "tool":
                    call = {"call_id": next(IDS), "name": "act", "arguments": "{}"}
                    item = ResponseFunctionToolCall(type="function_call", **call)
                else:
                    item = ResponseOutputMessage(
                        **said([{"type": "output_text", "text": step.text, "annotations": []}]),
                        id=next(IDS),
                        type="message",
                        status="completed" if step.kind == "draft" else "incomplete",
                    )
                return agents.ModelResponse([item], agents.Usage(), None)

        async def act() -> str:
            return self.play.act()

        self.adapter = ReviewedModel(Model(), scorer, **settings)
        self.agent = agents.Agent(name="a", model=self.adapter, tools=[agents.function_tool(act)])

    def add_messages(self, call):
        items = call.model_data.input
        if "output" in items[-1] and self.play.adds_message():
            items = [*items, user([{"type": "input_image", "image_url": next(IDS)}])]
        return type(call.model_data)(items, call.model_data.instructions)

    async def ask(self, prompt):
        config = agents.RunConfig(call_model_input_filter=self.add_messages)
        given = [*self.history, user(prompt)]
        result = await agents.Runner.run(self.agent, given, run_config=config, max_turns=50)
        self.history = result.to_input_list()
        return result.final_output, self.history

    async def close(self):
        await self.adapter.close()
