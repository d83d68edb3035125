"""Scores an agent's final answer, and steers it back until it is good enough."""

from dsh_support.live import SettingsError

from ._chat_scorer import ChatScorer
from ._feedback import is_feedback
from ._function_scorer import FunctionScorer
from ._history import HistoryEntry, read_history
from ._judge_scorer import DEFAULT_RUBRIC, JudgeScorer
from ._review import Decision, Failure, Outcome, Review, ReviewError, Usage
from ._reviewer import AsyncReviewer, Reviewer
from ._scorer import Completion, Scorer
from ._settings import Overrides, Settings
from ._transcript import ToolResult
from ._turn import Turn
from ._web import create_app

__all__ = [
    "DEFAULT_RUBRIC",
    "AsyncReviewer",
    "ChatScorer",
    "Completion",
    "Decision",
    "Failure",
    "FunctionScorer",
    "HistoryEntry",
    "JudgeScorer",
    "Outcome",
    "Overrides",
    "Review",
    "ReviewError",
    "Reviewer",
    "Scorer",
    "Settings",
    "SettingsError",
    "ToolResult",
    "Turn",
    "Usage",
    "create_app",
    "is_feedback",
    "read_history",
]
