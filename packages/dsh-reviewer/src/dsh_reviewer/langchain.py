"""The reviewer as a middleware of LangChain's `create_agent`."""

import json
from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import partial
from typing import Any, Unpack

from msgspec.structs import replace

from dsh_support.drivers import Flow, arun, run
from dsh_support.extras import needs
from dsh_support.vendors.endings import reply_ending

from ._hosts.adapter import AdapterOptions, FrameworkAdapter
from ._hosts.revision import Dialect, Revision, Waiting, tool_failure
from ._loop.reply import Reply
from ._loop.rewrites import as_completion
from ._scorers.base import Completion, Scorer
from ._scorers.function import FunctionScorer
from ._turns.work import STOPS, ToolResult, Work, is_stopped

with needs("dsh_reviewer.langchain", "langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
    from langchain_core.runnables import RunnableConfig, RunnableLambda
    from langgraph.constants import TAG_NOSTREAM
    from langgraph.errors import GraphBubbleUp
    from langgraph.prebuilt.tool_node import ToolCallRequest
    from langgraph.runtime import Runtime, get_runtime

    from ._hosts.graph_limits import check_graph_limits

__all__ = ["ReviewMiddleware"]

_Revision = Revision[AnyMessage, ModelResponse[Any]]

_json_text = partial(json.dumps, ensure_ascii=False, default=str)


class ReviewMiddleware(FrameworkAdapter, AgentMiddleware[Any, Any, Any]):
    """Reviews the agent's final answer, which alone reaches the state and the checkpoints.

    List it last, so that it sees the model that other middleware chose.
    It takes a scorer and the `AdapterOptions`.
    """

    def __init__(self, scorer: Scorer | None = None, **options: Unpack[AdapterOptions]) -> None:
        super().__init__(scorer, **options)
        self._waiting: Waiting[AnyMessage, ModelResponse[Any]] = Waiting()

    def wrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], ModelResponse[Any]],
    ) -> ModelResponse[Any]:
        return run(self._settle(request, RunnableLambda(handler).invoke, _score))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        return await arun(self._settle(request, RunnableLambda(handler).ainvoke, _ascore))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        revision = self._carry_over(request)
        try:
            return handler(request)
        except Exception as error:
            return _failed_call(request, revision, error)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        revision = self._carry_over(request)
        try:
            return await handler(request)
        except Exception as error:
            return _failed_call(request, revision, error)

    def _carry_over(self, request: ToolCallRequest) -> _Revision | None:
        """A run that resumes in a tool takes its revision over, before the tool adds a message."""
        thread, run = _thread_and_run(get_runtime())
        return self._waiting.move(_open_calls(thread, request.state["messages"]), run)

    def _settle(
        self, request: ModelRequest[Any], invoke: Callable[..., Any], score: Callable[..., Any]
    ) -> Flow[ModelResponse[Any]]:
        def ask(messages: list[AnyMessage]) -> Any:
            # The tag keeps a draft's tokens out of the stream, which then gets the answer whole.
            tags = [TAG_NOSTREAM] if revision.may_steer else []
            return invoke(request.override(messages=messages), {"tags": tags, "run_name": "draft"})

        thread, run = _thread_and_run(request.runtime)
        keys = [run, *_open_calls(thread, request.state["messages"])]
        revision = self._waiting.take(keys) or Revision(self._engine, _DIALECT, thread)
        check_limits = partial(check_graph_limits, request)
        own_model = FunctionScorer(partial(score, request.model), own_model=True)
        try:
            response = yield from revision.settle(request.messages, ask, own_model, check_limits)
            keys = [run, *(_open_calls(thread, response.result) if revision.is_open else ())]
        finally:  # Also after an error, since the node may be tried again.
            if revision.must_be_kept:
                self._waiting.keep(keys, revision)
        return response


def _failed_call(
    request: ToolCallRequest, revision: _Revision | None, error: Exception
) -> ToolMessage:
    # No model call follows a tool that returns directly, so none could deliver the draft.
    ends_run = request.tool is not None and request.tool.return_direct
    if revision is None or ends_run or not revision.absorbs(error):
        raise error
    call = request.tool_call
    return ToolMessage(
        tool_failure(error), tool_call_id=call["id"], name=call["name"], status="error"
    )


def _thread_and_run(runtime: Runtime[Any]) -> tuple[str | None, Hashable]:
    execution = runtime.execution_info
    thread = execution.thread_id if execution else None
    # A subgraph shares its parent's control, and a caller may give many runs the same one.
    parent = execution.checkpoint_ns.rpartition("|")[0] if execution else None
    return thread, (runtime.control, runtime.stream_writer, thread, parent)


def _open_calls(thread: str | None, messages: Sequence[object]) -> list[Hashable]:
    """The latest response's tool calls, unless a new turn has begun.

    Some providers number their calls from 0 in each conversation, so each is named by its message
    too. The prompt would not do for that, since a summary may replace it within the turn.
    """
    for message in reversed(messages):
        if isinstance(message, HumanMessage):
            break
        if isinstance(message, AIMessage):
            calls = (*message.tool_calls, *message.invalid_tool_calls)
            return [(thread, message.id, call["id"]) for call in calls]
    return []


def _as_chat(messages: Sequence[AnyMessage]) -> list[dict[str, Any]]:
    chat: list[dict[str, Any]] = []
    for message in messages:
        if isinstance(message, HumanMessage):
            chat.append({"role": "user", "content": message.content})
        elif isinstance(message, AIMessage):
            calls = [
                {**call, "type": "tool_use", "input": call["args"]} for call in message.tool_calls
            ]
            chat.append({"role": "assistant", "content": calls})
        elif isinstance(message, ToolMessage):
            result = {"content": message.content, "is_error": message.status == "error"}
            chat.append({"role": "tool", "tool_call_id": message.tool_call_id, **result})
    return chat


def _reply_in(response: ModelResponse[Any]) -> Reply | None:
    message = next((each for each in response.result if isinstance(each, AIMessage)), None)
    if message is None or message.invalid_tool_calls:
        return None
    if not message.tool_calls:
        refused = message.additional_kwargs.get("refusal")
        stopped = bool(refused) or Work([message]).was_stopped
        return Reply(str(message.text), message.id, stopped, _hosted_results(message))
    # Structured output may come as a call to a tool that the model node answers itself.
    answered = {each.tool_call_id for each in response.result if isinstance(each, ToolMessage)}
    output = next((call for call in message.tool_calls if call["id"] in answered), None)
    if output is None or response.structured_response is None:
        return None
    return Reply(
        _json_text(output["args"]),
        message.id,
        is_stopped(reply_ending(message.response_metadata)),
        hosted_results=_hosted_results(message),
        calls_tools=len(message.tool_calls) > 1,
    )


def _hosted_results(message: AIMessage) -> list[ToolResult]:
    blocks = message.content_blocks
    results = {b["tool_call_id"]: b for b in blocks if b["type"] == "server_tool_result"}
    return [
        ToolResult(
            name=block["name"],
            arguments=_json_text(block.get("args")),
            output=_json_text(results.get(block.get("id", ""))),
        )
        for block in blocks
        if block["type"] == "server_tool_call" and block["name"] != "mcp_list_tools"
    ]


_DIALECT: Dialect[AnyMessage, ModelResponse[Any]] = Dialect(
    as_chat=_as_chat,
    reply_in=_reply_in,
    is_by_model=lambda message: isinstance(message, AIMessage),
    exchange=lambda draft, feedback: [AIMessage(draft), HumanMessage(feedback)],
    bill_of=lambda response: next((m for m in response.result if isinstance(m, AIMessage)), None),
    signals=(GraphBubbleUp,),
    hears_user=False,
)


def _unobserved() -> RunnableConfig:
    """The run's callbacks feed its streams, where the scorer's tokens do not belong."""
    return {"callbacks": [], "tags": [TAG_NOSTREAM], "run_name": "review"}


def _score(model: BaseChatModel, messages: list[Any]) -> Completion:
    return _completion(model.invoke(messages, _unobserved()))


async def _ascore(model: BaseChatModel, messages: list[Any]) -> Completion:
    return _completion(await model.ainvoke(messages, _unobserved()))


def _completion(message: AIMessage) -> Completion:
    stop = STOPS.get(reply_ending(message.response_metadata))
    bill = as_completion(message) or Completion("")
    return replace(bill, text=str(message.text), finish_reason=stop)
