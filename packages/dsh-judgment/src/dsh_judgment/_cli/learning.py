"""The options and progress bars that `pick` and `fit` share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import click

from dsh_judgment._backends.fitted import DEFAULT_ENCODER
from dsh_judgment._tools.learning.fitting import ProgressCallback
from dsh_support.tables import Source, source_options

from .options import EXISTING_FILE, column_option, label_option


def learning_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the files of rows and the options for reading them, under their names in Python."""

    @source_options("ROWS")
    @click.argument("more", nargs=-1, type=EXISTING_FILE)
    @column_option
    @label_option()
    @click.option(
        "--encoder", metavar="NAME", default=DEFAULT_ENCODER, help="A Hugging Face id or a folder."
    )
    @click.option("--prefix", metavar="TEXT", help="What the encoder expects before each text.")
    @wraps(command)
    def with_rows(source: Source, more: tuple[str, ...], **rest: Any) -> None:
        reading = {"sheet": source.sheet, "encoding": source.encoding}
        command(rows=[source.path, *more], delimiter=source.delimiter, **reading, **rest)

    return with_rows


@contextmanager
def progress_bars() -> Iterator[ProgressCallback]:
    """A bar for each stage. Where there is no terminal, only the stage's name is printed."""
    bars: dict[str, Any] = {}
    with ExitStack() as open_bar:

        def show(stage: str, done: int, total: int) -> None:
            if stage not in bars:
                open_bar.close()
                bar = click.progressbar(length=total, label=stage.title(), file=sys.stderr)
                bars[stage] = open_bar.enter_context(bar)
            bars[stage].update(done - bars[stage].pos)

        yield show
