"""The `dsh-policy` command."""

import logging
import sys
from contextlib import AbstractContextManager
from datetime import date
from functools import partial
from typing import Any

import click
import msgspec

from dsh_support.files import decode_text, home_folder
from dsh_support.plugins.commands import Listening, plugin_commands, warn_of_row
from dsh_support.terminal import Commands, print_json, with_home

from ._accounts.journal import journal_folder, read_decisions
from ._accounts.report import REPORT
from ._decision import Decision
from ._detector.detector import default_detector
from ._entry.dsh import PLUGIN
from ._retry.policy import Folder, Policy


@click.group(cls=Commands)
def main() -> None:
    """Retry a model's reply that opens with a spurious refusal."""


@main.command()
@click.argument("text")
@click.option("--json", "as_json", is_flag=True, help="Print the verdict and the rule as JSON.")
def check(text: str, as_json: bool) -> None:
    """Say whether TEXT reads as a refusal, and by which rule. A dash reads standard input."""
    if text == "-":
        try:
            text = decode_text(sys.stdin.buffer.read())
        except ValueError as error:
            raise click.ClickException(f"standard input: {error}") from None
    peek_chars = Policy(Folder).settings().retry.peek_chars
    finding = default_detector().examine(text, final=True, peek_chars=peek_chars)
    if as_json:
        print_json(msgspec.structs.asdict(finding))
    else:
        click.echo(f"{finding.verdict} ({finding.rule or 'no rule fired'})")


@main.command()
@REPORT.options
def report(by: str | None, since: date | None, until: date | None, as_json: bool) -> None:
    """Report retries, how many ended in an answer, the tokens wasted and the time held."""
    REPORT.print(read_decisions(since=since, until=until), by, as_json, journal_folder(None))


@main.command()
@click.option("--upstream", required=True, metavar="URL", help="Each path is appended to this.")
@click.option("--port", default=3988, show_default=True, help="On 127.0.0.1; 0 picks a free one.")
@click.option("--allow-insecure-http", is_flag=True, help="Allow plain HTTP to another machine.")
def proxy(upstream: str, port: int, allow_insecure_http: bool) -> None:
    """Serve the policy to programs in any language, in front of one upstream."""
    from dsh_support.http import TransportError
    from dsh_support.loopback import Server

    from ._entry.proxy import proxy_app

    logging.basicConfig(format="%(message)s")
    try:
        app = proxy_app(
            upstream, allow_insecure_http=allow_insecure_http, on_decision=_show_retries
        )
    except TransportError as error:
        raise click.ClickException(str(error)) from None
    server = Server(app, port)
    click.echo(f"Forwarding {server.url} to {upstream}")
    server.run()


def _show_retries(decision: Decision) -> None:
    if decision.attempts > 1:
        click.echo(f"{decision.outcome} after {decision.attempts} attempts", err=True)


def _open_side(row: dict[str, Any]) -> AbstractContextManager[Listening]:
    from dsh_support.plugins.bridge import Bridge

    from ._entry.dsh.holding import hold

    warn_of_row(row, str(home_folder() / "policy" / "config.json"))
    return Bridge({"hold": partial(hold, Policy(Folder))})


main.add_command(plugin_commands(PLUGIN, _open_side, "Retry refusals inside DeepSeek Harness."))
with_home(main)
