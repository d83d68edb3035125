"""An agent's transcript: a file of JSON lines that is large, and may still be being written."""

import json
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import msgspec

from dsh_reviewer._turns.feedback import is_feedback
from dsh_reviewer._turns.messages import block_text, blocks_of
from dsh_reviewer._turns.prompts import typed_in
from dsh_reviewer._turns.turn import Turn
from dsh_reviewer._turns.work import Work, has_failed

from .stop import Stop
from .tools import only_reads


class Request(msgspec.Struct):
    """One request and the agent's work on it, which may go on over several of the agent's turns."""

    turn_id: str | None = None
    """The agent's id for the first of those turns."""
    start: int = 0
    """How many of the session's prompts came before it."""
    end: int = 0
    """How many it answers. 0 if no person made it, as when a timer starts the agent."""
    work: list[object] = []
    steers: int = 0
    responses: dict[object, object] = {}
    """The model's responses since the last steer. They are kept by id, since rows repeat them."""


class Transcript(ABC):
    """Reads the session's prompts, and the work on its latest request.

    No agent promises its format, so a row of an unknown shape is ignored.
    """

    def __init__(self, stop: Stop) -> None:
        self.turn_id: str | None = None
        self.prompts: list[str] = []
        self.request = Request()
        self.exists = False
        self._stop = stop
        self._position = 0

    @property
    def is_waiting(self) -> bool:
        """Whether the agent will come back to the request, so its reply is not yet the answer."""
        return False

    def catch_up(self) -> None:
        """Read the rows that have been added since the last call."""
        if (path := self._find()) is not None:
            self.exists = True
            self._position = self._read_file(path, self._position)

    def as_turn(self) -> Turn:
        request, work = self.request, Work(self.request.work)
        return Turn(
            session_id=self._stop.session_id,
            turn=request.start + 1,
            prompts=self.prompts[: request.end],
            reply=work.reply,
            message_id=work.message_id,
            tool_results=[
                msgspec.structs.replace(
                    result, read_only=only_reads(result), failed=has_failed(result)
                )
                for result in work.tool_results
            ],
            interrupted=work.was_stopped,
            challenges=request.steers,
            responses=list(request.responses.values()),
            cwd=self._working_folder(),
        )

    @abstractmethod
    def _read(self, row: Any) -> None: ...

    def _working_folder(self) -> str | None:
        return self._stop.cwd

    def _find(self) -> Path | None:
        path = Path(self._stop.transcript_path or "").expanduser()
        return path if path.is_file() else None

    def _read_file(self, path: Path, position: int, end: int | None = None) -> int:
        """Read the rows from one byte position to another, and return the position reached."""
        with path.open("rb") as file:
            file.seek(position)
            for line in file:
                if end is not None and position >= end:
                    break
                try:
                    # JavaScript cuts texts inside a surrogate pair, which msgspec would refuse.
                    row = json.loads(line.decode("utf-8-sig", "replace"))
                except (ValueError, RecursionError):
                    if not line.endswith(b"\n"):
                        break  # The rest of it is yet to come.
                else:
                    self._read(row)
                position += len(line)
        return position

    def _open_request(self) -> None:
        self.request = Request(self.turn_id, len(self.prompts))

    def _enter_turn(self, turn_id: str | None) -> None:
        if turn_id is not None and turn_id != self.turn_id:
            self.turn_id = turn_id
            self._open_request()

    def _add_prompt(self, prompt: str) -> None:
        if prompt:
            self.prompts.append(prompt)
            self.request.end = len(self.prompts)

    def _extend_prompt(self, instructions: str) -> None:
        """Add the text of a command or a skill to the prompt that it serves."""
        if instructions and 0 < self.request.end <= len(self.prompts):
            self.prompts[self.request.end - 1] += f"\n\n{instructions}"

    def _add_answers(self, questions: str, output: str) -> None:
        """Codex and Gemini CLI return the user's answers as a tool's result, in the same form."""
        if output.startswith('{"answers"'):
            self._add_prompt(f"The assistant asked: {questions}\nThe user replied: {output}")

    def _note_if_steer(self, text: str) -> None:
        """For a message that the agent itself has marked as not written by the user."""
        if is_feedback(text):
            self.request.work.append({"role": "system", "content": text})
            self.request.steers += 1
            self.request.responses = {}


def prompt_in(content: object) -> str:
    """The text of a message, without the context that the agent has added to it."""
    texts = (typed_in(block_text(block)) for block in blocks_of({"content": content}))
    return "\n".join(filter(None, texts))


def without_spaces(text: str) -> str:
    """Agents join and trim a reply's parts in their own ways, which changes only the spaces."""
    return "".join(text.split())
