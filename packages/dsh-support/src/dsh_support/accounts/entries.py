"""The items that the three readers give, and reading a daily journal's days."""

from collections.abc import Iterator, KeysView, Mapping
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import msgspec

from dsh_support.journal import daily_files

ATTRIBUTION = "attribution."
"""Begins the column for each key of an entry's attribution."""


class Columns(msgspec.Struct, frozen=True):
    """A record that is also a flat mapping, which pandas, Polars and `csv` take as a row.

    A nested field is a column for each of its parts, such as `attribution.customer`.
    """

    def keys(self) -> KeysView[str]:
        return flattened(self).keys()

    def items(self) -> Any:
        return flattened(self).items()

    def values(self) -> Any:
        return flattened(self).values()

    def get(self, column: str, default: Any = None) -> Any:
        try:
            return self[column]
        except KeyError:
            return default

    def __getitem__(self, column: str) -> Any:
        name, dot, part = column.partition(".")
        if name not in self.__struct_fields__:
            raise KeyError(column)
        value = getattr(self, name)
        return (_parts(value) or {})[part] if dot else value

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.keys())

    def __bool__(self) -> bool:
        return True


Mapping.register(Columns)


def _parts(value: object) -> dict[str, Any] | None:
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    return value if isinstance(value, dict) else None


def flattened(record: msgspec.Struct) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in msgspec.structs.asdict(record).items():
        if (parts := _parts(value)) is not None:
            flat |= {f"{name}.{part}": each for part, each in parts.items()}
        else:
            flat[name] = value
    return flat


def days(folder: Path, since: date | None, until: date | None) -> list[Path]:
    """The files of the UTC days from `since` to `until`, both included, oldest first."""
    return [path for path in daily_files(folder) if is_within(path.stem, since, until)]


def is_within(day: date | str, since: date | None, until: date | None) -> bool:
    return _spelled(since or date.min) <= _spelled(day) <= _spelled(until or date.max)


def _spelled(day: date | str) -> str:
    return str(day.astimezone(UTC).date() if isinstance(day, datetime) else day)
