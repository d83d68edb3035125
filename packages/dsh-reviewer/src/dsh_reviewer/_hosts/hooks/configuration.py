"""The entry that each agent's settings need to run the hook."""

import json
import math
import re
import shlex
from collections.abc import Sequence
from typing import Literal, TypeAlias

from dsh_reviewer._checks.base import Check
from dsh_reviewer._checks.command import time_for_commands
from dsh_reviewer._settings.schema import RANGES
from dsh_support.live import SettingsError

from .stop import Agent

Shell: TypeAlias = Literal["posix", "powershell"]

FILES: dict[Agent, str] = {
    "claude": "~/.claude/settings.json, or a project's .claude/settings.json",
    "codex": "~/.codex/hooks.json, then trust it with /hooks; Codex skips it until you do",
    "gemini": "~/.gemini/settings.json, or a project's .gemini/settings.json",
}

# An agent may read a failed command as a block and try again without end, so this replaces it.
_FAILURE = json.dumps(
    {"systemMessage": "dsh-reviewer could not run. If it has moved, print its config again."}
)


def hook_timeout_s(checks: Sequence[Check]) -> int:
    """For the agent to allow, so that our own limits end a slow review, whatever `timeoutMs` is."""
    return math.ceil(RANGES["timeoutMs"][1] / 1000 + time_for_commands(checks)) + 60


def configuration(
    agent: Agent, arguments: Sequence[str], timeout_s: int, shell: Shell
) -> dict[str, object]:
    run, run_if_cut = (_for_posix if shell == "posix" else _for_powershell)(arguments)
    commands = {"Stop": run}
    entry: dict[str, object] = {"type": "command", "timeout": timeout_s}
    if agent == "gemini":
        commands, entry["timeout"] = {"AfterAgent": run, "AfterModel": run_if_cut}, timeout_s * 1000
    elif agent == "claude" and shell == "powershell":
        entry["shell"] = shell
    hooks = {event: [{"hooks": [entry | {"command": line}]}] for event, line in commands.items()}
    return {"hooks": hooks}


def _for_posix(arguments: Sequence[str]) -> tuple[str, str]:
    """The command, and one for `AfterModel` that starts Python only if a reply has ended badly."""
    # Agents expand $NAME in their settings, even inside the shell's quotes.
    run = shlex.join(arguments).replace("$", "$''") + f" || echo '{_FAILURE}'"
    return run, (
        """if chunk=$(grep '"finishReason":"' | grep -v '"finishReason":"STOP"'); """
        f"""then printf %s "$chunk" | {run}; else echo '{{}}'; fi"""
    )


def _for_powershell(arguments: Sequence[str]) -> tuple[str, str]:
    """The same two commands. `Legacy` makes version 7 pass arguments as version 5 does."""
    program, *options = arguments
    call = " ".join(["&", *map(_powershell_text, [program, *map(_windows_argument, options)])])
    start = "$PSNativeCommandArgumentPassing = 'Legacy'; try {"
    end = f"if ($LASTEXITCODE) {{ throw }} }} catch {{ '{_FAILURE}' }}; exit 0"
    return f"{start} {call}; {end}", (
        f"{start} $OutputEncoding = [Text.UTF8Encoding]::new(); "
        "$chunk = [IO.StreamReader]::new([Console]::OpenStandardInput()).ReadToEnd(); "
        f"""if ($chunk -match '"finishReason":"(?!STOP")') {{ $chunk | {call} }} """
        f"else {{ '{{}}' }}; {end}"
    )


def _windows_argument(text: str) -> str:
    """PowerShell 5 copies quotes into a command line unescaped, so we escape them beforehand."""
    if '\\"' in text:
        raise SettingsError(f"PowerShell cannot pass on a backslash before a quote; reword {text}")
    if not re.search(r'[\s"]', text):
        return text
    return '"' + re.sub(r"\\+\Z", r"\g<0>\g<0>", text).replace('"', '""') + '"'


def _powershell_text(text: str) -> str:
    """PowerShell takes curly quotes for straight ones. A `$` is kept from the agent, as above."""
    quoted = "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"
    return "(" + quoted.replace("$", "$'+'") + ")" if "$" in text else quoted
