"""Fitting one question's head, with cross-validation."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dsh_judgment._answers.kinds import Label, is_ordered
from dsh_judgment._backends.fitted.arrays import Flags, Floats, Integers, steps
from dsh_judgment._backends.fitted.model import Head, Neighbours
from dsh_judgment._questions.checks import Checked

from .blending import Blend
from .learners import Features, Lesson, Linear, learn
from .pool import Pool
from .survey import Survey, are_long, sample

FOLDS = 5
_NAME_IMPORTANCE = 2
"""A label's own name and description count as this many rows."""
_MOST_BLENDED = 10_000


class Plan(NamedTuple):
    """One question's rows."""

    labels: Sequence[Label]
    """In the order of the head's columns."""
    rows: Integers
    targets: Integers
    """Positions in `labels`."""
    folds: Integers
    distinct: Flags
    """False for a repeat of an earlier state and label, which is no further evidence."""


def fit_head(
    question: Checked,
    features: Features,
    known: Survey,
    pool: Pool | None,
    plan: Plan,
    name_rows: Mapping[int, int],
    advance: Callable[[], None],
) -> tuple[Head, Floats]:
    """The head, and its held-out probabilities. `name_rows` has the row of each label's name."""
    label_count = len(plan.labels)
    long = are_long([len(features.windows[row]) for row in plan.rows])

    def learn_from(chosen: Flags) -> tuple[list[Linear], Neighbours]:
        rows = np.array([*plan.rows[chosen], *name_rows.values()])
        targets = np.array([*plan.targets[chosen], *name_rows])
        importance = np.ones(len(rows), dtype=np.float32)
        importance[chosen.sum() :] = _NAME_IMPORTANCE
        lesson = Lesson(features.take(rows), targets, importance, label_count)
        learners = learn(lesson, ordered=is_ordered(question), long=long)
        if pool:
            held_out = plan.rows[~chosen]
            learners += pool.learners(features.ngrams, rows, targets, label_count, held_out)
        # An example may have come from a duplicate that is labelled for other questions only.
        groups, firsts = np.unique(known.groups[rows], return_index=True)
        by_group = np.full(len(known.groups), -1)
        by_group[groups] = targets[firsts]
        advance()
        return learners, Neighbours.of(by_group[known.sources])

    all_learners, all_neighbours = learn_from(np.ones(len(plan.rows), dtype=np.bool_))
    logits = np.empty((len(all_learners) + 1, len(plan.rows), label_count), dtype=np.float32)
    folds = [plan.folds == fold for fold in range(FOLDS)]
    for fold in folds:
        learners, neighbours = learn_from(~fold)
        left_out = features.take(plan.rows[fold])
        logits[:-1, fold] = [learner.logits(left_out) for learner in learners]
        logits[-1, fold] = _nearest(left_out, known.familiarity.examples, neighbours, label_count)

    def blend_from(chosen: Flags) -> Blend:
        rows = np.flatnonzero(chosen)
        rows = rows[sample(len(rows), _MOST_BLENDED)]
        return Blend.learn(logits[:, rows], plan.targets[rows])

    # The blend is fitted too, so each fold is judged with one that did not see it.
    probabilities = np.empty((len(plan.rows), label_count))
    for fold in folds:
        probabilities[fold] = blend_from(plan.distinct & ~fold).probabilities(logits[:, fold])
    weights = blend_from(plan.distinct).merge(all_learners, features)
    return Head(question, weights, all_neighbours), probabilities


def _nearest(rows: Features, examples: Floats, neighbours: Neighbours, label_count: int) -> Floats:
    """For each row and label, the greatest likeness of any window to any example."""
    vectors = np.concatenate(rows.windows)
    found = [neighbours.nearest(vectors[s] @ examples.T, label_count) for s in steps(len(vectors))]
    starts = np.cumsum([0, *map(len, rows.windows[:-1])])
    return np.maximum.reduceat(np.concatenate(found), starts)
