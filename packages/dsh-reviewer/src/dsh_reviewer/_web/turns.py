"""The history as turns: which of them a filter finds, and the report's figures for those."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from itertools import chain
from pathlib import Path
from typing import Any

from dsh_reviewer._reviews.history import HistoryEntry, with_first_scores
from dsh_reviewer._reviews.results import Decision
from dsh_reviewer._reviews.totals import Totals
from dsh_support.accounts.entries import is_within
from dsh_support.pages import read_words
from dsh_support.pages.search import Finder, Query, Role, Summary, is_named

_DAY = timedelta(days=1)
_WORDS = read_words(Path(__file__).parent)


class ReviewQuery(Query, frozen=True, kw_only=True):
    session_id: str = ""
    decision: Decision | None = None

    def days_to_read(self) -> tuple[date | None, date | None]:
        """One more day at each end, so that a turn which crosses midnight is shown whole."""
        since = self.since - _DAY if self.since and self.since > date.min else None
        return since, self.until and self.until + _DAY

    def within_days(self, reviews: Sequence[HistoryEntry]) -> Sequence[HistoryEntry]:
        if not (self.since or self.until):
            return reviews
        return [each for each in reviews if is_within(each.at, self.since, self.until)]

    def finds(self, reviews: Sequence[HistoryEntry]) -> bool:
        """Whether these reviews, all of one turn, hold what is asked for."""
        last = reviews[-1]
        return (
            is_named(self.session_id, last.session_id)
            and bool(self.within_days(reviews))
            and (self.decision is None or any(each.decision == self.decision for each in reviews))
            and self.admits(last.attribution, chain.from_iterable(map(_texts, reviews)))
        )

    def among(self, reviews: Iterable[HistoryEntry]) -> Iterator[HistoryEntry]:
        return (each for each in reviews if self.finds([each]))


def _texts(entry: HistoryEntry) -> tuple[str | None, ...]:
    """What a search looks in, which includes the page's own words for the review."""
    cause = (entry.capped_by or "unknown") if entry.decision == "capped" else entry.error
    labels = entry.decision, f"cause-{cause}", "shortened" if entry.shortened else ""
    words = chain.from_iterable(_WORDS.get(label, ()) for label in labels)
    failed = _WORDS["checkFailed"] if entry.check and not entry.error else ()
    ids = entry.session_id, entry.message_id, entry.turn_id
    return (
        entry.reason,
        *ids,
        entry.model,
        cause,
        *words,
        *(text.format(check=entry.check) for text in failed),
    )


class _Figures(Summary[HistoryEntry]):
    def __init__(self) -> None:
        self.totals = Totals()
        self.scores: Counter[int] = Counter()

    def add(self, query: ReviewQuery, rows: Sequence[HistoryEntry]) -> bool:
        if not query.finds(rows):
            return False
        # Like `report`, the figures count only the reviews of the chosen days.
        for entry in with_first_scores(query.within_days(rows)):
            self.totals.add(entry)
            if entry.score is not None:
                self.scores[entry.score] += 1
        return True

    def document(self, query: ReviewQuery) -> dict[str, Any]:
        return {"total": self.totals.document(), "scores": dict(self.scores)}


def _role(entry: HistoryEntry) -> Role:
    # Without a `turn_id`, a first attempt shows that a later run has reused the turn's number.
    key = entry.session_id, entry.turn, entry.turn_id
    return key, entry.attempt == 1, entry.decision != "steer"


TURNS = Finder(row_type=HistoryEntry, role_of=_role, summary=_Figures, shown=list)
