"""Fitting a model to labelled rows, and predicting each row as if it had been left out."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from dsh_judgment._answers.kinds import claim_of, is_ordered, labels_of
from dsh_judgment._answers.results import Abstain
from dsh_judgment._answers.validator import check_answers
from dsh_judgment._backends.fitted.arrays import Flags, Floats, Integers
from dsh_judgment._backends.fitted.encoder import Encoder, Reading
from dsh_judgment._backends.fitted.model import Model, as_stored
from dsh_judgment._backends.fitted.ngrams import Ngrams, plain
from dsh_judgment._backends.fitted.windows import state_text
from dsh_judgment._questions.checks import Batch, Checked, CheckedChoice
from dsh_judgment._questions.content import check_state
from dsh_judgment._tools.learning.examples import Example
from dsh_judgment_contract import Answer, JudgmentError
from dsh_support.rows import RowError

from .heads import FOLDS, Plan, fit_head
from .learners import Features, sparse_matrix
from .libraries import threadpool_limits
from .report import HeldOut
from .survey import survey

MIN_ROWS = 10
"""Different states for each question."""
_MARKS = re.compile(r"[\W_]+")


def train(
    rows: Sequence[Example],
    questions: Mapping[str, Checked],
    encoder_name: str,
    progress: Callable[[Any, int, int], None],
) -> tuple[Model, dict[str, HeldOut]]:
    """The same rows and questions give the same model on the same machine and libraries.

    Raises `RowError` before the encoder is loaded, and `JudgmentError` if it cannot be.
    """
    questions = {name: as_stored(question) for name, question in questions.items()}
    texts = list(map(_text, rows))
    groups = _group_duplicates(texts)
    plans = {name: _plan(name, question, rows, groups) for name, question in questions.items()}
    encoder = Encoder(encoder_name)
    readings = encoder.read(texts, progress=partial(progress, "reading"))
    names = {name: _label_texts(question) for name, question in questions.items()}
    named = encoder.read(text for by_label in names.values() for text in by_label.values())

    steps, positions = count(), count(len(rows))
    heads, held_out = {}, {}

    def advance() -> None:
        progress("fitting", next(steps), len(questions) * (FOLDS + 1))

    advance()
    # Sums are rounded by how they are shared out, so more threads would give another model.
    with threadpool_limits(1):
        known = survey(readings, groups, named)
        ngrams = Ngrams.learn(reading.text() for reading in readings + named)
        features = _features(readings + named, ngrams)
        for name, question in questions.items():
            plan = plans[name]
            name_rows = {target: next(positions) for target in names[name]}
            heads[name], shares = fit_head(question, features, known, plan, name_rows, advance)
            held_out[name] = HeldOut(
                plan.labels, _answers(question, rows, plan, shares, known.familiar)
            )
    usual, most = np.quantile([len(each.windows) for each in readings], [0.5, 0.99], method="lower")
    most_windows = int(most) if usual == 1 else None
    model = Model(encoder.source, encoder.usage, ngrams, known.familiarity, heads, most_windows)
    return model, held_out


def _answers(
    question: Checked, rows: Sequence[Example], plan: Plan, shares: Floats, familiar: Flags
) -> Iterator[tuple[Example, Answer]]:
    """As a client would return them."""
    batch = Batch({"": question}, {}, {}, set())
    for row, probabilities in zip(plan.rows[plan.distinct], shares[plan.distinct], strict=True):
        claim = (
            claim_of(question, probabilities.tolist()) if familiar[row] else Abstain("no-answer")
        )
        yield rows[row], check_answers({"": claim}, batch, 0)[""]


def _text(row: Example) -> str:
    try:
        state = check_state(row.state)
        if not state.images:
            return state_text(state.snapshot())
    except JudgmentError as error:
        raise RowError(f"line {row.line}: {error}") from error
    raise RowError(f"line {row.line}: a fitted judge cannot see images; judge only the text")


def _group_duplicates(texts: Sequence[str]) -> Integers:
    """A number for each text, shared by those that differ only in case, spacing or punctuation."""
    numbers: dict[str, int] = {}
    keys = (_MARKS.sub("", text) or text for text in map(plain, texts))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)


def _plan(name: str, question: Checked, rows: Sequence[Example], groups: Integers) -> Plan:
    labels = list(labels_of(question))
    columns = {label: column for column, label in enumerate(labels)}
    labelled = np.flatnonzero([name in row.labels for row in rows])
    targets = np.array(
        [columns[row.labels[name]] for row in rows if name in row.labels], dtype=np.int64
    )
    _, firsts, members = np.unique(groups[labelled], return_index=True, return_inverse=True)
    if len(firsts) < MIN_ROWS:
        raise RowError(
            f"question {name!r} has too few rows: {len(firsts)} different labelled states, "
            f"and fitting needs at least {MIN_ROWS}; label more rows"
        )
    counts = np.bincount(targets[firsts])
    if len(set(targets.tolist())) == 1:
        only = labels[int(targets[0])]
        raise RowError(
            f"question {name!r} has only one class: every row is labelled {only!r}; "
            "add rows with another answer"
        )
    if np.count_nonzero(counts >= 2) < 2:
        raise RowError(
            f"question {name!r} needs two answers with at least two different states each, "
            f"and its commonest, {labels[int(counts.argmax())]!r}, has {counts.max()} of "
            f"{len(firsts)}; label more rows with each answer"
        )
    # Dealing each label's groups in turn leaves some of them outside every fold.
    order = np.lexsort((np.random.RandomState(0).permutation(len(firsts)), targets[firsts]))
    folds = (np.argsort(order) % FOLDS)[members]
    distinct = np.zeros(len(labelled), dtype=np.bool_)
    distinct[np.unique(members * len(labels) + targets, return_index=True)[1]] = True
    return Plan(labels, labelled, targets, folds, distinct)


def _label_texts(question: Checked) -> dict[int, str]:
    """What the question itself says of each label: all that is known of one without rows."""
    if isinstance(question, CheckedChoice):
        return {
            column: key.replace("_", " ") + (f": {state_text(meaning)}" if meaning else "")
            for column, (key, meaning) in enumerate(question.criteria.items())
        }
    levels = labels_of(question).values() if is_ordered(question) else ()
    return dict(enumerate(map(state_text, levels)))


def _features(readings: Sequence[Reading], ngrams: Ngrams) -> Features:
    return Features(
        np.array([reading.meaning() for reading in readings]),
        np.array([reading.wording() for reading in readings]),
        sparse_matrix([ngrams.weigh(reading.text()) for reading in readings], len(ngrams.buckets)),
        [reading.vectors for reading in readings],
    )
