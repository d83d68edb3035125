"""Retries a reply that opens with a spurious refusal, unseen, and keeps streaming.

The same request is sent again, a few times at most. A provider's safety decision is final.
"""

from dsh_support.accounts.attribution import HEADER as ATTRIBUTION_HEADER
from dsh_support.accounts.attribution import attributed
from dsh_support.live import SettingsError
from dsh_support.vendors.prices import LongContextPrice, Price

from ._accounts.journal import DecisionEntry, Wasted, read_decisions
from ._decision import Decision, Discarded, Outcome, Usage
from ._detector.detector import Detector, Finding, Verdict, classify, looks_like_refusal
from ._detector.grammar import Language, Rule
from ._entry.guard import aguard, guard
from ._entry.transport import ATTEMPTS_HEADER, OUTCOME_HEADER, transport
from ._retry.policy import Options
from ._settings import Mode, Retry, Settings

__all__ = [
    "ATTEMPTS_HEADER",
    "ATTRIBUTION_HEADER",
    "OUTCOME_HEADER",
    "Decision",
    "DecisionEntry",
    "Detector",
    "Discarded",
    "Finding",
    "Language",
    "LongContextPrice",
    "Mode",
    "Options",
    "Outcome",
    "Price",
    "Retry",
    "Rule",
    "Settings",
    "SettingsError",
    "Usage",
    "Verdict",
    "Wasted",
    "aguard",
    "attributed",
    "classify",
    "guard",
    "looks_like_refusal",
    "read_decisions",
    "transport",
]
