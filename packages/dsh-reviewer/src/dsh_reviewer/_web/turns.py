"""The history as turns: which of them a filter finds, and the report's figures for those."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

from dsh_reviewer._reviews.history import HistoryEntry, with_first_scores
from dsh_reviewer._reviews.results import Decision
from dsh_reviewer._reviews.totals import Totals
from dsh_support.pages.search import Finder, Query, Role, Summary


class ReviewQuery(Query, frozen=True, kw_only=True):
    session_id: str = ""
    decision: Decision | None = None

    def finds(self, reviews: Sequence[HistoryEntry]) -> bool:
        """Whether these reviews, all of one turn, hold what is asked for."""
        last = reviews[-1]
        return (
            self.session_id in ("", last.session_id)
            and (self.decision is None or any(each.decision == self.decision for each in reviews))
            and self.admits(last.attribution, chain.from_iterable(map(_texts, reviews)))
        )


def _texts(entry: HistoryEntry) -> tuple[str | None, ...]:
    causes = entry.error, entry.capped_by
    return entry.reason, entry.session_id, entry.message_id, entry.turn_id, entry.model, *causes


class _Figures(Summary[HistoryEntry]):
    def __init__(self) -> None:
        self.totals = Totals()
        self.scores: Counter[int] = Counter()

    def add(self, query: ReviewQuery, rows: Sequence[HistoryEntry]) -> bool:
        if not query.finds(rows):
            return False
        for entry in with_first_scores(rows):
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
