"""Test code that asks a judge, or a judge of your own, without paying for a call."""

from ._conformance import ConformanceError, acheck_judge, check_judge
from ._fake import AsyncFakeJudge, FakeJudge
from ._replay import AsyncRecorder, AsyncReplayer, Recorder, Replayer
from ._script import Abstains, Ask, Breaks, Fails, RawReply, ScriptError, Slow, Step, even_odds
from ._server import FakeServer

__all__ = [
    "Abstains",
    "Ask",
    "AsyncFakeJudge",
    "AsyncRecorder",
    "AsyncReplayer",
    "Breaks",
    "ConformanceError",
    "Fails",
    "FakeJudge",
    "FakeServer",
    "RawReply",
    "Recorder",
    "Replayer",
    "ScriptError",
    "Slow",
    "Step",
    "acheck_judge",
    "check_judge",
    "even_odds",
]
