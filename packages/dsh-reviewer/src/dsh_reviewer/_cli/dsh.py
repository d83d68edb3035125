"""`dsh-reviewer dsh`: the reviewer in a user's own DeepSeek Harness profile."""

from contextlib import AbstractContextManager
from typing import Any

import click

from dsh_reviewer._hosts.plugin import PLUGIN
from dsh_support.plugins.commands import Listening, plugin_commands


def _open_side(row: dict[str, Any]) -> AbstractContextManager[Listening]:
    from dsh_reviewer.dsh._harness import PluginServer

    reviewer = PluginServer(row)
    if reviewer.page_url:
        click.echo(f"Scores and settings are at {reviewer.page_url}", err=True)
    return reviewer


dsh = plugin_commands(PLUGIN, _open_side, "Review answers inside DeepSeek Harness.")


@dsh.command()
def patch() -> None:
    """Print a patch that loads the reviewer, without its badge and tab.

    Save it and pass it with `dsh --patch FILE`, or add it to a profile's cordis.patch.yml.
    """
    from dsh_reviewer.dsh import profile_patch

    # As bytes, since the harness reads UTF-8 whatever the terminal's encoding.
    click.echo(profile_patch().encode(), nl=False)
