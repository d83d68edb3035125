"""What a scorer is shown of a turn: bounded, with a mark wherever something was left out."""

from collections.abc import Sequence

import msgspec

from dsh_reviewer._turns.feedback import is_bare_feedback
from dsh_reviewer._turns.standards import criteria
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


def submit(turn: Turn, rubric: str | Sequence[str], max_chars: int, tools: bool) -> Submission:
    """Tool results get the room that the prompts and the reply leave, and at least a fifth."""
    asked = [prompt for prompt in turn.prompts if not is_bare_feedback(prompt)] or [*turn.prompts]
    results = turn.tool_results if tools else ()
    done = [_describe(result) for result in results]
    tool_room = max(max_chars // 5, max_chars - _size(asked) - len(turn.reply))
    length = max(min(_TOOL_RESULT_CHARS, max_chars // 10), _equal_share(done, tool_room))
    tool_results = _failures_first([cut(text, length) for text in done], results, tool_room)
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


def _equal_share(texts: list[str], room: int) -> int:
    """The greatest length to which the texts can be cut so that all of them fit."""
    room -= _FENCE_CHARS * len(texts)
    for index, length in enumerate(sorted(map(len, texts))):
        if length > (share := room // (len(texts) - index)):
            return share
        room -= length
    return max(map(len, texts), default=0)


def _failures_first(texts: list[str], results: Sequence[ToolResult], room: int) -> list[str]:
    """The tool results that fit, in their order. Failures are chosen first, then the newest.

    The very latest comes before those, since it may show that a failure has been put right.
    """
    if _size(texts) <= room:
        return texts
    room -= _MARK_CHARS + _FENCE_CHARS
    last, kept = len(texts) - 1, []
    for index in sorted(
        range(len(texts)), key=lambda at: (at == last, results[at].failed, at), reverse=True
    ):
        if (size := len(texts[index]) + _FENCE_CHARS) <= room:
            kept.append(index)
            room -= size
    mark = f"[... {len(texts) - len(kept):,} tool results omitted ...]"
    return [mark, *(texts[index] for index in sorted(kept))]


def _newest(texts: list[str], room: int) -> list[str]:
    """As many of the last prompts as fit, after a mark that counts the others."""
    if _size(texts) <= room:
        return texts
    room -= _MARK_CHARS + _FENCE_CHARS
    start = len(texts)
    while start and (room := room - len(texts[start - 1]) - _FENCE_CHARS) >= 0:
        start -= 1
    return [f"[... {start:,} prompts omitted ...]", *texts[start:]]


def _first_and_latest(prompts: list[str], room: int) -> list[str]:
    if _size(prompts) <= room:
        return prompts
    if len(prompts) == 1:
        return [cut(prompts[0], room - _FENCE_CHARS)]
    ends = room - _MARK_CHARS - 3 * _FENCE_CHARS
    latest = cut(prompts[-1], max(ends * 2 // 3, ends - len(prompts[0])))
    first = cut(prompts[0], ends - len(latest))
    return [first, *_newest(prompts[1:-1], room - _size([first, latest])), latest]
