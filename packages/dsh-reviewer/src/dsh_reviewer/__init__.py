"""Scores an agent's final answer, and steers it back until it is good enough."""

from importlib import import_module
from typing import TYPE_CHECKING

from dsh_support.accounts.attribution import attributed
from dsh_support.live import SettingsError
from dsh_support.vendors.prices import LongContextPrice, Price

from ._checks.base import Check, CheckError, CheckSkipped
from ._checks.command import command
from ._reviews.history import HistoryEntry, read_history
from ._reviews.results import CapCause, Decision, Failure, Outcome, Review, ReviewError, Usage
from ._settings.schema import Overrides, Settings
from ._turns.feedback import is_feedback
from ._turns.standards import reviewed_with
from ._turns.turn import Turn
from ._turns.work import ToolResult
from ._web import create_app

if TYPE_CHECKING:
    from ._loop.answer_stream import AnswerStream, AsyncAnswerStream
    from ._loop.backlog import QueueCounts
    from ._loop.reviewer import AsyncReviewer, Reviewer
    from ._scorers.base import Completion, Scorer
    from ._scorers.chat import ChatScorer
    from ._scorers.function import FunctionScorer
    from ._scorers.judge import DEFAULT_RUBRIC, JudgeScorer
else:
    # These need asyncio. The hook starts at every turn, and its outer process uses none of them.
    _ON_FIRST_USE = {
        "._loop.answer_stream": ("AnswerStream", "AsyncAnswerStream"),
        "._loop.backlog": ("QueueCounts",),
        "._loop.reviewer": ("AsyncReviewer", "Reviewer"),
        "._scorers.base": ("Completion", "Scorer"),
        "._scorers.chat": ("ChatScorer",),
        "._scorers.function": ("FunctionScorer",),
        "._scorers.judge": ("DEFAULT_RUBRIC", "JudgeScorer"),
    }

    def __getattr__(name: str) -> object:
        for module, names in _ON_FIRST_USE.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(module, __name__), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "DEFAULT_RUBRIC",
    "AnswerStream",
    "AsyncAnswerStream",
    "AsyncReviewer",
    "CapCause",
    "ChatScorer",
    "Check",
    "CheckError",
    "CheckSkipped",
    "Completion",
    "Decision",
    "Failure",
    "FunctionScorer",
    "HistoryEntry",
    "JudgeScorer",
    "LongContextPrice",
    "Outcome",
    "Overrides",
    "Price",
    "QueueCounts",
    "Review",
    "ReviewError",
    "Reviewer",
    "Scorer",
    "Settings",
    "SettingsError",
    "ToolResult",
    "Turn",
    "Usage",
    "attributed",
    "command",
    "create_app",
    "is_feedback",
    "read_history",
    "reviewed_with",
]
