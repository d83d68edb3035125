"""Turning the objects in a state into their usual JSON, and its images into placeholders.

Nothing is checked here: what has no faithful form stays as it is, for `content` to refuse.
"""

import copy
import dataclasses
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence, Set
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import lru_cache
from math import isfinite
from typing import Any
from uuid import UUID

import msgspec

from dsh_judgment._errors import bad_state
from dsh_judgment_contract import Image

from .images import checked_image, image, is_image

BINARY = (bytes, bytearray, memoryview)
_TEXT = frozenset({str})
_SCALARS = frozenset({str, int, float, bool, type(None)})
# Other libraries' types are known by name, so that none of those libraries is imported.
_MISSING = frozenset({"NaTType", "NAType"})
"""pandas's values for a missing time and a missing anything."""
_TEXT_MODULES = frozenset({"ipaddress", "zoneinfo", "pydantic.networks"})
"""The usual JSON of each value from these is its `str`."""


class Conversion:
    """Of one state. `convert` raises `RecursionError` where it is nested too deeply."""

    def __init__(self) -> None:
        self.images: dict[str, Image] = {}
        """By placeholder, in order of first appearance."""
        self._awaited: set[str] = set()
        """The placeholders that a Pydantic model was given, and its JSON has yet to show."""
        # An object that is repeated by reference is converted once. It is kept, and so is its id.
        self._done: dict[int, tuple[object, object]] = {}

    def convert(self, value: Any, levels_left: int) -> Any:
        if id(value) not in self._done:
            self._done[id(value)] = value, self._converted(value, levels_left)
        return self._done[id(value)][1]

    def _converted(self, value: Any, levels_left: int) -> object:
        if type(value) is not dict and type(value) is not list:
            if isinstance(value, Enum):
                return self.convert(value.value, levels_left)
            kind: type = type(value)
            if kind.__name__ == "Image" and _library(kind) == "typesafe_sdk":
                is_path = isinstance(value.data, str | os.PathLike)
                return self._added(image(value.data if is_path else bytes(value.data)))
            if (names := _field_names(kind)) is not None:
                value = _attributes(value, names)
            elif hasattr(kind, "__pydantic_serializer__"):
                return self._model(value, levels_left)
            elif not isinstance(value := _opened(value), dict | list):
                return value
        if isinstance(value, dict) and (placeholder := self._placeholder(value)):
            return placeholder
        if not levels_left:
            raise RecursionError
        convert, below = self.convert, levels_left - 1
        if isinstance(value, dict):
            value = value if _TEXT.issuperset(map(type, value)) else _with_text_keys(value)
            return {k: v if type(v) in _SCALARS else convert(v, below) for k, v in value.items()}
        return [item if type(item) in _SCALARS else convert(item, below) for item in value]

    def _placeholder(self, value: Mapping[Any, Any]) -> str | None:
        if not is_image(value):
            data = value.get("data")
            if type(data) is not str or data not in self.images:
                return None
            self._awaited.discard(data)
            return data
        return self._added(value)

    def _added(self, given: Mapping[str, Any]) -> str:
        found = checked_image(given)
        # From the content, so that it is the same in every process and no text holds it by chance.
        placeholder = f"<image:{hashlib.sha256(found['data']).hexdigest()}>"
        self.images[placeholder] = found
        return placeholder

    def _model(self, model: Any, levels_left: int) -> object:
        """Pydantic's JSON, once its Python form shows nothing that the JSON would disguise."""
        stand_ins: dict[int, Any] = {}
        try:
            for found in _not_plain(_dumped(model, "python")):
                if not isinstance(found, dict):
                    return [found]  # to be refused as in any list
                stand_ins[id(found["data"])] = self._added(found)
            if not stand_ins:
                return _dumped(model, "json")
            self._awaited.update(stand_ins.values())
            # Pydantic would decode an image's bytes as text, so a copy has placeholders for them.
            dumped = _dumped(_with_stand_ins(model, stand_ins), "json")
        except (ValueError, TypeError):
            # The cause is dropped because it may quote the state.
            detail = (
                f"the state holds a {type(model).__name__} that Pydantic cannot write as JSON; "
                "its model_dump_json() says why"
            )
            raise bad_state(detail) from None
        converted = self.convert(dumped, levels_left)
        if self._awaited:
            detail = (
                f"a {type(model).__name__} computes or hides an image; keep it in a plain field"
            )
            raise bad_state(detail)
        return converted


def _with_stand_ins(model: object, stand_ins: dict[int, Any]) -> object:
    """A copy in which each image's data is the stand-in for its `id`."""
    copies: dict[int, Any] = {}
    copied = copy.deepcopy(model, copies)
    for each in copies.values():
        if isinstance(each, dict) and id(each.get("data")) in stand_ins:
            each["data"] = stand_ins[id(each["data"])]
    return copied


def _dumped(model: Any, mode: str) -> object:
    if hasattr(model, "model_dump"):
        return model.model_dump(mode=mode, warnings=False)
    return model.__pydantic_serializer__.to_python(model, mode=mode, warnings=False)  # a dataclass


@lru_cache(256)
def _field_names(kind: Any) -> list[str] | None:
    """Of a dataclass or an attrs class, unless Pydantic writes it."""
    if "__pydantic_serializer__" in vars(kind):
        return None
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if hasattr(kind, "__attrs_attrs__"):
        return [each.name for each in kind.__attrs_attrs__ if each.name[0] != "_"]
    return None


def _with_text_keys(record: dict[Any, Any]) -> dict[Any, Any]:
    """With the keys whose usual JSON is text, such as dates, unless two would become one."""
    keys = [_opened(key.value if isinstance(key, Enum) else key) for key in record]
    if all(isinstance(key, str) for key in keys) and len(set(keys)) == len(keys):
        return dict(zip(keys, record.values(), strict=True))
    return record


def _opened(value: Any) -> object:
    """One level of the JSON form, as msgspec writes it, or else Pydantic."""
    if _is_missing(value):
        return None
    if isinstance(value, date | time):
        text = value.isoformat()
        return f"{text[:-6]}Z" if text.endswith("+00:00") else text
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, Decimal):
        return str(value) if value.is_finite() else float("nan")
    if isinstance(value, timedelta):  # msgspec would refuse a subclass, such as pandas's.
        return msgspec.to_builtins(timedelta(value.days, value.seconds, value.microseconds))
    if isinstance(value, msgspec.Struct):
        return _struct(value)
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, Sequence) and not isinstance(value, (str, *BINARY)):
        return list(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    is_secret = _library(type(value)) == "pydantic" and hasattr(value, "get_secret_value")
    if is_secret or isinstance(value, Fraction) or type(value).__module__ in _TEXT_MODULES:
        return str(value)
    if _library(type(value)) == "numpy" and getattr(value, "shape", None) == ():
        return _numpy_scalar(value)
    return value


def _library(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _is_missing(value: object) -> bool:
    return type(value).__name__ in _MISSING and _library(type(value)) == "pandas"


def _numpy_scalar(value: Any) -> object:
    if value.dtype.kind == "f":
        return float(str(value))  # `item` would turn a float32's 0.1 into 0.10000000149.
    if value.dtype.kind in "mM" and type(value.item()) is int:
        # `item` gives a bare count for a unit that Python lacks. Months have no fixed length.
        is_fine = value.dtype.name.endswith(("[ns]", "[ps]", "[fs]", "[as]"))
        return _opened(value.astype(f"{value.dtype.kind}8[us]").item()) if is_fine else value
    return _opened(value.item()) if value.dtype.kind in "biumM" else value


def _attributes(record: object, names: list[str]) -> dict[str, object]:
    unset = msgspec.UNSET
    return {name: value for name in names if (value := getattr(record, name, unset)) is not unset}


def _struct(record: msgspec.Struct) -> object:
    config, values = record.__struct_config__, msgspec.structs.astuple(record)
    if config.array_like:
        return [*values] if config.tag is None else [config.tag, *values]
    fields = dict(zip(record.__struct_encode_fields__, values, strict=True))
    if config.omit_defaults:
        for name, default in zip([*fields][::-1], record.__struct_defaults__[::-1], strict=False):
            if getattr(default, "factory", None) in (list, dict, set):
                default = default.factory()
            # msgspec compares by identity, which would differ from one process to another.
            if type(fields[name]) is type(default) and fields[name] == default:
                del fields[name]
    tag = {} if config.tag is None else {config.tag_field: config.tag}
    return tag | {name: value for name, value in fields.items() if value is not msgspec.UNSET}


def _not_plain(dumped: object) -> Iterator[object]:
    """The images in a model's Python form, and the values that a plain state may not hold."""
    if (
        (isinstance(dumped, dict) and is_image(dumped))
        or isinstance(dumped, (*BINARY, Set, Iterator))
        or _is_missing(dumped)
    ):
        yield dumped
    elif isinstance(dumped, float | Decimal):
        if not (isfinite(dumped) if isinstance(dumped, float) else dumped.is_finite()):
            yield float("nan")
    elif isinstance(dumped, dict | Sequence) and not isinstance(dumped, str):
        for value in dumped.values() if isinstance(dumped, dict) else dumped:
            if type(value) is not str and type(value) is not int:
                yield from _not_plain(value)
