"""Gemini CLI's transcript, in which a later row replaces an earlier one with the same id."""

from typing import Any

from dsh_reviewer._turns.feedback import is_bare_feedback
from dsh_reviewer._turns.messages import as_text, blocks_of, get, text_of
from dsh_reviewer._turns.turn import Turn

from .stop import Stop
from .transcript import Request, Transcript, prompt_in, without_spaces

_INJECTED = (
    *("<session_context>", "<state_snapshot>", "Please continue.", "System: Please continue."),
    "I ran the following shell command:\n```sh\n",
)
_HINT = "User steering update:"
_COUNTS = {
    "input": "promptTokenCount",
    "output": "candidatesTokenCount",
    "cached": "cachedContentTokenCount",
    "thoughts": "thoughtsTokenCount",
    "tool": "toolUsePromptTokenCount",
}


class GeminiTranscript(Transcript):
    def __init__(self, stop: Stop) -> None:
        super().__init__(stop)
        self._rows: dict[str, dict[str, Any]] = {}

    @property
    def last_input_id(self) -> str:
        """The id of the prompt, feedback or tool result that the model has last replied to."""
        return next((key for key, row in reversed(self._rows.items()) if row["type"] == "user"), "")

    def _read(self, row: Any) -> None:
        match row:
            case {"id": str(key), "type": "user" | "gemini"}:
                self._rows[key] = row
            case {"$rewindTo": str(key)}:
                while self._rows and self._rows.popitem()[0] != key:
                    pass
            case {"$set": {"messages": list(rows)}}:
                self._rows.clear()
                for each in rows:
                    self._read(each)

    def as_turn(self) -> Turn:
        """The hook's input has the prompt, so a transcript without it adds only earlier ones."""
        self.prompts, self.request = [], Request()
        rows, asked = list(self._rows.values()), _prompt_in(self._stop.prompt)
        texts = {at: _prompt_in(text_of(row)) for at, row in enumerate(rows) if _is_prompt(row)}
        # Gemini CLI passes feedback on as it is, so any other words around it are the user's.
        typed = {at: text for at, text in texts.items() if not is_bare_feedback(text)}
        if is_bare_feedback(asked):  # After some blocks, the input's prompt is the feedback.
            asked = next(reversed(typed.values()), "")
        wanted = without_spaces(asked)
        matches = (at for at in reversed(typed) if without_spaces(typed[at]) == wanted)
        opening = next(matches, len(rows))
        for at, row in enumerate(rows[:opening]):
            if at in typed:
                self._add_prompt(typed[at])
            else:
                self._read_other_prompts(row)
        self._open_request()
        self._add_prompt(asked)
        self.turn_id = rows[opening]["id"] if opening < len(rows) else None
        for row in rows[opening + 1 :]:
            self._read_other_prompts(row)
            if row["type"] == "gemini":
                self._read_model(row)
            else:
                self._note_if_steer(text_of(row))
        return super().as_turn()

    def _read_other_prompts(self, row: dict[str, Any]) -> None:
        """What reaches the model during a turn: hints, answers, comments on a plan, and skills."""
        if row["type"] == "user" and (text := text_of(row)).startswith(_HINT):
            self._add_prompt(text.partition("<user_input>")[2].rpartition("</user_input>")[0])
        for call in row.get("toolCalls") or ():
            if (name := call.get("name")) not in ("ask_user", "exit_plan_mode", "activate_skill"):
                continue
            output = as_text(get(_response(call), "output"))
            if name == "ask_user":
                self._add_answers(as_text(call.get("args")), output)
            elif name == "activate_skill":
                self._extend_prompt(output.partition("<available_resources>")[0])
            elif output.startswith("Plan rejected. User feedback:"):
                self._add_prompt(output)

    def _read_model(self, row: dict[str, Any]) -> None:
        work = self.request.work
        work.append({"role": "assistant", "id": row["id"], "content": text_of(row)})
        for call in row.get("toolCalls") or ():
            result = {"output": _response(call), "is_error": call.get("status") == "error"}
            work.append(call | {"type": "function_call"})
            work.append(result | {"type": "function_call_output", "call_id": call.get("id")})
        usage = {name: get(row.get("tokens"), key) for key, name in _COUNTS.items()}
        self.request.responses[row["id"]] = {"model": row.get("model"), "usageMetadata": usage}


def _response(call: dict[str, Any]) -> object:
    first, *_ = blocks_of({"content": call.get("result")})
    return get(get(first, "functionResponse"), "response")


def _is_prompt(row: dict[str, Any]) -> bool:
    if row["type"] != "user" or any(get(part, "functionResponse") for part in blocks_of(row)):
        return False
    return not text_of(row).lstrip().startswith((*_INJECTED, _HINT))


def _prompt_in(text: str) -> str:
    """Gemini CLI appends the files that are named with `@`, and other hooks' context."""
    for addition in ("--- Content from referenced files ---", "<hook_context>"):
        text = text.partition(addition)[0]
    return prompt_in(text)
