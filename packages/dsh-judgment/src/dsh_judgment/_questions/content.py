"""Checking that a state, a prompt or a description is JSON that means what the caller wrote.

The encoder alone would write NaN as null, bytes as base64, and a set in an order that differs
between processes.
"""

import os
import re
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from itertools import chain
from math import isfinite
from operator import countOf
from typing import Any

import msgspec

from dsh_judgment._errors import bad_state, failure
from dsh_judgment_contract import Content, Image, JudgmentError

from .conversion import BINARY, Conversion
from .images import MAX_IMAGE_BYTES, PART_KEYS, is_image_as_text, may_be_parts

MAX_REQUEST_BYTES = 32 * 2**20
MAX_DEPTH = 60
"""TypeSafe takes 64 levels, of which the request around a description uses 4."""

_NEEDS_NO_CHECK = frozenset({int, bool, type(None)})
_LONG = 16
"""A shorter list is checked faster one value at a time."""
_MOST_JOINED = 2**16
"""Lists are checked as one up to this length, which caps the copy if they are all the same list."""
_SHORTEST_PART = 40
"""No smaller record holds an image, so most need not be searched for one."""
_TOO_DEEP = f"contains itself or is nested more than {MAX_DEPTH} levels deep"
_OVER_THE_LIMIT = f"the request is larger than {MAX_REQUEST_BYTES >> 20} MiB; send a smaller state"
_IMAGE_REPR = re.compile(
    rb"(?:\{'kind': 'image', 'media_type': 'image/\w+', 'data': "  # str
    rb'|media_type\\": \\"image/\w+\\", \\"data\\": \\"'  # json.dumps with default=str
    rb"|Image\(type='image', data=)"  # the repr of typesafe_sdk's, as in a list
    rb"b\\*['\"]"
)
_SDK_PLACEHOLDER = re.compile(rb"<image:[0-9a-f]{32}>")
"""What an image of `typesafe_sdk` becomes in text. Our own placeholders are longer."""
_IMAGE_AS_TEXT = (
    "holds an image as base64, which would be billed as text and never seen; put "
    "image(its path, bytes or data URL) in the state, in place of the whole part"
)


class NotJsonError(Exception):
    """Its text completes a sentence such as "the state ...", and never quotes the content."""


class _OtherTypeError(NotJsonError):
    """Of a value that may yet have a JSON form, if it is in a state."""


class CheckedState(msgspec.Struct, gc=False):
    content: Content
    """JSON, in which a placeholder stands for each image. A plain state is the caller's own."""
    images: dict[str, Image]
    """By placeholder."""

    def in_outline(self) -> "CheckedState":
        """With each image's digest for its data, so that megabytes need not be hashed again."""
        images = {name: image | {"data": name.encode()} for name, image in self.images.items()}
        return CheckedState(self.content, images)

    def snapshot(self) -> Content:
        """The same state in plain values, which later edits to the caller's do not reach."""
        copy: Content = msgspec.json.decode(encode(self.content))
        return with_images(copy, self.images) if self.images else copy


def with_images(plain: Any, images: Mapping[str, Image]) -> Any:
    """Decoded JSON, with the images in place of their placeholders."""
    if isinstance(plain, dict):
        return {key: with_images(value, images) for key, value in plain.items()}
    if isinstance(plain, list):
        return [with_images(item, images) for item in plain]
    return images.get(plain, plain)


def check_content(content: object) -> None:
    """Raise `NotJsonError` unless this is text, a JSON object or a JSON array."""
    if isinstance(content, str):
        return
    if type(content) is dict or type(content) is list:
        _measure(content, MAX_DEPTH)
    elif isinstance(content, Mapping | Sequence) and not isinstance(content, BINARY):
        _measure_other(content, MAX_DEPTH)
    else:
        # YAML reads an unquoted 1, yes or no as a number or a boolean.
        remedy = "; put it in quotes" if isinstance(content, int | float) else ""
        if other := _remedy(content):
            remedy = f"; {other}"
        raise _OtherTypeError(
            f"must be text, a mapping or a list, not {type(content).__name__}{remedy}"
        )


def check_state(state: Any) -> CheckedState:
    if type(state) is str and not state.startswith("data:"):
        return CheckedState(state, {})
    try:
        if type(state) is str and is_image_as_text(state):
            raise NotJsonError(_IMAGE_AS_TEXT)
        try:
            check_content(state)
        except _OtherTypeError:
            return _converted(state)
    except NotJsonError as error:
        raise bad_state(f"the state {error}") from None
    return CheckedState(state, {})


def _converted(state: object) -> CheckedState:
    if isinstance(state, os.PathLike):
        check_content(state)  # Alone, a path is far likelier to mean the file than its name.
    conversion = Conversion()
    try:
        content = conversion.convert(state, MAX_DEPTH)
    except RecursionError:
        raise NotJsonError(_TOO_DEEP) from None
    check_content(content)
    if sum(len(image["data"]) for image in conversion.images.values()) > MAX_IMAGE_BYTES:
        raise too_large()
    return CheckedState(content, conversion.images)


def _measure(container: Any, levels_left: int) -> int:
    """Check a dict or a sequence, and return a lower bound on its size as JSON.

    The bound refuses a value that is repeated by reference before encoding multiplies it.
    """
    if not levels_left:
        raise NotJsonError(_TOO_DEEP)
    size = 2 * len(container)
    values: Iterable[Any] = container
    if is_dict := type(container) is dict:
        try:
            size += len("".join(container))
        except TypeError:
            raise _OtherTypeError("has a key that is not text; convert keys with str()") from None
        values = container.values()
    elif len(container) >= _LONG and (alike := _measure_alike(container, levels_left)) is not None:
        size, values = size + alike, ()
    for value in values:
        kind = type(value)
        if kind is str:
            size += len(value)
        elif kind is int:
            pass
        elif kind is dict or kind is list:
            if (size := size + _measure(value, levels_left - 1)) > MAX_REQUEST_BYTES:
                break
        elif not (kind is bool or value is None or (kind is float and isfinite(value))):
            size += _measure_other(value, levels_left - 1)
            if size > MAX_REQUEST_BYTES:
                break
    if size > MAX_REQUEST_BYTES:
        raise too_large()
    may_be_part = is_dict and size >= _SHORTEST_PART and not PART_KEYS.isdisjoint(container)
    if may_be_part and is_image_as_text(container):
        raise NotJsonError(_IMAGE_AS_TEXT)
    return size


def _measure_alike(values: Sequence[Any], levels_left: int) -> int | None:
    """Check like values together, without a call for each. None if they are not alike."""
    kind = type(values[0])
    if countOf(map(type, values), kind) < len(values):
        kinds = set(map(type, values))
        if dict in kinds or list in kinds:
            return _measure_groups(values, type, levels_left)
        return 0 if kinds <= _NEEDS_NO_CHECK else None
    if kind in _NEEDS_NO_CHECK:
        return 0
    if kind is str:
        return sum(map(len, values))
    if kind is list and sum(map(len, values)) <= _MOST_JOINED:
        return _measure([*chain.from_iterable(values)], levels_left - 1)
    return _measure_records(values, levels_left) if kind is dict and levels_left > 1 else None


def _measure_records(values: Sequence[dict[Any, Any]], levels_left: int) -> int | None:
    """Records with the same keys are a table, whose columns are mostly alike in turn."""
    keys, cells = values[0], sum(map(len, values))
    if 2 * cells > MAX_REQUEST_BYTES:
        raise too_large()
    if cells != len(keys) * len(values):
        return _measure_groups(values, tuple, levels_left)
    if (size := (_measure(dict.fromkeys(keys), 1) - len(keys)) * len(values)) > MAX_REQUEST_BYTES:
        raise too_large()
    try:
        columns = {key: [record[key] for record in values] for key in keys}
    except KeyError:
        return _measure_groups(values, tuple, levels_left)
    for column in columns.values():
        if (size := size + _measure(column, levels_left - 1)) > MAX_REQUEST_BYTES:
            break
    if may_be_parts(columns) and any(map(is_image_as_text, values)):
        raise NotJsonError(_IMAGE_AS_TEXT)
    return size


def _measure_groups(
    values: Sequence[Any], likeness: Callable[[Any], object], levels_left: int
) -> int | None:
    """Check each group of like values as a list of its own. None if the groups are too small."""
    groups = defaultdict(list)
    for value in values:
        groups[likeness(value)].append(value)
    if len(groups) * _LONG > len(values):
        return None
    size = 0
    for group in groups.values():
        if (size := size + _measure(group, levels_left) - 2 * len(group)) > MAX_REQUEST_BYTES:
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
    if isinstance(value, Sequence) and not isinstance(value, BINARY):
        return _measure(value, levels_left)
    remedy = _remedy(value) or "convert it to text, a number, a list or a dict"
    raise _OtherTypeError(
        f"holds a value of type {type(value).__name__}, which is not JSON; {remedy}"
    )


def _remedy(value: object) -> str | None:
    """What to do with a value that is often put in a state by mistake."""
    if isinstance(value, BINARY):
        return "decode it, or if it is an image, put image(data) in the state"
    if isinstance(value, os.PathLike):
        return "give the file's text, or image(path), or str(path) for the name itself"
    if "Image" in type(value).__name__:
        return "put image(its path, or the bytes of its file) in the state"
    if hasattr(value, "to_dict"):
        return "convert it with its to_dict()"
    if hasattr(value, "tolist"):
        return "convert it with its tolist(), or save a picture as a file and use image()"
    return "use None" if type(value).__name__ in ("NaTType", "NAType") else None


def check_no_image_in_text(body: bytes) -> None:
    """Refuse a request into whose text an image was formatted, since no model would see it."""
    # `rfind` skips through a body several times faster than a pattern or `in` does.
    is_repr = b"\\" in body and body.rfind(rb"\\x") >= 0 and _IMAGE_REPR.search(body)
    if is_repr or (b"<" in body and body.rfind(b"<image:") >= 0 and _SDK_PLACEHOLDER.search(body)):
        detail = (
            "the request holds an image that was turned into text, as by an f-string, and would "
            'never be seen; put it beside the text, as in ["Is this damaged?", image(path)]'
        )
        raise bad_state(detail)


def too_large(message: str = _OVER_THE_LIMIT) -> JudgmentError:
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
        raise bad_state(detail) from None


def as_text(checked: object) -> str:
    """Content for a server that takes only text."""
    return checked if isinstance(checked, str) else encode(checked).decode()
