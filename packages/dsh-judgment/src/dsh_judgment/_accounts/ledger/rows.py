"""The ledger's format, version 1. No row holds a state, a prompt, a key or a server's message."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal, TypeAlias

import msgspec

from dsh_judgment._answers.results import CallUsage

Ending: TypeAlias = Literal["ok", "error", "cancelled"]


class _LedgerRow(msgspec.Struct, tag_field="event", rename="camel", omit_defaults=True, gc=False):
    v: Literal[1]
    id: str
    at: datetime
    purpose: str | None
    connection: str
    model: str
    """As configured in a `dispatch` row; as the reply names it, if it does, in a `settled` row."""
    fingerprint: str


class Dispatch(_LedgerRow, tag="dispatch", gc=False):
    kind: Literal["ask", "health"]
    protocol: str
    endpoint: str
    argmax_tolerance: float
    request_bytes: int
    questions: int
    option_counts: list[int]
    """The distinct sizes of the distributions that were asked for."""
    attribution: Mapping[str, str] | None = None


class BrokenRule(msgspec.Struct, rename="camel", omit_defaults=True):
    rule: str
    question_id: str | None = None
    option_count: int | None = None
    sum: float | None = None
    tolerance: float | None = None


class Settled(_LedgerRow, tag="settled", gc=False):
    outcome: Ending
    usage: CallUsage
    request_id: str | None = None
    error_code: str | None = None
    validation: BrokenRule | None = None
    shifted: bool | None = None
