"""What the three commands share: one-line errors, JSON output and plain tables."""

import io
import os
import re
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec

from .extras import MissingExtraError
from .files import home_folder
from .live import SettingsError
from .rows import RowError
from .text import one_line

# JSON may hold these bare, but a terminal obeys them: C1 controls, and changes of direction.
_STEERING = re.compile(r"[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MAX_PADDING = 100


class Commands(click.Group):
    """A group that reports every expected failure as one line, with exit status 1."""

    expected: tuple[type[Exception], ...] = (SettingsError, MissingExtraError, RowError, OSError)

    def describe(self, error: Exception) -> str:
        return str(error)

    def invoke(self, ctx: click.Context) -> Any:
        # A pipe on Windows has a legacy encoding, which must not lose an answer that is paid for.
        if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader, such as `head`, has gone
        except click.UsageError as error:
            failure = click.ClickException(one_line(error.format_message()))
            failure.exit_code = error.exit_code  # type: ignore[misc]
            raise failure from error
        except self.expected as error:
            raise click.ClickException(one_line(self.describe(error))) from error


def _use_home(context: click.Context, _: click.Parameter, home: Path | None) -> None:
    """The variable is set, so that a module or a program that the command starts agrees with it."""
    if home is None:
        return
    if (before := os.environ.get("DSH_HOME")) is None:
        context.call_on_close(partial(os.environ.pop, "DSH_HOME", None))
    else:
        context.call_on_close(partial(os.environ.update, DSH_HOME=before))
    os.environ["DSH_HOME"] = str(home_folder(home))


def with_home(command: click.Command) -> click.Command:
    """Give `--home` to a command, and to each one under it."""
    if not any("--home" in each.opts for each in command.params):
        click.option(
            "--home",
            type=click.Path(file_okay=False, path_type=Path),
            callback=_use_home,
            is_eager=True,
            expose_value=False,
            help="Used in place of $DSH_HOME.",
        )(command)
    for inner in getattr(command, "commands", {}).values():
        with_home(inner)
    return command


def print_json(document: object) -> None:
    click.echo(inert_json(msgspec.json.format(msgspec.json.encode(document))))


def inert_json(encoded: bytes) -> bytes:
    return _escaped(encoded.decode()).encode()


def _escaped(text: str) -> str:
    return _STEERING.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print aligned columns. None shows as a dash."""
    lines = [
        header,
        *(["-" if c is None else _escaped(one_line(str(c))) for c in row] for row in rows),
    ]
    widths = [min(max(map(len, column)), _MAX_PADDING) for column in zip(*lines, strict=True)]
    for line in lines:
        text = "  ".join(map(str.ljust, line, widths)).rstrip()
        click.secho(text, bold=line is header)
