"""`dsh-reviewer hook`: the reviewer at the end of a coding agent's turn."""

import json
import shutil
import sys
import sysconfig
from collections.abc import Callable
from contextlib import closing, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dsh_reviewer._loop.engine import Engine
from dsh_reviewer._settings.schema import RANGES
from dsh_reviewer._settings.sources import Sources
from dsh_support.drivers import run
from dsh_support.files import home_folder
from dsh_support.live import SettingsError
from dsh_support.terminal import print_json

from .scoring import chosen_scoring, scorer_options

if TYPE_CHECKING:
    from dsh_reviewer._hosts.hooks.stop import Agent


class _Hook(click.Command):
    """An agent reads the exit status of a usage error, 2, as an order to try again."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_by_hand = sys.stdin.isatty() or any(arg.startswith("--print-config") for arg in args)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if is_by_hand:
                raise
            sys.stdin.buffer.read()  # A closed pipe would be reported in place of the cause.
            click.echo(json.dumps(_notice(error)))
            ctx.exit(0)


@click.command(cls=_Hook)
@click.option(
    "--print-config",
    type=click.Choice(["claude", "codex", "gemini"], case_sensitive=False),
    help="Print the settings that run this hook, with the other options given here.",
)
@scorer_options
@click.option(
    "--max-challenges",
    type=click.IntRange(*RANGES["maxChallenges"]),
    help="How often a turn may be sent back. [default: from the settings]",
)
@click.option(
    "--home",
    type=home_folder,
    metavar="FOLDER",
    help="The folder of the settings and the history. [default: $DSH_HOME, or ~/.dsh]",
)
def hook(print_config: "Agent | None", **options: Any) -> None:
    """Review answers in Claude Code, Codex or Gemini CLI.

    The agent runs this as its Stop or AfterAgent hook. It prints JSON and exits with 0, whatever
    goes wrong. Start with --print-config.
    """
    if print_config:
        return _print_config(print_config, options)
    if sys.stdin.isatty():
        raise click.UsageError("an agent runs this command; to set that up, give --print-config")
    is_isolated = options["scorer"] and sys.platform != "win32"
    review = _review_isolated if is_isolated else _review
    return click.echo(json.dumps(_or_notice(lambda: review(_read_event(), options))))


def _review(event: object, options: dict[str, Any]) -> dict[str, str]:
    from dsh_reviewer._hosts.hooks.flow import answer_hook

    with redirect_stdout(sys.stderr), closing(_open_engine(**options)) as engine:
        return run(answer_hook(engine, event))


def _review_isolated(event: object, options: dict[str, Any]) -> dict[str, str]:
    from dsh_reviewer._hosts.hooks.isolation import run_isolated

    home = home_folder(options["home"])
    settings = Sources(home, {"timeout_ms": options["timeout_ms"]}, has_scorer=True).live()
    review = partial(_or_notice, partial(_review, event, options))
    return run_isolated(review, settings.get().timeout_ms / 1000)


def _read_event() -> object:
    try:
        return json.loads(sys.stdin.buffer.read().decode("utf-8-sig", "replace"))
    except ValueError:
        raise click.UsageError("standard input is not the JSON that an agent gives") from None


def _open_engine(home: Path | None, max_challenges: int | None, **options: Any) -> Engine:
    scorer, overrides = chosen_scoring(**options)
    overrides.update({"max_challenges": max_challenges, "on_error": "warn"})
    # The working folder may be a stranger's repository, whose `.env` could name another host.
    return Engine(scorer, home, overrides, reads_project_env=False)


def _or_notice(review: Callable[[], dict[str, str]]) -> dict[str, str]:
    try:
        return review()
    except (Exception, SystemExit) as error:
        return _notice(error)


def _notice(error: BaseException) -> dict[str, str]:
    from dsh_reviewer._hosts.hooks.flow import unreviewed

    if isinstance(error, click.UsageError):
        error = SettingsError(error.format_message())
    return unreviewed(error)


def _print_config(agent: "Agent", options: dict[str, Any]) -> None:
    from dsh_reviewer._hosts.hooks.configuration import FILES, configuration

    # Now, while somebody is there to read what is wrong.
    with redirect_stdout(sys.stderr), closing(_open_engine(**options)) as engine:
        if not (options["scorer"] or options["model"] or engine.settings.get().review_model):
            path = engine.settings.path
            click.echo(f"No scorer is set: set reviewProvider and reviewModel in {path}.", err=True)
    # By its whole path, since the agent runs outside this environment.
    program = shutil.which("dsh-reviewer", path=sysconfig.get_path("scripts")) or "dsh-reviewer"
    arguments = [program, "hook"]
    for name, given in options.items():
        flag = f"--{name.replace('_', '-')}"
        for value in given if isinstance(given, tuple) else [given]:
            if value is not None and value is not False:
                arguments.append(flag if value is True else f"{flag}={value}")
    print_json(configuration(agent, arguments))
    click.echo(f"Add this to {FILES[agent]}.", err=True)
