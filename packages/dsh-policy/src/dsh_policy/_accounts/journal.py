"""The journal of decisions: a file for each day (UTC), which is never erased."""

from collections.abc import Iterator
from datetime import date, datetime
from pathlib import Path

import msgspec

from dsh_policy._decision import Decision, Discarded, Outcome
from dsh_support.accounts.entries import Columns, days, is_within
from dsh_support.accounts.totals import Spending
from dsh_support.files import StrPath, home_folder
from dsh_support.journal import read_journal


class Wasted(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """What one request's discarded attempts consumed. What is unknown is None."""

    attempts: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    """None unless every attempt was priced."""
    complete: bool = True
    """Whether every attempt reported its tokens. If not, the counts are lower bounds."""


class DecisionEntry(Columns, frozen=True, kw_only=True, rename="camel"):
    """A stored decision. It holds no text of the request or the reply."""

    v: int = 1
    at: datetime
    outcome: Outcome
    attempts: int
    rule: str | None
    """The first rule that took an attempt for a refusal."""
    held_ms: float
    wasted: Wasted
    model: str | None = None
    attribution: dict[str, str] = msgspec.field(default_factory=dict)


class _Logged(msgspec.Struct, rename="camel"):
    """A decision in `policy.log`. One that names no model, not even null, is in no journal."""

    at: datetime
    outcome: Outcome
    attempts: int
    discarded: tuple[Discarded, ...]
    rule: str | None
    held_ms: float
    model: str | msgspec.UnsetType | None = msgspec.UNSET


def journal_folder(home: StrPath | None) -> Path:
    return home_folder(home) / "policy-decisions"


def log_path(home: StrPath | None) -> Path:
    return home_folder(home) / "policy" / "policy.log"


def entry_of(decision: Decision, at: datetime) -> DecisionEntry:
    return DecisionEntry(
        at=at,
        outcome=decision.outcome,
        attempts=decision.attempts,
        rule=decision.discarded[0].rule if decision.discarded else decision.rule,
        held_ms=decision.held_ms,
        wasted=_wasted(decision.discarded),
        model=decision.model,
        attribution=dict(decision.attribution or {}),
    )


def _wasted(discarded: tuple[Discarded, ...]) -> Wasted:
    sums = Spending()
    for usage in (each.usage for each in discarded):
        tokens = usage.input_tokens, usage.output_tokens
        sums.add(*tokens, usage.cost_usd, None not in tokens)
    cost = None if sums.unknown_cost else sums.cost_usd
    return Wasted(sums.count, sums.input_tokens, sums.output_tokens, cost, not sums.unknown_usage)


def read_decisions(
    home: StrPath | None = None, *, since: date | None = None, until: date | None = None
) -> Iterator[DecisionEntry]:
    """Yield the stored decisions lazily, oldest first. Damaged lines are skipped.

    Those that a release with no journal left in `policy.log` come first.

    Args:
        home: Used in place of `$DSH_HOME`.
        since: The first UTC day to read.
        until: The last UTC day to read, which is included.
    """
    log = log_path(home)
    for path in (log.with_name(f"{log.name}.1"), log):
        yield from (entry for entry in unjournalled(path) if is_within(entry.at, since, until))
    for path in days(journal_folder(home), since, until):
        yield from read_journal(path, DecisionEntry)


def unjournalled(log: Path) -> Iterator[DecisionEntry]:
    for row in read_journal(log, _Logged):
        if row.model is msgspec.UNSET:
            fields = row.outcome, row.attempts, row.discarded, row.rule, row.held_ms
            yield entry_of(Decision(*fields), row.at)
