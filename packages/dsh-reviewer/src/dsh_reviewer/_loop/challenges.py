"""The rules of the loop, for every entry point, with no I/O.

- A turn is sent back at most `maxChallenges` times, and so is a session, in a row. The second count
  is of our own steers alone, so it holds whatever a host makes of its turns and its messages.
- A reply is never sent back if it declines, was stopped, or would take an action with it.
- The answer is the best draft since the last tool call. One from before that call describes a
  state that has changed, so it is delivered only when nothing usable came after it.
- A revision that fails, or is empty or stopped, costs nothing: the kept draft is delivered. An
  empty one is sent back first if its new work fails a check.
- A draft answers the prompts that it was written for, and no others.
"""

import random
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from dsh_reviewer._reviews.results import CapCause, Decision, Usage
from dsh_reviewer._settings.schema import Settings
from dsh_reviewer._turns.feedback import is_feedback
from dsh_reviewer._turns.turn import Turn
from dsh_support.forks import reset_after_fork

from .grading import Grade

K = TypeVar("K")
V = TypeVar("V")

# Not the shared generator, which the host may have seeded.
_CHANCE = random.SystemRandom()

MAX_OPEN_TURNS = 10_000
MAX_ENDED_TURNS = 1_000


class Draft(msgspec.Struct, frozen=True):
    text: str
    grade: Grade
    digest: int = 0
    """A checksum of its words and the number of tool results, by which any process knows it."""
    attempt: int = 1
    is_whole: bool = True
    """Neither empty nor interrupted."""
    acts: bool = False
    """It holds an action, which dropping it would lose and asking again would repeat."""

    @property
    def rank(self) -> tuple[bool, int, int]:
        """A draft that got further through the checks is better, whatever the scores."""
        return self.is_whole, self.grade.checks_cleared, self.grade.score or 0


class _Question(msgspec.Struct, frozen=True):
    """A turn's prompts, as hashes."""

    count: int
    digest: int
    latest: int
    attachments: tuple[int | str, ...]

    def is_asked_in(self, later: "_Question") -> bool:
        """Hosts trim the start of a history, which changes no question."""
        is_trimmed = later.latest == self.latest and later.count < self.count
        kept = self.attachments[len(self.attachments) - len(later.attachments) :]
        return later == self or (is_trimmed and later.attachments == kept)


class TurnProgress(msgspec.Struct):
    """One turn so far."""

    sample_draw: float = msgspec.field(default_factory=lambda: _CHANCE.random())
    """The turn is in any sample that is larger than this."""
    can_restore: bool = True
    """Whether its host can deliver an earlier draft. If not, the user always gets the latest."""
    may_score: bool = True
    """False if its host cannot tell what was asked. Only the checks then decide."""
    ceiling: int | None = None
    """The most challenges that its host allows, whatever the settings say."""
    challenges: int = 0
    in_a_row: int = 0
    """The steers that its session has had since a review last ended otherwise."""
    inherited: int = 0
    """Those of them that were sent for other turns, and so are not among `challenges`."""
    rejected: tuple[int, ...] = ()
    """The digest of each draft that was sent back."""
    kept: Draft | None = None
    """The rejected draft to deliver if nothing better comes. None once the turn has ended."""
    is_outdated: bool = False
    """Whether a tool has been called since `kept` was written."""
    question: _Question | None = None
    tools: tuple[int, int] | None = None
    """How many tool results the host last showed, and a hash of the latest."""
    turn_id: str | None = None
    first_score: int | None = None
    rewrite: Usage | None = None
    """What the agent has consumed since the last review, once it has been steered."""

    def cap(self, settings: Settings) -> int:
        most = settings.max_challenges - self.inherited
        return most if self.ceiling is None else min(most, self.ceiling)

    def note_action(self) -> None:
        self.is_outdated = True

    def note_prompts(self, prompts: Sequence[str], attachments: Sequence[int | str]) -> bool:
        """Drop the draft if these ask something else, and say whether they do."""
        digests = tuple(map(hash, prompts))
        earlier = self.question
        latest = digests[-1] if digests else 0
        self.question = _Question(len(digests), hash(digests), latest, tuple(attachments))
        if earlier is None or earlier.is_asked_in(self.question):
            return False
        self.kept, self.rejected = None, ()
        return True

    def follow(self, turn: Turn) -> None:
        """Work out what a host with its own loop has done since it last asked."""
        prompts = [asked for asked in turn.prompts if not is_feedback(asked)]
        if self.note_prompts(prompts, turn.attachments):
            self.first_score = None
            # What changes while a revision is awaited may be the host's doing, and renews no cap.
            self.challenges, self.inherited = min(self.challenges, self.in_a_row), 0
        self.challenges = max(self.challenges, turn.challenges)
        if self.in_a_row:
            self.inherited = max(self.in_a_row - self.challenges, 0)
        results, earlier = [*turn.tool_results], self.tools
        self.tools = (len(results), hash(repr(results[-1]))) if results else None
        self.is_outdated |= self.tools not in (None, earlier)

    def survives(self, error: Exception, settings: Settings) -> bool:
        """Whether the turn can end well although the agent has raised this."""
        is_forgiven = settings.on_error == "warn" and not isinstance(error, CancelledError)
        return is_forgiven and self.kept is not None

    def advance(self, draft: Draft, settings: Settings) -> tuple[Decision, Draft, CapCause | None]:
        """Decide about a draft, name the one that the user should get, and say what capped it."""
        grade = draft.grade
        unscored: Decision = "skipped" if grade.failure in (None, "revision-failed") else "unscored"
        if draft.attempt == 1:
            self.first_score = grade.score
        earlier, self.kept = self.kept if self.can_restore else None, None
        is_outdated, self.is_outdated = self.is_outdated, False
        in_a_row, self.in_a_row = self.in_a_row, 0
        is_answer = draft.is_whole or draft.acts
        if earlier and not is_answer and not (grade.passes is False and is_outdated):
            return unscored, earlier, None
        if grade.passes is None:  # An unknown score is not a low one.
            return unscored, draft, None
        if grade.passes:
            return "pass", draft, None
        if grade.declines or draft.acts:
            return "capped", draft, "declines" if grade.declines else "acts"
        best = draft
        if earlier and not is_answer:
            # It is outdated, so it ranks above an empty reply and below any other.
            best = replace(earlier, grade=replace(earlier.grade, checks_cleared=-1))
        elif earlier and settings.keep == "best" and not is_outdated:
            best = max(draft, earlier, key=lambda each: each.rank)
        if self.challenges >= self.cap(settings):
            return "capped", best, "max-challenges"
        if draft.digest in self.rejected and not is_outdated:
            return "capped", best, "repeated"
        self.challenges += 1
        self.in_a_row = in_a_row + 1
        self.rejected += (draft.digest,)
        self.kept = best
        return "steer", best, None


class ProgressTable:
    """The progress of the turns that have been steered, by session and turn.

    An ended turn is remembered for a while, in case its host asks again, but apart from the open
    ones, so that no amount of finished work can make an open turn lose its count.
    """

    def __init__(self) -> None:
        self._open: OrderedDict[tuple[str, int], TurnProgress] = OrderedDict()
        self._ended: OrderedDict[tuple[str, int], TurnProgress] = OrderedDict()
        self._in_a_row: OrderedDict[str, int] = OrderedDict()
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()

    @contextmanager
    def editing(self, session_id: str, turn: int) -> Iterator[TurnProgress]:
        key = session_id, turn
        with self._lock:
            progress = self._open.pop(key, None) or self._ended.pop(key, None) or TurnProgress()
            progress.in_a_row = self._in_a_row.pop(session_id, 0)
            yield progress
            if progress.in_a_row:
                remember(self._in_a_row, session_id, progress.in_a_row, MAX_OPEN_TURNS)
            if progress.kept is not None:
                remember(self._open, key, progress, MAX_OPEN_TURNS)
            elif progress.challenges or progress.inherited:
                remember(self._ended, key, progress, MAX_ENDED_TURNS)


def remember(table: OrderedDict[K, V], key: K, value: V, limit: int) -> None:
    """Store a value as the newest, and forget the oldest beyond `limit`."""
    table[key] = value
    table.move_to_end(key)
    if len(table) > limit:
        table.popitem(last=False)
