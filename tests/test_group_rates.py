"""Groups' rates with mass beyond the range of floats, against the slow reference."""

import numpy as np
import pytest
import reference
from scipy import special, stats

import jbb


@pytest.mark.parametrize("scale", [5, 1000])
def test_very_wide_spreads_lose_no_mass(scale):
    y, n = np.array([0, 30, 0, 30]), np.full(4, 30)
    posterior = jbb.fit(jbb.Hierarchical(spread=jbb.HalfCauchy(scale)), jbb.Counts(y, n))
    grid = reference.hierarchical_grid(y, n, spread=stats.halfcauchy(scale=scale))
    log_spread, log_odds, logs = (x.astype(float) for x in grid)
    weights, variance = special.softmax(logs), np.exp(2 * log_spread)[:, None]
    alpha, beta = (1 / (variance * special.expit(sign * log_odds)) for sign in (-1, 1))
    for group, successes, failures in [(1, 0, 30), (2, 30, 0), (None, 0, 0)]:
        a, b, rate = alpha + successes, beta + failures, posterior.rate(group)
        for value in (1e-200, 0.01, 0.99, 1 - 1e-9):
            below = np.sum(weights * special.betainc(a, b, value))
            assert rate.cdf(value) == pytest.approx(below, abs=2e-6)
        none = np.sum(weights * np.prod([(b + j) / (a + b + j) for j in range(10)], axis=0))
        assert posterior.predict(10, group).probability(0) == pytest.approx(none, abs=2e-6)
    if scale == 5:
        assert posterior.groups()["upper"].iloc[0] == pytest.approx(0.008264, abs=5e-7)
        assert posterior.rate(1).probability_above(0.01) == pytest.approx(0.02179, abs=5e-6)
