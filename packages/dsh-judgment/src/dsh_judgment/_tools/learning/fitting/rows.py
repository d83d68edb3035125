"""The labelled rows to learn from, out of a file or out of mappings."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum

import msgspec
import numpy as np

from dsh_judgment._questions.checks import check_questions, option_text
from dsh_judgment._questions.content import as_text
from dsh_judgment._tools.batch.answers import columns_of, is_output
from dsh_judgment._tools.learning.examples import (
    OWN_QUESTION,
    Example,
    examples_in_columns,
    examples_with_own_questions,
)
from dsh_judgment_contract import JudgmentError, Question, Questions
from dsh_support.rows import RowError
from dsh_support.tables import Row, Source, Table


class _Mappings(Table):
    """Rows in memory, whose lines count from 1."""

    def __init__(self, mappings: Iterable[Mapping[str, object]], named: Sequence[str]) -> None:
        super().__init__(Source("rows"), named)
        self._mappings = mappings

    def _read(self) -> Iterator[Row]:
        for line, mapping in enumerate(self._mappings, 1):
            if not isinstance(mapping, Mapping):
                raise RowError(
                    f"rows, line {line}: is a {type(mapping).__name__}, not a mapping from column "
                    'to value; for a DataFrame, give frame.to_dict("records")'
                )
            yield Row(line, {str(column): _plain(cell) for column, cell in mapping.items()})


def _plain(cell: object) -> object:
    if isinstance(cell, np.generic):
        cell = cell.item()
    if isinstance(cell, float) and math.isnan(cell):  # how pandas spells an empty cell
        return None
    return option_text(cell) if isinstance(cell, Enum) else cell


def read_examples(
    rows: Source | Iterable[Mapping[str, object]],
    questions: Questions | None,
    columns: Sequence[str],
    labels: Mapping[str, str] | None,
) -> tuple[list[Example], Questions]:
    """The rows that have a label, and the questions that they label. Raises `RowError`."""
    if not questions:
        if columns or labels or not isinstance(rows, Source):
            raise RowError("give the questions that the labels answer")
        return _with_named_questions(examples_with_own_questions(Table(rows), None))
    check_questions(questions)
    labels = labels or {name: name for name in questions}
    named = [*columns, *labels.values()]
    table = Table(rows, named) if isinstance(rows, Source) else _Mappings(rows, named)
    examples = examples_in_columns(table, _inputs(table, columns), questions, columns, labels, None)
    for example in examples:
        if isinstance(example.state, JudgmentError):
            raise table.error(Row(example.line, None), f"{example.state}; mend it, or remove it")
    return examples, {name: question for name, question in questions.items() if name in labels}


def _inputs(table: Table, columns: Sequence[str]) -> Iterator[Row]:
    """A row of a batch's output gives the columns that it came with, and any added since."""
    for row in table:
        if not is_output(row.value):
            yield row
        elif columns:
            table.required = ()  # In JSON Lines, the columns are inside each row's input.
            yield Row(row.line, columns_of(row.value))
        else:
            raise table.error(row, "is a batch's output; name the columns to judge with --column")


def _with_named_questions(examples: Sequence[Example]) -> tuple[list[Example], Questions]:
    """Questions that rows carry are numbered in the order in which they first appear."""
    names: dict[str, str] = {}
    questions: dict[str, Question] = {}
    renamed = []
    for example in examples:
        question = example.questions[OWN_QUESTION]
        name = names.setdefault(as_text(question), f"question_{len(names) + 1}")
        questions[name] = question
        labels = {name: example.labels[OWN_QUESTION]}
        renamed.append(msgspec.structs.replace(example, questions=questions, labels=labels))
    return renamed, questions
