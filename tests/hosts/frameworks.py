"""The three frameworks behind one face, each holding a conversation in its own usual way."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import agents
import httpx2
import langchain.agents
import openai
import pydantic_ai
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from dsh_reviewer.langchain import ReviewMiddleware
from dsh_reviewer.openai_agents import ReviewedModel
from dsh_reviewer.pydantic_ai import ReviewCapability

agents.set_tracing_disabled(True)


def look_up() -> str:
    """Look up the speed of light."""
    return "299792 km/s"


def client(url):
    # Plain HTTP needs no certificates, and loading them takes longer than the test.
    http = httpx2.AsyncClient(verify=False)
    return openai.AsyncOpenAI(base_url=url, api_key="unused", max_retries=0, http_client=http)


def chat_model(url, api="chat"):
    return ChatOpenAI(
        model="m",
        base_url=url,
        api_key="unused",
        max_retries=0,
        use_responses_api=api != "chat",
        http_client=httpx2.Client(verify=False),
        http_async_client=httpx2.AsyncClient(verify=False),
    )


class Framework:
    """`ask` gives the answer. `streamed` has its pieces, and `seen` all else that the user got."""

    def __init__(self, url, *, mode="async", api="chat", output=None, scorer=None, **options):
        self.mode, self.reviews, self.streamed, self.seen = mode, [], [], []
        self.build(url, api, output, scorer, on_review=self.reviews.append, **options)

    async def ask(self, prompt, conversation="c"):
        if self.mode != "sync":
            return await self.run(prompt, conversation)
        return await asyncio.wrap_future(SYNC_THREAD.submit(self.run_sync, prompt, conversation))

    @property
    def decisions(self):
        return [review.decision for review in self.reviews]


# One thread, since a framework's sync calls share that thread's event loop.
SYNC_THREAD = ThreadPoolExecutor(1)


class PydanticAI(Framework):
    def build(self, url, api, output, scorer, **options):
        kind = OpenAIChatModel if api == "chat" else OpenAIResponsesModel
        self.adapter = ReviewCapability(scorer, **options)
        self.agent = pydantic_ai.Agent(
            kind("m", provider=OpenAIProvider(openai_client=client(url))),
            tools=[look_up],
            output_type=output or str,
            capabilities=[self.adapter],
        )
        self.histories = {}

    def _given(self, conversation):
        return {
            "message_history": self.histories.get(conversation),
            "conversation_id": conversation,
        }

    def _end(self, result, conversation):
        self.histories[conversation] = result.all_messages()
        self.message_id = result.response.provider_response_id
        self.seen.append(result.all_messages_json())
        if self.mode != "stream":
            self.seen.append(result.conversation.messages)
        self.tokens = result.usage.total_tokens

    def run_sync(self, prompt, conversation):
        result = self.agent.run_sync(prompt, **self._given(conversation))
        self._end(result, conversation)
        return result.output

    async def run(self, prompt, conversation):
        if self.mode == "async":
            with pydantic_ai.capture_run_messages() as captured:
                try:
                    result = await self.agent.run(prompt, **self._given(conversation))
                finally:
                    self.seen.append(captured)
            output = result.output
        else:
            async with self.agent.run_stream(prompt, **self._given(conversation)) as result:
                if self.agent.output_type is str:
                    pieces = result.stream_text(delta=True, debounce_by=None)
                    self.streamed += [piece async for piece in pieces]
                output = await result.get_output()
        self._end(result, conversation)
        return output

    async def saved(self):
        return repr(self.histories)


class LangChain(Framework):
    def build(self, url, api, output, scorer, **options):
        self.adapter = ReviewMiddleware(scorer, **options)
        self.agent = langchain.agents.create_agent(
            chat_model(url, api),
            [look_up],
            response_format=output,
            middleware=[self.adapter],
            checkpointer=InMemorySaver(),
        )

    def _given(self, prompt, conversation):
        return {"messages": [("user", prompt)]}, {"configurable": {"thread_id": conversation}}

    def _end(self, state):
        self.seen.append(state)
        self.message_id = state["messages"][-1].id
        return state.get("structured_response") or state["messages"][-1].text

    def run_sync(self, prompt, conversation):
        return self._end(self.agent.invoke(*self._given(prompt, conversation)))

    async def run(self, prompt, conversation):
        given = self._given(prompt, conversation)
        if self.mode == "async":
            return self._end(await self.agent.ainvoke(*given))
        modes = ["messages", "updates", "values"]
        async for mode, item in self.agent.astream(*given, stream_mode=modes):
            self.seen.append(item)
            if mode == "messages" and isinstance(item[0], AIMessage):
                self.streamed.append(item[0].text)
        return self._end((await self.agent.aget_state(given[1])).values)

    async def saved(self):
        return repr(list(self.agent.checkpointer.list(None)))


class OpenAIAgents(Framework):
    def build(self, url, api, output, scorer, **options):
        kind = agents.OpenAIChatCompletionsModel if api == "chat" else agents.OpenAIResponsesModel
        self.adapter = ReviewedModel(kind("m", client(url)), scorer, **options)
        self.agent = agents.Agent(
            name="assistant",
            model=self.adapter,
            tools=[agents.function_tool(look_up)],
            output_type=output,
        )
        self.sessions = {}

    def _given(self, conversation):
        if conversation not in self.sessions:
            self.sessions[conversation] = agents.SQLiteSession(conversation)
        return {"session": self.sessions[conversation]}

    def _end(self, result):
        self.seen += [result.to_input_list(), result.raw_responses]
        last = result.new_items[-1].raw_item
        self.message_id = getattr(last, "provider_data", {}).get("response_id", last.id)
        self.tokens = result.context_wrapper.usage.total_tokens
        return result.final_output

    def run_sync(self, prompt, conversation):
        return self._end(agents.Runner.run_sync(self.agent, prompt, **self._given(conversation)))

    async def run(self, prompt, conversation):
        given = self._given(conversation)
        if self.mode == "async":
            return self._end(await agents.Runner.run(self.agent, prompt, **given))
        result = agents.Runner.run_streamed(self.agent, prompt, **given)
        async for event in result.stream_events():
            if event.type == "raw_response_event":
                self.seen.append(event.data)
                if event.data.type == "response.output_text.delta":
                    self.streamed.append(event.data.delta)
        return self._end(result)

    async def saved(self):
        return repr([await session.get_items() for session in self.sessions.values()])
