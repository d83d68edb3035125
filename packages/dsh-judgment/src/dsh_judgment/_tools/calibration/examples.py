"""Reading labelled rows. Every row is checked before the first is paid for."""

from collections.abc import Sequence
from typing import Any, TypeAlias, assert_never

import msgspec

from dsh_judgment._errors import excerpt
from dsh_judgment._questions.checks import check_questions
from dsh_judgment._questions.content import as_text, check_state
from dsh_judgment_contract import JudgmentError, Question, State
from dsh_support.files import StrPath
from dsh_support.rows import RowError, read_rows, row_error
from dsh_support.spelling import suggestion

Label: TypeAlias = bool | str | int
"""A yes or no, an option's id, or a level counted from 0."""

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Example(msgspec.Struct, frozen=True):
    line: int
    state: State
    question: Question
    label: Label
    group: str | None


def read_examples(path: StrPath, group_by: str | None) -> list[Example]:
    """Raises `RowError` and `OSError`."""
    examples = []
    for line, row in read_rows(path, dict[str, Any]):
        try:
            examples.append(_example(line, row, group_by))
        except (ValueError, JudgmentError) as error:
            raise row_error(path, line, str(error)) from None
    if not examples:
        raise RowError(f"{path} has no rows; write one with state, question and label on each line")
    return examples


def _example(line: int, row: dict[str, Any], group_by: str | None) -> Example:
    state, question, label = (_field(row, name) for name in ("state", "question", "label"))
    check_state(state)
    check_questions({"question": question})
    group = None if group_by is None else as_text(_field(row, group_by))
    return Example(line, state, question, _label(label, question), group)


def _field(row: dict[str, Any], name: str) -> Any:
    if name not in row:
        raise ValueError(f"has no field {name!r}; it has {excerpt(', '.join(row)) or 'none'}")
    if row[name] is None:
        raise ValueError(f"its {name} is null; fill it in, or remove the row")
    return row[name]


def _label(given: object, question: Question) -> Label:
    # A table with a gap in a column of whole numbers exports them as 1.0.
    if isinstance(given, float) and given.is_integer():
        given = int(given)
    text = as_text(given)
    if question["kind"] == "noul":
        if (truth := _TRUTHS.get(text.strip().lower())) is None:
            raise ValueError(f"the label of a noul must be true or false, not {excerpt(text)!r}")
        return truth
    if question["kind"] == "score":
        return _level(given, [as_text(level) for level in question["levels"]])
    if question["kind"] == "choice":
        options: list[str] = list(question["options"])
        if (position := _position(text, options)) is None:
            hint = suggestion(text, options)
            raise ValueError(f"the label {excerpt(text)!r} is no option; {hint}")
        return options[position]
    assert_never(question)


def _level(given: object, levels: Sequence[str]) -> int:
    text = as_text(given).strip()
    named = _position(text, levels)
    if isinstance(given, str) and named is not None:
        return named
    if text.isdecimal() and named not in (None, int(text)):
        raise ValueError(
            f'the label {text} could be a position or the level named "{text}"; '
            "write each label as its level's name, in quotes"
        )
    if text.isdecimal() and int(text) < len(levels):
        return int(text)
    raise ValueError(
        f"the label of this score must be a level's text, or its position from 0 to "
        f"{len(levels) - 1}, not {excerpt(text)!r}"
    )


def _position(text: str, names: Sequence[str]) -> int | None:
    """The index of the text, or of the one name that differs only in case or outer spaces."""
    if text in names:
        return names.index(text)
    folded = [name.strip().casefold() for name in names]
    wanted = text.strip().casefold()
    return folded.index(wanted) if folded.count(wanted) == 1 else None
