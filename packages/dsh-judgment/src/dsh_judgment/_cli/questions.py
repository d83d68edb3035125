"""Reading `--questions`: a file of questions, or the class of a form."""

from pathlib import Path
from typing import Any

import click

from dsh_judgment._answers.thresholds import question_document
from dsh_judgment._config.formats import parse_document
from dsh_judgment._forms.form import Form
from dsh_judgment._questions.builders import choice
from dsh_judgment._questions.checks import check_questions
from dsh_judgment_contract import Questions
from dsh_support.files import decode_text

from .objects import OBJECT_NAME, imported

QUESTIONS_FILE = "dsh_judgment.questions_file"
"""The key in `click.Context.meta` of the file that was read, so that no command overwrites it."""


def read_questions(context: click.Context, option: click.Parameter, given: str | None) -> Questions:
    """Checked questions by name, whose option ids are plain text."""
    if given is None:
        return {}
    if not Path(given).exists() and OBJECT_NAME.fullmatch(given):
        return _from_class(context, given)
    click.Path(exists=True, dir_okay=False).convert(given, option, context)
    context.meta[QUESTIONS_FILE] = Path(given)
    return _from_file(Path(given))


def _from_file(path: Path) -> Questions:
    if path.suffix == ".py":
        raise click.BadParameter(f"name the class too, as in {path}:Triage")
    try:
        document = parse_document(decode_text(path.read_bytes()), path)
    except ValueError as error:
        raise click.ClickException(f"{path}: {error}") from None
    for question in document.values() if isinstance(document, dict) else ():
        match question:
            # TOML has no null, so a list is its only way to give options without descriptions.
            case {"kind": "choice", "prompt": prompt, "options": list(ids)}:
                question.update(choice(prompt, ids))
    return check_questions(document).questions


def _from_class(context: click.Context, given: str) -> Questions:
    form, file = imported(given, lambda found: found if isinstance(found, Form) else Form(found))
    context.meta[QUESTIONS_FILE] = file
    checked = check_questions(form.questions).checked
    plain: dict[str, Any] = {
        key: question_document(checked[key]) if question["kind"] == "choice" else question
        for key, question in form.questions.items()
    }
    return plain
