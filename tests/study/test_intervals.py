import random

import pytest
from scipy import stats

from orchestrator.graphs.study import Estimate, bootstrap, mean, share


@pytest.mark.parametrize(("hits", "total"), [(7, 10), (0, 5), (5, 5), (1, 1), (333, 3000)])
def test_a_share_has_wilsons_interval(hits, total):
    expected = stats.binomtest(hits, total).proportion_ci(method="wilson")
    found = share(hits, total)
    assert (found.value, found.n) == (hits / total, total)
    assert (found.low, found.high) == pytest.approx(expected, abs=1e-4)
    assert 0 <= found.low <= found.value <= found.high <= 1


def test_a_mean_has_students_interval_even_far_from_zero():
    values = [1e9 + offset for offset in (1, 2, 4, 8)]
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    found = mean(iter(values))
    assert (found.low, found.high) == pytest.approx(expected, abs=1e-5, rel=0)


def test_what_is_undefined_is_none():
    assert share(0, 0) == mean([]) == bootstrap([], lambda x: x) == Estimate(None)
    assert mean([3]) == Estimate(3, n=1)
    assert bootstrap([(1, 0), (2, 0)], lambda a, b: a / b) == Estimate(None, n=2)
    assert bootstrap([(1, 0), (2, 1)], lambda a, b: a / b) == Estimate(3, n=2)


def test_a_bootstrap_agrees_with_the_formula_and_ignores_order():
    chance = random.Random(1)
    units = [(chance.gauss(5, 2), 1) for _ in range(400)]
    found, expected = bootstrap(units, lambda x, n: x / n), mean(x for x, _ in units)
    assert (found.low, found.high) == pytest.approx((expected.low, expected.high), abs=0.03)
    assert bootstrap(reversed(units), lambda x, n: x / n) == found


def test_a_bootstrap_over_clusters_is_wider_than_one_that_takes_items_as_independent():
    clustered = bootstrap([(50, 50), (0, 50)] * 10, lambda hits, n: hits / n)
    independent = share(500, 1000)
    assert clustered.high - clustered.low > 5 * (independent.high - independent.low)
