"""Filtering and paging a daily journal, for a page that asks again every few seconds.

An item is one or more rows: a call's two, or a turn's reviews. A search reads each row once. It
keeps the figures of the items that match and where their rows lie, so a refresh reads only what
has been appended since, and the rows of the page that is shown.
"""

import threading
from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Any, Generic, TypeAlias, TypeVar

import msgspec

from dsh_support.accounts.entries import days
from dsh_support.accounts.totals import Sums
from dsh_support.journal import decode_rows, open_or_empty

from . import RefusedError

R = TypeVar("R")
Q = TypeVar("Q", bound="Query")

Role: TypeAlias = tuple[Hashable, bool, bool]
"""Which item a row is part of, whether it begins that item, and whether it ends it."""

_KEPT_SEARCHES = 8
_MAX_OPEN_ITEMS = 10_000
# A row's place is its day's ordinal, followed by twelve digits for its offset in the file.
_DAY = 10**12


class Query(msgspec.Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """What every page can filter by."""

    since: date | None = None
    until: date | None = None
    attribution: str = ""
    """`key=value`, or a value under any key."""
    text: str = ""
    """Part of any of an item's texts, in any letter case."""
    before: int | None = None
    """The place of the item that the page follows. None is the newest page."""
    limit: Annotated[int, msgspec.Meta(ge=1, le=200)] = 20

    def __post_init__(self) -> None:
        if self.until and not 2000 <= self.until.year < 3000:
            raise ValueError("until must be a day from 2000 to 2999")

    def days_to_read(self) -> tuple[date | None, date | None]:
        """The first and the last day whose files can hold a part of an item that matches."""
        return self.since, self.until

    def admits(self, attribution: Mapping[str, str], texts: Iterable[str | None]) -> bool:
        """Whether an item passes the `attribution` and `text` filters."""
        if not (self.attribution or self.text):
            return True
        pairs = list(map("=".join, attribution.items()))
        spellings = map(_as_typed, (*attribution.values(), *pairs))
        if self.attribution and _as_typed(self.attribution) not in spellings:
            return False
        if not self.text:
            return True
        searched = "\0".join(filter(None, (*texts, *pairs)))
        if "=" in self.text:
            return _as_typed(self.text).casefold() in _as_typed(searched).casefold()
        return self.text.casefold() in searched.casefold()


def is_named(wanted: str, name: str | None) -> bool:
    """Whether a filter for one name admits this one. An empty filter admits any."""
    return not wanted or wanted == (name or "").strip()


def _as_typed(text: str) -> str:
    """Without line breaks, which a form's field drops, or spaces at its ends and around `=`."""
    parts = text.replace("\r", "").replace("\n", "").split("=")
    return "=".join(map(str.strip, parts))


def read_query(parameters: Mapping[str, str], kind: type[Q]) -> Q:
    """Spaces around a parameter are ignored, and so is a blank one. Raises `RefusedError`."""
    given = {name: value.strip() for name, value in parameters.items() if value.strip()}
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        known = ", ".join(kind.__struct_encode_fields__)
        raise RefusedError(f"{error}; the parameters are {known}") from None


def day_files(folder: Path, since: date | None, until: date | None) -> dict[date, Path]:
    files = {}
    for path in days(folder, since, until):
        with suppress(ValueError):
            files[date.fromisoformat(path.stem)] = path
    return files


class Summary(Sums, Generic[R]):
    """The figures of the items that match one query."""

    def add(self, query: Any, rows: Sequence[R]) -> bool:
        """Count an item if it matches, and say whether it does."""
        raise NotImplementedError

    def document(self, query: Any) -> dict[str, Any]:
        raise NotImplementedError


class Finder(msgspec.Struct, Generic[R], frozen=True, kw_only=True):
    """How to read one kind of journal."""

    row_type: Any
    role_of: Callable[[R], Role]
    summary: Callable[[], Summary[R]]
    shown: Callable[[Sequence[R]], object]
    """An item as the page gets it."""

    def over(self, folder: Path) -> Callable[[Query], dict[str, Any]]:
        """A function from a query to its page and figures, which any thread may call."""
        search_for = lru_cache(_KEPT_SEARCHES)(partial(_Search, self, folder))

        def find(query: Query) -> dict[str, Any]:
            search = search_for(msgspec.structs.replace(query, before=None, limit=1))
            return search.page(query.before, query.limit)

        return find


class DayFile:
    """One file of the journal, and how far it has been read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stamp = (0, 0)
        self._end, self._last_line = 0, b""

    def was_rewritten(self) -> bool:
        if not self._end:
            return False
        if (stamp := self._stamp_now())[0] <= self._stamp[0]:
            return stamp != self._stamp
        return self.line_at(self._end - len(self._last_line)).strip() != self._last_line.strip()

    def new_rows(self, row_type: type[R]) -> Iterator[tuple[int, R]]:
        """Each with its offset. A last line that is still being written is left for next time."""
        if (stamp := self._stamp_now()) == self._stamp:
            return
        start, line = self._end, b""

        def lines() -> Iterator[bytes]:
            nonlocal start, line
            with open_or_empty(self._path) as file:
                file.seek(start)
                for line in file:
                    yield line
                    start += len(line)

        for row in decode_rows(lines(), row_type):
            self._end, self._last_line = start + len(line), line
            yield start, row
        self._stamp = stamp

    def line_at(self, offset: int) -> bytes:
        with open_or_empty(self._path) as file:
            file.seek(offset)
            return file.readline()

    def _stamp_now(self) -> tuple[int, int]:
        try:
            stat = self._path.stat()
        except FileNotFoundError:
            return 0, 0
        return stat.st_size, stat.st_mtime_ns


class _Search(Generic[R]):
    def __init__(self, finder: Finder[R], folder: Path, query: Query) -> None:
        self._finder, self._folder, self._query = finder, folder, query
        self._lock = threading.Lock()
        self._start_again()

    def page(self, before: int | None, limit: int) -> dict[str, Any]:
        with self._lock:
            self._catch_up()
            # An item that has not ended may yet change, so it is judged afresh each time.
            summary, found = self._finder.summary(), self._found.copy()
            summary.merge(self._summary)
            found += (
                places for places, rows in self._open.values() if summary.add(self._query, rows)
            )
            if len(found) > len(self._found):
                found.sort()
            end = len(found) if before is None else bisect_left(found, (before,))
            start = max(0, end - limit)
            items = [item for places in reversed(found[start:end]) if (item := self._item(places))]

        def page_ending_at(index: int) -> str:
            return str(found[index][0]) if index < len(found) else ""

        return {
            "items": items,
            "found": len(found),
            "skipped": len(found) - end,
            "pages": {
                "same": str(found[end - 1][0] + 1) if end else "",
                "newer": page_ending_at(end + limit) if end < len(found) else None,
                "older": page_ending_at(start) if start else None,
                "oldest": page_ending_at(limit) if start else None,
            },
            **summary.document(self._query),
        }

    def _start_again(self) -> None:
        self._files: dict[int, DayFile] = {}
        self._summary = self._finder.summary()
        self._found: list[tuple[int, ...]] = []
        """The places of each item that has ended and matches, in the order in which they began."""
        self._open: OrderedDict[Hashable, tuple[tuple[int, ...], tuple[R, ...]]] = OrderedDict()

    def _catch_up(self) -> None:
        found = day_files(self._folder, *self._query.days_to_read())
        paths = {day.toordinal(): path for day, path in found.items()}
        if any(day not in paths or file.was_rewritten() for day, file in self._files.items()):
            self._start_again()
        for day, path in paths.items():
            file = self._files.setdefault(day, DayFile(path))
            for offset, row in file.new_rows(self._finder.row_type):
                self._take(day * _DAY + offset, row)

    def _take(self, place: int, row: R) -> None:
        key, begins, ends = self._finder.role_of(row)
        places, rows = self._open.pop(key, ((), ()))
        if begins and rows:
            self._close(places, rows)
            places, rows = (), ()
        if ends:
            self._close((*places, place), (*rows, row))
        else:
            self._open[key] = (*places, place), (*rows, row)
            if len(self._open) > _MAX_OPEN_ITEMS:
                self._close(*self._open.popitem(last=False)[1])

    def _close(self, places: tuple[int, ...], rows: Sequence[R]) -> None:
        if self._summary.add(self._query, rows):
            insort(self._found, places)

    def _item(self, places: Sequence[int]) -> dict[str, object] | None:
        """None if its day has just been deleted."""
        lines = (self._files[place // _DAY].line_at(place % _DAY) for place in places)
        rows = list(decode_rows(lines, self._finder.row_type))
        return {"place": str(places[0]), "item": self._finder.shown(rows)} if rows else None
