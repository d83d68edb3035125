"""Gemini CLI's transcript, in which a later row replaces an earlier one with the same id."""

from typing import Any

from dsh_reviewer._turns.messages import blocks_of, get, text_of
from dsh_reviewer._turns.turn import Turn

from .stop import Stop
from .transcript import Transcript, squeezed

_INJECTED = (
    *("<session_context>", "<state_snapshot>", "Please continue."),
    "I ran the following shell command:\n```sh\n",
)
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
    def cue(self) -> str:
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
        self.prompts = []
        rows, asked = list(self._rows.values()), squeezed(self._stop.prompt)
        typed = {
            at: text_of(row)
            for at, row in enumerate(rows)
            if row["type"] == "user" and not any(map(_is_result, blocks_of(row)))
        }
        # Other hooks may append their context to it.
        matches = (at for at in reversed(typed) if _is_same(squeezed(typed[at]), asked))
        opening = next(matches, len(rows))
        for at, text in typed.items():
            if at < opening and not text.lstrip().startswith(_INJECTED):
                self._hear(text, is_typed=True)
        self.work, self.responses = [], {}
        self._own_prompts = [{"role": "user", "content": self._stop.prompt}]
        self.prompts += self._own_prompts
        self.turn_id = rows[opening]["id"] if opening < len(rows) else None
        for row in rows[opening + 1 :]:
            if row["type"] == "gemini":
                self._read_model(row)
            else:
                self._hear(text_of(row), is_typed=False)
        return super().as_turn()

    def _read_model(self, row: dict[str, Any]) -> None:
        self.work.append({"role": "assistant", "id": row["id"], "content": text_of(row)})
        for call in row.get("toolCalls") or ():
            results = blocks_of({"content": call.get("result")})
            output = [get(get(part, "functionResponse"), "response") for part in results]
            result = {"output": output[0], "is_error": call.get("status") == "error"}
            self.work.append(call | {"type": "function_call"})
            self.work.append(result | {"type": "function_call_output", "call_id": call.get("id")})
        usage = {name: get(row.get("tokens"), key) for key, name in _COUNTS.items()}
        self.responses[row["id"]] = {"model": row.get("model"), "usageMetadata": usage}


def _is_result(part: object) -> bool:
    return get(part, "functionResponse") is not None


def _is_same(typed: str, asked: str) -> bool:
    return typed.partition("<hook_context>")[0] == asked.partition("<hook_context>")[0]
