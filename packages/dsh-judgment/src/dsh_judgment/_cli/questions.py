"""Reading `--questions`: a file of questions, or the class of a form."""

import re
import sys
from importlib import import_module
from operator import attrgetter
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
from dsh_support.text import one_line

QUESTIONS_FILE = "dsh_judgment.questions_file"
"""The key in `click.Context.meta` of the file that was read, so that no command overwrites it."""
_CLASS = re.compile(r"(.+\.py|\w[\w.]*):(\w[\w.]*)")


def read_questions(context: click.Context, option: click.Parameter, given: str | None) -> Questions:
    """Checked questions by name, whose option ids are plain text."""
    if given is None:
        return {}
    if not Path(given).exists() and (named := _CLASS.fullmatch(given)):
        return _from_class(context, named[1], named[2])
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


def _from_class(context: click.Context, module: str, name: str) -> Questions:
    path = Path(module)
    folder, importable = (path.parent, path.stem) if path.suffix == ".py" else (Path(), module)
    # Only for this import, so that a user's file never stands in for a library that we need later.
    sys.path.insert(0, searched := str(folder.absolute()))
    try:
        imported = import_module(importable)
        found = attrgetter(name)(imported)
        form = found if isinstance(found, Form) else Form(found)
    except Exception as error:  # Importing runs the user's code, which may raise anything.
        cause = f"{type(error).__name__}: {error}"
        raise click.ClickException(one_line(f"{module}:{name}: {cause}")) from None
    finally:
        sys.path.remove(searched)
    context.meta[QUESTIONS_FILE] = imported.__file__ and Path(imported.__file__)
    checked = check_questions(form.questions).checked
    plain: dict[str, Any] = {
        key: question_document(checked[key]) if question["kind"] == "choice" else question
        for key, question in form.questions.items()
    }
    return plain
