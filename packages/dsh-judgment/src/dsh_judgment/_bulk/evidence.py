"""Whose fault a failure is: the row's, or the run's. No I/O.

An error does not say. A 403 may be a revoked key or a firewall that dislikes one row, and a 200
may be a maintenance page. So other rows decide:

1. A failure is unexplained until it has a *witness*: an answer to a request that was sent after
   the failure came back. Requests that were already in flight prove nothing.
2. A short outage has witnesses too. So a failure is the row's own once the row fails again after
   its witness. Where no verdict is stored, it is enough that no other request failed near it.
3. A row that fails and is then answered has *recovered*, which shows that the server comes and
   goes. Failures on both sides of a recovery prove nothing, and the more rows have recovered, the
   more often a row must fail.
4. A reply that was paid for is not asked for again, which would favour lucky samples.
"""

from collections import deque
from math import inf

import msgspec

from dsh_judgment._wrappers.retrying import is_passing
from dsh_judgment_contract import JudgmentError

_BAD_LUCK = 1e-5
"""A healthy row is at most this likely to fail as often as one that is blamed."""


class Record(msgspec.Struct, gc=False):
    """One row's requests. A moment is the number of requests that the run had sent by then."""

    sent_at: int = 0
    failed_at: int = 0
    first_failed_at: float = inf
    after_witness: bool = False
    """Whether its last request followed a witness to an earlier failure of its own."""
    explained_before: int = 0
    failures: int = 0
    spells: int = 0
    """Its failures, counting as one those that no witness came between."""
    recoveries: tuple[int, int] = (0, 0)
    """How many rows had recovered at each of its last two failures."""


def may_be_paid(error: JudgmentError) -> bool:
    return _is_billed(error) or _is_sample(error) or error.code == "timeout"


def _is_billed(error: JudgmentError) -> bool:
    return bool(error.usage and (error.usage.input_tokens or error.usage.cost_usd))


def _is_sample(error: JudgmentError) -> bool:
    """Whether a model answered, though not validly."""
    return error.validation is not None and error.validation.question_id is not None


class Evidence:
    def __init__(self) -> None:
        self.answers = 0
        self.strict = False
        """Whether verdicts are stored, so that a wrong one costs a row for good."""
        self._now = self._witness = self._explained = self._recoveries = 0
        self._unexplained = deque[int]()

    @property
    def doubt(self) -> int:
        """How many failures have no witness."""
        return len(self._unexplained)

    def sent(self, record: Record) -> None:
        self._now += 1
        record.sent_at = self._now
        record.after_witness = record.first_failed_at < self._witness
        record.explained_before = self._explained
        record.spells += not record.failures or self.has_witness(record)

    def answered(self, record: Record) -> None:
        self.answers += 1
        self._recoveries += record.failures > 0
        self._witness = max(self._witness, record.sent_at)
        while self._unexplained and self._unexplained[0] < self._witness:
            self._unexplained.popleft()
            self._explained += 1

    def failed(self, record: Record, doubt: int) -> None:
        record.failures += 1
        record.recoveries = record.recoveries[1], self._recoveries
        record.failed_at = self._now
        record.first_failed_at = min(record.first_failed_at, self._now)
        if not record.after_witness:  # A row that fails while others succeed casts no doubt.
            self._unexplained += [self._now] * doubt

    def has_witness(self, record: Record) -> bool:
        return record.failed_at < self._witness

    def is_own(self, record: Record, error: JudgmentError) -> bool:
        """Given a witness. If not, only another request can tell."""
        if self._failed_again(record) or (_is_billed(error) and not is_passing(error)):
            return True
        return (_is_sample(error) or not self.strict) and self._is_alone(record, error)

    def seems_own(self, record: Record, error: JudgmentError) -> bool:
        """For a run's last rows, which nothing follows. A lone failure amid answers will do."""
        surrounded = record.sent_at < self._witness and self._is_alone(record, error)
        return surrounded or self._failed_again(record)

    def _failed_again(self, record: Record) -> bool:
        if not record.after_witness or record.recoveries[0] != self._recoveries:
            return False
        return bool((self._recoveries / self.answers) ** record.spells < _BAD_LUCK)

    def _is_alone(self, record: Record, error: JudgmentError) -> bool:
        failures_near = self._explained + self.doubt - record.explained_before
        return failures_near == 1 and not (self._recoveries or is_passing(error))
