"""Claude Code's transcript, and its limit on blocks."""

import os
from typing import Any

from dsh_reviewer._turns.messages import blocks_of, get, text_of

from .stop import Stop
from .transcript import Transcript

_BLOCK_CAP = 8
_NOT_TYPED = ("isMeta", "isCompactSummary")
# A command that the user ran with `!` asks nothing, and its output may be private.
_NOT_ASKED = ("[Request interrupted by user", "<bash-input", "<bash-stdout", "<bash-stderr")


def block_cap() -> int:
    """How many blocks in a row it honours. One more ends the turn with no answer at all."""
    chosen = os.environ.get("CLAUDE_CODE_STOP_HOOK_BLOCK_CAP", "").strip()
    return (int(chosen) if chosen.isdecimal() else 0) or _BLOCK_CAP


class ClaudeTranscript(Transcript):
    def __init__(self, stop: Stop) -> None:
        super().__init__(stop)
        self._prompts_at: dict[str | None, int] = {None: 0}
        """How many prompts lead to each row. A prompt after a rewind follows an earlier row."""

    def _read(self, row: Any) -> None:
        match row:
            case {"isSidechain": True}:
                return
            case {"type": "assistant", "message": dict(message)}:
                self._read_assistant(message, bool(row.get("isApiErrorMessage")))
            case {"type": "user", "message": dict(message)}:
                self._read_user(row, message)
            case {"attachment": {"type": "queued_command", "prompt": content} as queued}:
                # What the user typed while the agent was at work.
                self._hear(content, queued.get("commandMode", "prompt") == "prompt")
        if isinstance(row, dict) and isinstance(uuid := row.get("uuid"), str):
            self._prompts_at[uuid] = len(self.prompts)

    def _read_user(self, row: dict[str, Any], message: dict[str, Any]) -> None:
        self._enter(row.get("promptId"))
        if any(get(block, "type") == "tool_result" for block in blocks_of(message)):
            self.work.append(message | {"role": "user"})
            return
        is_marker = text_of(message).startswith(_NOT_ASKED)
        if is_typed := not (is_marker or any(map(row.get, _NOT_TYPED))):
            kept = self._prompts_at.get(row.get("parentUuid", ""), len(self.prompts))
            del self.prompts[kept:]
        self._hear(message.get("content"), is_typed)

    def _read_assistant(self, message: dict[str, Any], is_error: bool) -> None:
        """Each block of a response has a row of its own."""
        blocks, message_id = [*blocks_of(message)], message.get("id")
        if message_id and self.work and get(self.work[-1], "id") == message_id:
            blocks[:0] = blocks_of(self.work.pop())
        ending = {"stop_reason": "error"} if is_error else {}
        self.work.append(message | {"role": "assistant", "content": blocks} | ending)
        self.responses[message_id or len(self.work)] = message
