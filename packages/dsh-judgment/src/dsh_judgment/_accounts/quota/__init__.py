"""Quotas: limits on calls and input tokens over a sliding hour, and the seam for their counts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol, TypeAlias

import msgspec

from dsh_judgment._config.schema import QuotaStore
from dsh_judgment._errors import failure
from dsh_judgment_contract import JudgmentError
from dsh_support.credentials import Credentials

WINDOW_S = 3600

Measure: TypeAlias = Literal["callsPerHour", "inputTokensPerHour"]
MEASURES: tuple[Measure, Measure] = ("callsPerHour", "inputTokensPerHour")


class Limit(msgspec.Struct, frozen=True):
    """The quota of one connection or purpose. 0 is unlimited."""

    kind: str
    name: str
    calls: int
    tokens: int


class Counts(Protocol):
    """Every method raises `OSError` when the counts cannot be reached."""

    def admit(self, limits: Sequence[Limit]) -> Sequence[int]:
        """Count one call against every limit, or against none and raise `exceeded(...)`.

        Returns the second in which each limit counted it.
        """

    def wait_s(self, limit: Limit) -> float:
        """How long until this limit admits a call, or 0 if it does now. Nothing is counted."""

    def refund(self, limits: Sequence[Limit], seconds: Sequence[int]) -> None:
        """Take back a call that `admit` counted in these seconds."""

    def spend(self, limits: Sequence[Limit], tokens: int) -> None: ...

    def close(self) -> None:
        return


def open_counts(store: QuotaStore | None, home: Path, credentials: Credentials) -> Counts:
    """Raises `MissingExtraError`."""
    if store is None:
        from .files import FileCounts

        return FileCounts(home / "judgment-quota")
    from .redis_counts import RedisCounts

    return RedisCounts(store, credentials)


def exceeded(limit: Limit, measure: Measure, wait_s: float) -> JudgmentError:
    allowed = limit.calls if measure == "callsPerHour" else limit.tokens
    minutes, seconds = divmod(int(wait_s) + 1, 60)
    message = (
        f"{limit.kind} {limit.name!r} has used its quota of {allowed} {measure}; it frees up in "
        f"{minutes} min {seconds} s"
    )
    return failure("quota-exceeded", "dispatch", message, retry_after_ms=int(wait_s * 1000) + 1)
