"""The reviewer as a model of the OpenAI Agents SDK."""

from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, Unpack

import msgspec

from dsh_support.drivers import arun
from dsh_support.extras import needs

from ._hosts.adapter import Adapter, AdapterOptions
from ._hosts.revision import Dialect, Revision, Waiting
from ._loop.reply import Reply
from ._loop.rewrites import as_completion
from ._scorers.base import Completion, Scorer
from ._scorers.function import FunctionScorer
from ._turns.work import HOSTED_CALLS, STOPS, ToolResult, Work

with needs("dsh_reviewer.openai_agents", "openai-agents"):
    from agents import (
        Handoff,
        ItemHelpers,
        Model,
        ModelBehaviorError,
        ModelResponse,
        ModelSettings,
        ModelTracing,
        MultiProvider,
        Tool,
        Usage,
        UserError,
        get_current_trace,
    )
    from agents.items import TResponseInputItem, TResponseStreamEvent
    from agents.models._run_context import get_model_run_owner
    from agents.models.fake_id import FAKE_RESPONSES_ID
    from openai.types.responses import Response, ResponseOutputMessage, ResponseUsage

    from ._hosts.hidden_endings import Watched
    from ._hosts.turn_limit import check_turn_limit

__all__ = ["ReviewedModel"]

_CLOSING_EVENTS = ("response.completed", "response.incomplete")


class _Generated(msgspec.Struct):
    response: ModelResponse
    events: Sequence[TResponseStreamEvent] = ()
    completed: Response | None = None
    """The response within a stream's closing event, from which the runner reads the usage."""
    is_stopped: bool = False
    model: str | None = None


class _OpenTurn(msgspec.Struct):
    """One model call, with the keys by which its run's next call will find the revision."""

    revision: Revision[TResponseInputItem, _Generated]
    history: list[TResponseInputItem]
    tools: set[str]
    handoffs: set[str]
    run: list[Hashable]
    name: Hashable

    def check_room(self, answer: _Generated) -> None:
        """Raise unless the runner would run this response's calls and then call the model again."""
        check_turn_limit()
        called = {item.name for item in answer.response.output if item.type == "function_call"}
        # The runner makes up `json_tool_call` for LiteLLM's structured output.
        if called - self.tools - self.handoffs - {"json_tool_call"}:
            raise ModelBehaviorError("The revision calls a tool that the agent does not have")


# Shared, since the agent that is handed a turn may have another `ReviewedModel`.
_HANDED_OFF: Waiting[TResponseInputItem, _Generated] = Waiting()


class ReviewedModel(Adapter, Model):
    """An agent's model, whose final answers are reviewed before the runner sees them.

    `RunConfig.model` replaces it, and so turns the reviewer off.

    Args:
        model: A `Model`, or a name for the SDK's default provider. `RunConfig.model_provider`
            does not apply to a name; pass `provider.get_model(name)` for another provider.
        scorer: What scores an answer. By default the settings' model, or else the agent's own.
        **options: Any of the `AdapterOptions`, such as `checks` and `threshold`.
    """

    def __init__(
        self, model: Model | str, scorer: Scorer | None = None, **options: Unpack[AdapterOptions]
    ) -> None:
        if not isinstance(model, Model | str):
            raise TypeError(
                f"ReviewedModel wraps a Model or a model's name, not {type(model).__name__}; "
                "write Agent(model=ReviewedModel(NAME))"
            )
        super().__init__(scorer, **options)
        self._given = model
        self._waiting: Waiting[TResponseInputItem, _Generated] = Waiting()

    @cached_property
    def wrapped(self) -> Model:
        """A name is resolved at the first run, as the SDK does, when the key has been set."""
        given = self._given
        return MultiProvider().get_model(given) if isinstance(given, str) else given

    @property
    def model(self) -> Any:
        """The name of the model inside, from which the SDK learns its context window."""
        return self._given if isinstance(self._given, str) else getattr(self._given, "model", None)

    @property
    def _name(self) -> str | None:
        return self.model if isinstance(self.model, str) else None

    async def get_response(
        self,
        system_instructions: str | None,
        input: str | list[TResponseInputItem],
        model_settings: ModelSettings,
        *args: Any,
        **kwargs: Any,
    ) -> ModelResponse:
        async def ask(sent: list[TResponseInputItem]) -> _Generated:
            watched = Watched(self.wrapped)
            get = watched.model.get_response
            response = await get(system_instructions, sent, model_settings, *args, **kwargs)
            return _Generated(response, is_stopped=bool(watched.stop))

        turn = self._take_up(input, *args, **kwargs)
        kept, usage = await self._settle(turn, ask, model_settings)
        kept.response.usage = usage
        return kept.response

    async def stream_response(
        self,
        system_instructions: str | None,
        input: str | list[TResponseInputItem],
        model_settings: ModelSettings,
        *args: Any,
        **kwargs: Any,
    ) -> AsyncIterator[TResponseStreamEvent]:
        def stream(watched: Watched, sent: list[TResponseInputItem]) -> Any:
            start = watched.model.stream_response
            return start(system_instructions, sent, model_settings, *args, **kwargs)

        async def ask(sent: list[TResponseInputItem]) -> _Generated:
            watched = Watched(self.wrapped)
            return _gather([event async for event in stream(watched, sent)], watched)

        turn = self._take_up(input, *args, **kwargs)
        if turn.revision.may_steer:
            kept, usage = await self._settle(turn, ask, model_settings)
            if kept.completed and kept.completed.usage and usage != kept.response.usage:
                counts = {name: getattr(usage, name) for name in ResponseUsage.model_fields}
                kept.completed.usage = ResponseUsage.model_construct(**counts)
            for event in kept.events:
                yield event
            return
        events, watched = [], Watched(self.wrapped)
        async for event in stream(watched, turn.history):
            events.append(event)
            yield event
        if reply := _reply_in(generated := _gather(events, watched)):
            await arun(turn.revision.review(turn.history, reply, self._scorer(model_settings)))
        self._put_by(turn, generated.response)

    async def _settle(
        self,
        turn: _OpenTurn,
        ask: Callable[[list[TResponseInputItem]], Awaitable[_Generated]],
        settings: ModelSettings,
    ) -> tuple[_Generated, Usage]:
        usage = Usage()

        async def ask_and_bill(sent: list[TResponseInputItem]) -> _Generated:
            answer = await ask(sent)
            usage.add(answer.response.usage)
            answer.model = self._name
            return answer

        try:
            scorer = self._scorer(settings)
            kept = await arun(
                turn.revision.settle(turn.history, ask_and_bill, scorer, turn.check_room)
            )
        except BaseException:
            if turn.revision.must_be_kept:  # The runner may try the call again.
                self._waiting.keep(turn.run, turn.revision)
            raise
        self._put_by(turn, kept.response)
        return kept, usage

    def _take_up(
        self,
        given: str | list[TResponseInputItem],
        tools: Sequence[Tool] = (),
        output_schema: object = None,
        handoffs: Sequence[Handoff[Any, Any]] = (),
        *_: Any,
        **options: Any,
    ) -> _OpenTurn:
        """The runner passes its arguments by position to a stream, and by name otherwise."""
        history = _history(given, options)
        owner = get_model_run_owner()
        run: list[Hashable] = [] if owner is None else [owner]
        # A resumed run is known by its tool call. Runs may share a trace, and some providers number
        # their calls from 0 in each conversation, so the prompt is part of that key.
        prompt = next((item for item in reversed(history) if item.get("role") == "user"), None)
        name = get_current_trace(), hash(str(prompt))

        def keys() -> Iterator[Hashable]:
            yield from run
            yield from ((name, item.get("call_id") or item.get("id")) for item in reversed(history))

        if revision := _HANDED_OFF.take(keys()):
            revision.hand_to(self._engine, keeps_drafts=_may_deliver_drafts(owner, output_schema))
        elif (revision := self._waiting.take(keys())) is None:
            revision = Revision(self._engine, _DIALECT, getattr(name[0], "group_id", None))
        names = {tool.name for tool in tools}, {handoff.tool_name for handoff in handoffs}
        return _OpenTurn(revision, history, *names, run, name)

    def _put_by(self, turn: _OpenTurn, response: ModelResponse) -> None:
        if turn.revision.must_be_kept:
            hands_off = any(
                getattr(item, "name", None) in turn.handoffs for item in response.output
            )
            pending = [(turn.name, call_id) for call_id in _pending_calls(response)]
            waiting = _HANDED_OFF if hands_off else self._waiting
            waiting.keep([*turn.run, *pending[-1:]], turn.revision)

    def _scorer(self, settings: ModelSettings) -> FunctionScorer:
        shared = ModelSettings(
            reasoning=settings.reasoning,
            store=settings.store,
            extra_headers=settings.extra_headers,
            extra_query=settings.extra_query,
        )
        return FunctionScorer(
            partial(_score, self.wrapped, shared), own_model=True, model=self._name
        )

    # The rest is whatever the runner asks of a model, answered by the one inside.

    def get_default_model_settings(self) -> ModelSettings | None:
        return self.wrapped.get_default_model_settings()

    def get_live_input_mode(self) -> Any:
        return self.wrapped.get_live_input_mode()

    def get_retry_advice(self, request: Any) -> Any:
        return self.wrapped.get_retry_advice(request)

    def _get_request_settings(self, *args: Any, **kwargs: Any) -> ModelSettings:
        return self.wrapped._get_request_settings(*args, **kwargs)

    def _supports_default_prompt_cache_key(self) -> bool:
        return bool(getattr(self.wrapped, "_supports_default_prompt_cache_key", bool)())

    async def _cleanup_on_run_end(self, owner: object) -> None:
        self._waiting.forget(owner)
        _HANDED_OFF.forget(owner)
        await self.wrapped._cleanup_on_run_end(owner)

    async def close(self) -> None:
        """Finish the background reviews, and close the model inside."""
        await self._engine.aclose()  # First, since a background review may need the model.
        await self.wrapped.close()


def _history(
    given: str | list[TResponseInputItem], options: dict[str, Any]
) -> list[TResponseInputItem]:
    if options.get("conversation_id") or options.get("previous_response_id"):
        raise UserError(
            "ReviewedModel cannot work on a history that the provider keeps (conversation_id or "
            "previous_response_id): it could not read the prompts, and drafts would be saved "
            "there. Pass a session, or result.to_input_list()"
        )
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def _may_deliver_drafts(run: Any, schema: object) -> bool:
    """Whether the earlier agents' drafts suit an agent that has this output schema.

    The runner applies only the last agent's output guardrails, which must not let a draft past
    those of the agent that wrote it.
    """
    earlier = [agent for agent, _ in run.agent_to_tools] if run else []
    types = schema or str, getattr(schema, "output_type", None)
    return bool(earlier) and all(
        (agent.output_type or str) in types and not agent.output_guardrails for agent in earlier
    )


def _gather(events: Sequence[TResponseStreamEvent], watched: Watched) -> _Generated:
    """A stream as one response. One that did not complete is empty, for the runner to report."""
    closing = next((e for e in events if e.type in _CLOSING_EVENTS), None)
    # The SDK's models keep these two fields in a private attribute of the closing event.
    control = getattr(closing, "_agents_control", None)
    decision: dict[str, Any] = {
        name: getattr(control, name, None) for name in ("end_turn", "checkpoint_reason")
    }
    if closing is None or closing.type != "response.completed":
        return _Generated(ModelResponse([], Usage(), None, **decision), events, is_stopped=True)
    completed = closing.response
    output = completed.output or [e.item for e in events if e.type == "response.output_item.done"]
    counts: dict[str, Any] = {
        name: getattr(completed.usage, name, 0) for name in ResponseUsage.model_fields
    }
    usage = Usage(requests=1, **counts) if completed.usage else Usage(requests=1)
    watched.look_at(completed)
    response = ModelResponse(list(output), usage, completed.id, **decision)
    return _Generated(response, events, completed, bool(watched.stop))


def _pending_calls(response: ModelResponse) -> Iterator[str | None]:
    results = [item for item in response.output if item.type.endswith("_output")]
    answered = {getattr(item, "call_id", None) for item in results}
    for item in response.output:
        if item.type.endswith(("_call", "_request")) and item.type not in HOSTED_CALLS:
            call_id = getattr(item, "call_id", None)
            # A request for approval has no call id, and nor has a hosted tool search's result.
            if item.type.endswith("_request") or call_id not in answered:
                yield call_id or getattr(item, "id", None)


def _reply_in(answer: _Generated) -> Reply | None:
    response = answer.response
    if response.end_turn is False or response.checkpoint_reason or list(_pending_calls(response)):
        return None
    messages = [item for item in response.output if isinstance(item, ResponseOutputMessage)]
    if not messages:
        return Reply("", None, answer.is_stopped, _hosted_results(response))
    last = messages[-1]
    if last.phase == "commentary":
        return None
    return Reply(
        ItemHelpers.extract_text(last) or "",
        # Chat completions have no id for a message, and the SDK keeps the completion's aside.
        getattr(last, "provider_data", {}).get("response_id")
        if last.id == FAKE_RESPONSES_ID
        else last.id,
        answer.is_stopped or Work([last]).was_stopped,
        _hosted_results(response),
    )


def _hosted_results(response: ModelResponse) -> list[ToolResult]:
    """For a response with no pending call. `result` is a generated image."""
    return [
        ToolResult(
            name=item.type.partition("_call")[0],
            output=item.model_dump_json(exclude={"result"}, exclude_none=True, warnings=False),
        )
        for item in response.output
        if item.type.endswith(("_call", "_call_output"))
    ]


def _is_by_model(item: TResponseInputItem) -> bool:
    if role := item.get("role"):
        return role == "assistant"
    return not str(item.get("type")).endswith(("_output", "_response"))


_DIALECT: Dialect[TResponseInputItem, _Generated] = Dialect(
    # A reference to a stored item may have neither a role nor a type.
    as_chat=lambda items: [item for item in items if item.get("role") or item.get("type")],
    reply_in=_reply_in,
    is_by_model=_is_by_model,
    exchange=lambda draft, feedback: [
        {"role": "assistant", "content": draft},
        {"role": "user", "content": feedback},
    ],
    bill_of=lambda answer: as_completion(answer.response, answer.model),
)


async def _score(model: Model, settings: ModelSettings, messages: list[Any]) -> Completion:
    system, user = messages
    watched = Watched(model)
    response = await watched.model.get_response(
        system["content"],
        [user],
        settings,
        tools=[],
        output_schema=None,
        handoffs=[],
        tracing=ModelTracing.DISABLED,
        previous_response_id=None,
        conversation_id=None,
        prompt=None,
    )
    reply, bill = _reply_in(_Generated(response)), as_completion(response) or Completion("")
    text = reply.text if reply else ""
    return msgspec.structs.replace(bill, text=text, finish_reason=STOPS.get(watched.stop))
