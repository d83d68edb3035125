"""A threshold and a rubric for the turns inside one block of code."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from msgspec.structs import replace

from dsh_support.text import encodable

from .turn import Turn

_IN_FORCE: ContextVar[Turn | None] = ContextVar("review_standards", default=None)


@contextmanager
def reviewed_with(
    *, threshold: int | None = None, rubric: str | Sequence[str] = ()
) -> Iterator[None]:
    """Set the threshold and add criteria for the reviews that start inside a `with` block.

    This is how to change them for one run of a framework's agent. It affects only the current
    thread or task, and blocks can be nested.

    Args:
        threshold: The lowest score that passes, in place of the reviewer's.
        rubric: Further criteria, as a list or as a text with one on each line.
    """
    given = Turn(session_id="", turn=0, prompts=(), reply="", threshold=threshold, rubric=rubric)
    token = _IN_FORCE.set(with_standards(given))
    try:
        yield
    finally:
        _IN_FORCE.reset(token)


def with_standards(turn: Turn) -> Turn:
    """The turn with what the enclosing blocks add. Its own threshold wins."""
    if (outer := _IN_FORCE.get()) is None:
        return turn
    rubric = criteria(outer.rubric) + criteria(turn.rubric)
    return replace(turn, threshold=turn.threshold or outer.threshold, rubric=rubric)


def criteria(rubric: str | Sequence[str]) -> list[str]:
    """A rubric as a list. In a single text, each line is a criterion."""
    lines = rubric.splitlines() if isinstance(rubric, str) else rubric
    return [encodable(line.strip()) for line in lines if line.strip()]
