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
_NEEDS_NO_CHECK = frozenset({int, bool, type(None)})
_LONG = 16
"""A shorter list is checked faster one value at a time."""


class NotJsonError(Exception):
    """Its text completes a sentence such as "the state ...", and never quotes the content."""


def check_content(content: object) -> None:
    """Raise `NotJsonError` unless this is text, a JSON object or a JSON array."""
    if isinstance(content, str):
        return
    if type(content) is dict or type(content) is list:
        _measure(content, MAX_DEPTH)
    elif isinstance(content, Mapping | Sequence) and not isinstance(content, _BINARY):
        _measure_other(content, MAX_DEPTH)
    else:
        # YAML reads an unquoted 1, yes or no as a number or a boolean.
        remedy = "; put it in quotes" if isinstance(content, int | float) else ""
        raise NotJsonError(
            f"must be text, a mapping or a list, not {type(content).__name__}{remedy}"
        )


def check_state(state: object) -> None:
    try:
        check_content(state)
    except NotJsonError as error:
        raise bad_request("state-serializable", None, f"the state {error}") from None


def _measure(container: Any, levels_left: int) -> int:
    """Check a dict or a sequence, and return a lower bound on its size as JSON.

    The bound refuses a value that is repeated by reference before encoding multiplies it.
    """
    if not levels_left:
        raise NotJsonError(f"contains itself or is nested more than {MAX_DEPTH} levels deep")
    size = 2 * len(container)
    values: Iterable[Any] = container
    if type(container) is dict:
        size += _measure_keys(container)
        values = container.values()
    elif len(container) >= _LONG and (alike := _measure_alike(container, levels_left)) is not None:
        size, values = size + alike, ()
    for value in values:
        kind = type(value)
        if kind is str:
            size += len(value)
        elif not (kind is int or kind is bool or value is None):
            if kind is dict or kind is list:
                size += _measure(value, levels_left - 1)
            elif kind is not float or not isfinite(value):
                size += _measure_other(value, levels_left - 1)
            if size > MAX_REQUEST_BYTES:
                break
    if size > MAX_REQUEST_BYTES:
        raise too_large()
    return size


def _measure_keys(keys: Iterable[Any]) -> int:
    try:
        return len("".join(keys))
    except TypeError:
        raise NotJsonError("has a key that is not text; convert keys with str()") from None


def _measure_alike(values: Sequence[Any], levels_left: int) -> int | None:
    """Check values of one type without a step of Python for each. None if they are not alike."""
    kinds = set(map(type, values))
    if kinds <= _NEEDS_NO_CHECK:
        return 0
    if kinds == {str}:
        return sum(map(len, values))
    if kinds != {dict} or levels_left == 1 or len(set(map(len, values))) > 1:
        return None
    # Records with the same keys are a table, whose columns are mostly alike in turn.
    keys = values[0]
    if (size := (_measure_keys(keys) + len(keys)) * len(values)) > MAX_REQUEST_BYTES:
        raise too_large()
    try:
        columns = [[record[key] for record in values] for key in keys]
    except KeyError:
        return None
    for column in columns:
        if (size := size + _measure(column, levels_left - 1)) > MAX_REQUEST_BYTES:
            break
    return size


def _measure_other(value: object, levels_left: int) -> int:
    """The slow path, for all but JSON's own types. `_as_builtin` encodes what passes here."""
    if isinstance(value, float) and not isfinite(value):
        raise NotJsonError("holds NaN or an infinity, which JSON lacks; use None or text")
    if isinstance(value, str | int | float):
        return 0
    if isinstance(value, Enum):
        return _measure([value.value], levels_left + 1)
    # msgspec would send the order of insertion.
    if isinstance(value, OrderedDict) and list(value) != list(dict.keys(value)):
        raise NotJsonError("holds an OrderedDict that was reordered; convert it with dict()")
    if isinstance(value, Mapping):
        return _measure(dict(value), levels_left)
    if isinstance(value, Sequence) and not isinstance(value, _BINARY):
        return _measure(value, levels_left)
    raise NotJsonError(
        f"holds a value of type {type(value).__name__}, which is not JSON; convert it to text, "
        "a number, a list or a dict"
    )


def too_large() -> JudgmentError:
    message = f"the request is larger than {MAX_REQUEST_BYTES >> 20} MiB; send a smaller state"
    return failure("too-large", "validate-request", message)


def _as_builtin(value: Any) -> object:
    """What `_measure_other` lets pass and msgspec does not know: subclasses, other containers."""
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
