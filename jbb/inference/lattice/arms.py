"""The arms of many tests, under a prior that was learnt across the tests.

Given a test's log odds and spread, its arms' rates are independent Betas. Arrays are tests by such
points by arms.
"""

import numpy as np
from scipy.special import digamma, expit, ndtr, ndtri, polygamma

from jbb.data.tables import Table
from jbb.inference.lattice.windows import Outputs
from jbb.numerics.arrays import Array

# Gauss-Hermite's three points, for the log odds at each spread.
_POINTS, _WEIGHTS = np.sqrt(3) * np.array([-1, 0, 1]), np.array([1, 4, 1]) / 6
_GAUSS = (1 + np.array([-1, 1]) / np.sqrt(3)) / 2
_FEWEST_KNOTS, _MOST_KNOTS = 64, 192
_TIE = 1e-5  # the spread that stands for none


def _shapes(table: Table, spreads: np.ndarray, moments: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each point's weight, and each arm's Beta there."""
    weights, means, sds = (own.T[..., None] for own in moments)
    log_odds, variances = means + sds * _POINTS, np.maximum(spreads, _TIE)[:, None] ** 2
    alpha, beta = (
        (1 / (variances * expit(sign * log_odds))).reshape(len(means), -1, 1) + counts[:, None]
        for sign, counts in ((-1, table.successes), (1, table.failures))
    )
    return (weights * _WEIGHTS).reshape(len(means), -1), alpha, beta


def _best(alpha: np.ndarray, beta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each arm's probability of having the highest rate, and the mean of that rate."""
    arms, mode = alpha.shape[-1], np.log(alpha / beta)
    sd, count = np.sqrt(polygamma(1, alpha) + polygamma(1, beta)), max(_FEWEST_KNOTS // arms, 6)
    scores = np.sinh(np.linspace(-1, 1, count) * 1.9) * 1.7
    knots = (digamma(alpha) - digamma(beta))[..., None] + sd[..., None] * scores
    knots = np.sort(knots.reshape(*alpha.shape[:2], -1))
    knots = knots[..., np.linspace(0, arms * count - 1, min(arms * count, _MOST_KNOTS), dtype=int)]
    widths = np.diff(knots)[:, :, None]

    def log_density(x: np.ndarray) -> np.ndarray:
        return alpha[..., None] * x - (alpha + beta)[..., None] * np.logaddexp(0, x)

    top = log_density(mode[..., None])
    masses: Array = 0.0
    moment: Array = 0.0
    for share in _GAUSS:
        x = knots[:, :, None, :-1] + share * widths
        own = widths * np.exp((log_density(x) - top).clip(-600, 0)) + 1e-300
        masses, moment = masses + own, moment + own * expit(x)
    rates = moment / masses
    masses = masses / np.sum(masses, axis=-1, keepdims=True)
    # The maximum lies in a cell with the rise of the product of the distribution functions there,
    # and each arm's part in that is its own distribution function's rise, on the log scale.
    below = masses.cumsum(axis=-1)
    rises = np.diff(np.log(below), prepend=np.log(below[..., :1] / 1e3))
    cells = np.diff(below.prod(axis=2, keepdims=True), prepend=0)
    wins = cells * rises / (rises.sum(axis=2, keepdims=True) + 1e-300)
    return wins.sum(axis=-1), (wins * rates).sum(axis=(2, 3))


def _quantiles(weights: np.ndarray, mean: np.ndarray, sd: np.ndarray, chance: float) -> np.ndarray:
    """Of mixtures of normals, by bisection."""
    each = mean + sd * ndtri(chance)
    low, high = each.min(axis=1), each.max(axis=1)
    for _ in range(22):
        middle = (low + high) / 2
        is_low = np.einsum("tp,tpa->ta", weights, ndtr((middle[:, None] - mean) / sd)) < chance
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    return (low + high) / 2


def compared(
    table: Table,
    spreads: np.ndarray,
    moments: np.ndarray,
    reference: np.ndarray,
    lowest: bool,
    level: float,
) -> Outputs:
    """For tests of equally many arms, as tests by arms. `reference` is each test's position of it.

    A lift's interval takes the log of a ratio of two Betas as normal, with its exact mean and sd.
    """
    weights, alpha, beta = _shapes(table, spreads, moments)
    chances, top = _best(beta, alpha) if lowest else _best(alpha, beta)

    def averaged(values: np.ndarray) -> np.ndarray:
        return np.einsum("tp,tpa->ta", weights, values)

    def of_reference(values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, reference[:, None, None], axis=2)

    rate, both = alpha / (alpha + beta), alpha + beta
    mean, variance = digamma(alpha) - digamma(both), polygamma(1, alpha) - polygamma(1, both)
    ratio = mean - of_reference(mean), np.sqrt(variance + of_reference(variance))
    is_other = np.arange(table.width) != reference[:, None]
    lower, upper = (_quantiles(weights, *ratio, (1 + side * level) / 2) for side in (-1, 1))
    return {
        "rate": averaged(rate),
        "lift": np.where(is_other, averaged(rate) / averaged(of_reference(rate)) - 1, 0),
        "lift_lower": np.where(is_other, np.expm1(lower), 0),
        "lift_upper": np.where(is_other, np.expm1(upper.clip(max=700)), 0),
        "probability_best": averaged(chances),
        "expected_loss": averaged(top[..., None] - (1 - rate if lowest else rate)).clip(min=0),
    }
