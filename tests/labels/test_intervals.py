"""The intervals, by simulation. Errors cluster: only some inputs have any."""

import random

import pytest
from scipy.stats import binom, binomtest

from distill.labels.intervals import Observed, difference_interval, share_interval

TRIALS = 1000


def sample(draw, share, inputs, units, clustering):
    """With a `clustering` of 1, an input's units are all false or all true."""
    within = share + clustering * (1 - share)
    erring = [draw.random() * within < share for _ in range(inputs)]
    return [Observed(str(n), 5, errs and draw.random() < within) for n, errs in enumerate(erring) for _ in range(units)]


def plain(false, total):
    return [Observed(str(n), 5, n < false) for n in range(total)]


def test_independent_labels_get_the_exact_interval():
    for false, total in ((0, 10), (3, 40), (20, 20)):
        assert share_interval(plain(false, total)) == pytest.approx(binomtest(false, total).proportion_ci(), abs=1e-5)


@pytest.mark.parametrize("total", [10, 30, 100])
def test_a_difference_from_a_flawless_teacher_is_covered_at_every_share(total):
    intervals = [difference_interval(plain(0, total), plain(false, total)) for false in range(total + 1)]
    for share in (n / 200 for n in range(61)):
        chances = binom.pmf(range(total + 1), total, share)
        assert (
            sum(chance for chance, (low, high) in zip(chances, intervals, strict=True) if low <= share <= high) > 0.93
        )


@pytest.mark.parametrize(("inputs", "units", "clustering"), [(40, 1, 0), (25, 3, 0.4), (15, 5, 1)])
@pytest.mark.parametrize("share", [0, 0.04, 0.12, 0.3])
def test_intervals_cover_and_equal_teachers_seldom_get_a_winner(share, inputs, units, clustering):
    draw, covered, apart, winners = random.Random(0), 0, 0, 0
    for _ in range(TRIALS):
        one, equal, other = (sample(draw, each, inputs, units, clustering) for each in (share, share, 0.1))
        low, high = share_interval(one)
        covered += low <= share <= high
        low, high = difference_interval(one, other)
        apart += low <= 0.1 - share <= high
        low, high = difference_interval(one, equal)
        winners += not low <= 0 <= high
    assert min(covered, apart) >= 0.93 * TRIALS and winners <= 0.06 * TRIALS


def test_a_hundred_labels_find_a_teacher_that_errs_in_a_fifth_of_its_units():
    draw = random.Random(0)
    found = [difference_interval(*(sample(draw, p, 25, 4, 0.3) for p in (0, 0.2)))[0] > 0 for _ in range(200)]
    assert sum(found) >= 180


def test_swapping_the_runs_mirrors_the_interval():
    low, high = difference_interval(plain(2, 30), plain(9, 30))
    assert difference_interval(plain(9, 30), plain(2, 30)) == (-high, -low)
