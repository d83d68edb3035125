"""The reviewer as a capability of a Pydantic AI agent."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any, cast

from dsh_support.drivers import arun
from dsh_support.extras import needs
from dsh_support.vendors.charges import shows_other_charges
from dsh_support.vendors.endings import ending_of, reply_ending

from ._hosts.adapter import FrameworkAdapter
from ._hosts.revision import Dialect, Revision, tool_failure
from ._loop.engine import Engine
from ._loop.reply import Reply
from ._scorers.base import Completion
from ._scorers.function import FunctionScorer
from ._turns.work import STOPS, ToolResult

with needs("dsh_reviewer.pydantic_ai", "pydantic-ai-slim"):
    from pydantic_ai import AgentRunResult, RunContext
    from pydantic_ai import messages as ai
    from pydantic_ai.capabilities import AbstractCapability, WrapRunHandler
    from pydantic_ai.direct import model_request
    from pydantic_ai.exceptions import (
        RunCancelled,
        ToolFailed,
        UnexpectedModelBehavior,
        UsageLimitExceeded,
    )
    from pydantic_ai.models import (
        CompletedStreamedResponse,
        Model,
        ModelRequestContext,
        ModelRequestParameters,
        StreamedResponse,
    )
    from pydantic_ai.models.wrapper import WrapperModel
    from pydantic_ai.settings import ModelSettings
    from pydantic_ai.usage import RequestUsage, RunUsage, UsageLimits

__all__ = ["ReviewCapability"]

_Requested = tuple[ai.ModelResponse, ModelRequestParameters]
_Ask = Callable[[list[ai.ModelMessage]], Awaitable[ai.ModelResponse]]

# How the agent's requests reach the provider, and whether it may keep them.
_SCORER_SETTINGS = ("extra_headers", "openai_store")


class ReviewCapability(FrameworkAdapter, AbstractCapability[Any]):
    """Reviews the agent's final answer, which alone reaches the result, the history and streams.

    Revisions spend none of the agent's output retries.
    It takes a scorer and the `AdapterOptions`.
    """

    # A dataclass's equality would make any two alike, whatever their settings.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def durable_unsupported_reason(self, spec: object) -> str:
        return (
            "the reviewer keeps a turn's drafts in memory, where a durable run cannot replay them"
        )

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        return _ReviewedRun(self._engine, ctx)


class _ReviewedRun(AbstractCapability[Any]):
    def __init__(self, engine: Engine, ctx: RunContext[Any]) -> None:
        self.ctx = ctx
        dialect = Dialect(
            self._as_chat,
            self._reply_within_limits,
            _is_by_model,
            _exchange,
            lambda answer: _completion(answer[0]),
            (RunCancelled,),
        )
        self.revision = Revision(engine, dialect, ctx.conversation_id)
        self.unbilled: _Requested | None = None
        """The latest response, until it is counted in the run's usage."""

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self.ctx = ctx
        return request_context

    async def on_tool_execute_error(
        self, ctx: RunContext[Any], *, error: Exception, **_: Any
    ) -> Any:
        if self.revision.absorbs(error):
            raise ToolFailed(tool_failure(error)) from error
        raise error

    async def on_tool_validate_error(
        self, ctx: RunContext[Any], *, error: Exception, **_: Any
    ) -> Any:
        if ctx.last_attempt:
            await self.on_tool_execute_error(ctx, error=error)
        raise error

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        try:
            return await handler()
        except BaseException as error:
            self.revision.record_loss(error)
            raise
        finally:
            self.bill()

    def get_wrapper_model(self, model: Model) -> Model:
        return _RevisingModel(model, self)

    def _as_chat(self, _: Sequence[ai.ModelMessage]) -> Iterator[dict[str, Any]]:
        # Not the messages being sent, in which retries and notices look like the user's prompts.
        run_id = None
        for message in self.ctx.messages:
            # A tool's attachment looks like a prompt too, but only a real one starts a run.
            continues, run_id = run_id is not None and message.run_id == run_id, message.run_id
            by_tools = continues and any(isinstance(p, ai.ToolReturnPart) for p in message.parts)
            for part in message.parts:
                if isinstance(part, ai.UserPromptPart) and not by_tools:
                    items = [part.content] if isinstance(part.content, str) else part.content
                    yield {"role": "user", "content": [_block(item) for item in items]}
                elif isinstance(part, ai.BaseToolCallPart):
                    call = {"name": part.tool_name, "arguments": part.args_as_json_str()}
                    yield {"type": "function_call", "call_id": part.tool_call_id, **call}
                elif isinstance(part, ai.BaseToolReturnPart):
                    yield {
                        "role": "tool",
                        "tool_call_id": part.tool_call_id,
                        "content": part.model_response_str(),
                        "is_error": part.outcome != "success",
                    }

    def _reply_within_limits(self, answer: _Requested) -> Reply | None:
        """Raise now if the run would raise anyway, so that no answer is recorded as delivered."""
        reply, is_revision = _reply_in(answer), self.revision.is_open
        is_limited = self.limits.cost_limit is not None or self.limits.has_token_limits()
        if is_limited and (reply or is_revision):
            usage = self.ctx.usage + _usage(answer[0])
            try:
                self.limits.check_cost(usage, warn_if_cost_unavailable=False)
                if not is_revision:  # A revision's tokens can be billed after the run's last check.
                    self.limits.check_tokens(usage)
            except UsageLimitExceeded as error:
                self.revision.record_loss(error)
                raise
        return reply

    @property
    def limits(self) -> UsageLimits:
        return self.ctx.usage_limits or UsageLimits()

    def bill(self) -> None:
        """Count the latest response, which the run never sees."""
        if self.unbilled:
            self.ctx.usage.incr(_usage(self.unbilled[0]))
            self.unbilled = None

    def check_room(self, answer: _Requested) -> None:
        """Raise unless the run can act on this response, and then pay for another like it."""
        (response, parameters), limits = answer, self.limits
        # No hook is told when a tool that does not exist has run out of retries.
        unknown = {call.tool_name for call in response.tool_calls} - parameters.tool_defs.keys()
        if unknown & {getattr(part, "tool_name", None) for part in self.ctx.messages[-1].parts}:
            raise UnexpectedModelBehavior("The revision keeps calling a tool that does not exist")
        spent = _usage(response)
        calls = 0 if _reply_in(answer) else len(response.tool_calls)
        usage = self.ctx.usage + spent + replace(spent, requests=0, tool_calls=calls)
        limits.check_before_tool_call(usage)
        limits.check_before_request(usage)
        limits.check_per_request_input_tokens(spent.input_tokens)

    def exceeds_tokens(self, response: ai.ModelResponse) -> bool:
        try:
            self.limits.check_tokens(self.ctx.usage + _usage(response))
            self.limits.check_per_request_input_tokens(response.usage.input_tokens)
        except UsageLimitExceeded:
            return True
        return False


class _RevisingModel(WrapperModel):
    def __init__(self, wrapped: Model, run: _ReviewedRun) -> None:
        super().__init__(wrapped)
        self._run = run

    async def request(
        self,
        messages: list[ai.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ai.ModelResponse:
        async def ask(sent: list[ai.ModelMessage]) -> ai.ModelResponse:
            return await self.wrapped.request(sent, model_settings, model_request_parameters)

        return await self._settle(messages, ask, model_settings, model_request_parameters)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ai.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        parameters = model_request_parameters

        async def ask(sent: list[ai.ModelMessage]) -> ai.ModelResponse:
            async with self.wrapped.request_stream(
                sent, model_settings, parameters, run_context
            ) as stream:
                async for _ in stream:
                    pass
            return stream.get()

        if self._run.revision.may_steer:
            response = await self._settle(messages, ask, model_settings, parameters)
            _, prepared = self.prepare_request(model_settings, parameters)
            yield CompletedStreamedResponse(
                response, model_request_parameters=prepared, replay_events=True
            )
            return
        async with super().request_stream(
            messages, model_settings, parameters, run_context
        ) as live:
            yield live
        if reply := _reply_in((live.get(), parameters)):
            await arun(self._run.revision.review(messages, reply, self._scorer(model_settings)))

    async def _settle(
        self,
        messages: list[ai.ModelMessage],
        ask: _Ask,
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> ai.ModelResponse:
        run, is_revision = self._run, False

        async def ask_and_bill(sent: list[ai.ModelMessage]) -> _Requested:
            nonlocal is_revision
            if run.unbilled:
                run.check_room(run.unbilled)
                run.bill()
            is_revision = run.revision.is_open
            run.unbilled = await ask(sent), parameters
            return run.unbilled

        flow = run.revision.settle(messages, ask_and_bill, self._scorer(settings), run.check_room)
        kept, _ = await arun(flow)
        latest = run.unbilled[0] if run.unbilled else None
        # A revision that failed has no bill. One that went over a limit on tokens is billed when
        # the run ends, since the run would now raise and lose the answer.
        if latest is None or (is_revision and run.exceeds_tokens(latest)):
            run.ctx.usage.requests -= 1  # The run will count this draft as a new request.
            return replace(kept, usage=RequestUsage())
        # The run bills what it is given, and only the latest response has not been billed.
        run.unbilled = None
        return kept if kept is latest else replace(kept, usage=latest.usage)

    def _scorer(self, settings: ModelSettings | None) -> FunctionScorer:
        shared = {key: value for key, value in (settings or {}).items() if key in _SCORER_SETTINGS}
        score = partial(_score, self.wrapped, cast(ModelSettings, shared))
        return FunctionScorer(score, own_model=True)


async def _score(model: Model, settings: ModelSettings, messages: list[Any]) -> Completion:
    system, user = (message["content"] for message in messages)
    request = ai.ModelRequest([ai.SystemPromptPart(system), ai.UserPromptPart(user)])
    return _completion(await model_request(model, [request], model_settings=settings))


def _completion(response: ai.ModelResponse) -> Completion:
    cost = _cost(response)
    return Completion(
        response.text or "",
        response.usage.input_tokens or None,
        response.usage.output_tokens or None,
        None if cost is None else float(cost),
        finish_reason=_stop(response),
        model=response.model_name,
        cached_tokens=response.usage.cache_read_tokens,
        cache_write_tokens=response.usage.cache_write_tokens,
        has_other_charges=shows_other_charges([vars(response.usage), response.provider_details]),
    )


def _stop(response: ai.ModelResponse) -> str | None:
    # The provider's own word is kept aside, and may be one that Pydantic AI does not know.
    details = response.provider_details or {}
    ending = "safety" if details.get("refusal") else reply_ending(details)
    return STOPS.get(ending_of(response.finish_reason, STOPS.get(ending)))


def _usage(response: ai.ModelResponse) -> RunUsage:
    return RunUsage(requests=1) + replace(response.usage, cost=_cost(response))


def _cost(response: ai.ModelResponse) -> Decimal | None:
    if response.usage.cost is None and response.model_name:
        with suppress(LookupError, ValueError):
            return response.cost().total_price
    return response.usage.cost


def _block(item: ai.UserContent) -> object:
    if isinstance(item, ai.TextContent):
        return item.content
    if isinstance(item, ai.BinaryContent):
        return {"type": "image" if item.is_image else "file"}
    return item if isinstance(item, str) else {"type": item.kind}


def _reply_in(answer: _Requested) -> Reply | None:
    response, parameters = answer
    if response.state == "suspended":
        return None
    # Structured output may come as a call to an output tool.
    output_tools = {tool.name for tool in parameters.output_tools}
    calls = response.tool_calls
    outputs = [call for call in calls if call.tool_name in output_tools]
    if calls and not outputs:
        return None
    return Reply(
        outputs[0].args_as_json_str() if outputs else response.text or "",
        response.provider_response_id,
        interrupted=bool(_stop(response)) or response.state != "complete",
        hosted_results=_hosted_results(response),
        calls_tools=len(calls) > len(outputs),
    )


def _hosted_results(response: ai.ModelResponse) -> list[ToolResult]:
    return [
        ToolResult(
            name=call.tool_name,
            arguments=call.args_as_json_str(),
            output=result.model_response_str(),
            failed=result.outcome != "success",
        )
        for call, result in response.native_tool_calls
        # Listing an MCP server's tools is spelled as a call to it.
        if call.args_as_dict().get("action") != "list_tools"
    ]


def _is_by_model(message: ai.ModelMessage) -> bool:
    return isinstance(message, ai.ModelResponse)


def _exchange(draft: str, feedback: str) -> list[ai.ModelMessage]:
    return [ai.ModelResponse([ai.TextPart(draft)]), ai.ModelRequest([ai.UserPromptPart(feedback)])]
