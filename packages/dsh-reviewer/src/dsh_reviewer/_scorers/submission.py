"""What a scorer is shown of a turn: bounded, with a mark wherever something was left out."""

from collections.abc import Sequence
from itertools import filterfalse

import msgspec

from dsh_reviewer._turns.feedback import is_feedback
from dsh_reviewer._turns.turn import Turn
from dsh_reviewer._turns.work import ToolResult
from dsh_support.text import encodable

_TOOL_RESULT_CHARS = 4_000
_TOOL_ARGUMENT_CHARS = 500
_MARK_CHARS = 50
_FENCE_CHARS = 20
"""What each item costs beyond its text, so that a flood of tiny ones is bounded too."""


class Submission(msgspec.Struct, frozen=True):
    prompts: list[str]
    reply: str
    tool_results: list[str]
    rubric: list[str]
    shortened: bool


def criteria(rubric: str | Sequence[str]) -> list[str]:
    """A rubric as a list. In a single text, each line is a criterion."""
    lines = rubric.splitlines() if isinstance(rubric, str) else rubric
    return [encodable(line.strip()) for line in lines if line.strip()]


def submit(turn: Turn, rubric: str | Sequence[str], max_chars: int, tools: bool) -> Submission:
    """Tool results get up to a fifth of the room, and prompts and reply at least half the rest."""
    asked = [*filterfalse(is_feedback, turn.prompts)] or [*turn.prompts]
    done = [_describe(result) for result in turn.tool_results] if tools else []
    tool_results = _newest(
        [cut(text, min(_TOOL_RESULT_CHARS, max_chars // 10)) for text in done],
        max_chars // 5,
        "tool results",
    )
    room = max_chars - _size(tool_results)
    reply = cut(turn.reply, max(room // 2, room - _size(asked)))
    prompts = _first_and_latest(asked, room - len(reply))
    return Submission(
        [encodable(prompt) for prompt in prompts],
        encodable(reply),
        [encodable(result) for result in tool_results],
        criteria(rubric) + criteria(turn.rubric),
        shortened=(prompts, reply, tool_results) != (asked, turn.reply, done),
    )


def _describe(result: ToolResult) -> str:
    call = f"{result.name}({cut(result.arguments, _TOOL_ARGUMENT_CHARS)})"
    return f"{call} {'failed' if result.failed else 'returned'}:\n{result.output}"


def _size(texts: Sequence[str]) -> int:
    return sum(map(len, texts)) + _FENCE_CHARS * len(texts)


def cut(text: str, room: int) -> str:
    """The text, or its start and its end around a mark."""
    if len(text) <= room:
        return text
    half = max((room - _MARK_CHARS) // 2, 1)
    return f"{text[:half]}\n[... {len(text) - 2 * half:,} characters omitted ...]\n{text[-half:]}"


def _newest(texts: list[str], room: int, noun: str) -> list[str]:
    """As many of the last texts as fit, after a mark that counts the others."""
    if _size(texts) <= room:
        return texts
    room -= _MARK_CHARS + _FENCE_CHARS
    start = len(texts)
    while start and (room := room - len(texts[start - 1]) - _FENCE_CHARS) >= 0:
        start -= 1
    return [f"[... {start:,} {noun} omitted ...]", *texts[start:]]


def _first_and_latest(prompts: list[str], room: int) -> list[str]:
    if _size(prompts) <= room:
        return prompts
    if len(prompts) == 1:
        return [cut(prompts[0], room - _FENCE_CHARS)]
    ends = room - _MARK_CHARS - 3 * _FENCE_CHARS
    latest = cut(prompts[-1], max(ends * 2 // 3, ends - len(prompts[0])))
    first = cut(prompts[0], ends - len(latest))
    return [first, *_newest(prompts[1:-1], room - _size([first, latest]), "prompts"), latest]
