"""What endings, errors and events of no known dialect mean to a gate."""

import re
from collections.abc import Iterator
from typing import Any

from dsh_policy._gate import Gate
from dsh_support.vendors import errors
from dsh_support.vendors.endings import ending_of

_CONTENT_KEYS = frozenset(
    {"text", "delta", "content", "output", "completion", "response", "token", "transcript"}
    | {"refusal", "parts", "item", "audio", "image", "arguments", "tool_calls", "choices", "bytes"}
)
_VERDICT_KEYS = ("flagged", "blocked", "filtered")
_REASON_KEY = re.compile("reason$|^(?:code|status|action)$", re.IGNORECASE)
_FAILURE_NAME = re.compile("(?:error|failed|failure)$", re.IGNORECASE)
_FILTER_NAME = re.compile("moderat|block(?:ed)?$|flagged|refus|violat", re.IGNORECASE)


def read_ending(reason: str | None, gate: Gate) -> None:
    if not reason:
        return
    match ending_of(reason):
        case "ordinary":
            gate.complete()
        # A reply that ran out of tokens may be retried. One cut off for another cause may not.
        case "cut-off" if reason.lower().endswith(("length", "tokens")):
            gate.complete()
        case "safety":
            gate.stop("safety-stop")
        case "tool-call":
            gate.stop("tool-call")
        case "transient":
            gate.fail("error")
        case "unusable":
            gate.fail("incomplete")
        case _:
            gate.doubt()


def read_error(body: object, gate: Gate, status: int | None = None) -> None:
    """An error's bytes or JSON."""
    gate.stop("safety-stop" if errors.read_error(body, status).cause == "safety" else "error")


def read_exception(error: Exception, gate: Gate) -> None:
    # The network's errors quote addresses and stray bytes, and are no provider's decision.
    kinds = {kind.__name__ for kind in type(error).__mro__}
    is_networks = kinds & {"OSError", "TransportError"} and not hasattr(error, "body")
    is_safety = not is_networks and errors.read_exception(error).cause == "safety"
    gate.stop("safety-stop" if is_safety else "error")


def read_unknown_event(name: str, event: Any, gate: Gate) -> None:
    """An event of no known dialect, such as a gateway's own. Without content it is passed over."""
    fields = list(_filled_fields(event))
    reasons = [value for key, value in fields if _REASON_KEY.search(key) and isinstance(value, str)]
    # A number under one of these keys is a count of tokens.
    has_content = any(key in _CONTENT_KEYS and not isinstance(value, int) for key, value in fields)
    if ending_of(name, *reasons) == "safety" or any(key in _VERDICT_KEYS for key, _ in fields):
        gate.stop("safety-stop")
    elif has_content or _FILTER_NAME.search(name):
        gate.stop("unknown-shape")
    elif errors.read_error(event).cause == "safety":
        gate.stop("safety-stop")
    elif _FAILURE_NAME.search(name) or (not name and event.keys() & {"code", "message", "detail"}):
        gate.stop("error")
    elif gate.reply and not name and any(value is True for value in event.values()):
        # A bare flag after the text is how some filters give their verdict.
        gate.stop("unknown-shape")
    else:
        gate.pass_over()


def _filled_fields(event: object) -> Iterator[tuple[str, object]]:
    """Each field that holds something, at any depth."""
    unread = [event]
    while unread:
        value = unread.pop()
        if isinstance(value, list):
            unread += value
        elif isinstance(value, dict):
            unread += value.values()
            yield from (field for field in value.items() if field[1])
