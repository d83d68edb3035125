"""What one run of the hook leaves for the next: counts and digests, and never a text."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec
from filelock import lock_descriptor, unlock_descriptor

from dsh_support.drivers import Flow, Pause
from dsh_support.files import make_private_folder, open_private

from .stop import HookError

_LIFETIME_S = 7 * 86_400
_POLL_S = 0.02


class Memo(msgspec.Struct, kw_only=True, rename="camel"):
    """A session's latest turn."""

    turn_id: str | None = None
    """The agent's, or else one of ours."""
    turn: int = 0
    sample_draw: float = msgspec.field(default=0.0, name="lot")
    stops: int = 0
    """How often the turn has stopped since the agent last began to count blocks."""
    challenges: int = 0
    rejected: tuple[int, ...] = ()
    first_score: int | None = None
    awaits_revision: bool = False
    reply_id: int | None = None
    """Of the reply that was last reviewed, which the session's other hooks are given too."""
    prompt_digest: int = 0
    reviewed_chars: int = msgspec.field(default=0, name="heard")
    """How much of Gemini CLI's `prompt_response` has been reviewed."""
    reviewed_digest: int = msgspec.field(default=0, name="heardDigest")
    stopped_input_id: str | None = msgspec.field(default=None, name="cutCue")
    """Gemini CLI's provider has stopped the reply to the message with this id."""

    def has_seen(self, reply_id: int | None) -> bool:
        return reply_id is not None and reply_id == self.reply_id


class MemoFile:
    """One session's memo. Hooks of the same session take turns, and others never wait."""

    def __init__(self, home: Path, session_id: str) -> None:
        self._folder = home / "answer-reviewer-hooks"
        name = hashlib.blake2b(session_id.encode(errors="replace"), digest_size=16).hexdigest()
        self._path = self._folder / f"{name}.json"

    def __enter__(self) -> Self:
        make_private_folder(self._folder)
        if not self._path.exists():
            self._remove_stale()
        self._file = open_private(self._path, "r+")
        self._is_locked = False
        return self

    def __exit__(self, *_: object) -> None:
        with self._file:
            if self._is_locked:  # Closing alone keeps the lock if a fork has the descriptor.
                unlock_descriptor(self._file.fileno())

    def lock(self, patience_s: float) -> Flow[bool]:
        """Says whether another hook had it first. Raises `HookError`."""
        deadline, has_waited = time.monotonic() + patience_s, False
        while not lock_descriptor(self._file.fileno(), blocking=False):
            if time.monotonic() > deadline:
                raise HookError(f"another run of the hook holds the lock on {self._path}")
            has_waited = True
            yield from Pause(_POLL_S)
        self._is_locked = True
        return has_waited

    def load(self) -> Memo:
        try:
            return msgspec.json.decode(self._file.read(), type=Memo)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return Memo()  # It is new, or damaged. The transcript's feedback is counted too.

    def save(self, memo: Memo) -> None:
        """In place, since the lock belongs to this file."""
        data = msgspec.json.encode(memo)
        self._file.seek(0)
        if self._file.write(data) != len(data):
            raise OSError(f"{self._path} cannot be written whole; is the disk full?")
        self._file.truncate()

    def _remove_stale(self) -> None:
        oldest = time.time() - _LIFETIME_S
        with os.scandir(self._folder) as entries:
            for entry in entries:
                with suppress(OSError):  # Another session may be doing the same.
                    if entry.stat().st_mtime < oldest:
                        Path(entry).unlink()
