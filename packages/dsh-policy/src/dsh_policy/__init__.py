"""Retries a reply that opens with a spurious refusal, unseen, and keeps streaming.

The same request is sent again, a few times at most. A provider's safety decision is final.
"""

from dsh_support.live import SettingsError

from ._decision import Decision, Discarded, Outcome, Usage
from ._detector.detector import Detector, Finding, Verdict, classify, looks_like_refusal
from ._detector.grammar import Language, Rule
from ._entry.guard import aguard, guard
from ._entry.transport import ATTEMPTS_HEADER, OUTCOME_HEADER, transport
from ._retry.policy import Options
from ._settings import Mode, Retry, Settings

__all__ = [
    "ATTEMPTS_HEADER",
    "OUTCOME_HEADER",
    "Decision",
    "Detector",
    "Discarded",
    "Finding",
    "Language",
    "Mode",
    "Options",
    "Outcome",
    "Retry",
    "Rule",
    "Settings",
    "SettingsError",
    "Usage",
    "Verdict",
    "aguard",
    "classify",
    "guard",
    "looks_like_refusal",
    "transport",
]
