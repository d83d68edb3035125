"""Linear learners that err in different ways. `blending` weighs them for each question."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.sparse import csr_matrix  # type: ignore[import-untyped]
from sklearn.linear_model import LogisticRegression, Ridge  # type: ignore[import-untyped]
from sklearn.svm import LinearSVC  # type: ignore[import-untyped]

from dsh_judgment._backends.fitted.arrays import Floats, Integers
from dsh_judgment._backends.fitted.encoder import Reading
from dsh_judgment._backends.fitted.ngrams import Ngrams

_SHRINKAGE = 0.7
_WINDOW_ROUNDS = 3
_UNSEEN_LOGIT = -10


class Features(NamedTuple):
    meaning: Floats
    wording: Floats
    ngrams: Any
    """A sparse matrix."""
    windows: Sequence[Floats]

    @classmethod
    def of(cls, readings: Sequence[Reading], ngrams: Ngrams) -> "Features":
        columns, values = zip(*(ngrams.weigh(each.text()) for each in readings), strict=True)
        cells = np.concatenate(values), np.concatenate(columns), np.cumsum([0, *map(len, columns)])
        return cls(
            np.array([reading.meaning() for reading in readings]),
            np.array([reading.wording() for reading in readings]),
            csr_matrix(cells, shape=(len(readings), len(ngrams.buckets))),
            [reading.vectors for reading in readings],
        )

    @property
    def both(self) -> Floats:
        return np.hstack([self.meaning, self.wording])

    def take(self, rows: Integers) -> "Features":
        windows = [self.windows[row] for row in rows]
        return Features(self.meaning[rows], self.wording[rows], self.ngrams[rows], windows)


class Linear(NamedTuple):
    """One learner's logits, with a column for each label."""

    part: Literal["meaning", "wording", "ngrams", "window", "both"]
    """`both` takes meaning and wording side by side."""
    weights: Floats
    bias: Floats

    def logits(self, features: Features) -> Floats:
        if self.part == "window":
            scores = np.array([(rows @ self.weights).max(axis=0) for rows in features.windows])
        else:
            scores = getattr(features, self.part) @ self.weights
        logits: Floats = scores + self.bias
        return logits


class Lesson(NamedTuple):
    """The rows that one head learns from."""

    features: Features
    targets: Integers
    importance: Floats
    label_count: int


def learn(lesson: Lesson, *, ordered: bool, long: bool) -> list[Linear]:
    """Which learners there are, and their order, depends on the two flags alone."""
    space = Space.of(lesson.features.meaning, lesson)
    meaning = space.enter(lesson.features.meaning)
    words = Space.of(lesson.features.wording, lesson)
    wording = words.enter(lesson.features.wording)
    regression = logistic_regression(20)
    margins = LinearSVC(C=1, dual=True, tol=0.05, random_state=0)
    learners = [
        space.leave(Linear("meaning", *_nearest_mean(meaning, lesson))),
        space.leave(Linear("meaning", *_classify(regression, meaning, lesson))),
        words.leave(Linear("wording", *_nearest_mean(wording, lesson))),
        Linear("ngrams", *_classify(margins, lesson.features.ngrams, lesson)),
    ]
    if ordered:
        learners += _trends(meaning, space, lesson)
    if long:
        learners.append(_telling_window(lesson))
    return learners


class Space(NamedTuple):
    """Coordinates that play down what varies within a label, on one scale for any encoder."""

    centre: Floats
    axes: Floats

    @classmethod
    def of(cls, vectors: Floats, lesson: Lesson) -> "Space":
        spread = vectors - _means(vectors, lesson)[lesson.targets]
        variances, axes = np.linalg.eigh(spread.T @ spread)
        axes /= np.sqrt((1 - _SHRINKAGE) * variances + _SHRINKAGE * variances.mean() + 1e-6)
        return cls.scaled(vectors, axes)

    @classmethod
    def scaled(cls, vectors: Floats, axes: Floats) -> "Space":
        centre = vectors.mean(axis=0)
        size = np.linalg.norm((vectors - centre) @ axes) / len(vectors) ** 0.5
        return cls(centre, axes / max(float(size), 1e-6))

    def enter(self, vectors: Floats) -> Floats:
        entered: Floats = (vectors - self.centre) @ self.axes
        return entered

    def leave(self, learner: Linear) -> Linear:
        weights = self.axes @ learner.weights
        return Linear(learner.part, weights, learner.bias - self.centre @ weights)


def _means(vectors: Floats, lesson: Lesson) -> Floats:
    count = len(vectors)
    members = csr_matrix(
        (lesson.importance, (lesson.targets, np.arange(count))), shape=(lesson.label_count, count)
    )
    totals = np.bincount(lesson.targets, lesson.importance, lesson.label_count)
    return np.asarray(members @ vectors / np.maximum(totals, 1)[:, None], dtype=np.float32)


def _nearest_mean(vectors: Floats, lesson: Lesson) -> tuple[Floats, Floats]:
    """In `Space` this is a linear discriminant, the best learner for few or noisy labels."""
    means = _means(vectors, lesson)
    return means.T, -np.square(means).sum(axis=1) / 2


def _classify(estimator: Any, rows: Any, lesson: Lesson) -> tuple[Floats, Floats]:
    return solve(estimator, rows, lesson.targets, lesson.label_count, lesson.importance)


def logistic_regression(c: float, **options: Any) -> Any:
    """scikit-learn 1.10, which Python 3.11 cannot install, replaces `C` by its inverse."""
    regression = LogisticRegression(max_iter=300, **options)
    strength = {"alpha": 1 / c} if "alpha" in regression.get_params() else {"C": c}
    return regression.set_params(**strength)


def solve(
    estimator: Any, rows: Any, targets: Integers, count: int, importance: Floats | None = None
) -> tuple[Floats, Floats]:
    """Weights and a bias for all `count` labels, whichever of them the rows have."""
    with warnings.catch_warnings():
        # Many options with few rows each look to scikit-learn like a regression.
        warnings.filterwarnings("ignore", "The number of unique classes")
        estimator.fit(rows, targets, sample_weight=importance)
    found, offsets = estimator.coef_.T, estimator.intercept_
    if len(estimator.classes_) == 2:  # scikit-learn then keeps only their difference
        found, offsets = found * [-0.5, 0.5], offsets * [-0.5, 0.5]
    weights = np.zeros((len(found), count), dtype=np.float32)
    bias = np.full(count, _UNSEEN_LOGIT, dtype=np.float32)
    weights[:, estimator.classes_], bias[estimator.classes_] = found, offsets
    return weights, bias


def _trends(meaning: Floats, space: Space, lesson: Lesson) -> Iterator[Linear]:
    """A bell curve around a regressed level, so that each level learns from all the rows.

    Its logarithm, `level * estimate - level ** 2 / 2`, is linear in the estimate.
    """
    middle = lesson.targets.mean()
    levels = np.arange(lesson.label_count) - middle

    def slope(rows: Any) -> tuple[Floats, Floats]:
        ridge = Ridge(alpha=1).fit(rows, lesson.targets - middle, lesson.importance)
        return np.outer(ridge.coef_, levels), ridge.intercept_ * levels

    yield space.leave(Linear("meaning", *slope(meaning)))
    yield Linear("ngrams", *slope(lesson.features.ngrams))
    yield Linear("meaning", np.zeros((meaning.shape[1], len(levels))), -np.square(levels) / 2)


def _telling_window(lesson: Lesson) -> Linear:
    """Finds the window of each row that best explains its label, and learns it against the rest."""
    sizes = [len(windows) for windows in lesson.features.windows]
    spans = list(pairwise(np.cumsum([0, *sizes])))
    vectors = np.concatenate(lesson.features.windows)
    space = Space.scaled(vectors, np.eye(vectors.shape[1], dtype=np.float32))
    vectors = space.enter(vectors)
    inherited = targets = np.repeat(lesson.targets, sizes)
    background = lesson.label_count
    for strength in (0.3, *[2] * _WINDOW_ROUNDS):
        regression = logistic_regression(strength, class_weight="balanced")
        weights, bias = solve(regression, vectors, targets, background + 1)
        weights, bias = weights[:, :-1] - weights[:, -1:], bias[:-1] - bias[-1]
        support = np.einsum("ij,ij->i", vectors, weights.T[inherited])
        targets = np.full(len(vectors), background)
        targets[[start + support[start:end].argmax() for start, end in spans]] = lesson.targets
    return space.leave(Linear("window", weights, bias))
