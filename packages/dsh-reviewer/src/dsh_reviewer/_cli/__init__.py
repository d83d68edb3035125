"""The `dsh-reviewer` command."""

import click

from dsh_reviewer._web import DEFAULT_PORT, create_app
from dsh_support.loopback import Server, Token
from dsh_support.terminal import Commands, with_home

from .dsh import dsh
from .evaluate import evaluate
from .hook import hook
from .report import report
from .review import review


@click.group(cls=Commands, commands=[review, evaluate, report, hook, dsh])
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
