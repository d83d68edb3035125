"""Measuring the answers in a batch's output, which have been paid for already."""

from collections.abc import Iterable, Mapping

from dsh_judgment._tools.batch.answers import columns_of, is_output, outcome_of
from dsh_judgment._tools.batch.request import questions_digest
from dsh_judgment._tools.learning.examples import Example, group_of
from dsh_judgment._tools.learning.labels import labels_by_row
from dsh_judgment_contract import Questions
from dsh_support.tables import Row, Table, find_name, no_column

from .candidates import Candidate


def read_paid(
    table: Table,
    rows: Iterable[Row],
    questions: Questions,
    labels: Mapping[str, str],
    by: str | None,
) -> Candidate:
    """The judge that wrote the rows, with an outcome for each labelled one."""
    table.required = ()  # In JSON Lines, the columns are inside each row's input.
    written, names = {}, dict[str, object]()
    opened = []
    for row in rows:
        if not is_output(row.value):
            raise table.error(row, "is not a row of a batch's output, as the first is; remove it")
        opened.append(Row(row.line, columns_of(row.value)))
        written[id(opened[-1])] = row.value
        names |= opened[-1].value
    for column in [*labels.values(), *filter(None, [by])]:
        if find_name(column, names) is None:
            raise no_column(table.name, column, list(names))
    candidate, digest = Candidate(table.name, paid_before=True), questions_digest(questions)
    for row, found in labels_by_row(table, opened, questions, labels):
        try:
            outcome = outcome_of(written[id(row)], questions, digest)
        except ValueError as error:
            raise table.error(row, str(error)) from None
        candidate.outcomes[Example(row.line, "", questions, found, group_of(row, by))] = outcome
    return candidate
