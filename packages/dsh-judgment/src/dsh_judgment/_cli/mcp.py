"""`dsh-judgment mcp`: the judge as three tools for any MCP host."""

from contextlib import suppress

import click

from dsh_judgment._client.clients import AsyncClient
from dsh_judgment._client.routes import ConfigSource
from dsh_judgment._questions.builders import noul
from dsh_judgment._tools.mcp import SKILL
from dsh_support.extras import needs

from .options import config_options, route_options


@click.command()
@config_options
@route_options
@click.option("--skill", "print_skill", is_flag=True, help="Print the skill file, and exit.")
def mcp(
    config: ConfigSource, purpose: str | None, connection: str | None, print_skill: bool
) -> None:
    """Serve the tools check, compare and judge over MCP, on standard input and output.

    Without --purpose or --connection, a tool asks under the purpose mcp.TOOL if the settings
    define it, else under mcp, else over the default connection.
    """
    if print_skill:
        click.echo(SKILL, nl=False)
        return
    with needs("The MCP server", "mcp>=2.4"):
        import anyio

        from dsh_judgment._tools.mcp.server import build_server

    async def serve() -> None:
        async with AsyncClient(config) as judge:
            if purpose is not None or connection is not None:
                # Sends nothing, and stops a mistyped name before a model meets it.
                judge.fingerprint("", {"q": noul("?")}, purpose=purpose, connection=connection)
            await build_server(judge, purpose, connection).run_stdio_async()

    with suppress(KeyboardInterrupt):
        anyio.run(serve)
