"""`dsh-reviewer dsh`: the reviewer in a user's own DeepSeek Harness profile."""

import sys

import click


@click.group()
def dsh() -> None:
    """Review the answers of your own DeepSeek Harness profile."""


@dsh.command()
def patch() -> None:
    """Print the patch that loads the reviewer.

    Save it and pass it with `dsh --patch FILE`, or add it to a profile's cordis.patch.yml.
    """
    from dsh_reviewer.dsh import profile_patch

    # As bytes, since the harness reads UTF-8 whatever the terminal's encoding.
    click.echo(profile_patch().encode(), nl=False)


@dsh.command(hidden=True)
def serve() -> None:
    """Serve the plugin that started this process, until it closes our input."""
    from dsh_reviewer.dsh._harness import PluginServer

    with PluginServer() as reviewer:
        if reviewer.page_url:
            click.echo(f"Scores and settings are at {reviewer.page_url}", err=True)
        click.echo(reviewer.address())
        sys.stdin.read()
