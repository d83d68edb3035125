"""Codex's transcript, whose items are those of OpenAI's Responses."""

from typing import Any

from dsh_reviewer._turns.messages import get, text_of

from .stop import Stop
from .transcript import Transcript

# For builds that do not say who wrote a message.
_INJECTED = (
    *("# AGENTS.md instructions", "<user_instructions>", "<environment_context>"),
    *("<skill>", "<hook_prompt", "<turn_aborted>", "<user_shell_command>"),
)


class CodexTranscript(Transcript):
    def __init__(self, stop: Stop) -> None:
        super().__init__(stop)
        self._announced: str | None = None
        """A turn's id comes before its prompt, so it alone does not show the question."""

    def _read(self, row: Any) -> None:
        match row:
            case {"type": "response_item", "payload": dict(item)}:
                self._read_item(item)
            case {"type": "turn_context", "payload": {"turn_id": str(turn_id)}}:
                self._announced = turn_id
            case {"type": "token_usage_record", "payload": {"usage": dict(usage)} as bill}:
                details = {"cached_tokens": usage.get("cached_input_tokens")}
                usage = usage | {"input_tokens_details": details}
                self.responses[len(self.responses)] = {"model": bill.get("model"), "usage": usage}
            case {"payload": {"type": "thread_rolled_back", "num_turns": int(count)}} if count > 0:
                del self.prompts[-count:]

    def _read_item(self, item: dict[str, Any]) -> None:
        if (role := item.get("role")) == "user":
            if is_typed := _is_typed(item):
                self._enter(self._announced)
            self._hear(item.get("content"), is_typed)
        elif role == "assistant" or (role is None and item.get("type")):
            self._enter(self._announced)
            self.work.append(item)


def _is_typed(message: dict[str, Any]) -> bool:
    about = message.get("internal_chat_message_metadata_passthrough")
    if kinds := get(about, "content_item_kinds"):
        return any(str(kind).startswith("user.") for kind in kinds)
    return not text_of(message).lstrip().startswith(_INJECTED)
