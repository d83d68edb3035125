"""Reading labels as people type them. Every row is checked before the first is paid for."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from typing import assert_never

import msgspec

from dsh_judgment._answers.kinds import Label
from dsh_judgment._errors import excerpt
from dsh_judgment._questions.builders import EnumLevels
from dsh_judgment._questions.checks import option_text
from dsh_judgment._questions.content import as_text
from dsh_judgment._tools.inputs.states import is_blank
from dsh_judgment_contract import Question, Questions
from dsh_support.rows import RowError
from dsh_support.spelling import suggestion
from dsh_support.tables import Row, Table, find_name

_TRUTHS = dict.fromkeys(("true", "yes", "y", "1", "是"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "n", "0", "否"), False)
# A table with a gap in a column of whole numbers exports them as 1.0.
_WHOLE = re.compile(r"\s*(-?[0-9]{1,9})(?:\.0+)?\s*")
_MEMBER_SEPARATOR = re.compile(r"[,;，；、\r\n]")
NO_MEMBER = "none"


def check_apart(columns: Sequence[str], labels: Mapping[str, str]) -> None:
    """Raise `RowError` if a judge would be shown the answers."""
    for column in columns:
        if any(find_name(column, [label]) for label in labels.values()):
            raise RowError(f"the column {column!r} holds labels, so it cannot be judged too")


def members_of(field: str, questions: Questions) -> dict[str, str]:
    """If `field` is a form's list or set: the name of each member's noul, by the member."""
    return {
        name.removeprefix(f"{field}."): name
        for name, question in questions.items()
        if field not in questions and name.startswith(f"{field}.") and question["kind"] == "noul"
    }


def labelled_questions(questions: Questions, labels: Iterable[str]) -> list[str]:
    """The questions that have a column of labels, of their own or with their list or set."""
    names: set[str] = set()
    for name in labels:
        if name not in questions and not members_of(name, questions):
            raise RowError(f"there is no question {name!r} to label; {suggestion(name, questions)}")
        names.update(members_of(name, questions).values() or [name])
    return [name for name in questions if name in names]


def labels_by_row(
    table: Table, rows: Iterable[Row], questions: Questions, labels: Mapping[str, str]
) -> list[tuple[Row, dict[str, Label]]]:
    """Each of a table's rows, with whatever labels it has, by question."""
    labelled_questions(questions, labels)
    labelled = [(row, _cells(row, labels)) for row in rows]
    members = {name: members_of(name, questions) for name in labels}
    readers = {}
    for name, column in labels.items():
        if not (texts := {cells[name] for _, cells in labelled if name in cells}):
            raise RowError(f"{table.name}: the column {column!r} is empty; fill in some labels")
        if not members[name]:
            readers[name] = _column_reader(questions[name], texts)

    def read(row: Row, cells: Mapping[str, str]) -> dict[str, Label]:
        found: dict[str, Label] = {}
        for name, text in cells.items():
            try:
                if members[name]:
                    found |= _member_labels(text, members[name])
                else:
                    found[name] = readers[name](text)
            except ValueError as error:
                raise table.error(row, f"in the column {labels[name]!r}, {error}") from None
        return found

    return [(row, read(row, cells)) for row, cells in labelled]


def _member_labels(cell: str, members: Mapping[str, str]) -> dict[str, Label]:
    """Yes for each member that the cell lists, and no for the others."""
    listed = [cell] if _find(cell, members) is not None else _split_members(cell)
    chosen = set()
    for text in listed:
        if (member := _find(text, members)) is None:
            hint = suggestion(text, [*members, NO_MEMBER])
            raise ValueError(f"the label {excerpt(text)!r} is no member; {hint}")
        chosen.add(member)
    return {name: member in chosen for member, name in members.items()}


def _split_members(cell: str) -> list[str]:
    if cell.strip().casefold() == NO_MEMBER:
        return []
    with suppress(msgspec.DecodeError):
        return list(map(str, msgspec.json.decode(cell, type=list[str | int])))
    # pandas writes a list as Python does, with single quotes.
    parts = (part.strip().strip("[]'\"") for part in _MEMBER_SEPARATOR.split(cell))
    return [part for part in parts if part]


def _cells(row: Row, labels: Mapping[str, str]) -> dict[str, str]:
    cells = {name: row.cell(column) for name, column in labels.items()}
    return {name: as_text(cell) for name, cell in cells.items() if not is_blank(cell)}


def _column_reader(question: Question, texts: Set[str]) -> Callable[[str], Label]:
    if question["kind"] != "score":
        return lambda text: parse_label(text, question)
    given = question["levels"]
    levels = [as_text(level) for level in given]
    if isinstance(given, EnumLevels):
        others = {name: level for level, name in enumerate(given.members)}
        others |= {str(value): level for level, value in enumerate(given.members.values())}
    else:
        others = _numbering(levels, set(map(_plain, texts)))

    def read(text: str) -> int:
        if (name := _find(text, levels)) is not None:
            return levels.index(name)
        if (name := _find(text, others)) is not None:
            return others[name]
        if _WHOLE.fullmatch(text) and not others and not all(map(str.isdecimal, levels)):
            raise ValueError(
                f"the label {_plain(text)} is ambiguous, since the column does not show how the "
                f"levels are numbered; write each label as one of {excerpt(', '.join(levels), 200)}"
                ", or take the levels from an IntEnum"
            )
        hint = suggestion(text, list(dict.fromkeys([*levels, *others])))
        raise ValueError(f"the label {excerpt(text)!r} is no level; {hint}")

    return read


def _numbering(levels: Sequence[str], labels: Set[str]) -> dict[str, int]:
    """Each level by its number, if a column shows whether it counts from 0 or from 1."""
    first = 0 if "0" in labels else 1 if str(len(levels)) in labels else None
    if first is None:
        return {}
    numbering = {str(first + level): level for level in range(len(levels))}
    for level, text in enumerate(levels):
        # Among the levels P3, P2 and P1, a 1 is not the first.
        own_numbers = re.findall("[0-9]+", text)
        if text.isdecimal() or any(numbering.get(each, level) != level for each in own_numbers):
            return {}
    return numbering


def _plain(text: str) -> str:
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def _find(text: str, names: Collection[str]) -> str | None:
    return find_name(text, names) or find_name(_plain(text), names)


def parse_label(given: object, question: Question) -> Label:
    """A label on its own, where a score's number is a position from 0. Raises `ValueError`."""
    text = as_text(given)
    plain = _plain(text)
    if question["kind"] == "noul":
        if (truth := _TRUTHS.get(plain.strip().lower())) is None:
            raise ValueError(
                f"the label of a noul must be true or false, or yes or no, not {excerpt(text)!r}"
            )
        return truth
    if question["kind"] == "choice":
        options = [option_text(option) for option in question["options"]]
        if (option := _find(text, options)) is None:
            raise ValueError(
                f"the label {excerpt(text)!r} is no option; {suggestion(text, options)}"
            )
        return option
    if question["kind"] == "score":
        levels = [as_text(level) for level in question["levels"]]
        name = _find(text, levels)
        named = None if name is None else levels.index(name)
        if isinstance(given, str) and named is not None:
            return named
        return _position(plain, named, levels, typed=isinstance(given, str))
    assert_never(question)


def _position(text: str, named: int | None, levels: Sequence[str], *, typed: bool) -> int:
    position = int(text) if _WHOLE.fullmatch(text) else None
    if position is not None and named not in (None, position):
        raise ValueError(
            f'the label {text} could be a position or the level named "{text}"; '
            "write each label as its level's name, in quotes"
        )
    # Where levels are named 1 to 5, a 0 among the names is a slip, and not the first level.
    if typed and all(map(str.isdecimal, levels)):
        raise ValueError(f"the label {excerpt(text)!r} is no level; {suggestion(text, levels)}")
    if position is None or not 0 <= position < len(levels):
        raise ValueError(
            f"the label of this score must be a level's text, or its position from 0 to "
            f"{len(levels) - 1}, not {excerpt(text)!r}"
        )
    return position
