"""Where rows come from, and what one is."""

import io
import os
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any

import click
import msgspec

from dsh_support.files import StrPath

SEPARATORS = {".csv": ",", ".tsv": "\t"}
LINES_SUFFIXES = (".jsonl", ".ndjson")

_decode_exactly = msgspec.json.Decoder(float_hook=msgspec.Raw).decode


class Source(msgspec.Struct, frozen=True):
    """A file, and how to read it. The path `-` is standard input."""

    path: StrPath
    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None

    @property
    def name(self) -> str:
        return "standard input" if os.fspath(self.path) == "-" else os.fspath(self.path)

    @property
    def suffix(self) -> str:
        return Path(self.path).suffix.lower()


class Row(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    line: int
    """Where it starts, counted from 1. The items of a JSON array may share a line."""
    value: Any
    """Any JSON value. From a table it is a dict of texts."""
    text: str | None = None
    """The JSON that `value` was read from."""
    faults: dict[str, str] | None = None
    """Why cells cannot be used, by column. `value` has them in a form fit only to be shown."""

    def fault(self, columns: Iterable[str] = ()) -> str | None:
        """Why these columns cannot be used, or with none the whole row."""
        if not self.faults:
            return None
        used = [find_name(column, self.faults) for column in columns] or self.faults
        return next((self.faults[name] for name in used if name is not None), None)

    def cell(self, column: str) -> Any:
        """None if the row has no such column."""
        if not isinstance(self.value, dict):
            return None
        if column in self.value:
            return self.value[column]
        return self.value.get(find_name(column, self.value))

    def exact(self) -> Any:
        """`value` with each fraction as a `msgspec.Raw`, which encodes as it was written."""
        return self.value if self.text is None else _decode_exactly(self.text)


def find_name(wanted: str, names: Iterable[str]) -> str | None:
    """The same name, or else the only one that differs just in case or outer spaces."""
    folded = wanted.strip().casefold()
    alike = [name for name in names if name.strip().casefold() == folded]
    return wanted if wanted in alike else alike[0] if len(alike) == 1 else None


def _encoding(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    try:
        io.TextIOWrapper(io.BytesIO(), "utf-8" if name is None else name)
    except LookupError:
        raise click.BadParameter(f"{name!r} is unknown; try gbk, cp1252 or shift_jis") from None
    return name


def _delimiter(_: click.Context, __: click.Parameter, given: str | None) -> str | None:
    delimiter = "\t" if given == r"\t" else given
    if delimiter is not None and (len(delimiter) != 1 or delimiter in ' "\r\n'):
        raise click.UsageError(r"--delimiter must be one character, such as ';' or '\t'")
    return delimiter


def source_options(
    metavar: str, *, required: bool = True
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add a file argument and the options for reading it, and pass the command a `source`."""
    file = click.Path(exists=True, dir_okay=False, allow_dash=True)

    def add(command: Callable[..., None]) -> Callable[..., None]:
        @click.argument("path", metavar=metavar, type=file, required=required)
        @click.option("--sheet", metavar="NAME", help="The workbook's sheet to read.")
        @click.option(
            "--encoding", metavar="NAME", callback=_encoding, help="If not UTF-8: gbk, cp1252, ..."
        )
        @click.option(
            "--delimiter", metavar="CHAR", callback=_delimiter, help="A text table's separator."
        )
        @wraps(command)
        def with_source(
            path: str | None,
            sheet: str | None,
            encoding: str | None,
            delimiter: str | None,
            **rest: Any,
        ) -> None:
            command(source=Source(path, sheet, encoding, delimiter) if path else None, **rest)

        return with_source

    return add
