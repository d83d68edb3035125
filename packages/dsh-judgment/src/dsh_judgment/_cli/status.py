"""`dsh-judgment status` and `health`: what is configured, and whether it answers."""

import click

from dsh_judgment._answers.documents import health_document, status_document
from dsh_judgment._client.clients import Client
from dsh_judgment._client.core import settings_of
from dsh_judgment._client.routes import ConfigSource
from dsh_judgment._config.schema import Settings
from dsh_judgment_contract import ConnectionStatus
from dsh_support.terminal import print_json, print_table

from .options import config_options, json_option, route_options


@click.command()
@config_options
@json_option
def status(config: ConfigSource, as_json: bool) -> None:
    """Show the connections and purposes. Nothing is sent."""
    judge = Client(config)
    report = judge.status()
    if as_json:
        return print_json(status_document(report))
    if not report.configured:
        # The error of a call lists the ways to start.
        return click.echo(judge.health().error)
    print_table(
        ["connection", "protocol", "model", "endpoint", "key"],
        [
            [name, each.protocol, each.model, *_access(each, settings_of(judge, None, name))]
            for name, each in report.connections.items()
        ],
    )
    if report.purposes:
        click.echo()
        print_table(
            ["purpose", "connection", "usable"],
            [
                [name, each.connection, "yes" if each.usable else f"no: {each.error}"]
                for name, each in report.purposes.items()
            ],
        )
    return None


def _access(connection: ConnectionStatus, settings: Settings) -> tuple[str, str]:
    found = "found" if connection.credential_present else "missing"
    names = (" and " if connection.credential_present else " or ").join(settings.references)
    key = f"{names}: {found}" if names else "not needed"
    return settings.problem or settings.endpoint or "this process", key


@click.command()
@config_options
@route_options
@json_option
def health(
    config: ConfigSource, purpose: str | None, connection: str | None, as_json: bool
) -> None:
    """Send one tiny, real question, and exit with 1 if it fails."""
    with Client(config) as judge:
        report = judge.health(purpose=purpose, connection=connection)
    if as_json:
        print_json(health_document(report))
    if report.error is not None:
        raise report.error
    if not as_json:
        click.echo(f"ok: {report.connection} ({report.model}) in {report.latency_ms:.0f} ms")
