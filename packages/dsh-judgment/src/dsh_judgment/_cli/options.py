"""The options that several commands share."""

from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

from dsh_judgment._client.routes import preset_document
from dsh_judgment._config.presets import PRESETS

from .questions import read_questions

FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def config_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--config` and `--preset`, and pass the command a `config` for `Client`."""

    @click.option("--config", type=EXISTING_FILE, help="Settings, in place of judgment.toml.")
    @click.option("--preset", type=click.Choice(list(PRESETS)), help="A ready-made connection.")
    @click.option("--model", metavar="NAME", help="Replace the preset's model.")
    @click.option("--base-url", metavar="URL", help="Replace the preset's endpoint.")
    @wraps(command)
    def with_config(
        config: Path | None,
        preset: str | None,
        model: str | None,
        base_url: str | None,
        **rest: Any,
    ) -> None:
        if config and preset:
            raise click.UsageError("give --config or --preset, not both")
        if (model or base_url) and not preset:
            raise click.UsageError("--model and --base-url change a preset; add --preset")
        overrides = {"model": model, "base_url": base_url}
        command(config=preset_document(preset, overrides) if preset else config, **rest)

    return with_config


def route_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--purpose` and `--connection`."""
    purpose = click.option("--purpose", metavar="NAME", help="Ask under this purpose.")
    connection = click.option("--connection", metavar="NAME", help="Use this connection.")
    return purpose(connection(command))


questions_option = partial(
    click.option,
    "--questions",
    metavar="FILE|MODULE:CLASS",
    callback=read_questions,
    help="Questions by name in JSON, TOML or YAML, or the class of a form.",
)


def _unique(_: click.Context, __: click.Parameter, columns: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys(columns))


column_option = click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="NAME",
    callback=_unique,
    help="Judge this column, in place of the whole row. Repeat it for an object of several.",
)


def _label_columns(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in pairs:
        name, equals, column = map(str.strip, pair.partition("="))
        if not name or (equals and not column):
            raise click.BadParameter("write QUESTION=COLUMN, such as team=true_team")
        if name in labels:
            raise click.BadParameter(f"the question {name!r} is given twice")
        labels[name] = column or name
    return labels


label_option = partial(
    click.option,
    "--label",
    "labels",
    multiple=True,
    metavar="QUESTION=COLUMN",
    callback=_label_columns,
    help="The column with a question's right answers. May be repeated.",
)
