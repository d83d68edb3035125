"""The statistics on more samples than a server could be asked for."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta, binom

from dsh_judgment._tools.learning.calibration.binomial import interval, upper_tail
from dsh_judgment._tools.learning.calibration.misses import ROWS_TO_ASSURE, Judged
from dsh_judgment._tools.learning.calibration.thresholds import advise, fewest_rows
from tests.judgment.tools.test_threshold_simulation import draw, rows_of

counts = st.integers(1, 200_000).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n)))


@given(counts, st.floats(0.001, 0.999))
def test_tails_and_intervals_agree_with_scipy(sample, chance):
    hits, trials = sample
    expected = binom.sf(hits - 1, trials, chance)
    assert upper_tail(hits, trials, chance) == pytest.approx(expected, rel=1e-7, abs=1e-200)
    low = beta.ppf(0.025, hits, trials - hits + 1) if hits else 0
    high = beta.ppf(0.975, hits + 1, trials - hits) if hits < trials else 1
    assert interval(hits, trials) == pytest.approx((low, high), abs=1e-9)


def judged(probabilities, label):
    return Judged(label, max(probabilities, key=probabilities.get), probabilities)


def sure(rights, wrongs=0, p=1.0):
    """Rows whose options differ, so that only precision is at stake."""
    return [
        Judged("a" if n < rights else "b", "a", {"a": p, n: 1 - p}) for n in range(rights + wrongs)
    ]


def top(rows, wanted):
    return advise(rows, len(rows), [wanted])[0]


@given(st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=2, max_size=30))
def test_the_fitted_threshold_keeps_the_most_rows_that_reach_the_precision(answers):
    def kept(threshold):
        return [ok for p, ok in answers if p >= threshold]

    rows = [Judged("a" if ok else "b", "a", {"a": p, n: 0}) for n, (p, ok) in enumerate(answers)]
    reaching = [len(k) for p, _ in answers if sum(k := kept(p)) / len(k) >= 0.7]
    cut = top(rows, 0.7).fitted
    assert (cut and len(kept(cut.threshold))) == max(reaching, default=None)
    assert (cut and cut.precision.rows) == max(reaching, default=None)


@pytest.mark.parametrize(("wanted", "rows"), [(0.9, 29), (0.95, 59), (0.99, 299)])
def test_the_fewest_rows_for_an_assurance_are_those_in_the_manual(wanted, rows):
    assert top(sure(rows), wanted).assured
    assert top(sure(rows - 1), wanted).assured is None
    assert top(sure(9), wanted).more_rows_needed == rows - 9
    assert (fewest_rows(wanted), ROWS_TO_ASSURE) == (rows, 38)


def test_few_rows_do_not_pay_for_tests_that_they_could_never_pass():
    rows = sure(0, 2) + [row for n in range(168) for row in sure(1, p=0.7 + n / 1000)]
    assert top(rows, 0.95).assured.coverage.hits == 170


def test_as_many_more_rows_as_were_asked_for_do_assure_a_threshold():
    block = sure(19, 1, p=0.9) + sure(0, 20, p=0.3)
    more = top(block, 0.9).more_rows_needed
    for share, enough in ((1.1, True), (0.7, False)):
        assert bool(top(block * round((40 + more) * share / 40), 0.9).assured) == enough


def test_an_option_that_is_often_picked_wrongly_does_not_hide_behind_a_common_one():
    def rows(count, label, rare):
        return [judged({"common": 1 - rare, "rare": rare}, label)] * count

    sample = rows(2000, "common", 0.01) + rows(30, "common", 0.8) + rows(20, "rare", 0.8)
    common, rare = top(sample + rows(40, "rare", 0.995), 0.95).answers
    assert (common.floor, rare.floor, rare.precision.value) == (0, 0.995, 1)
    assert top(sample, 0.95).answers[1].floor is None


def test_one_answer_alone_assures_nothing_about_the_other():
    for answers in ((False, True), ("routine", "fraud")):
        rows = [judged(dict(zip(answers, (0.99, 0.01), strict=True)), answers[0])] * 600
        assert [each.assured for each in advise(rows, 600, [0.9]) if each.assured] == []


@pytest.mark.parametrize("answers", [(False, True), ("a", "b")])
def test_only_the_order_of_the_probabilities_counts(answers):
    def findings(sharpness):
        labels, probabilities = draw(np.random.default_rng(0), 2000, [0.8, 0.2], 2.2, sharpness)
        advice = advise(rows_of(answers, labels, probabilities), 2000, [0.97])
        return [(each.assured or each.fitted).coverage.hits for each in advice]

    assert findings(0.1) == findings(1) == findings(4)
    assert sum(findings(4)) > 1000
