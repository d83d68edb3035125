"""Counting how often each turn has been sent back, in bounded memory."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from dsh_support.forks import reset_after_fork

from ._review import Decision
from ._settings import Settings

MAX_OPEN_TURNS = 10_000
MAX_ENDED_TURNS = 1_000


class Draft(msgspec.Struct, frozen=True):
    text: str
    attempt: int
    score: int | None
    is_whole: bool
    """Neither empty nor interrupted."""


class Progress(msgspec.Struct):
    """One turn so far."""

    challenges: int = 0
    rejected: tuple[int, ...] = ()
    """A hash of each draft that was sent back."""
    fallback: Draft | None = None
    """The rejected draft to deliver if nothing better comes. None once the turn has ended."""

    def advance(
        self, draft: Draft, unscored: Decision, settings: Settings
    ) -> tuple[Decision, Draft]:
        """Decide about a draft, and name the one that the user should get."""
        earlier, self.fallback = self.fallback, None
        if draft.score is None:
            # An unknown score is not a low one, but half a revision is worse than a whole draft.
            return unscored, draft if draft.is_whole else earlier or draft
        if draft.score >= settings.threshold:
            return "pass", draft
        kept = draft
        if settings.keep == "best" and earlier and (earlier.score or 0) > draft.score:
            kept = earlier
        digest = hash(" ".join(draft.text.split()))
        if self.challenges >= settings.max_challenges or digest in self.rejected:
            return "capped", kept
        self.challenges += 1
        self.rejected += (digest,)
        self.fallback = kept
        return "steer", kept


class ProgressTable:
    """The progress of the turns that have been steered, by session and turn.

    An ended turn is remembered for a while, in case its host asks again, but apart from the open
    ones, so that no amount of finished work can make an open turn lose its count.
    """

    def __init__(self) -> None:
        self._open: OrderedDict[tuple[str, int], Progress] = OrderedDict()
        self._ended: OrderedDict[tuple[str, int], Progress] = OrderedDict()
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()

    @contextmanager
    def editing(self, session_id: str, turn: int) -> Iterator[Progress]:
        key = session_id, turn
        with self._lock:
            progress = self._open.pop(key, None) or self._ended.pop(key, None) or Progress()
            yield progress
            if progress.fallback is not None:
                _remember(self._open, key, progress, MAX_OPEN_TURNS)
            elif progress.challenges:
                _remember(self._ended, key, progress, MAX_ENDED_TURNS)


def _remember(
    table: OrderedDict[tuple[str, int], Progress],
    key: tuple[str, int],
    progress: Progress,
    limit: int,
) -> None:
    table[key] = progress
    if len(table) > limit:
        table.popitem(last=False)
