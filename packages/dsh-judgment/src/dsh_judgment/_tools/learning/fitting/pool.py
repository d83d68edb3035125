"""Learning from unlabelled rows: labels spread from each row to the rows that are near it."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_matrix  # type: ignore[import-untyped]

from dsh_judgment._backends.fitted.arrays import Floats, Integers, softmax, steps, unit

from .learners import Linear, Space, logistic_regression, solve
from .survey import sample

MOST_UNLABELLED = 20_000
"""A larger pool is sampled, since finding neighbours takes quadratic time."""

_DIMENSIONS = 256
_NEIGHBOURS, _CLOSE_NEIGHBOURS = 12, 4
_MOST_COMPARED = 3000
_SHARPNESS = 20
_FROM_NEIGHBOURS = 0.8
_ROUNDS = _HOPS = 4
_LABEL_WEIGHT = 15
"""A labelled row counts as this many rows whose label is a sure guess."""
_PRIOR_ROWS = 5
_SMOOTHING = 0.01


class Pool(NamedTuple):
    """Every row as a point, in a space where paraphrases lie close together."""

    space: Space
    points: Floats
    directions: Floats
    """The points as unit vectors."""
    graph: Any
    """A sparse matrix that averages over each row's neighbours."""

    @classmethod
    def of(cls, meaning: Floats, wording: Floats) -> "Pool":
        vectors = np.hstack([meaning, wording])
        centre = vectors.mean(axis=0)
        # Meaning and wording get equal weight, whatever the encoder.
        spreads = [max(float(part.var(axis=0).sum()), 1e-12) ** 0.5 for part in (meaning, wording)]
        scales = np.repeat(np.reciprocal(spreads, dtype=np.float32), meaning.shape[1])
        vectors = (vectors - centre) * scales
        # Close neighbours mostly share a label, so the ways in which they differ matter least.
        some = sample(len(vectors), _MOST_COMPARED)
        close = _nearest(unit(vectors), some, _CLOSE_NEIGHBOURS)
        noise = vectors[some] - vectors[close].mean(axis=1)
        variances, axes = np.linalg.eigh(noise.T @ noise)
        axes /= np.sqrt(np.maximum(variances + variances.mean(), 1e-6))
        axes = axes @ np.linalg.eigh(axes.T @ (vectors.T @ vectors) @ axes)[1][:, -_DIMENSIONS:]
        points = vectors @ axes
        size = max(float(np.linalg.norm(points)) / len(points) ** 0.5, 1e-6)
        directions = unit(points)
        space = Space(centre, scales[:, None] * axes / size)
        return cls(space, points / size, directions, _graph(directions))

    def spread(self, rows: Integers, targets: Integers, label_count: int) -> Floats:
        """Every row's probabilities, given the labels of some.

        Each round finds the labels' centres, guesses from them, and averages over the graph.
        """
        one_hot = np.eye(label_count, dtype=np.float32)
        given = _LABEL_WEIGHT * one_hot[targets]
        expected = np.bincount(targets, minlength=label_count) + _PRIOR_ROWS
        votes = np.zeros((len(self.points), label_count), dtype=np.float32)
        for _ in range(_ROUNDS):
            votes[rows] = given
            centres = unit(votes.T @ self.directions)
            guesses = softmax(_SHARPNESS * self.directions @ centres.T).astype(np.float32)
            # Otherwise a label with a lucky start would swallow its neighbours' rows.
            for _ in range(2):
                guesses *= expected / (guesses.sum(axis=0) + 1e-12)
                guesses /= guesses.sum(axis=1, keepdims=True)
            guesses[rows] = given
            shares: Floats = guesses
            for _ in range(_HOPS):
                shares = _FROM_NEIGHBOURS * (self.graph @ shares) + (1 - _FROM_NEIGHBOURS) * guesses
            shares /= shares.sum(axis=1, keepdims=True)
            votes = one_hot[shares.argmax(axis=1)] * shares.max(axis=1, keepdims=True)
        shares[rows] = one_hot[targets]
        return shares

    def learners(
        self, ngrams: Any, rows: Integers, targets: Integers, label_count: int, held_out: Integers
    ) -> list[Linear]:
        """They learn from the labelled rows, and from the guesses for all others but `held_out`."""
        shares = self.spread(rows, targets, label_count)
        guesses, importance = shares.argmax(axis=1), shares.max(axis=1)
        importance[rows], importance[held_out] = _LABEL_WEIGHT, 0
        regression = logistic_regression(5, tol=1e-3)
        by_point = solve(regression, self.points, guesses, label_count, importance)
        # Naive Bayes. The guesses come from meaning, so it finds words that few labelled rows have.
        counts = ngrams.T @ (np.eye(label_count)[guesses] * importance[:, None]) + _SMOOTHING
        by_ngram = np.log(counts / counts.sum(axis=0)), np.zeros(label_count)
        return [self.space.leave(Linear("both", *by_point)), Linear("ngrams", *by_ngram)]


def _nearest(directions: Floats, rows: Integers, count: int) -> Integers:
    """For each of `rows`, the `count` other rows that are most like it."""
    count, found = min(count, len(directions)), []
    for step in steps(len(rows)):
        likeness = directions[rows[step]] @ directions.T
        likeness[np.arange(len(likeness)), rows[step]] = -2
        found.append(np.argpartition(likeness, -count, axis=1)[:, -count:].copy())
    return np.concatenate(found)


def _graph(directions: Floats) -> Any:
    count = len(directions)
    neighbours = _nearest(directions, np.arange(count), _NEIGHBOURS)
    starts = np.arange(count + 1) * neighbours.shape[1]
    ones = np.ones(neighbours.size, dtype=np.float32)
    edges = csr_matrix((ones, neighbours.ravel(), starts), shape=(count, count))
    edges += edges.T
    return csr_matrix(edges.multiply(1 / edges.sum(axis=1)))
