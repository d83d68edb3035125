"""Scores an agent's final answer, and steers it back until it is good enough."""

from dsh_support.accounts.attribution import attributed
from dsh_support.live import SettingsError
from dsh_support.vendors.prices import LongContextPrice, Price

from ._checks.base import Check, CheckError, CheckSkipped
from ._checks.command import command
from ._loop.answer_stream import AnswerStream, AsyncAnswerStream
from ._loop.backlog import QueueCounts
from ._loop.reviewer import AsyncReviewer, Reviewer
from ._reviews.history import HistoryEntry, read_history
from ._reviews.results import CapCause, Decision, Failure, Outcome, Review, ReviewError, Usage
from ._scorers.base import Completion, Scorer
from ._scorers.chat import ChatScorer
from ._scorers.function import FunctionScorer
from ._scorers.judge import DEFAULT_RUBRIC, JudgeScorer
from ._settings.schema import Overrides, Settings
from ._turns.feedback import is_feedback
from ._turns.standards import reviewed_with
from ._turns.turn import Turn
from ._turns.work import ToolResult
from ._web import create_app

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
