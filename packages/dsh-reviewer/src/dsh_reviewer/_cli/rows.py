"""Reading the rows that `review` and `eval` score."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import click
import msgspec

from dsh_reviewer._turns.turn import Turn
from dsh_support.spelling import suggestion
from dsh_support.tables import Row, Source, Table

Fields = TypeVar("Fields", bound="Asked")
Made = TypeVar("Made")

_ANSWERS = ("reply", "good", "bad")
_LISTS = ("prompts", "rubric", "messages")
_TAGS = ("id", "source")


class Asked(msgspec.Struct, kw_only=True):
    """The part of a row that says what the user asked."""

    prompt: str | list[str] | None = None
    prompts: str | list[str] | None = None
    rubric: str | list[str] | None = None

    def turn(self, line: int, reply: str) -> Turn:
        """Raises `ValueError`."""
        asked = self.prompts or self.prompt or []
        prompts = [asked] if isinstance(asked, str) else asked
        if not any(map(str.strip, prompts)) or (self.prompts and self.prompt):
            raise ValueError('give either "prompt", a text, or "prompts", a list of texts')
        return Turn(
            session_id=f"line {line}",
            turn=1,
            prompts=prompts,
            reply=reply,
            rubric=self.rubric or (),
        )


def _columns(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    parts = [pair.partition("=") for pair in pairs]
    if not all(field and column for field, _, column in parts):
        raise click.BadParameter("write FIELD=COLUMN, such as prompt=question")
    return {field.strip(): column for field, _, column in parts}


column_option = click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="FIELD=COLUMN",
    callback=_columns,
    help="Read a field from a column of another name. May be repeated.",
)


def read_all(
    source: Source,
    columns: Mapping[str, str],
    row_type: type[Fields],
    make: Callable[[int, Fields], Made],
) -> list[tuple[int, Fields, Made]]:
    """Each row's line and fields, and what `make` makes of them, unless it raises `ValueError`.

    The whole file, so that a bad last line is found before the first call is paid for.
    """
    fields = row_type.__struct_fields__
    for field in columns:
        if field not in fields:
            raise click.UsageError(f"--column: {field!r} is no field; {suggestion(field, fields)}")
    names = {field: field for field in fields if field not in columns.values()} | dict(columns)
    table = Table(source, list(names.values()), required=False)
    table.required = list(columns.values())
    rows, found = list(table), []
    texts = [name for field, name in names.items() if field not in _TAGS]
    scored = [row for row in rows if _has_text(row, texts)] or rows
    if passed_over := len(rows) - len(scored):
        line = next(row.line for row in rows if not _has_text(row, texts))
        note = f"Rows with no prompt and no answer are left out: {passed_over}, from line {line}."
        click.echo(note, err=True)
    for row in scored:
        try:
            given = msgspec.convert(_fields(row, names), row_type)
            found.append((row.line, given, make(row.line, given)))
        except (ValueError, TypeError, msgspec.ValidationError) as error:
            unused = [name for name in table.columns or () if name.lower() not in fields]
            hint = (
                f"; to use a column such as {unused[0]!r}, give --column FIELD=COLUMN"
                if unused and not found
                else ""
            )
            raise table.error(row, f"{error}{hint}") from None
    return found


def _has_text(row: Row, columns: list[str]) -> bool:
    """A table's line of totals or of units has none."""
    return row.text is not None or any((row.cell(column) or "").strip() for column in columns)


def _fields(row: Row, names: Mapping[str, str]) -> Any:
    if fault := row.fault(names.values()):
        raise ValueError(fault)
    if not isinstance(row.value, dict):
        return row.value
    cells = {field: row.cell(name) for field, name in names.items()}
    if row.text is None:
        cells = {field: _from_text(field, cell) for field, cell in cells.items()}
    return {field: cell for field, cell in cells.items() if cell is not None}


def _from_text(field: str, cell: str | None) -> object:
    """A table's cell has no null and no list. An empty answer is still an answer."""
    if cell is None or field in _ANSWERS:
        return cell
    if field in _LISTS:
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(cell, type=list)
    return cell if cell.strip() else None
