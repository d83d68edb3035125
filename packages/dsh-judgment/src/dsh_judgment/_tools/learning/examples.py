"""The labelled rows that a judge is measured on. All are checked before the first is paid for."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from dsh_judgment._answers.kinds import Label
from dsh_judgment._errors import excerpt
from dsh_judgment._questions.checks import check_questions
from dsh_judgment._questions.content import as_text, check_state
from dsh_judgment._tools.inputs.states import is_blank, state_of
from dsh_judgment._tools.learning.labels import check_apart, labels_by_row, parse_label
from dsh_judgment_contract import JudgmentError, Questions, State
from dsh_support.tables import Row, Table

OWN_QUESTION = "question"
"""The name of a question that its row carries."""


class Example(msgspec.Struct, frozen=True, eq=False):
    line: int
    state: State | JudgmentError
    """An error if the row has none that can be sent."""
    questions: Questions
    labels: Mapping[str, Label]
    group: str | None


def examples_in_columns(
    table: Table,
    rows: Iterable[Row],
    questions: Questions,
    columns: Sequence[str],
    labels: Mapping[str, str],
    by: str | None,
) -> list[Example]:
    """Rows that share their questions, and have a column of labels for some of them."""
    check_apart(columns, labels)
    withheld = list(labels.values())
    return [
        Example(row.line, state_of(row, columns, withheld), questions, found, group_of(row, by))
        for row, found in labels_by_row(table, rows, questions, labels)
        if found
    ]


def group_of(row: Row, by: str | None) -> str | None:
    if by is None:
        return None
    return "(empty)" if is_blank(cell := row.cell(by)) else as_text(cell).strip()


def examples_with_own_questions(table: Table, by: str | None) -> list[Example]:
    """Rows of JSON that each hold a state, a question and its label."""
    examples = []
    for row in table:
        try:
            examples.append(_example(row, by))
        except (ValueError, JudgmentError) as error:
            raise table.error(row, str(error)) from None
    return examples


def _example(row: Row, by: str | None) -> Example:
    if fault := row.fault(["state", OWN_QUESTION, "label"]):
        raise ValueError(fault)
    if row.text is None or not isinstance(row.value, dict) or OWN_QUESTION not in row.value:
        raise ValueError(
            "has no field 'question' of its own; give --questions FILE and --label QUESTION=COLUMN"
        )
    state, question, label = (_field(row.value, name) for name in ("state", "question", "label"))
    check_state(state)
    questions = {OWN_QUESTION: question}
    check_questions(questions)
    group = None if by is None else as_text(_field(row.value, by))
    return Example(row.line, state, questions, {OWN_QUESTION: parse_label(label, question)}, group)


def _field(row: dict[str, Any], name: str) -> Any:
    if name not in row:
        raise ValueError(f"has no field {name!r}; it has {excerpt(', '.join(row))}")
    if row[name] is None:
        raise ValueError(f"its {name} is null; fill it in, or remove the row")
    return row[name]
