"""`dsh-judgment ask`: one state and some questions, from the command line."""

import os
import re
import sys
from pathlib import Path

import click

from dsh_judgment._answers.documents import result_document
from dsh_judgment._client.clients import Client
from dsh_judgment._client.routes import ConfigSource
from dsh_judgment._config.formats import parse_json
from dsh_judgment._questions.builders import choice, noul, score
from dsh_judgment._questions.content import MAX_REQUEST_BYTES, too_large
from dsh_judgment._questions.images import image
from dsh_judgment_contract import Question, Questions, State
from dsh_support.files import decode_text
from dsh_support.terminal import print_json

from .bars import print_result
from .options import EXISTING_FILE, config_options, json_option, questions_option, route_options

_NAMED = re.compile(r"([\w.-]+)=(?!=)(.*)", re.DOTALL)

_EXAMPLE = """\b
Example:
  dsh-judgment ask --preset local "I was charged twice. Fix it today!" \\
    --noul "urgent=Is it urgent?" \\
    --choice "team=Which team handles this?" billing,technical,sales \\
    --score "mood=How does the customer feel?" angry,neutral,happy

A question's NAME= may be left out. Where an item of a list holds a comma, separate with |.
"""


@click.command(epilog=_EXAMPLE)
@click.argument("state", required=False)
@click.option("--file", type=EXISTING_FILE, help="Read the state from a file; .json is parsed.")
@click.option("--image", "images", multiple=True, type=EXISTING_FILE, help="An image to judge.")
@click.option("--noul", "nouls", multiple=True, metavar="NAME=PROMPT", help="A yes-or-no question.")
@click.option(
    "--choice",
    "choices",
    multiple=True,
    nargs=2,
    metavar="NAME=PROMPT A,B,...",
    help="A choice among options, each ID or ID=DESCRIPTION.",
)
@click.option(
    "--score",
    "scores",
    multiple=True,
    nargs=2,
    metavar="NAME=PROMPT LOW,...,HIGH",
    help="A rating on a scale.",
)
@questions_option()
@config_options
@route_options
@click.option("--timeout-ms", type=int, help="A limit for the whole call.")
@json_option
def ask(
    state: str | None,
    file: Path | None,
    images: tuple[Path, ...],
    nouls: tuple[str, ...],
    choices: tuple[tuple[str, str], ...],
    scores: tuple[tuple[str, str], ...],
    questions: Questions,
    config: ConfigSource,
    purpose: str | None,
    connection: str | None,
    timeout_ms: int | None,
    as_json: bool,
) -> None:
    """Ask questions about STATE, or about a file, or about standard input.

    Each --image follows that state. With images, standard input is read only if STATE is -.
    """
    batch = dict(questions)
    for text in nouls:
        name, prompt = _name_and_prompt(text, batch)
        batch[name] = noul(prompt)
    for text, options in choices:
        name, prompt = _name_and_prompt(text, batch)
        batch[name] = choice(prompt, _options(options))
    for text, levels in scores:
        name, prompt = _name_and_prompt(text, batch)
        batch[name] = score(prompt, _items(levels))
    if not batch:
        raise click.UsageError("give a question with --noul, --choice, --score or --questions")
    only_images = images and state is None and file is None
    parts: list[State] = [] if only_images else [_read_state(state, file)]
    parts += map(image, images)
    subject = parts[0] if len(parts) == 1 else parts
    with Client(config) as judge:
        result = judge.ask(
            subject, batch, purpose=purpose, connection=connection, timeout_ms=timeout_ms
        )
    if as_json:
        print_json(result_document(result))
    else:
        print_result(result, batch)


def _name_and_prompt(text: str, batch: dict[str, Question]) -> tuple[str, str]:
    named = _NAMED.fullmatch(text)
    name, prompt = (named[1], named[2]) if named else (f"q{len(batch) + 1}", text)
    if not prompt.strip():
        raise click.UsageError(f"the prompt of {name!r} is empty; say what to judge")
    if name in batch:
        raise click.UsageError(f"two questions are named {name!r}; rename one")
    return name, prompt


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split("|" if "|" in text else ",") if item.strip()]


def _options(text: str) -> dict[str, str | None]:
    pairs = [item.partition("=") for item in _items(text)]
    options = {option.strip(): meaning.strip() or None for option, _, meaning in pairs}
    if len(options) != len(pairs):
        raise click.UsageError("an option is listed twice; remove one")
    return options


def _read_state(argument: str | None, file: Path | None) -> State:
    if argument is not None and file is not None:
        raise click.UsageError("give the state as an argument or with --file, not both")
    if argument is not None and argument != "-":
        if not argument.strip():
            raise click.UsageError("the state is empty, so there is nothing to judge")
        if os.path.isfile(argument):  # noqa: PTH113 - Path raises for a long text
            raise click.UsageError(
                f"{argument!r} is a file; judge it with --file or --image, or pipe in its name"
            )
        return argument
    if file is None and argument is None and sys.stdin.isatty():
        raise click.UsageError("give the state as an argument, with --file, or on standard input")
    with click.open_file(file or "-", "rb") as source:
        data = source.read(MAX_REQUEST_BYTES + 1)
    if len(data) > MAX_REQUEST_BYTES:
        raise too_large()
    try:
        # The same text is the same state, whichever system saved it.
        text = re.sub(r"\r\n?", "\n", decode_text(data)).lstrip("\n").rstrip()
        if not text:
            raise ValueError("it is empty, so there is nothing to judge")
        state: State = parse_json(text) if file and file.suffix.lower() == ".json" else text
    except (ValueError, RecursionError) as error:
        raise click.ClickException(f"{file or 'standard input'}: {error}") from None
    return state
