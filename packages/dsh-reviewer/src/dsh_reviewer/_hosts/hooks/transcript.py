"""An agent's transcript: a file of JSON lines that is large, and may still be being written."""

import json
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from dsh_reviewer._turns.feedback import is_feedback
from dsh_reviewer._turns.messages import text_of
from dsh_reviewer._turns.prompts import Prompts
from dsh_reviewer._turns.turn import Turn

from .stop import Stop


class Transcript(ABC):
    """Holds the session's prompts, and the rest of its latest turn alone.

    No agent promises its format, so a row of any other shape is passed over.
    """

    def __init__(self, stop: Stop) -> None:
        self.turn_id: str | None = None
        self.prompts: list[object] = []
        self.work: list[object] = []
        self.responses: dict[object, object] = {}
        """The model's bills since the last steer, by id, since rows repeat them."""
        self.exists = False
        self._stop = stop
        self._position = 0
        self._own_prompts: list[object] = []

    @property
    def is_asked(self) -> bool:
        """Whether a person has spoken in this turn. A timer or a finished job may open one too."""
        return bool(Prompts(self._own_prompts).texts)

    def catch_up(self) -> None:
        """Read the rows that have been added since the last call."""
        if not self._stop.transcript_path:
            return
        if not (path := Path(self._stop.transcript_path).expanduser()).is_file():
            return
        self.exists = True
        with path.open("rb") as file:
            file.seek(self._position)
            for line in file:
                try:
                    # JavaScript cuts texts inside a surrogate pair, which msgspec would refuse.
                    row = json.loads(line.decode("utf-8-sig", "replace"))
                except (ValueError, RecursionError):
                    if not line.endswith(b"\n"):
                        return  # The rest of it is yet to come.
                else:
                    self._read(row)
                self._position += len(line)

    def as_turn(self) -> Turn:
        return Turn.from_messages(
            [*self.prompts, *self.work],
            session_id=self._stop.session_id,
            responses=list(self.responses.values()),
        )

    @abstractmethod
    def _read(self, row: Any) -> None: ...

    def _enter(self, turn_id: str | None) -> None:
        """A row that names another turn opens it, even if no person has spoken."""
        if turn_id is not None and turn_id != self.turn_id:
            self.turn_id, self.work, self.responses = turn_id, [], {}
            self._own_prompts = []

    def _hear(self, content: object, is_typed: bool) -> None:
        """A message in the user's role, which is a prompt, our feedback or the agent's own."""
        message = {"role": "user", "content": content}
        if is_feedback(text_of(message)):
            self.work.append(message)
            self.responses = {}
        elif is_typed:
            self.prompts.append(message)
            self._own_prompts.append(message)
            if self.turn_id is None:
                self.work, self.responses = [], {}


def squeezed(text: str) -> str:
    """Agents join and trim a reply's parts in their own ways, which changes only the spaces."""
    return "".join(text.split())
