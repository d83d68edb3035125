"""Reading a user's JSON Lines file one row at a time, however their editor saved it."""

import io
import json
import os
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TypeVar, cast

import msgspec

from .files import StrPath

T = TypeVar("T")

MAX_LINE_CHARS = 64 * 2**20


class RowError(ValueError):
    """A row cannot be used. The message names the file, the line and the cause."""


def row_error(path: StrPath, line: int, cause: str) -> RowError:
    """For a fault that the caller finds in a row that did decode."""
    name = "standard input" if os.fspath(path) == "-" else os.fspath(path)
    return RowError(f"{name}, line {line}: {cause}")


def read_rows(path: StrPath, row_type: type[T]) -> Iterator[tuple[int, T]]:
    """Each row with its line number, counted from 1. The path `-` is standard input.

    Takes UTF-8, UTF-16 and UTF-32, with any line ending, and passes over empty lines. Raises
    `RowError` at the first bad row, and `OSError`.
    """
    decode = msgspec.json.Decoder(row_type).decode
    for number, line in enumerate(read_lines(path), 1):
        if len(line) > MAX_LINE_CHARS:
            raise row_error(path, number, f"is longer than {MAX_LINE_CHARS:,} characters")
        # Files joined with `cat` have a BOM at the start of each part.
        if not (line := line.lstrip("\ufeff").strip()):
            continue
        try:
            row = decode(line)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise row_error(path, number, _cause(error, line)) from None
        yield number, row


def read_lines(path: StrPath) -> Iterator[str]:
    piped = os.fspath(path) == "-"
    with nullcontext(sys.stdin.buffer) if piped else Path(path).open("rb") as source:
        data = io.BufferedReader(cast("io.RawIOBase", source))
        # Bad bytes are let through here so that the error can name their line.
        encoding = json.detect_encoding(data.peek(4)[:4])
        text = io.TextIOWrapper(data, encoding, errors="surrogateescape")
        try:
            yield from iter(lambda: text.readline(MAX_LINE_CHARS + 1), "")
        except UnicodeDecodeError:
            raise RowError(f"{os.fspath(path)}: is not whole text; save it as UTF-8") from None
        finally:
            text.detach().detach()


def _cause(error: Exception, line: str) -> str:
    if isinstance(error, UnicodeError):
        return "is not UTF-8 text; save the file as UTF-8"
    if isinstance(error, RecursionError):
        return "is nested too deeply"
    if isinstance(error, msgspec.ValidationError) and not line.startswith("["):
        return str(error)
    return f"{error}; the file must be JSON Lines, with one whole JSON value on each line"
