"""Telling the user's prompts from all else that hosts send in the user's role."""

import re
from collections.abc import Sequence

import msgspec

from .feedback import find_feedback
from .messages import block_text, blocks_of, get, is_attachment, role_of, text_of

_ROLES = ("user", "assistant", "tool", "function", "system", "developer")
# Coding agents wrap what they add in these, from a new line. Users write tags of their own too.
_HOST_TAGS = (
    r"system[-_][\w-]+|\w+[-_](?:notification|reminder)s?|(?:\w+[-_]){0,4}hook[-_]?[\w-]*"
    r"|environment_(?:context|details)|local-command-\w+|ide_\w+|teammate-message|turn_aborted"
)
_OPENING_TAG = re.compile(rf"^[ \t]*+<({_HOST_TAGS})(?:\s[^<>]*+)?>", re.MULTILINE)
_CLOSING_TAG = re.compile(r"</([\w-]++)>")
_ENCLOSED = re.compile(r"<([\w-]++)[^<>]*>.*</\1>|\[[^\[\]]*\]", re.DOTALL)
_DIGITS = re.compile(r"\d+")


class Opening(msgspec.Struct, gc=False):
    """Where the latest turn begins."""

    number: int = 0
    index: int = 0
    prompts: int = 0
    """How many prompts there were by then."""


_START = Opening()


class Prompts:
    """The user's prompts in a history, and the turn that they open.

    A prompt is doubtful if it quotes whole feedback, or cuts in while a revision is awaited. One
    such opens a turn, as any prompt does. If the next is doubtful too, that is a host's habit,
    which would renew the cap for ever, so both are then taken as part of the turn before.
    """

    def __init__(self, messages: Sequence[object]) -> None:
        self.texts: list[str] = []
        self.opening = self._settled = self._before_doubt = _START
        self._wrapping: str | None = None
        self._awaits_revision = self._was_steered = self._follows_tool = self._is_doubtful = False
        for index, message in enumerate(messages):
            role = message.get("role") if type(message) is dict else get(message, "role")
            if role == "assistant":
                self._settle()
                self._awaits_revision = self._was_steered and _calls_tools(message)
            elif role == "user":
                self._read_user(index, message)
            elif role not in _ROLES:
                _check_is_item(index, message)
                self._follows_tool |= role_of(message).endswith("_output")
                # In Responses, words that announce a call are a message apart from it.
                self._awaits_revision |= self._was_steered and role_of(message).endswith("_call")
            elif role in ("tool", "function"):
                if type(output := get(message, "content")) is str and find_feedback(output):
                    self._note_steer()
                self._follows_tool = True
            elif find_feedback(text_of(message)):
                self._note_steer()
        self._settle()

    def _read_user(self, index: int, message: object) -> None:
        # DeepSeek Harness names each message's producer, and only `user` is a person.
        if (source := get(message, "source")) and get(source, "kind") not in (None, "user"):
            return
        # Nearly every message of a long history is a plain text.
        if (
            type(text := get(message, "content")) is str
            and "</" not in text
            and not find_feedback(text)
        ):
            if text := text.strip():
                self._add(index, text, None)
            return
        typed, wrapping, attachments = [], None, 0
        for block in blocks_of(message):
            if not isinstance(block, str):
                self._follows_tool |= get(block, "type") == "tool_result"
                attachments += is_attachment(block)
            text = block_text(block)
            if found := find_feedback(text):
                if not found.is_quoted and (self.texts or not found.wrapping):
                    self._note_steer()
                    continue
                wrapping = _DIGITS.sub("", found.wrapping)
            if text := (_without_injected(text) if "</" in text else text).strip():
                typed.append(text)
        # A tool's result can hold no picture in most APIs, so hosts send it in a message after.
        is_captioned = len(typed) > attachments
        if attachments and self._follows_tool and (self._awaits_revision or not is_captioned):
            return
        if prompt := "\n".join(typed):
            self._add(index, prompt, wrapping)

    def _add(self, index: int, prompt: str, wrapping: str | None) -> None:
        """`wrapping` is the rest of a prompt that quotes feedback."""
        if wrapping and wrapping == self._wrapping and self._before_doubt.number:
            self.opening = self._before_doubt
            del self.texts[self.opening.prompts :]
        elif self._awaits_revision and wrapping is None and self._is_a_label(prompt):
            return
        else:
            self.texts.append(prompt)
            if not (self._awaits_revision and self._follows_tool):  # Tools add messages too.
                self.opening = Opening(self.opening.number + 1, index, len(self.texts))
        if wrapping is not None:
            self._wrapping = wrapping
            self._note_steer()
        self._was_steered = self._awaits_revision
        self._is_doubtful |= self._awaits_revision

    def _is_a_label(self, prompt: str) -> bool:
        """All in a tag or brackets, which the user's last prompt was not."""
        return bool(self.texts and _ENCLOSED.fullmatch(prompt) and prompt[0] != self.texts[-1][0])

    def _note_steer(self) -> None:
        self._awaits_revision = self._was_steered = True
        self._follows_tool = False

    def _settle(self) -> None:
        """Judge together all that came between two messages of the agent's."""
        if self.opening is not self._settled:
            if self._is_doubtful and self._before_doubt.number:
                self.opening = self._before_doubt
            elif self._is_doubtful:
                self._before_doubt = self._settled
            elif not self._awaits_revision:
                self._before_doubt, self._wrapping = _START, None
            self._settled = self.opening
        self._is_doubtful = self._follows_tool = False


def _without_injected(text: str) -> str:
    last_closed = {tag[1]: tag.start() for tag in _CLOSING_TAG.finditer(text)}
    kept, position = [], 0
    for tag in _OPENING_TAG.finditer(text):
        if position <= tag.start() < last_closed.get(tag[1], 0):
            kept.append(text[position : tag.start()])
            position = text.find(closing := f"</{tag[1]}>", tag.start()) + len(closing)
    return "".join([*kept, text[position:]])


def _calls_tools(message: object) -> bool:
    kinds = (str(get(block, "type")) for block in blocks_of(message))
    return bool(get(message, "tool_calls") or get(message, "function_call")) or "tool_use" in kinds


def _check_is_item(index: int, message: object) -> None:
    """Responses has items, such as tool calls, with a type in place of a role."""
    role, kind = get(message, "role"), get(message, "type")
    if kind in ("human", "ai"):
        raise TypeError("convert LangChain messages with convert_to_openai_messages")
    if role is not None or not kind:
        raise TypeError(
            f"message {index} has the role {role!r}; each must be a message such as "
            "{'role': 'user', 'content': '...'}, from user, assistant, tool or system"
        )
