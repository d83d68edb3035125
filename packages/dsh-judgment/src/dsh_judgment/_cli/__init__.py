"""The `dsh-judgment` command. A subcommand's module is imported only when it is wanted."""

from importlib import import_module

import click

from dsh_judgment_contract import JudgmentError
from dsh_support.terminal import Commands

_MODULES = {
    "ask": "ask",
    "status": "status",
    "health": "status",
    "ledger": "ledger",
    "batch": "batch",
    "calibrate": "calibrate",
    "console": "console",
    "mcp": "mcp",
}


class _Commands(Commands):
    expected = (*Commands.expected, JudgmentError)

    def describe(self, error: Exception) -> str:
        return f"{error.code}: {error}" if isinstance(error, JudgmentError) else str(error)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(
            import_module(f".{_MODULES[cmd_name]}", __name__), cmd_name
        )
        return command


@click.group(cls=_Commands)
def main() -> None:
    """Strictly validated probabilities about any text or JSON."""
