"""The `dsh` subcommands of each product."""

import json
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import Any, Protocol, TypeAlias

import click

from dsh_support.files import home_folder

from .package import Plugin


class Listening(Protocol):
    @property
    def address(self) -> object: ...


OpenSide: TypeAlias = Callable[[dict[str, Any]], AbstractContextManager[Listening]]
"""Makes a Python side, given the settings in the plugin's patch row."""

_profile = click.option(
    "--profile", default="web", show_default=True, help="A profile under $DSH_HOME/profiles."
)


def plugin_commands(plugin: Plugin, open_side: OpenSide, summary: str) -> click.Group:
    group = click.Group("dsh", help=summary)

    @group.command()
    @_profile
    def install(profile: str) -> None:
        """Add the plugin to a profile. Run it again after an upgrade, or if this Python moves."""
        from .profiles import Profile

        (target := Profile(home_folder(), profile)).install(plugin)
        click.echo(f"Installed {plugin.name} in {target.folder}. Restart dsh to load it.")
        if missing := " ".join(name for name in plugin.page_needs if not find_spec(name)):
            click.echo(f"To see it in dsh's web interface, also run: pip install {missing}")

    @group.command()
    @_profile
    def uninstall(profile: str) -> None:
        """Take the plugin out of a profile. Settings and records stay."""
        from .profiles import Profile

        if (target := Profile(home_folder(), profile)).uninstall(plugin):
            click.echo(f"Removed {plugin.name} from {target.folder}. Restart dsh to unload it.")
        else:
            click.echo(f"{plugin.name} is not in {target.folder}.")

    @group.command(hidden=True)
    def serve() -> None:
        """Serve the plugin that started this process, until it closes our input."""
        greeting = json.loads(sys.stdin.buffer.readline() or "{}")
        if "edition" in greeting and greeting["edition"] != plugin.edition():
            remedy = f"run `{plugin.program} dsh install` again"
            click.echo(f"The installed plugin is from another version; {remedy}", err=True)
        with open_side(greeting.get("row", {})) as side:
            click.echo(json.dumps(side.address))
            sys.stdin.buffer.read()

    return group


def warn_of_row(row: dict[str, Any], file: str) -> None:
    """For a plugin whose settings are all in a file."""
    if row:
        click.echo(f"The patch row's {', '.join(row)} go unread; put them in {file}", err=True)
