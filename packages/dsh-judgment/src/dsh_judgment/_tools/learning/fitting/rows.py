"""The rows of several files as one set of states, each with the labels that it has."""

import hashlib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

import msgspec
import numpy as np

from dsh_judgment._answers.kinds import Label
from dsh_judgment._backends.fitted.arrays import Integers
from dsh_judgment._backends.fitted.ngrams import plain
from dsh_judgment._backends.fitted.windows import Columns, state_text
from dsh_judgment._errors import bad_state
from dsh_judgment._forms.form import Form
from dsh_judgment._questions.checks import check_questions
from dsh_judgment._questions.content import as_text, check_state
from dsh_judgment._tools.inputs.states import is_blank, state_of
from dsh_judgment._tools.learning.examples import OWN_QUESTION, examples_with_own_questions
from dsh_judgment._tools.learning.labels import (
    check_apart,
    labelled_questions,
    labels_by_row,
    members_of,
)
from dsh_judgment_contract import JudgmentError, Question, Questions
from dsh_support.rows import RowError
from dsh_support.tables import Row, Source, Table, find_name

from .files import INFORMATIVE, File, state_columns, tables_of


class Item(msgspec.Struct, eq=False):
    """One state, however many rows have it."""

    state: object
    text: str
    cells: Mapping[str, Any] = {}
    """The first row that had it."""
    labels: dict[str, Label] = {}
    mark: str | None = None
    """How it was last picked, if it was."""
    unfair: set[str] = set()
    """The questions that it was labelled for because it is informative."""


class Dataset(NamedTuple):
    items: list[Item]
    questions: Questions
    """Those that have a column of labels."""
    labels: Mapping[str, str]
    """That column, for each question or each list or set."""
    columns: Columns
    judged: Sequence[str]
    """The files' columns that make up a state."""
    identifiers: Sequence[str] = ()
    files: Sequence[File] = ()


def read_dataset(
    rows: object,
    asked: Questions | Form[Any] | None,
    columns: str | Sequence[str],
    labels: Mapping[str, str] | None,
    options: Source,
) -> Dataset:
    """Raises `RowError`, or `JudgmentError` for a malformed question."""
    questions = asked.questions if isinstance(asked, Form) else asked
    columns = [columns] if isinstance(columns, str) else columns
    if not questions:
        tables = tables_of(rows, options, ())
        if columns or labels or any(type(table) is not Table for table in tables):
            raise RowError("give the questions that the labels answer")
        return _with_own_questions(tables)
    check_questions(questions)
    named = labels.values() if labels else {*questions, *(_field(n, questions) for n in questions)}
    files = [File(table, columns) for table in tables_of(rows, options, [*columns, *named])]
    labels = labels or _default_labels(questions, files)
    questions = {name: questions[name] for name in labelled_questions(questions, labels)}
    check_apart(columns, labels)
    judged, identifiers = (columns, []) if columns else state_columns(files, labels.values())
    items: dict[tuple[str, ...], Item] = {}
    for file in files:
        earlier = len(items)
        _check_round(file, labels)
        _merge(file, items, questions, labels, judged, is_named=bool(columns))
        if earlier:
            _check_correction(file, questions, labels, adds_rows=len(items) > earlier)
    known = _columns_of(items.values(), judged)
    return Dataset(_with_texts(items, known), questions, labels, known, judged, identifiers, files)


def _field(name: str, questions: Questions) -> str:
    """The list or set that a question belongs to, or else its own name."""
    field = name.partition(".")[0]
    return field if name in members_of(field, questions).values() else name


def _default_labels(questions: Questions, files: Sequence[File]) -> dict[str, str]:
    apart = {name for name in questions if any(file.has(name) for file in files)}
    names = (name if name in apart else _field(name, questions) for name in questions)
    return {name: name for name in names}


def _merge(
    file: File,
    items: dict[tuple[str, ...], Item],
    questions: Questions,
    labels: Mapping[str, str],
    judged: Sequence[str],
    *,
    is_named: bool,
) -> None:
    """Add a file's states to `items`. Its labels replace those of earlier files."""
    asks_no_others = file.asked <= {name.casefold() for name in labels}
    filled = {name: column for name, column in labels.items() if file.is_filled(column)}
    labelled = labels_by_row(file.table, file.rows, questions, filled)
    votes: dict[tuple[Item, str], list[Label]] = defaultdict(list)
    for (row, given), mark in zip(labelled, file.marks, strict=True):
        key = tuple(_as_typed(row.cell(column)) for column in judged)
        if key not in items:
            present = [each for each in judged if is_named or find_name(each, row.value)]
            try:
                items[key] = Item(_checked_state(row, judged, present), "", row.value)
            except JudgmentError as error:
                if given:
                    raise file.table.error(row, f"{error}; mend it, or remove it") from None
                continue
        item = items[key]
        if mark == INFORMATIVE:
            # `pick` copies a label that the row already had, and that one is as fair as it was.
            had = {name for name in questions if name in item.labels or (item, name) in votes}
            # But it picks no row that has every label, so those were copied back from this round.
            is_copied_back = asks_no_others and not item.mark and len(had) == len(questions)
            item.unfair |= questions.keys() - (set() if is_copied_back else had & given.keys())
        item.mark = mark or item.mark
        for name, label in given.items():
            votes[item, name].append(label)
    for (item, name), cast in votes.items():
        # Where one file disagrees with itself, its commonest label stands, or else its last.
        item.labels[name] = Counter(reversed(cast)).most_common(1)[0][0]


def _check_round(file: File, labels: Mapping[str, str]) -> None:
    """Raise `RowError` if a round's labels would be passed over because their column is missing."""
    missing = file.lacking(labels)
    for name, column in missing.items():
        if name.casefold() in file.asked or (any(file.marks) and len(missing) == len(labels)):
            raise RowError(
                f"{file.table.name}: was picked for labelling, but has no column {column!r}; "
                "restore that column, or give the --questions and --label that `pick` had"
            )


def _check_correction(
    file: File, questions: Questions, labels: Mapping[str, str], *, adds_rows: bool
) -> None:
    """Raise `RowError` if a later file's labels would be passed over for a misspelt column."""
    missing = file.lacking(labels)
    others = {name.lower(): name for name in file.names if not find_name(name, labels.values())}
    for name, column in missing.items():
        for alike in map(others.__getitem__, get_close_matches(column.lower(), others, cutoff=0.7)):
            try:
                labels_by_row(file.table, file.rows, questions, {name: alike})
            except RowError:
                continue  # It holds something else.
            raise RowError(
                f"{file.table.name}: has no column {column!r}, but {alike!r} holds such labels; "
                f"rename it, or add an empty column {column!r} to have it passed over"
            )
    if len(missing) == len(labels) and not adds_rows:
        raise RowError(
            f"{file.table.name}: has no new row and no column of labels, so it changes nothing; "
            f"name its labels {' or '.join(map(repr, labels.values()))}, or leave the file out"
        )


def _as_typed(cell: object) -> str:
    """A cell without what a spreadsheet changes: line ends, TRUE for true, escaping apostrophes."""
    text = "" if is_blank(cell) else " ".join(as_text(cell).replace("'", "").split())
    return text.lower() if text in ("TRUE", "FALSE") else text


def _checked_state(row: Row, judged: Sequence[str], present: Sequence[str]) -> object:
    if isinstance(state := state_of(row, judged), JudgmentError):
        raise state
    return _readable(state if len(judged) == 1 else {name: row.cell(name) for name in present})


def _readable(state: Any) -> object:
    """The state as plain JSON. Raises `JudgmentError` if a fitted judge cannot read it."""
    checked = check_state(state)
    if checked.images:
        raise bad_state("a fitted judge cannot see images, so judge only the text")
    state_text(snapshot := checked.snapshot())
    return snapshot


def _columns_of(items: Iterable[Item], judged: Sequence[str]) -> Columns:
    states = [item.state for item in items]
    objects = [state for state in states if isinstance(state, dict)]
    if not objects or len(objects) < len(states):
        return Columns(() if objects else judged)
    counts = Counter(key for state in objects for key in state)
    return Columns(sorted(counts), sorted(key for key in counts if counts[key] < len(objects)))


def _with_texts(items: Mapping[Any, Item], columns: Columns) -> list[Item]:
    for item in items.values():
        item.text = columns.text_of(item.state)
    return list(items.values())


def _with_own_questions(tables: Sequence[Table]) -> Dataset:
    """Questions that rows carry are numbered in the order in which they first appear."""
    names: dict[str, str] = {}
    questions: dict[str, Question] = {}
    items: dict[str, Item] = {}
    for table in tables:
        for example in examples_with_own_questions(table, None):
            question = example.questions[OWN_QUESTION]
            name = names.setdefault(as_text(question), f"question_{len(names) + 1}")
            questions[name] = question
            try:
                state = _readable(example.state)
            except JudgmentError as error:
                raise table.error(Row(example.line, None), str(error)) from None
            item = items.setdefault(as_text(state), Item(state, ""))
            item.labels[name] = example.labels[OWN_QUESTION]
    columns = _columns_of(items.values(), ())
    return Dataset(_with_texts(items, columns), questions, {}, columns, columns.names)


def in_random_order(items: Iterable[Item], seed: str) -> list[Item]:
    """An order that depends on the texts alone, so that adding a row moves no other."""
    return sorted(items, key=lambda item: hashlib.sha256((seed + item.text).encode()).digest())


def group_duplicates(texts: Iterable[str]) -> Integers:
    """A number for each text, shared by those that differ only in case, spacing or punctuation."""
    numbers: dict[str, int] = {}
    keys = (_without_punctuation(text) or text for text in map(plain, texts))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)


def _without_punctuation(text: str) -> str:
    return "".join([each for each in text if unicodedata.category(each)[0] not in "PZ"])
