"""A settings file whose edits apply on the next call."""

import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from .files import decode_text

T = TypeVar("T")

# Two edits within one tick of the file system's clock can leave the same stamp, so a file this
# young is compared by content.
_CLOCK_TICK_NS = 2_000_000_000
_MISSING = (0, 0, 0, 0)


class SettingsError(ValueError):
    """Settings cannot be used. The message names the file, the cause and the remedy."""


class LiveFile(Generic[T]):
    """The parsed content of a file, for one `stat` a call.

    `parse` gets the text, or None when there is no file, and raises `ValueError` to reject it.
    A file that is broken at first raises `SettingsError`. A broken edit keeps the last good value
    and is logged once. An editor that saves in place empties the file first, so a file that was
    emptied keeps its last value for two seconds, and is parsed as empty after that. With
    `must_have_text`, emptying it is a broken edit, so that it never brings back the defaults.
    """

    def __init__(
        self,
        path: Path,
        parse: Callable[[str | None], T],
        log: logging.Logger,
        *,
        must_have_text: bool = False,
    ) -> None:
        self.path = path
        self._name = os.fspath(path)
        self._parse = parse
        self._log = log
        self._must_have_text = must_have_text
        self._complaint: str | None = None
        self._inode = 0
        self._state = self._load(None)

    def get(self) -> T:
        stamp, data, value = state = self._state
        if stamp == self._stamp():
            return value
        try:
            self._state = self._load(state)
            self._complaint = None
        except SettingsError as error:
            self._state = (None, data, value)
            if str(error) != self._complaint:
                self._complaint = str(error)
                self._log.warning("Keeping the last good settings. %s", error)
        return self._state[2]

    def _stamp(self) -> tuple[int, int, int, int]:
        try:
            stat = os.stat(self._name)  # noqa: PTH116 - on every call, and twice as fast as Path
        except OSError:
            return _MISSING
        # Both times count. Tools can restore `st_mtime`, and on Windows `st_ctime` is the creation.
        return stat.st_ctime_ns, stat.st_mtime_ns, stat.st_size, stat.st_ino

    def _load(self, last: tuple[object, bytes | None, T] | None) -> tuple[object, bytes | None, T]:
        changed_ns, modified_ns, _, inode = stamp = self._stamp()
        now_ns = time.time_ns()
        is_young = min(now_ns - changed_ns, abs(now_ns - modified_ns)) <= _CLOCK_TICK_NS
        trusted = None if is_young else stamp
        try:
            data = _read_if_present(self.path)
            # An editor that saves in place empties the file first.
            being_saved = data == b"" and is_young and inode == self._inode
            self._inode = inode
            if last is not None and (data == last[1] or being_saved):
                return trusted, last[1], last[2]
            text = None if data is None else decode_text(data)
            if text == "" and last is not None and self._must_have_text:
                raise ValueError("is empty; write {} in it, or delete it, to use the defaults")
            return trusted, data, self._parse(text)
        except OSError as error:
            raise SettingsError(f"{self.path}: cannot be read ({error.strerror})") from None
        except RecursionError:
            raise SettingsError(f"{self.path}: is nested too deeply") from None
        except ValueError as error:
            raise SettingsError(f"{self.path}: {error}") from None


def _read_if_present(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
