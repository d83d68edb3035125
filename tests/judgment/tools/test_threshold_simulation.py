"""The manual's assurances, held against simulated judges whose true error rates are known.

Run as a module, it prints the figures in docs/benchmarks.md from more samples.
"""

from collections import Counter

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binom

from dsh_judgment._tools.learning.calibration.misses import Judged
from dsh_judgment._tools.learning.calibration.thresholds import advise

PRECISION, MISS_RATE = 0.95, 0.1
KINDS = {"noul": (False, True), "choice": ("a", "b", "c")}
SHARES = [0.5, 0.2, 0.05, 0.01]
SHARPNESS = {"calibrated": 1, "overconfident": 4}


def draw(chance, count, shares, skill, sharpness):
    """Labels, and a judge's probabilities, which are the true ones if `sharpness` is 1."""
    labels = chance.choice(len(shares), count, p=shares)
    evidence = chance.normal(size=(count, len(shares))) + skill * np.eye(len(shares))[labels]
    return labels, softmax(sharpness * (skill * evidence + np.log(shares)), axis=1)


def rows_of(answers, labels, probabilities):
    return [
        Judged(answers[label], answers[row.index(max(row))], dict(zip(answers, row, strict=True)))
        for label, row in zip(labels.tolist(), probabilities.tolist(), strict=True)
    ]


def decided_by(advice, probabilities):
    threshold, picks = advice.assured.threshold, probabilities.argmax(axis=1)
    if advice.side == "yes":
        return probabilities[:, 1] >= threshold
    if advice.side == "no":
        return probabilities[:, 1] <= threshold
    decided = probabilities.max(axis=1) >= threshold
    for place, each in enumerate(advice.answers):
        own = probabilities[:, place]
        floor, ceiling = (2 if limit is None else limit for limit in (each.floor, each.ceiling))
        decided &= np.where(picks == place, own >= floor, own < ceiling)
    return decided


def simulate(kind, share, sharpness, samples, rows):
    """Counts of the rules and miss rates that were assured, and of those that did not hold."""
    answers, chance, counts = KINDS[kind], np.random.default_rng(0), Counter()
    shares = [*[(1 - share) / (len(answers) - 1)] * (len(answers) - 1), share]
    labels, probabilities = draw(chance, round(20_000 / share**0.5), shares, 2.2, sharpness)
    wrong = probabilities.argmax(axis=1) != labels
    for _ in range(samples):
        sample = rows_of(answers, *draw(chance, rows, shares, 2.2, sharpness))
        for advice in advise(sample, rows, [PRECISION]):
            if not advice.assured:
                continue
            decided = decided_by(advice, probabilities)
            counts["rules"] += 1
            counts["imprecise"] += wrong[decided].mean() > 1 - PRECISION
            counts["coverage"] += decided.mean() / samples
            for each in advice.answers:
                missed = (decided & wrong)[labels == answers.index(each.answer)].mean()
                if each.answer == answers[-1]:
                    counts["rare missed"] += missed / samples
                if not each.more_rows_needed:
                    counts["miss rates"] += 1
                    counts["too many misses"] += missed > MISS_RATE
    return counts


@pytest.mark.parametrize("judge", SHARPNESS)
@pytest.mark.parametrize("share", SHARES)
@pytest.mark.parametrize("kind", KINDS)
def test_the_assurances_hold_as_often_as_the_manual_says(kind, share, judge):
    counts = simulate(kind, share, SHARPNESS[judge], samples=40, rows=1000)
    assert counts["rules"] >= 36
    assert counts["imprecise"] <= binom.ppf(0.99, counts["rules"], 0.05)
    assert counts["too many misses"] <= binom.ppf(0.99, counts["miss rates"], 0.1)
    # At 1% there are too few rows for an assurance, and the margin alone protects the answer.
    assert counts["rare missed"] < MISS_RATE
    assert counts["coverage"] > 0.5


@pytest.mark.parametrize("rows", [59, 95, 170])
def test_a_judge_that_just_misses_the_precision_is_seldom_assured_from_few_rows(rows):
    """The worst case: every threshold fails, and by very little."""
    chance, samples, assured = np.random.default_rng(0), 400, 0
    for _ in range(samples):
        # The rows' options differ, so no ceiling hides an error.
        sample = [
            Judged("a" if luck < PRECISION - 1e-6 else "b", "a", {"a": p, n: 0})
            for n, (luck, p) in enumerate(chance.random((rows, 2)).tolist())
        ]
        assured += advise(sample, rows, [PRECISION])[0].assured is not None
    assert 0 < assured <= binom.ppf(0.99, samples, 0.05)


if __name__ == "__main__":
    for kind in KINDS:
        for share in SHARES:
            for judge, sharpness in SHARPNESS.items():
                counts = simulate(kind, share, sharpness, samples=300, rows=1000)
                print(kind, share, judge, {key: round(float(n), 3) for key, n in counts.items()})
