"""A check that runs a shell command, such as a test suite."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

from dsh_reviewer._turns.turn import Turn
from dsh_support.drivers import Flow, run
from dsh_support.files import StrPath

from .base import MAX_FINDING_CHARS, Check, CheckError, CheckSkipped
from .processes import run_process

DEFAULT_TIMEOUT_S = 300.0

# How a POSIX shell and cmd.exe report a program that is missing or cannot be executed.
_CANNOT_START = (126, 127, 9009)
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# What comes before a value that may be a key: an equals sign, a telling word, or a URL's user.
_BEFORE_SECRET = r"\w=|(?:token|key|secret|password|auth|bearer|basic):?\s+|://[^\s/:@]*:(?=\S*@)"
_SECRETS = re.compile(rf"""({_BEFORE_SECRET})(?:'[^']*'|"[^"]*"|[^\s;&|])+""", re.IGNORECASE)


class Command:
    """It keeps its own time limit, so the engine runs its steps with no thread."""

    def __init__(self, line: str, cwd: StrPath | None, timeout_s: float) -> None:
        self.name = _SECRETS.sub(r"\1...", line)  # The name is stored in the history.
        self.timeout_s = timeout_s
        self._line = line
        self._cwd = Path(cwd or "").expanduser()

    def __call__(self, turn: Turn) -> str | None:
        return run(self.steps(turn))

    def steps(self, turn: Turn) -> Flow[str | None]:
        if all(result.read_only for result in turn.tool_results):
            raise CheckSkipped
        folder = str(Path(turn.cwd or "", self._cwd))
        try:
            ended = yield from run_process(self._line, self.timeout_s, folder)
        except OSError as error:
            raise CheckError(f"it cannot start in {folder}: {error.strerror}") from error
        if ended.status is None:
            raise CheckError(f"it was killed after {self.timeout_s:g} seconds", timed_out=True)
        if ended.status in _CANNOT_START:
            raise CheckError(
                f"the shell cannot find or execute a program (exit status {ended.status}); "
                "give the program's whole path"
            )
        return self._finding(ended.status, ended.output) if ended.status else None

    def _finding(self, status: int, output: str) -> str:
        heading = f"`{self.name:.200}` failed with exit status {status}."
        if not (output := _COLOURS.sub("", output).replace("\r\n", "\n").strip()):
            return heading
        heading += " Its output ends:\n"
        return heading + output[len(heading) - MAX_FINDING_CHARS :]


def command(line: str, cwd: StrPath | None = None, timeout_s: float = DEFAULT_TIMEOUT_S) -> Check:
    """Make a check that passes if a shell command exits with status 0.

    Otherwise its finding is the end of the command's output, at most 4,000 characters. The check
    is skipped in a turn that called no tool, or only tools that read. If the command cannot start
    or times out, the answer stands and the cause is reported.

    Args:
        line: The command, for `/bin/sh` or, on Windows, `cmd.exe`. It runs with this process's
            environment and rights, and with no input. No text from the agent is added to it.
        cwd: The folder to run in. The default is the agent's working folder, `Turn.cwd`, or else
            this process's. A relative path starts from there.
        timeout_s: When to kill the command and the processes that it has started. This time does
            not count towards `timeout_ms`.

    Raises:
        ValueError: If `line` is not a text with a command, or `timeout_s` is not positive.
    """
    if not isinstance(line, str) or not line.strip():
        raise ValueError('a command must be one line of text, such as "pytest -q"')
    if not 0 < timeout_s < math.inf:
        raise ValueError(f"a command's timeout must be a positive number, not {timeout_s}")
    return Command(line, cwd, timeout_s)


def time_for_commands(checks: Iterable[Check]) -> float:
    """The most seconds that the commands among these checks can take."""
    return sum(check.timeout_s for check in checks if isinstance(check, Command))
