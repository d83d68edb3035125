"""`dsh-reviewer hook`: the reviewer at the end of a coding agent's turn.

With `--check` or `--scorer` this process only waits for a child, so the engine is imported late.
"""

import json
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, redirect_stdout
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dsh_reviewer._checks.base import Check
from dsh_reviewer._checks.command import DEFAULT_TIMEOUT_S, command, time_for_commands
from dsh_reviewer._hosts.hooks.configuration import FILES, Shell, configuration, hook_timeout_s
from dsh_reviewer._hosts.hooks.stop import Agent, HookError, unreviewed
from dsh_reviewer._settings.schema import RANGES
from dsh_reviewer._settings.sources import Sources
from dsh_support.drivers import run
from dsh_support.files import home_folder
from dsh_support.terminal import print_json

from .options import check_option, scorer_options

if TYPE_CHECKING:
    from dsh_reviewer._loop.engine import Engine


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
@click.option(
    "--shell",
    type=click.Choice(["posix", "powershell"]),
    help="The shell that --print-config writes for. [default: the agent's on this system]",
)
@click.option(
    "--run",
    multiple=True,
    metavar="COMMAND",
    help="A command that must succeed once the agent has changed something. May be repeated.",
)
@click.option(
    "--run-timeout-s",
    type=click.IntRange(1, 86_400),
    metavar="SECONDS",
    help=f"For each --run. [default: {DEFAULT_TIMEOUT_S:g}]",
)
@check_option
@click.option(
    "--import-from",
    type=home_folder,
    metavar="FOLDER",
    help="Where the modules of --check and --scorer are, if they are not installed.",
)
@scorer_options
@click.option("--tool-evidence", is_flag=True, help="Show the scorer the turn's tool results too.")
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
def hook(print_config: Agent | None, shell: Shell | None, **options: Any) -> None:
    """Review answers in Claude Code, Codex or Gemini CLI.

    The agent runs this as its Stop or AfterAgent hook. It prints JSON and exits with 0, whatever
    goes wrong. Start with --print-config.
    """
    if print_config:
        return _print_config(print_config, shell, options)
    if sys.stdin.isatty():
        raise click.UsageError("an agent runs this command; to set that up, give --print-config")
    review = _review_isolated if options["scorer"] or options["check"] else _review
    return click.echo(json.dumps(_or_notice(lambda: review(_read_event(), options))))


def _review(event: object, options: dict[str, Any]) -> dict[str, str]:
    from dsh_reviewer._hosts.hooks.flow import answer_hook

    with _open_engine(**options) as (engine, checks):
        return run(answer_hook(engine, checks, event))


def _review_isolated(event: object, options: dict[str, Any]) -> dict[str, str]:
    from dsh_reviewer._hosts.hooks.isolation import run_isolated

    home = home_folder(options["home"])
    settings = Sources(home, {"timeout_ms": options["timeout_ms"]}, has_scorer=True).live()
    commands = _commands(options["run"], options["run_timeout_s"])
    review = partial(_or_notice, partial(_review, event, options))
    return run_isolated(review, settings.get().timeout_ms / 1000 + time_for_commands(commands))


def _read_event() -> object:
    try:
        event = json.loads(sys.stdin.buffer.read().decode("utf-8-sig", "replace"))
        return {**event, "project_dir": os.environ.get("CLAUDE_PROJECT_DIR")}
    except (ValueError, TypeError):
        raise HookError("standard input is not the JSON that an agent gives") from None


def _commands(lines: Sequence[str], timeout_s: int | None) -> list[Check]:
    if not all(map(str.strip, lines)):
        raise click.UsageError('--run needs a command, such as "pytest -q"')
    return [command(line, timeout_s=timeout_s or DEFAULT_TIMEOUT_S) for line in lines]


@contextmanager
def _open_engine(
    run: Sequence[str],
    run_timeout_s: int | None,
    check: Sequence[str],
    import_from: Path | None,
    tool_evidence: bool,
    max_challenges: int | None,
    home: Path | None,
    **options: Any,
) -> Iterator[tuple["Engine", list[Check]]]:
    """The working folder may be a stranger's, so its modules and `.env` are not read."""
    from dsh_reviewer._loop.engine import Engine

    from .scoring import chosen_scoring, import_checks

    if import_from:
        sys.path.insert(0, str(import_from))
    with redirect_stdout(sys.stderr):
        # Functions come first, since they are usually much quicker than commands.
        checks = import_checks(check)
        if time_for_commands(checks):  # The outer process would not know to wait for it.
            raise click.UsageError("--check names a command(...); give its line with --run")
        checks += _commands(run, run_timeout_s)
        scorer, overrides = chosen_scoring(**options)
        overrides.update({"max_challenges": max_challenges, "on_error": "warn"})
        overrides["tool_evidence"] = tool_evidence or None
        engine = Engine(scorer, home, overrides, checks=checks, reads_project_env=False)
        with closing(engine):
            yield engine, checks


def _or_notice(review: Callable[[], dict[str, str]]) -> dict[str, str]:
    try:
        return review()
    except (Exception, SystemExit) as error:
        return _notice(error)


def _notice(error: BaseException) -> dict[str, str]:
    if isinstance(error, click.UsageError):
        error = HookError(error.format_message())
    return unreviewed(error)


def _print_config(agent: Agent, shell: Shell | None, options: dict[str, Any]) -> None:
    # The agent runs in other folders and another environment, so the command must say these.
    modules = [re.split("[.:]", name)[0] for name in [*options["check"], options["scorer"]] if name]
    if any(PathFinder.find_spec(module, [str(Path.cwd())]) for module in modules):
        options["import_from"] = options["import_from"] or Path.cwd()
    if "DSH_HOME" in os.environ:
        options["home"] = home_folder(options["home"])
    # Now, while somebody is there to read what is wrong.
    with _open_engine(**options) as (engine, checks):
        settings = engine.settings
    if not (checks or options["scorer"] or options["model"] or settings.get().review_model):
        remedy = f"give --run or --check, or set reviewProvider and reviewModel in {settings.path}"
        click.echo(f"No scorer is set: {remedy}.", err=True)
    # After `pip install --user`, the program is not among this Python's scripts.
    program = shutil.which("dsh-reviewer", path=sysconfig.get_path("scripts")) or sys.argv[0]
    arguments = [str(Path(program).absolute()), "hook"]
    for name, given in options.items():
        flag = f"--{name.replace('_', '-')}"
        for value in given if isinstance(given, tuple) else [given]:
            if value is not None and value is not False:
                arguments.append(flag if value is True else f"{flag}={value}")
    # On Windows, Claude Code runs its hooks in Git Bash.
    shell = shell or ("powershell" if sys.platform == "win32" and agent != "claude" else "posix")
    print_json(configuration(agent, arguments, hook_timeout_s(checks), shell))
    click.echo(f"Add this to {FILES[agent]}.", err=True)
