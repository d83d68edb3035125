"""What is reviewed: one reply, with the prompts that led to it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import repeat
from typing import Any, Self

import msgspec

from dsh_support.accounts.attribution import Attribution, checked

from .prompts import Prompts
from .work import ToolResult, Work


class Turn(msgspec.Struct, frozen=True, kw_only=True):
    """An agent's latest reply, with what led to it. It is what a check is given."""

    session_id: str
    """The conversation's id. Give each conversation its own, since the cap is counted by it."""
    turn: int
    """The number of the user's request within the session, which its revisions share."""
    prompts: Sequence[str]
    """Everything that the user has asked in the session, oldest first."""
    reply: str
    message_id: str | None = None
    """The host's id for the reply, under which its score is kept."""
    tool_results: Sequence[ToolResult] = ()
    """Every tool call of this turn, oldest first, including those of earlier drafts."""
    rubric: str | Sequence[str] = ()
    """Criteria for this turn, on top of the reviewer's own."""
    threshold: int | None = None
    """The score that this turn must reach, in place of the reviewer's."""
    cwd: str | None = None
    """The agent's working folder, if it is not this process's."""
    subagent: bool = False
    """Whether a subagent wrote the reply, which is then not reviewed."""
    interrupted: bool = False
    """Whether the reply was cut off or stopped by its provider. It is then not reviewed."""
    challenges: int = 0
    """Steers known to have been made in this turn, perhaps by another process."""
    attachments: Sequence[int | str] = ()
    """An id or a hash of each file in the prompts, by which a swapped one is noticed."""
    attribution: Attribution | None = None
    """Whose turn it is, for your own accounts. It never reaches a model."""
    responses: Sequence[object] = ()
    """The model's responses since the last steer, from which a rewrite's usage is read."""

    def __post_init__(self) -> None:
        if not isinstance(self.reply, str):
            raise TypeError(f"reply must be text, not {type(self.reply).__name__}")
        if not _is_list_of(str, self.prompts):
            raise TypeError("prompts must be a list of texts; for messages use Turn.from_messages")
        if not _is_list_of(ToolResult, self.tool_results):
            raise TypeError("tool_results must be a list of ToolResult")
        if not isinstance(self.rubric, str) and not _is_list_of(str, self.rubric):
            raise TypeError("rubric must be a text or a list of texts")
        if not isinstance(self.turn, int):
            raise TypeError(f"turn must be a whole number, not {type(self.turn).__name__}")
        if self.threshold is not None and not (
            type(self.threshold) is int and 1 <= self.threshold <= 100
        ):
            raise ValueError(
                f"threshold must be a whole number from 1 to 100, not {self.threshold!r:.40}"
            )
        if self.attribution is not None:
            checked(self.attribution)

    def snapshot(self) -> Self:
        """A copy that later edits to the caller's lists cannot reach."""
        return msgspec.structs.replace(
            self,
            prompts=tuple(self.prompts),
            tool_results=tuple(self.tool_results),
            rubric=self.rubric if isinstance(self.rubric, str) else tuple(self.rubric),
            attachments=tuple(self.attachments),
            responses=tuple(self.responses),
        )

    @classmethod
    def from_messages(
        cls,
        messages: Iterable[object],
        *,
        session_id: str,
        turn: int | None = None,
        message_id: str | None = None,
        injected: Callable[[Any], bool] | None = None,
        rubric: str | Sequence[str] = (),
        threshold: int | None = None,
        cwd: str | None = None,
        subagent: bool = False,
        interrupted: bool = False,
        attribution: Attribution | None = None,
        responses: Sequence[object] = (),
    ) -> Self:
        """Build a turn from a conversation. Keywords not listed here set the same field.

        Args:
            messages: Chat completions messages, Responses items or Anthropic messages, as dicts
                or as the SDKs' objects. The reply is the closing assistant message, and is empty
                if that one calls a tool.
            turn: By default, the number of turns in the messages. Pass it if you trim them.
            injected: A function that is true of the messages which your program added in the
                user's role. They are left out.

        Raises:
            TypeError: If a message has no role that is known.
        """
        kept = [each for each in messages if not injected(each)] if injected else list(messages)
        prompts = Prompts(kept)
        opening = prompts.opening
        work = Work(kept[opening.index + 1 :])
        return cls(
            session_id=session_id,
            turn=opening.number if turn is None else turn,
            prompts=prompts.texts,
            reply=work.reply,
            message_id=message_id or work.message_id,
            tool_results=work.tool_results,
            rubric=rubric,
            threshold=threshold,
            cwd=cwd,
            subagent=subagent,
            interrupted=interrupted or work.was_stopped,
            challenges=opening.steers,
            attachments=tuple(prompts.attachments),
            attribution=attribution,
            responses=responses,
        )


def _is_list_of(kind: type, items: object) -> bool:
    # An iterator would be used up by this check, and the scorer would see none of it.
    if isinstance(items, str) or not isinstance(items, Collection):
        return False
    return all(map(isinstance, items, repeat(kind)))
