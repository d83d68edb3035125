"""What the developer is told about a request."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

import msgspec

Outcome: TypeAlias = Literal[
    "answer",
    "tool-call",
    "safety-stop",
    "structured-refusal",
    "signal-hidden",
    "error",
    "incomplete",
    "unknown-shape",
    "several-choices",
    "stateful",
    "idempotency-key",
    "timeout",
    "too-large",
    "exhausted",
    "retry-failed",
    "upheld",
    "unjudged",
    "cancelled",
]
"""Why a reply was delivered. The policy's reference page explains each value."""


class Usage(msgspec.Struct, frozen=True, rename="camel"):
    """Tokens as the provider reported them, cached and reasoning ones included. None if unknown."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    """As the provider reported it, or else by the setting `prices`."""


class Discarded(msgspec.Struct, frozen=True, rename="camel"):
    """An attempt that was sent, and perhaps paid for, but that the caller never saw."""

    rule: str | None
    """The rule that took it for a refusal. None for a retry that failed."""
    usage: Usage


class Decision(msgspec.Struct, frozen=True, rename="camel"):
    """What the policy did with one request. It contains no text of the request or the reply."""

    outcome: Outcome
    attempts: int
    """Requests sent, the first included."""
    discarded: tuple[Discarded, ...]
    """Every attempt except the one that was delivered."""
    rule: str | None
    """The rule that took the delivered attempt for a refusal, if one did."""
    held_ms: float
    """From the first attempt's first chunk to the decision."""
    model: str | None = None
    """As the request names it."""
    attribution: Mapping[str, str] | None = None
