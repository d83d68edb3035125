"""Reading a turn from the harness's session events."""

import re
from typing import Any

import msgspec
from msgspec.structs import replace

from dsh_reviewer._scorers.base import Completion
from dsh_reviewer._turns.messages import as_text
from dsh_reviewer._turns.turn import Turn
from dsh_reviewer._turns.work import has_failed, is_stopped
from dsh_support.vendors.endings import ending_of

from ._prompts import Message, SessionPrompts

SOURCE = "dsh-reviewer"
"""The id of the shim's row, and the source of the messages that the plugin adds."""

# The harness's tools that change nothing in the working folder.
_READ_ONLY_TOOLS = {
    *("read", "read_image", "glob", "grep", "web_search", "web_fetch", "skill"),
    *("ask_user_question", "exit_plan_mode", "todo_write", "job_list"),
    *("create_goal", "get_goal", "update_goal"),
}
# If one of these tools leaves a subagent working in the background, its result names it.
_DELEGATING_TOOLS = ("subagent", "subagent_fork", "send_message")
_DELEGATED = re.compile(
    r"(?:started|message queued .* for|message delivered to) (?:sub)?agent (\S+)"
)


class Event(msgspec.Struct):
    type: str
    data: dict[str, Any]


class Tokens(msgspec.Struct, rename="camel"):
    """One call's usage. The harness counts cached tokens apart from the input."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    def bill(self, model: str | None) -> Completion:
        return Completion(
            "",
            self.input_tokens + self.cache_read_tokens + self.cache_write_tokens,
            self.output_tokens,
            model=model,
            cached_tokens=self.cache_read_tokens,
            cache_write_tokens=self.cache_write_tokens,
        )


class EndingTurn(msgspec.Struct, rename="camel"):
    """A turn that is about to end, as the plugin reports it."""

    session_id: str
    turn: int
    events: list[Event]
    cwd: str | None = None
    has_ended: bool = False
    """The turn failed or was stopped during a revision, so it can only be recorded."""
    provider: str | None = None
    model: str | None = None
    """With `provider`, what wrote the answer."""
    reasoning_effort: str | None = None
    providers: list[str] = []
    """The names of all the providers that the harness has."""

    def as_turn(self) -> Turn | None:
        """None if the agent is waiting for a subagent, so that its reply is not yet the answer.

        Raises `LookupError` or `TypeError` for events of another shape.
        """
        prompts = SessionPrompts()
        work: list[Message] = []
        calls: dict[str, Message] = {}
        bills: list[Completion | None] = []
        awaited: set[str] = set()
        challenges, interrupted, earlier_work = 0, False, 0
        for event in self.events:
            data = event.data
            match event.type:
                case "turn/start":
                    # Here and after feedback, an empty message ends the earlier answer.
                    work.append({"role": "assistant"})
                    challenges, earlier_work = 0, len(work)
                case "user/message" if data["source"]["kind"] == SOURCE:
                    work.append({"role": "assistant"})
                    challenges += 1
                    bills.clear()
                case "user/message":
                    awaited.discard(data["source"].get("senderSessionId"))
                    # A turn that carries on an earlier one's task may report that turn's work.
                    if prompts.read_message(data):
                        del work[:earlier_work]
                        earlier_work, awaited = 0, set()
                case "assistant/message":
                    work.append(data["message"])
                    bills.append(self._bill(data.get("usage")))
                    ending = ending_of(str(data.get("finish")).replace("-", "_"))
                    interrupted = bool(data.get("interrupted")) or is_stopped(ending)
                case "tool/call":
                    calls[data["callId"]] = data
                    work.append({**data, "type": "function_call", "call_id": data["callId"]})
                case "tool/result":
                    result = data["message"]
                    if "toolCallId" not in result:  # Older builds wrap it in a user's message.
                        result = result["content"][0] | {"role": "tool"}
                    call = calls.get(result["toolCallId"], {})
                    prompts.read_result(call, result)
                    awaited.update(_delegated(call, result))
                    ids = {"tool_call_id": result["toolCallId"], "is_error": result.get("isError")}
                    work.append(result | ids)
        # A turn that has been sent back is recorded even so, as one that is unfinished.
        if awaited and not challenges:
            return None
        turn = Turn.from_messages(
            [*prompts.messages, *work],
            session_id=self.session_id,
            turn=self.turn,
            cwd=self.cwd,
            interrupted=interrupted or self.has_ended or bool(awaited),
        )
        results = [
            replace(each, read_only=each.name in _READ_ONLY_TOOLS, failed=has_failed(each))
            for each in turn.tool_results
        ]
        return replace(turn, tool_results=results, challenges=challenges, responses=bills)

    def _bill(self, usage: object) -> Completion | None:
        try:
            return msgspec.convert(usage, Tokens).bill(self.model)
        except msgspec.ValidationError:
            return None


def _delegated(call: Message, result: Message) -> tuple[str, ...]:
    """The id of the subagent that a tool call has set to work in the background, if it has."""
    if call.get("name") not in _DELEGATING_TOOLS:
        return ()
    found = _DELEGATED.fullmatch(as_text(result.get("content")))
    return found.groups() if found else ()
