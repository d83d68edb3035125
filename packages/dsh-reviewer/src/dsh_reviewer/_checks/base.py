"""What a check is, and how it says that it has no verdict."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from dsh_reviewer._turns.turn import Turn

Check: TypeAlias = Callable[[Turn], str | Awaitable[str | None] | None]
"""A function, sync or async, that returns None if a turn passes, and otherwise what is wrong."""

MAX_FINDING_CHARS = 4_000


class CheckSkipped(Exception):
    """Raise this in a check that does not apply to the turn. It neither passes nor fails."""


class CheckError(Exception):
    """Raise this in a check that could not reach a verdict. The answer then stands.

    Args:
        message: The cause. Unlike any other exception's message, it is logged and stored in the
            history, so keep secrets and the turn's text out of it.
        timed_out: Whether to record the error as `timeout`, and not as `check-error`.
    """

    def __init__(self, message: str, *, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out
