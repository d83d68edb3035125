"""The entry that each agent's settings need to run the hook."""

import shlex
from collections.abc import Sequence
from typing import assert_never

from .flow import TIMEOUT_S
from .stop import Agent

FILES: dict[Agent, str] = {
    "claude": "~/.claude/settings.json, or a project's .claude/settings.json",
    "codex": "~/.codex/hooks.json, then trust it with /hooks; Codex skips it until you do",
    "gemini": "~/.gemini/settings.json, or a project's .gemini/settings.json",
}

# AfterModel is called for every chunk, so Python starts only for one that ends a reply badly.
_ONLY_IF_CUT = (
    """if chunk=$(grep '"finishReason":"' | grep -v '"finishReason":"STOP"'); """
    """then printf %s "$chunk" | {}; else echo '{{}}'; fi"""
)


def configuration(agent: Agent, arguments: Sequence[str]) -> dict[str, object]:
    # Agents expand $NAME in their settings, even inside the shell's quotes.
    command = shlex.join(arguments).replace("$", "$''")
    match agent:
        case "claude" | "codex":
            return {"hooks": {"Stop": _entry(command, TIMEOUT_S)}}
        case "gemini":
            events = {"AfterAgent": command, "AfterModel": _ONLY_IF_CUT.format(command)}
            return {"hooks": {name: _entry(run, TIMEOUT_S * 1000) for name, run in events.items()}}
        case unknown:
            assert_never(unknown)


def _entry(command: str, timeout: int) -> list[object]:
    return [{"hooks": [{"type": "command", "command": command, "timeout": timeout}]}]
