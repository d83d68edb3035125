"""What the agent given to `run` did and said, from what it returned and added to its messages."""

from collections.abc import Sequence
from itertools import dropwhile
from typing import Any

import msgspec

from dsh_reviewer._turns.feedback import is_feedback
from dsh_reviewer._turns.messages import dumped, get, role_of, text_of
from dsh_reviewer._turns.work import Work, is_stopped, may_have_acted
from dsh_support.vendors.endings import reply_ending

from .reply import Reply

_INPUT_ROLES = ("user", "system", "developer")


class Attempt(msgspec.Struct, frozen=True):
    reply: Reply
    work: list[Any]
    """Its tool calls, their results, and whatever else led to the reply."""
    closing: list[Any] | None = None
    """The reply as the provider wrote it, if that holds a call which text alone would lose."""
    added: Sequence[Any] = ()
    """The work, and the messages that hold the reply."""


class Handover:
    """A copy of the messages for one call, since many agents append to them or merge them."""

    def __init__(self, messages: Sequence[object]) -> None:
        self.messages: list[Any] = [_copied(message) for message in messages]
        self._originals = list(messages)
        self._copies = {id(each): at for at, each in enumerate(self.messages) if type(each) is dict}
        # Keeps the copies alive: Python would reuse the `id` of one that the agent dropped.
        self._held = list(self.messages)

    def work(self) -> list[Any]:
        """What an agent that failed had done by then, less the calls that it left unanswered.

        Providers refuse a history that has such a call.
        """
        work = _split(self._added(self.messages))[0]
        while work and (last := Work(work[-1:])).calls and not last.tool_results:
            work = _split(work[:-1])[0]
        return work

    def read(self, returned: object) -> Attempt:
        """Raises `TypeError` if there is no reply to be found."""
        work, closing = _split(self._added(self.messages))
        if isinstance(returned, str):
            return _attempt(work, closing, text=returned)
        if returned is None and closing:
            return _attempt(work, closing)
        if (history := _history_in(returned)) is not None:
            more, closing = _split(self._added(history))
            return _attempt(work + [each for each in more if each not in work], closing)
        response = dumped(returned)
        if (said := _said_in(response)) is None:
            raise TypeError(
                f"the agent must return text, not {type(returned).__name__}; a list of messages, "
                "or an OpenAI, Anthropic or Gemini response, whole or streamed, will also do"
            )
        # An agent may append the response that it also returns.
        while work and dumped(work[-1]) in said:
            work.pop()
        stopped = is_stopped(reply_ending(response))
        return _attempt(
            work, said, stopped=stopped, message_id=get(response, "id", "response_id", "responseId")
        )

    def _added(self, messages: Sequence[object]) -> list[Any]:
        """Those after the last one that was given, however the earlier ones have been changed."""
        added = (
            each for each in messages[self._end_of_given(messages) :] if not _is_our_feedback(each)
        )
        # User and system messages before the first action only restate the prompt or its context.
        return list(dropwhile(lambda each: not is_action(each), added))

    def _end_of_given(self, messages: Sequence[object]) -> int:
        end = len(messages)
        while end and id(messages[end - 1]) not in self._copies:
            end -= 1
        # The agent has dropped or rebuilt the later ones, so look for the last by its content.
        rest = self._originals[self._copies[id(messages[end - 1])] + 1 if end else 0 :]
        if not rest:
            return end
        alike = [at for at in range(end, len(messages)) if _is_alike(messages[at], rest[-1])]
        given = sum(_is_alike(each, rest[-1]) for each in rest)
        return alike[:given][-1] + 1 if alike else end


def _is_alike(one: object, other: object) -> bool:
    are_prompts = role_of(one) == role_of(other) == "user"
    return one is other or one == other or (are_prompts and text_of(one) == text_of(other) != "")


def _attempt(
    work: list[Any],
    closing: list[Any],
    *,
    text: str | None = None,
    stopped: bool = False,
    message_id: str | None = None,
) -> Attempt:
    said = Work(closing)
    # An MCP server's tool may have any name, so the kind of call counts too.
    by_mcp = any(role_of(call).startswith("mcp") for call in said.calls.values())
    is_pending = len(said.calls) > len(said.tool_results)
    text = said.reply if text is None else text
    reply = Reply(
        text,
        message_id or said.message_id,
        # A call that is left for the caller to run is no answer, and must not be checked as one.
        stopped or said.was_stopped or (is_pending and not text),
        said.tool_results,
        calls_tools=by_mcp and bool(said.tool_results),
    )
    return Attempt(reply, work, closing if reply.acts or is_pending else None, [*work, *closing])


def _split(added: list[Any]) -> tuple[list[Any], list[Any]]:
    """The work, and the messages at the end that are only the reply."""
    end = len(added)
    while end and _is_reply(added[end - 1]):
        end -= 1
    return added[:end], added[end:]


def _is_reply(message: object) -> bool:
    if (role := role_of(message)) != "assistant":
        return role in ("reasoning", "thought")
    said = Work([message])
    return len(said.calls) == len(said.tool_results) and (
        bool(said.reply) or not may_have_acted(said.tool_results)
    )


def is_action(message: object) -> bool:
    return role_of(message) not in _INPUT_ROLES or bool(Work([message]).tool_results)


def _is_our_feedback(message: object) -> bool:
    return role_of(message) in _INPUT_ROLES and is_feedback(text_of(message))


def _history_in(returned: object) -> Sequence[object] | None:
    """A list of messages, a graph's state, or the result of an OpenAI Agents run."""
    if callable(as_list := getattr(returned, "to_input_list", None)):
        returned = as_list()
    messages = get(returned, "messages") or returned
    if isinstance(messages, list | tuple) and all(map(role_of, messages)):
        return messages
    return None


def _said_in(response: object) -> list[Any] | None:
    """The messages or items in a vendor's response. None if it is not one."""
    if isinstance(choices := get(response, "choices", "candidates"), list):
        said = [get(choice, "message", "content") for choice in choices[:1]]
        return [_by_assistant(message) for message in said if message]
    if isinstance(items := get(response, "output", "steps"), list):
        return items
    # A choice, or Ollama's or Bedrock's response.
    if message := get(response, "message") or get(get(response, "output"), "message"):
        return None if isinstance(message, str) else [_by_assistant(message)]
    if role_of(response) == "assistant" or isinstance(get(response, "content"), list):
        return [_by_assistant(response)]
    # Gemini gives no candidate for a prompt that it blocks.
    return [] if is_stopped(reply_ending(response)) else None


def _by_assistant(message: object) -> object:
    if isinstance(message, dict) and role_of(message) != "assistant":
        return {**message, "role": "assistant"}
    return message


def _copied(value: Any) -> Any:
    """New lists and dicts around the same leaves, which may be large or impossible to copy."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if type(value) is list else value
