"""An append-only file of JSON lines that threads and processes share."""

import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from io import BytesIO, FileIO
from itertools import chain
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec

from .files import make_private_folder, open_private
from .forks import reset_after_fork

T = TypeVar("T")

_BLOCK_BYTES = 2**15


class Journal:
    """Appends each line with one `write`, so that lines from several processes never mix.

    The file is created on first use with mode 0600, and again if it is moved or deleted.
    Finding it by name is the dearest part of an append, so for `move_lag_s` after each search,
    lines may follow a file that has moved. A deleted file is noticed at once.
    """

    def __init__(self, path: Path, *, move_lag_s: float = 0) -> None:
        self.path = path
        self._move_lag_s = move_lag_s
        self._next_search = 0.0
        self._file: FileIO | None = None
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self.close()

    def append(self, line: bytes, *, same_file: bool = False) -> None:
        """Append a line that ends in a newline. Raises `OSError`.

        `same_file` writes beside the last line without asking whether the file has moved since.
        """
        with self._lock:
            if same_file and self._file is not None:
                file, size = self._file, self._file.seek(0, os.SEEK_END)
            else:
                file, size = self._open()
            if size not in (0, self._own_end) and _ends_mid_line(file, size):
                line = b"\n" + line
            if file.write(line) != len(line):
                raise OSError(f"{self.path} took only part of a line; is the disk full?")
            self._own_end: int = size + len(line)

    def close(self) -> None:
        with self._lock:
            if self._file is not None:
                self._file.close()
            self._file = None
            self._own_end = 0

    def __del__(self) -> None:
        self.close()

    def _open(self) -> tuple[FileIO, int]:
        if self._file is not None:
            try:
                if (now := time.monotonic()) < self._next_search:
                    stat = os.fstat(self._file.fileno())
                else:
                    self._next_search = now + self._move_lag_s
                    stat = self.path.stat()
                if stat.st_nlink and stat.st_ino == self._inode:
                    return self._file, stat.st_size
            except (FileNotFoundError, PermissionError):
                pass  # Windows denies access to a deleted file until it has been closed.
            self._file.close()
            self._file, self._own_end = None, 0
        make_private_folder(self.path.parent)
        self._file = _open_for_appending(self.path)
        stat = os.fstat(self._file.fileno())
        self._inode: int = stat.st_ino
        return self._file, stat.st_size


def _open_for_appending(path: Path) -> FileIO:
    if sys.platform == "win32":
        from .windows import open_for_appending

        return FileIO(open_for_appending(path), "a+")
    return open_private(path, "a+")


def _ends_mid_line(file: FileIO, size: int) -> bool:
    file.seek(size - 1)
    # A file that has grown meanwhile was only caught in the middle of another process's write.
    return file.read(1) != b"\n" and file.seek(0, os.SEEK_END) == size


def decode_rows(lines: Iterable[bytes], row_type: type[T]) -> Iterator[T]:
    """Stream the rows in a journal's lines, passing over torn and empty ones."""
    decode = msgspec.json.Decoder(row_type).decode
    for line in lines:
        try:
            yield decode(line.removeprefix(b"\xef\xbb\xbf"))
        except (msgspec.DecodeError, UnicodeDecodeError):
            continue


def read_journal(path: Path, row_type: type[T]) -> Iterator[T]:
    """As `decode_rows`, for a whole file. A missing file has no rows."""
    return chain.from_iterable(_read_blocks(path, row_type))


def read_journal_backwards(path: Path, row_type: type[T]) -> Iterator[T]:
    """As `read_journal`, newest row first."""
    return decode_rows(_lines_backwards(path), row_type)


def open_or_empty(path: Path) -> BinaryIO:
    """A job that removes old days may delete one after a reader has listed it."""
    try:
        return path.open("rb")
    except (FileNotFoundError, NotADirectoryError):
        return BytesIO()


def _read_blocks(path: Path, row_type: type[T]) -> Iterator[Iterable[T]]:
    decode_lines = msgspec.json.Decoder(row_type).decode_lines
    with open_or_empty(path) as file:
        while block := file.read(_BLOCK_BYTES) + file.readline():
            try:
                yield decode_lines(block)
            except (msgspec.DecodeError, UnicodeDecodeError):
                yield decode_rows(block.split(b"\n"), row_type)


def _lines_backwards(path: Path) -> Iterator[bytes]:
    with open_or_empty(path) as file:
        end, head = file.seek(0, os.SEEK_END), b""
        while end:
            start = file.seek(max(0, end - _BLOCK_BYTES))
            head, *lines = (file.read(end - start) + head).split(b"\n")
            yield from reversed(lines)
            end = start
        yield head
