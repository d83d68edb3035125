"""`dsh-judgment serve`: any judge behind TypeSafe's and OpenAI's HTTP protocols."""

import asyncio
import logging
import os
import signal
from typing import Any
from urllib.parse import urlsplit

import click

from dsh_judgment._backends.table import IN_PROCESS
from dsh_judgment._client.clients import AsyncClient, Client
from dsh_judgment._client.core import PROBE, PROBE_STATE, missing_setup
from dsh_judgment._client.routes import ConfigSource
from dsh_judgment._config.presets import SERVE_TOKEN
from dsh_judgment._wrappers.limits import settings_under
from dsh_support.credentials import is_loopback
from dsh_support.extras import needs

from .objects import imported
from .options import config_options, route_options


@click.command()
@config_options
@click.option("--judge", "named", metavar="MODULE:OBJECT", help="Any judge, sync or async.")
@route_options
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=int, default=8765, help="0 picks a free one.")
@click.option(
    "--max-in-flight",
    type=click.IntRange(min=1),
    default=256,
    help="Further requests get a 429 with Retry-After.",
)
def serve(
    config: ConfigSource,
    named: str | None,
    host: str,
    port: int,
    max_in_flight: int,
    **route_given: str | None,
) -> None:
    """Serve a judge over HTTP, at /v1/systemone, /v1/decisions and /v1/models.

    Callers send a bearer token: DSH_JUDGMENT_SERVE_TOKEN, or else one that is printed. On SIGTERM
    or Ctrl-C, the requests in flight are answered before the server stops.
    """
    if named and config:
        raise click.UsageError("give --judge, or --config or --preset, not both")
    if not host:
        # A socket would take it for every address, and an unset shell variable is its usual cause.
        raise click.UsageError("--host is empty; give an address, or leave it out for 127.0.0.1")
    with needs("The server", "starlette", "uvicorn"):
        import uvicorn  # noqa: F401 - so that one message names all that is missing

        from dsh_judgment._serving.app import Service
        from dsh_support.loopback import Server, Token, local_only

    given_token = _token()
    judge = imported(named, _as_judge)[0] if named else AsyncClient(config)
    route = {name: value for name, value in route_given.items() if value is not None}
    models, token = _prepare(judge, route, port), Token(given_token)
    app = Service(judge, route, token, models, max_in_flight)
    server = Server(local_only(app) if is_loopback(host) else app, port, host=host, drain_s=None)
    logging.basicConfig(format="%(message)s")
    # uvicorn drains and then raises the signal again, which should end the command with status 0.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    click.echo(f"Serving {', '.join(models)} on {server.url}")
    click.echo(f"Token: {f'the value of {SERVE_TOKEN}' if given_token else token.value}")
    if not is_loopback(host):
        click.echo("This is plain HTTP. Use a private network, or a proxy that adds TLS.", err=True)
    server.run()


def _token() -> str | None:
    if (token := os.environ.get(SERVE_TOKEN)) is None:
        return None
    if not (token := token.strip()) or not (token.isascii() and token.isprintable()):
        raise click.UsageError(
            f"{SERVE_TOKEN} is empty or is not plain ASCII; set it to a long random text, or "
            "unset it to have one made"
        )
    return token


def _as_judge(found: object) -> Any:
    if isinstance(found, type) or not (hasattr(found, "ask") and hasattr(found, "status")):
        raise TypeError('this is not a judge; name an object, as in judge = Client.preset("local")')
    return found


def _prepare(judge: Any, route: dict[str, str], port: int) -> list[str]:
    """The models' names. What would fail every request fails now, and nothing is paid for."""
    judge.fingerprint(PROBE_STATE, PROBE, **route)
    used = settings_under(judge, route.get("purpose"), route.get("connection"))
    for settings in used:
        address = urlsplit(settings.endpoint)
        if address.port == port and is_loopback(address.hostname or ""):
            raise click.UsageError(
                f"{settings} is this server itself; choose another --connection, --preset or --port"
            )
    if isinstance(judge, Client | AsyncClient):
        if error := missing_setup(judge, used[0].name):
            raise error
        if used[0].protocol in IN_PROCESS:
            # This loads the model, which takes longer than a client waits for its first answer.
            health: Any = judge.health(**route)
            if error := (asyncio.run(health) if asyncio.iscoroutine(health) else health).error:
                raise error
    return list(dict.fromkeys(each.model for each in used or judge.status().connections.values()))
