"""Whether the OpenAI Agents runner will call the model again before `max_turns` ends the run.

The SDK tells a model neither its limit nor its count, which are local variables of the runner's
loop, and only the runner's caller can give it a handler for `max_turns`. The adapter supports only
the SDK releases in which the tests find the variables there.
"""

import asyncio
import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any

from agents import MaxTurnsExceeded
from agents.models._run_context import get_model_run_owner

_RUNNERS = ("agents.run", "agents.run_internal.run_loop")


def check_turn_limit() -> None:
    """Raise `MaxTurnsExceeded` if the model call that is under way is the run's last."""
    run = get_model_run_owner()
    for frame in _frames():
        variables = frame.f_locals if frame.f_globals.get("__name__") in _RUNNERS else {}
        if "current_turn" in variables and variables.get("tool_use_tracker") is run:
            limit = variables.get("max_turns")
            if limit is not None and variables["current_turn"] >= limit:
                raise MaxTurnsExceeded(f"Max turns ({limit}) exceeded")
            return


def _frames() -> Iterator[FrameType]:
    """This task's, then those of the others, since a model call may have a task of its own."""
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back
    for task in asyncio.all_tasks():
        awaited: Any = task.get_coro()
        while getattr(awaited, "cr_frame", None) is not None:
            yield awaited.cr_frame
            awaited = awaited.cr_await
