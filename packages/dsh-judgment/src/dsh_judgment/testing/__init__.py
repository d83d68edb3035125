"""Test code that asks a judge, or a judge of your own, without paying for a call."""

from ._fake import AsyncFakeJudge, FakeJudge
from ._script import Abstains, Ask, Breaks, Fails, RawReply, ScriptError, Slow, Step, even_odds
from ._server import FakeServer

__all__ = [
    "Abstains",
    "Ask",
    "AsyncFakeJudge",
    "Breaks",
    "Fails",
    "FakeJudge",
    "FakeServer",
    "RawReply",
    "ScriptError",
    "Slow",
    "Step",
    "even_odds",
]
