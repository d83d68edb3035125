"""Codex's transcript, whose items are those of OpenAI's Responses."""

from glob import escape
from pathlib import Path
from typing import Any

from dsh_reviewer._turns.messages import as_text, get, text_of

from .stop import Stop
from .transcript import Request, Transcript, prompt_in

# For builds that do not say who wrote a message.
_INJECTED = (
    *("# AGENTS.md instructions", "<user_instructions>", "<environment_context>"),
    *("<hook_prompt", "<turn_aborted>", "<user_shell_command>"),
)


class CodexTranscript(Transcript):
    def __init__(self, stop: Stop) -> None:
        super().__init__(stop)
        self._announced: str | None = None
        """A turn's id comes before its prompt, so it alone does not show the question."""
        self._turn_starts: list[int] = []
        """How many prompts came before each turn of the user's, for a rollback."""
        self._questions: dict[object, str] = {}
        """What the model has asked the user, by the id of the tool call."""
        self._goal: Request | None = None
        self._is_pursuing_goal = False
        self._ancestors: set[str] = set()

    @property
    def is_waiting(self) -> bool:
        """Codex starts one turn after another until the model ends the goal."""
        return self._is_pursuing_goal

    def _read(self, row: Any) -> None:
        match row:
            case {"type": "response_item", "payload": dict(item)}:
                self._read_item(item)
            case {"type": "turn_context", "payload": {"turn_id": str(turn_id)}}:
                self._announced = turn_id
            case {"type": "token_usage_record", "payload": {"usage": dict(usage)} as bill}:
                details = {"cached_tokens": usage.get("cached_input_tokens")}
                usage, responses = usage | {"input_tokens_details": details}, self.request.responses
                responses[len(responses)] = {"model": bill.get("model"), "usage": usage}
            case {"payload": {"type": "task_started", "turn_id": str(turn_id)} as start}:
                self._is_pursuing_goal = False
                if self._goal and get(start.get("turn_attribution"), "turn_trigger") == "goal":
                    self.turn_id = self._announced = turn_id
                    self.request, self._is_pursuing_goal = self._goal, True
            case {"payload": {"type": "thread_rolled_back", "num_turns": int(count)}} if count > 0:
                del self.prompts[min(self._turn_starts[-count:], default=0) :]
                del self._turn_starts[-count:]
            case {"payload": {"history_base": {"thread_id": str(parent)} as base}}:
                self._read_parent(parent, base.get("end_byte_offset"))

    def _read_parent(self, thread_id: str, end: int | None) -> None:
        """A fork's file does not hold its past, but points into the file that it came from."""
        if thread_id in self._ancestors:
            return
        self._ancestors.add(thread_id)
        folder = Path(self._stop.transcript_path or "").expanduser().parent
        name = f"*{escape(thread_id)}.jsonl"
        if sessions := next((each for each in folder.parents if each.name == "sessions"), None):
            paths = [*sessions.rglob(name), *sessions.with_name("archived_sessions").rglob(name)]
        else:
            paths = [*folder.glob(name)]
        if paths:
            self._read_file(paths[0], 0, end)

    def _read_item(self, item: dict[str, Any]) -> None:
        if (role := item.get("role")) == "user":
            self._read_user(item)
        elif role == "assistant" or (role is None and item.get("type")):
            self._read_work(item)

    def _read_work(self, item: dict[str, Any]) -> None:
        self._enter_turn(self._announced)
        self.request.work.append(item)
        match item:
            case {"type": "function_call", "name": "request_user_input", "call_id": str(call)}:
                self._questions[call] = as_text(item.get("arguments"))
            case {"call_id": str(call), "output": output} if call in self._questions:
                self._add_answers(self._questions[call], as_text(output))
            case {"type": "function_call", "name": "create_goal"}:
                self._goal = self.request
            case {"type": "function_call", "name": "update_goal"}:
                self._is_pursuing_goal = False

    def _read_user(self, message: dict[str, Any]) -> None:
        text = text_of(message).strip()
        about = message.get("internal_chat_message_metadata_passthrough")
        kinds = [str(kind) for kind in get(about, "content_item_kinds") or ()]
        is_typed = any(kind.startswith("user.") for kind in kinds)
        if text.startswith("<skill>"):
            self._extend_prompt(text)
        elif not is_typed and (kinds or text.startswith(_INJECTED)):
            self._note_if_steer(text)
        else:
            self._enter_turn(self._announced)
            if "user.goal" in kinds:  # It is set between turns, and so has no turn's id.
                self.request = self._goal = Request(start=len(self.prompts))
            elif self._announced is None:
                self._open_request()
            self._turn_starts.append(len(self.prompts))
            self._add_prompt(prompt_in(message.get("content")))
