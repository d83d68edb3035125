"""The `dsh-reviewer` command."""

from importlib import import_module
from typing import Any

import click

from dsh_reviewer._web import DEFAULT_PORT, create_app
from dsh_support.loopback import Server, Token
from dsh_support.terminal import Commands, with_home

_MODULES = {
    "dsh": "dsh",
    "eval": "evaluate",
    "hook": "hook",
    "report": "report",
    "review": "review",
}


class _Commands(Commands):
    """A command's module is imported only when it is wanted, since the hook starts at each turn."""

    def main(self, *args: Any, **options: Any) -> Any:
        # On Windows, click would replace `*` and `$API_KEY` in a reply, a rubric or a command.
        return super().main(*args, windows_expand_args=False, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*_MODULES, *self.commands})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # Any other name loads them all, so that click can suggest one for a misspelling.
        for name in [_MODULES[cmd_name]] if cmd_name in _MODULES else _MODULES.values():
            self.add_command(with_home(getattr(import_module(f".{name}", __name__), name)))
        return super().get_command(ctx, cmd_name)


@click.group(cls=_Commands)
def main() -> None:
    """Score an agent's answers, choose a scorer and a threshold, and tune them live."""


@main.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    envvar="REVIEWER_HTTP_PORT",
    show_default=True,
    show_envvar=True,
    help="0 picks a free one.",
)
def serve(port: int) -> None:
    """Serve the page and the JSON API on 127.0.0.1, until Ctrl-C."""
    token = Token()
    server = Server(create_app(token=token.value), port)
    click.echo(f"Open {token.link(server.url)}")
    click.echo("The token in that link is needed only to change the review model.")
    server.run()


with_home(main)
