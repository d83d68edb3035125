"""`dsh-judgment console`: a local page for connections, keys, purposes and the ledger."""

from pathlib import Path

import click

from dsh_support.extras import needs
from dsh_support.files import home_folder

from .options import FILE


@click.command()
@click.option("--config", type=FILE, help="A TOML file to edit, in place of judgment.toml.")
@click.option("--port", type=int, default=3989, help="0 picks a free one.")
def console(config: Path | None, port: int) -> None:
    """Edit connections, keys and purposes, and see the ledger, in a browser."""
    if config and config.suffix.lower() != ".toml":
        raise click.UsageError("the console edits only TOML; give a file that ends in .toml")
    with needs("The console", "jinja2", "starlette", "tomlkit", "uvicorn"):
        import uvicorn  # noqa: F401 - so that one message names all that is missing

        from dsh_judgment._tools.console.app import console_app
        from dsh_judgment._tools.console.file import SettingsFile
        from dsh_support.loopback import Server, Token

    home, token = home_folder(), Token()
    file = SettingsFile((config or home / "judgment.toml").absolute())
    server = Server(console_app(file.path, home, token), port)
    click.echo(f"Editing {file.path}\nOpen {token.link(server.url)}\nCtrl-C stops the console.")
    server.run()
