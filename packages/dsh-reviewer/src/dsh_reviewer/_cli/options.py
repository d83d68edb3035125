"""The options that `hook`, `review` and `eval` share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

_SCORER_OPTIONS = (
    click.option("--provider", help="A built-in provider, or one from the settings file."),
    click.option("--base-url", help="Or any chat endpoint, ending in /v1."),
    click.option("--model", help="The model, with --provider or --base-url."),
    click.option("--credential-ref", metavar="NAME", help="The variable with --base-url's key."),
    click.option("--protocol", type=click.Choice(["openai", "anthropic"]), help="Of --base-url."),
    click.option(
        "--structured", is_flag=True, help="Have --base-url enforce the verdict's schema."
    ),
    click.option(
        "--scorer", metavar="MODULE:NAME", help="Or your own scorer, Judge or function, to import."
    ),
    click.option("--threshold", type=click.IntRange(1, 100), help="[default: from the settings]"),
    click.option("--rubric", multiple=True, help="A criterion. May be repeated."),
    click.option("--timeout-ms", type=int, help="For each review. [default: from the settings]"),
)
_RUN_OPTIONS = (
    click.option(
        "--jobs", type=click.IntRange(1, 64), default=4, show_default=True, help="Reviews at once."
    ),
    click.option("--json", "as_json", is_flag=True, help="Print JSON."),
)


def _adding(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def add(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add


check_option = click.option(
    "--check",
    multiple=True,
    metavar="MODULE:NAME",
    help="A function of yours that verifies the answer, with no model. May be repeated.",
)
scorer_options = _adding(*_SCORER_OPTIONS)
scoring_options = _adding(*_SCORER_OPTIONS, *_RUN_OPTIONS)
