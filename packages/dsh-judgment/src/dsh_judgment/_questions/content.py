"""Checking that a state, a prompt or a description is JSON that means what the caller wrote.

The encoder alone would write NaN as null, bytes as base64, and a set in an order that differs
between processes.
"""

from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from math import isfinite
from typing import Any

import msgspec

from dsh_judgment._errors import bad_request, failure
from dsh_judgment_contract import JudgmentError

MAX_REQUEST_BYTES = 32 * 2**20
MAX_DEPTH = 60
"""TypeSafe takes 64 levels, of which the request around a description uses 4."""

_BINARY = (bytes, bytearray, memoryview)


class NotJsonError(Exception):
    """Its text completes a sentence such as "the state ...", and never quotes the content."""


def check_content(content: object) -> None:
    """Raise `NotJsonError` unless this is text, a JSON object or a JSON array."""
    if isinstance(content, str):
        return
    if not isinstance(content, Mapping | Sequence) or isinstance(content, _BINARY):
        # YAML reads an unquoted 1, yes or no as a number or a boolean.
        remedy = "; put it in quotes" if isinstance(content, int | float) else ""
        raise NotJsonError(
            f"must be text, a mapping or a list, not {type(content).__name__}{remedy}"
        )
    _measure(content, MAX_DEPTH)


def check_state(state: object) -> None:
    try:
        check_content(state)
    except NotJsonError as error:
        raise bad_request("state-serializable", None, f"the state {error}") from None


def _measure(container: Any, levels_left: int) -> int:
    """A lower bound on the encoded size, which stops shared references from multiplying."""
    if not levels_left:
        raise NotJsonError(f"contains itself or is nested more than {MAX_DEPTH} levels deep")
    size = 2 * len(container)
    values: Iterable[Any] = container
    if type(container) is dict or (type(container) is not list and isinstance(container, Mapping)):
        try:
            size += len("".join(container))
        except TypeError:
            raise NotJsonError("has a key that is not text; convert keys with str()") from None
        # msgspec would send the order of insertion.
        if isinstance(container, OrderedDict) and list(container) != list(dict.keys(container)):
            raise NotJsonError("holds an OrderedDict that was reordered; convert it with dict()")
        values = container.values()
    for value in values:
        kind = type(value)
        if kind is str:
            size += len(value)
        elif kind is dict or kind is list:
            size += _measure(value, levels_left - 1)
            if size > MAX_REQUEST_BYTES:
                break
        elif not (kind is int or kind is bool or value is None):
            size += _measure_other(value, levels_left)
            if size > MAX_REQUEST_BYTES:
                break
    if size > MAX_REQUEST_BYTES:
        raise too_large()
    return size


def _measure_other(value: object, levels_left: int) -> int:
    if isinstance(value, float):
        if not isfinite(value):
            raise NotJsonError("holds NaN or an infinity, which JSON lacks; use None or text")
        return 0
    if isinstance(value, str | int):
        return 0
    if isinstance(value, Enum):
        return _measure([value.value], levels_left)
    if isinstance(value, Mapping | Sequence) and not isinstance(value, _BINARY):
        return _measure(value, levels_left - 1)
    raise NotJsonError(
        f"holds a value of type {type(value).__name__}, which is not JSON; convert it to text, "
        "a number, a list or a dict"
    )


def too_large() -> JudgmentError:
    message = f"the request is larger than {MAX_REQUEST_BYTES >> 20} MiB; send a smaller state"
    return failure("too-large", "validate-request", message)


def _as_builtin(value: Any) -> object:
    """Subclasses and read-only containers that passed the check, but that msgspec does not know."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    return dict(value) if isinstance(value, Mapping) else list(value)


_encoder = msgspec.json.Encoder(enc_hook=_as_builtin)


def encode(checked: object) -> bytes:
    try:
        return _encoder.encode(checked)
    except (ValueError, OverflowError):
        # The cause is dropped because it holds the text.
        detail = "the request holds a lone surrogate or a huge integer, which JSON cannot carry"
        raise bad_request("state-serializable", None, detail) from None


def as_text(checked: object) -> str:
    """Content for a server that takes only text."""
    return checked if isinstance(checked, str) else encode(checked).decode()
