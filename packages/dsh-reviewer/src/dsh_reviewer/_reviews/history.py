"""The record of reviews, shared by every process with the same home folder."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from datetime import date, datetime
from pathlib import Path

import msgspec

from dsh_support.accounts.entries import Columns, days
from dsh_support.files import StrPath, home_folder
from dsh_support.journal import read_journal_backwards
from dsh_support.text import encodable

from .results import CapCause, Decision, Failure, Review, Usage

_MAX_OPEN_TURNS = 10_000
_MAX_ENDED_TURNS = 500
# Of two hooks' verdicts on one reply, the one that comes later in this list stands.
_GRAVITY = ("queued", "skipped", "pass", "unscored", "capped", "steer")


class HistoryEntry(Columns, frozen=True, kw_only=True, rename="camel"):
    """A stored review, with the fields of `Review` and the time, `at`.

    It holds no prompt, reply or check's output, though a scorer's reason may quote the turn.
    """

    v: int = 1
    at: datetime
    session_id: str
    turn: int
    message_id: str | None
    attempt: int
    decision: Decision
    score: int | None
    threshold: int
    reason: str
    error: Failure | None = None
    shortened: bool = False
    usage: Usage = Usage()
    capped_by: CapCause | None = None
    answer_attempt: int | None = None
    answer_score: int | None = None
    first_score: int | None = None
    rewrite: Usage | None = None
    model: str | None = None
    turn_id: str | None = None
    attribution: dict[str, str] = msgspec.field(default_factory=dict)
    check: str | None = None


class Superseded(HistoryEntry, frozen=True):
    """A review that let an answer stand, in a turn whose outcome another review decided."""


def history_folder(home: StrPath | None) -> Path:
    return home_folder(home) / "answer-reviewer-history"


def entry_of(review: Review, at: datetime, is_delivered: bool) -> HistoryEntry:
    # A finding is a program's output, which may hold the reply or a secret.
    has_finding = review.check is not None and review.error is None
    return HistoryEntry(
        at=at,
        # Hosts also use UUIDs and numbers as ids, which must read back as text.
        session_id=encodable(str(review.session_id)),
        turn=int(review.turn),
        message_id=None if review.message_id is None else encodable(str(review.message_id)),
        attempt=review.attempt,
        decision=review.decision,
        score=review.score,
        threshold=review.threshold,
        reason=f"the check {review.check!r} failed" if has_finding else review.reason,
        error=review.error,
        shortened=review.shortened,
        usage=review.usage,
        capped_by=review.capped_by,
        answer_attempt=review.answer_attempt if is_delivered else None,
        answer_score=review.answer_score if is_delivered else None,
        first_score=review.first_score,
        rewrite=review.rewrite,
        model=review.model and encodable(review.model),
        turn_id=review.turn_id,
        attribution=dict(review.attribution or {}),
        check=review.check,
    )


def read_history(
    home: StrPath | None = None, *, since: date | None = None, until: date | None = None
) -> Iterator[HistoryEntry]:
    """Read the stored reviews lazily, newest first. Damaged lines are skipped.

    Args:
        home: The folder that holds the history, in place of `$DSH_HOME`.
        since: The first day to read, in UTC.
        until: The last day to read, in UTC.
    """
    for path in reversed(days(history_folder(home), since, until)):
        yield from read_journal_backwards(path, HistoryEntry)


def with_one_ending(entries: Iterable[HistoryEntry]) -> Iterator[HistoryEntry]:
    """Mark all but one of each turn's endings as `Superseded`. The order is not kept.

    A turn is reviewed again if a second hook runs, or if its host asks for another answer.
    """
    ended: OrderedDict[tuple[str, int, str], HistoryEntry] = OrderedDict()
    for entry in entries:
        if entry.turn_id is None:
            yield entry
            continue
        turn, standing = (entry.session_id, entry.turn, entry.turn_id), entry
        if (earlier := ended.pop(turn, None)) is not None:
            is_same = (earlier.attempt, earlier.message_id) == (entry.attempt, entry.message_id)
            stands = is_same and _gravity(earlier) > _gravity(entry)
            standing, other = (earlier, entry) if stands else (entry, earlier)
            yield Superseded(**msgspec.structs.asdict(other))
        if standing.decision == "steer":
            yield standing
        else:
            ended[turn] = standing
            if len(ended) > _MAX_ENDED_TURNS:
                yield ended.popitem(last=False)[1]
    yield from ended.values()


def _gravity(entry: HistoryEntry) -> tuple[int, bool]:
    return _GRAVITY.index(entry.decision), entry.score is not None


def with_first_scores(entries: Iterable[HistoryEntry]) -> Iterator[HistoryEntry]:
    """Fill in what a turn's last row lacks if another process, or an older release, began it."""
    steered: OrderedDict[tuple[str, int], int | None] = OrderedDict()
    for entry in entries:
        if entry.turn_id is None and (entry.attempt > 1 or entry.decision == "steer"):
            turn = entry.session_id, entry.turn
            if entry.attempt == 1:
                steered[turn] = entry.score
                if len(steered) > _MAX_OPEN_TURNS:
                    steered.popitem(last=False)
            elif entry.decision != "steer":
                first = steered.pop(turn, None)
                if entry.first_score is None:
                    yield msgspec.structs.replace(entry, first_score=first)
                    continue
        yield entry
