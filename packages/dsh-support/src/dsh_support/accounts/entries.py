"""The items that the three readers give, and finding a journal's days."""

from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from datetime import UTC, date, datetime
from functools import cache
from pathlib import Path
from typing import Any, get_args

import msgspec

ATTRIBUTION = "attribution."
"""Begins the column for each key of an entry's attribution."""

_SCALARS = (str, int, float, datetime)


class Columns(msgspec.Struct, frozen=True, gc=False):
    """A record that is also a flat mapping, which pandas, Polars and `csv` take as a row.

    A nested field is a column for each of its parts, such as `attribution.customer`.
    """

    def keys(self) -> KeysView[str]:
        """The names of the columns."""
        return flattened(self).keys()

    def items(self) -> ItemsView[str, Any]:
        """Each column's name and value."""
        return flattened(self).items()

    def values(self) -> ValuesView[Any]:
        """The value of each column."""
        return flattened(self).values()

    def get(self, column: str, default: Any = None) -> Any:
        """The value of a column such as `attribution.customer`, or `default` if it is absent."""
        name, dot, part = column.partition(".")
        if name not in self.__struct_fields__:
            return default
        return (_parts(self, name) or {}).get(part, default) if dot else getattr(self, name)

    def __getitem__(self, column: str) -> Any:
        """A key that only other rows have is None, since Polars 1 asks each row for all of them."""
        if column.partition(".")[0] not in self.__struct_fields__:
            raise KeyError(column)
        return self.get(column)

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.keys())

    def __bool__(self) -> bool:
        return True

    def __hash__(self) -> int:
        # Not by every field, since an attribution is a dict.
        return hash(self["at"])


Mapping.register(Columns)


def _parts(record: Columns, name: str) -> Mapping[str, Any] | None:
    value = getattr(record, name)
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    return value if isinstance(value, dict) else _blanks(type(record)).get(name)


@cache
def _blanks(kind: type[Columns]) -> dict[str, dict[str, None]]:
    """The parts of each nested field that may be None, so that every row has their columns."""
    return {
        field.name: dict.fromkeys(member.__struct_fields__)
        for field in msgspec.structs.fields(kind)
        for member in get_args(field.type)
        if isinstance(member, type) and issubclass(member, msgspec.Struct)
    }


def flattened(record: Columns) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in msgspec.structs.asdict(record).items():
        if isinstance(value, _SCALARS) or (parts := _parts(record, name)) is None:
            flat[name] = value
        else:
            flat |= {f"{name}.{part}": each for part, each in parts.items()}
    return flat


def days(folder: Path, since: date | None, until: date | None) -> list[Path]:
    """The files of the UTC days from `since` to `until`, both included, oldest first."""
    files = sorted(folder.glob("????-??-??.jsonl"))
    return [path for path in files if is_within(path.stem, since, until)]


def is_within(day: date | str, since: date | None, until: date | None) -> bool:
    return _spelled(since or date.min) <= _spelled(day) <= _spelled(until or date.max)


def _spelled(day: date | str) -> str:
    return str(day.astimezone(UTC).date() if isinstance(day, datetime) else day)
