"""Reading a text file's lines, however an editor saved it, and JSON Lines of a known type."""

import io
import json
import os
import sys
from collections.abc import Generator, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

import msgspec

from .files import StrPath

T = TypeVar("T")

MAX_LINE_CHARS = 64 * 2**20


class RowError(ValueError):
    """A row cannot be used. The message names the file, the line and the cause."""


def row_error(path: StrPath, line: int, cause: str) -> RowError:
    name = "standard input" if os.fspath(path) == "-" else os.fspath(path)
    return RowError(f"{name}, line {line}: {cause}")


def read_rows(path: StrPath, row_type: type[T]) -> Iterator[tuple[int, T]]:
    """Each row with its line number. Raises `RowError` at the first bad row, and `OSError`."""
    decode = msgspec.json.Decoder(row_type).decode
    for number, line in json_lines(path):
        try:
            row = decode(line)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise row_error(path, number, _cause(error, line)) from None
        yield number, row


def json_lines(
    path: StrPath, encoding: str | None = None
) -> Generator[tuple[int, str], None, None]:
    """The lines that are not empty, each with its number, counted from 1."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line := line.strip():
            yield number, line


def read_lines(path: StrPath, encoding: str | None = None) -> Generator[str, None, None]:
    """The path `-` is standard input. With no `encoding`, takes UTF-8, UTF-16 and UTF-32."""
    piped = os.fspath(path) == "-"
    with nullcontext(sys.stdin.buffer) if piped else Path(path).open("rb") as source:
        data = io.BufferedReader(cast("io.RawIOBase", source))
        # Bad bytes are let through here so that the error can name their line.
        codec = encoding or json.detect_encoding(data.peek(4)[:4])
        text = io.TextIOWrapper(data, codec, errors="surrogateescape")
        number = 1
        try:
            for line in iter(partial(text.readline, MAX_LINE_CHARS + 1), ""):
                if len(line) > MAX_LINE_CHARS:
                    raise row_error(path, number, f"is longer than {MAX_LINE_CHARS:,} characters")
                if not line.isascii():
                    line.encode()
                    line = line.lstrip("\ufeff")  # Files joined with `cat` have several BOMs.
                yield line
                number += 1
        except UnicodeError:
            cause = (
                f"is not {encoding or 'UTF-8'} text; save the file as UTF-8, or name its encoding "
                "with --encoding, such as gbk or cp1252"
            )
            raise row_error(path, number, cause) from None
        finally:
            text.detach().detach()


def _cause(error: Exception, line: str) -> str:
    if isinstance(error, RecursionError):
        return "is nested too deeply"
    if isinstance(error, msgspec.ValidationError) and not line.startswith("["):
        return str(error)
    return f"{error}; the file must be JSON Lines, with one whole JSON value on each line"
