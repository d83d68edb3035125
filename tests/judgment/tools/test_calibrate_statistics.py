"""The statistics on more samples than a server could be asked for."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta, binom

from dsh_judgment._tools.learning.calibration.binomial import interval, upper_tail
from dsh_judgment._tools.learning.calibration.thresholds import Ranking

counts = st.integers(1, 200_000).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n)))


@given(counts, st.floats(0.001, 0.999))
def test_tails_and_intervals_agree_with_scipy(sample, chance):
    hits, trials = sample
    expected = binom.sf(hits - 1, trials, chance)
    assert upper_tail(hits, trials, chance) == pytest.approx(expected, rel=1e-7, abs=1e-200)
    low = beta.ppf(0.025, hits, trials - hits + 1) if hits else 0
    high = beta.ppf(0.975, hits + 1, trials - hits) if hits < trials else 1
    assert interval(hits, trials) == pytest.approx((low, high), abs=1e-9)


@given(
    st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=1, max_size=30),
    st.sampled_from(["yes", "no"]),
)
def test_the_printed_threshold_keeps_the_most_rows_that_reach_the_precision(answers, side):
    def kept(threshold):
        return [ok for p, ok in answers if (p >= threshold if side == "yes" else p <= threshold)]

    reaching = [len(k) for p, _ in answers if sum(k := kept(p)) / len(k) >= 0.7]
    cut = Ranking(side, answers, len(answers)).advise(0.7).fitted
    assert (cut and len(kept(cut.threshold))) == max(reaching, default=None)
    assert (cut and cut.precision.rows) == max(reaching, default=None)


def test_the_assured_threshold_holds_on_new_rows_and_the_fitted_one_often_does_not():
    # For a calibrated judge with evenly spread p, the true precision from t up is (1 + t) / 2.
    chance = random.Random(3)
    trials = []
    for _ in range(200):
        answers = [(p := chance.random(), chance.random() < p) for _ in range(1000)]
        trials.append(Ranking("yes", answers, 1000).advise(0.81))
    assured = [advice.assured for advice in trials if advice.assured]
    assert len(assured) >= 180
    assert sum((1 + cut.threshold) / 2 < 0.81 for cut in assured) <= 10
    assert sum((1 + advice.fitted.threshold) / 2 < 0.81 for advice in trials) >= 60


@pytest.mark.parametrize(("wanted", "rows"), [(0.9, 57), (0.95, 117), (0.99, 597)])
def test_the_fewest_rows_for_an_assurance_are_those_in_the_manual(wanted, rows):
    def assured(n):
        return Ranking("top", [(1.0, True)] * n, n).advise(wanted).assured

    assert assured(rows)
    assert assured(rows - 1) is None
    assert Ranking("top", [(1.0, True)] * 9, 9).advise(wanted).more_rows_needed == rows - 9


def test_as_many_more_rows_as_were_asked_for_do_assure_a_threshold():
    block = [(0.9, True)] * 19 + [(0.9, False)] + [(0.3, False)] * 20
    more = Ranking("top", block, 40).advise(0.9).more_rows_needed
    for share, enough in ((1.1, True), (0.7, False)):
        answers = block * round((40 + more) * share / 40)
        assert bool(Ranking("top", answers, len(answers)).advise(0.9).assured) == enough
