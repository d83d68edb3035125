"""The `dsh-judgment` command. A subcommand's module is imported only when it is wanted."""

import os
from functools import partial
from importlib import import_module
from pathlib import Path

import click

from dsh_judgment_contract import JudgmentError
from dsh_support.files import home_folder
from dsh_support.terminal import Commands

_NAMES = (
    *("ask", "status", "health", "ledger", "batch", "calibrate", "fit"),
    *("serve", "console", "mcp", "dsh"),
)


def _use_home(context: click.Context, _: click.Parameter, home: Path | None) -> None:
    """The variable is set, so that a module or a program that the command starts agrees with it."""
    if home is None:
        return
    if (before := os.environ.get("DSH_HOME")) is None:
        context.call_on_close(partial(os.environ.pop, "DSH_HOME", None))
    else:
        context.call_on_close(partial(os.environ.update, DSH_HOME=before))
    os.environ["DSH_HOME"] = str(home_folder(home))


def _with_home(command: click.Command) -> click.Command:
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
        _with_home(inner)
    return command


class _Commands(Commands):
    expected = (*Commands.expected, JudgmentError)

    def describe(self, error: Exception) -> str:
        return f"{error.code}: {error}" if isinstance(error, JudgmentError) else str(error)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_NAMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _NAMES:
            return None
        module = "status" if cmd_name == "health" else cmd_name
        return _with_home(getattr(import_module(f".{module}", __name__), cmd_name))


@_with_home
@click.group(cls=_Commands, context_settings={"show_default": True})
def main() -> None:
    """Strictly validated probabilities about any text or JSON."""
