"""What an agent hands its hook, which also tells the agents apart, and the notices that go back."""

from typing import Any, Literal, TypeAlias

import msgspec

from dsh_reviewer._reviews.results import ReviewError
from dsh_reviewer._settings.schema import log
from dsh_reviewer._turns.work import is_stopped
from dsh_support.live import SettingsError
from dsh_support.text import brief
from dsh_support.vendors.endings import reply_ending

Agent: TypeAlias = Literal["claude", "codex", "gemini"]


class HookError(Exception):
    """The hook cannot review this stop. The message is shown, so it quotes no prompt or reply."""


class BackgroundTask(msgspec.Struct, frozen=True):
    id: str = ""
    type: str = ""


class Stop(msgspec.Struct, frozen=True):
    """The fields that are used, under the agents' own names."""

    hook_event_name: str
    session_id: str
    transcript_path: str | None = None
    cwd: str | None = None
    project_dir: str | None = None
    """From `CLAUDE_PROJECT_DIR`, which Claude Code sets for a command and not for a callback."""
    stop_hook_active: bool = False
    """A hook has blocked in this turn. Gemini CLI forgets that at each tool call."""
    prompt_id: str | None = None
    """Claude Code's id for the turn."""
    background_tasks: list[BackgroundTask] = []
    """What Claude Code has left running."""
    turn_id: str | None = None
    """Codex's id for the turn."""
    last_assistant_message: str | msgspec.UnsetType | None = msgspec.UNSET
    prompt: str = ""
    prompt_response: str = ""
    """All that Gemini CLI has said in the turn, with a space put between its chunks."""
    llm_response: dict[str, Any] = {}
    """The chunk for which Gemini CLI calls `AfterModel`."""

    @property
    def agent(self) -> Agent:
        if self.hook_event_name in ("AfterAgent", "AfterModel"):
            return "gemini"
        return "claude" if self.turn_id is None else "codex"

    @property
    def cuts_reply(self) -> bool:
        """Whether this chunk says that the provider has stopped the reply."""
        return is_stopped(reply_ending(self.llm_response))


def read_stop(event: object) -> Stop:
    """Raises `HookError`."""
    try:
        stop = msgspec.convert(event, Stop)
    except msgspec.ValidationError as error:
        raise HookError(f"the input is not that of a Stop or AfterAgent hook ({error})") from None
    if stop.hook_event_name not in ("Stop", "SubagentStop", "AfterAgent", "AfterModel"):
        raise HookError(
            f"it was called for {stop.hook_event_name!r:.40}; list it under Stop, or under "
            "AfterAgent in Gemini CLI"
        )
    return stop


def unreviewed(error: BaseException) -> dict[str, str]:
    is_safe = isinstance(error, HookError | SettingsError | ReviewError | OSError)
    # Another library's message may hold a key or the turn.
    cause = brief(str(error)) if is_safe else f"the hook raised {type(error).__name__}"
    log.warning("The answer stands unreviewed: %s", cause)
    return notice(cause)


def notice(cause: str) -> dict[str, str]:
    """Agents show a hook's `systemMessage` to the user, and hide its standard error."""
    return {"systemMessage": f"dsh-reviewer did not review this answer: {cause}"}
