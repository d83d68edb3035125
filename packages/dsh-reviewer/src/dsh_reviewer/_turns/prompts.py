"""Telling the user's prompts from all else that hosts send in the user's role."""

import re
from collections.abc import Sequence

import msgspec

from .feedback import Feedback, find_feedback
from .messages import as_text, block_text, blocks_of, fingerprint, get, is_attachment, text_of
from .work import Work

# Coding agents wrap what they add in these, from a new line. Users write tags of their own too.
_HOST_TAGS = (
    r"system[-_][\w-]+|\w+[-_](?:notification|reminder)s?|(?:\w+[-_]){0,4}hook[-_]?[\w-]*"
    r"|environment_(?:context|details)|local-command-\w+|ide_\w+|teammate-message|turn_aborted"
)
_OPENING_TAG = re.compile(rf"\n[ \t]*+<({_HOST_TAGS})(?:\s[^<>]*+)?>")
_CLOSING_TAG = re.compile(r"</([\w-]++)>")
_ENCLOSED = re.compile(r"<([\w-]++)[^<>]*>.*</\1>|\[[^\[\]]*\]", re.DOTALL)


class Opening(msgspec.Struct, gc=False):
    """Where a turn begins, and how often it has been sent back."""

    number: int = 0
    index: int = -1
    steers: int = 0


class Prompts:
    """The user's prompts in a history, and the latest turn that they open.

    A host's plain message looks like a prompt, and must not renew the cap. So nothing opens a turn
    while a revision is awaited, and feedback that carries on a turn's count belongs to that turn.
    """

    def __init__(self, messages: Sequence[object]) -> None:
        self.texts: list[str] = []
        self.attachments: list[int] = []
        self.opening = self._answered = Opening()
        self._messages = messages
        self._awaits_revision = self._follows_tool = False
        for index, message in enumerate(messages):
            role = message.get("role") if type(message) is dict else get(message, "role")
            if role == "assistant" and not (self.opening.steers or self._answered.steers):
                self._answered, self._follows_tool = self.opening, False
            elif role == "assistant":
                self._read_revision(message)
            elif role == "user":
                self._read_user(index, message)
            elif role in ("tool", "function"):
                self._read_result(get(message, "content"))
            elif role not in ("system", "developer"):
                self._read_item(index, message)
            elif found := find_feedback(text_of(message)):
                self._note_steer(found)

    def _read_revision(self, message: object) -> None:
        """A message of the agent's after a steer. One that calls a tool is no answer yet."""
        self._follows_tool, is_working = False, _calls_tools(message)
        self._awaits_revision = is_working and self.opening.steers > 0
        if not (is_working and self._answered.steers):
            self._answered = self.opening

    def _read_item(self, index: int, item: object) -> None:
        """Responses has items, such as tool calls, with a type in place of a role."""
        role, kind = get(item, "role"), get(item, "type")
        if kind in ("human", "ai"):
            raise TypeError("convert LangChain messages with convert_to_openai_messages")
        if role is not None or not kind:
            raise TypeError(
                f"message {index} has the role {role!r}; each must be a message such as "
                "{'role': 'user', 'content': '...'}, from user, assistant, tool or system"
            )
        if str(kind).endswith("_output"):
            self._read_result(get(item, "output"))
        elif str(kind).endswith("_call") and self.opening.steers:
            self._awaits_revision = True  # The message before only announced this call.

    def _read_result(self, output: object) -> None:
        self._follows_tool = True
        found = find_feedback(output if type(output) is str else as_text(output))
        # A tool may read any text, so only the feedback that is due next is believed.
        if found and found.challenge - 1 in (self.opening.steers, self._answered.steers):
            self._note_steer(found)

    def _read_user(self, index: int, message: object) -> None:
        # DeepSeek Harness names each message's producer, and only `user` is a person.
        if (source := get(message, "source")) and get(source, "kind") not in (None, "user"):
            return
        # Nearly every message of a long history is a plain text.
        if type(text := get(message, "content")) is str and not find_feedback(text):
            self._add_prompt(index, typed_in(text))
            return
        typed, attachments = [], []
        for block in blocks_of(message):
            if not isinstance(block, str):
                if is_attachment(block):
                    attachments.append(block)
                elif get(block, "type") == "tool_result":
                    self._read_result(get(block, "content"))
            found = find_feedback(text := block_text(block))
            if found and not self._is_pasted(found, index):
                self._note_steer(found)
                self._follows_tool = False
                continue
            if text := typed_in(text):
                typed.append(text)
        # A tool's result can hold no picture in most APIs, so hosts send it in a message after.
        is_captioned = len(typed) > len(attachments)
        if attachments and self._follows_tool and (self._awaits_revision or not is_captioned):
            return
        self.attachments += map(fingerprint, attachments)
        self._add_prompt(index, "\n".join(typed))

    def _is_pasted(self, found: Feedback, index: int) -> bool:
        """Whether the feedback in this message is part of a prompt, and no steer."""
        if not self.texts:
            return bool(found.wrapping)
        earlier = (self._messages[at] for at in range(index - 1, self._answered.index, -1))
        draft = next((each for each in earlier if _is_answer(each)), None)
        return draft is not None and found.is_quoted_after(Work([draft]).reply)

    def _add_prompt(self, index: int, prompt: str) -> None:
        if prompt and not (self._awaits_revision and self._is_a_label(prompt)):
            self.texts.append(prompt)
            if not self._awaits_revision:
                self.opening = Opening(self.opening.number + 1, index)

    def _is_a_label(self, prompt: str) -> bool:
        """Whether it is all in a tag or brackets, as the user's last prompt was not."""
        return bool(self.texts and _ENCLOSED.fullmatch(prompt) and prompt[0] != self.texts[-1][0])

    def _carries_on(self, feedback: Feedback) -> bool:
        """Whether it is the next steer of the turn in which the agent last replied."""
        return 0 < self._answered.steers == feedback.challenge - 1

    def _note_steer(self, feedback: Feedback) -> None:
        if self._carries_on(feedback):
            self.opening = self._answered
        # Its own number counts too, since a host may keep only the latest.
        self.opening.steers = max(self.opening.steers + 1, feedback.challenge)
        self._awaits_revision = True


def typed_in(text: str) -> str:
    """The text without the blocks that a host has added."""
    if "</" not in text or not _OPENING_TAG.search(text := f"\n{text}"):
        return text.strip()
    last_closed = {tag[1]: tag.start() for tag in _CLOSING_TAG.finditer(text)}
    kept, position = [], 0
    for tag in _OPENING_TAG.finditer(text):
        if position <= tag.start() < last_closed.get(tag[1], 0):
            kept.append(text[position : tag.start() + 1])
            position = text.find(closing := f"</{tag[1]}>", tag.start()) + len(closing)
    return "".join([*kept, text[position:]]).strip()


def _is_answer(message: object) -> bool:
    return get(message, "role") == "assistant" and not _calls_tools(message)


def _calls_tools(message: object) -> bool:
    kinds = (str(get(block, "type")) for block in blocks_of(message))
    return bool(get(message, "tool_calls") or get(message, "function_call")) or "tool_use" in kinds
