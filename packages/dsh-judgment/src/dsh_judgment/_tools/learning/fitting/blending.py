"""Weighing the learners by their held-out logits: a temperature for each, fitted together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize  # type: ignore[import-untyped]

from dsh_judgment._backends.fitted.arrays import Floats, Integers, softmax
from dsh_judgment._backends.fitted.model import Weights

from .learners import Features, Linear

_CAUTION = 0.3
"""A penalty on the shares, so that a few rows that are all judged right do not give certainty."""


class Blend(NamedTuple):
    shares: Floats
    """For each learner."""
    bias: Floats
    """For each label."""

    @classmethod
    def learn(cls, logits: Floats, targets: Integers) -> "Blend":
        """`logits` are by learner, row and label."""
        learners, count, labels = logits.shape
        logits = logits - logits.mean(axis=2, keepdims=True, dtype=np.float64)
        scales = np.maximum(logits.std(axis=(1, 2)), 1e-6)
        logits /= scales[:, None, None]
        # The more labels there are, the fewer rows speak for the bias of each.
        penalties = np.repeat([_CAUTION, labels], [learners, labels])
        truths = np.arange(count), targets

        def loss(values: Floats) -> tuple[float, Floats]:
            errors = cls(values[:learners], values[learners:]).probabilities(logits)
            surprise = -np.log(errors[truths] + 1e-300).sum()
            errors[truths] -= 1
            slopes = np.concatenate([np.tensordot(logits, errors), errors.sum(axis=0)])
            pull = penalties * values
            return (surprise + pull @ values / 2) / count, (slopes + pull) / count

        start = np.repeat([1 / learners, 0], [learners, labels])
        bounds = [(0, None)] * learners + [(None, None)] * labels
        best = minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B").x
        return cls(best[:learners] / scales, best[learners:])

    def probabilities(self, logits: Floats) -> Floats:
        return softmax(np.tensordot(self.shares, logits, axes=1) + self.bias)

    def merge(self, learners: Sequence[Linear], features: Features) -> Weights:
        """All the learners as one. Only one of them may weigh windows, since maxima do not add.

        The last share is that of the nearest examples.
        """
        labels, width = len(self.bias), features.meaning.shape[1]
        merged = Weights(
            meaning=np.zeros((width, labels), dtype=np.float32),
            wording=np.zeros((features.wording.shape[1], labels), dtype=np.float32),
            ngrams=np.zeros((features.ngrams.shape[1], labels), dtype=np.float32),
            window=np.zeros((width, labels), dtype=np.float32),
            neighbour=np.full(labels, self.shares[-1], dtype=np.float32),
            bias=self.bias.astype(np.float32),
        )
        for share, learner in zip(self.shares[:-1], learners, strict=True):
            parts = ["meaning", "wording"] if learner.part == "both" else [learner.part]
            for part, weights in zip(parts, np.split(learner.weights, len(parts)), strict=True):
                getattr(merged, part)[:] += share * weights
            merged.bias[:] += share * learner.bias
        return merged
