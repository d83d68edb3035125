"""The `dsh-judgment` command. A subcommand's module is imported only when it is wanted."""

import sys
from importlib import import_module
from typing import Any

import click

from dsh_judgment_contract import JudgmentError
from dsh_support.terminal import Commands, with_home

_NAMES = (
    *("ask", "status", "health", "ledger", "batch", "calibrate", "pick", "fit"),
    *("serve", "console", "mcp", "dsh"),
)


class _Commands(Commands):
    expected = (*Commands.expected, JudgmentError)

    def main(self, *args: Any, **options: Any) -> Any:
        # On Windows, click would replace `*` and `$API_KEY` in the state or in a question.
        return super().main(*args, windows_expand_args="ask" not in sys.argv, **options)

    def describe(self, error: Exception) -> str:
        return f"{error.code}: {error}" if isinstance(error, JudgmentError) else str(error)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_NAMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _NAMES:
            return None
        module = "status" if cmd_name == "health" else cmd_name
        return with_home(getattr(import_module(f".{module}", __name__), cmd_name))


@with_home
@click.group(cls=_Commands, context_settings={"show_default": True})
def main() -> None:
    """Strictly validated probabilities about any text or JSON."""
