"""Fisher's noncentral hypergeometric probability, at a cost that does not grow with the counts.

A 2 x 2 table has the cells (a, b, c, d), in reading order. The other tables with its margins are
(a + k, b - k, c - k, d + k), and each has the weight e^(k theta) / (the cells' factorials), where
theta is the log odds ratio. Cells run along the first axis.
"""

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from jbb.numerics.arrays import Array, by_cases, in_jax, repeat, xp
from jbb.numerics.special import stirling_remainder

_SIGNS = np.array([[1.0], [-1.0], [-1.0], [1.0]])
_MIRRORED = np.array([1, 0, 3, 2])  # the order of the cells in which theta changes its sign
# Above this variance of k, its sum equals the integral over k, which few Gauss nodes give.
_SMOOTH = 100.0
# With no more trials than these, a weight is within e^140 of the table's own, and so a power of
# e^theta that is cut off at e^550 gives a log probability below `UNKNOWN`.
_SMALL, UNKNOWN = 200, -400.0
_NODES, _WEIGHTS = hermegauss(12)
_LOG_WEIGHTS = np.log(_WEIGHTS) + _NODES**2 / 2


def log_cross_ratio(cells: Array) -> Array:
    return xp.log(cells[0] * cells[3] / (cells[1] * cells[2]))


def room(cells: Array) -> Array:
    """Two rows: how far the margins let the first cell fall, and rise."""
    return xp.stack([xp.minimum(cells[0], cells[3]), xp.minimum(cells[1], cells[2])])


def _log_weight(cells: Array, theta: Array, k: Array) -> Array:
    """The log of table k's weight over table 0's. The terms in k log(cell) cancel beforehand."""
    start = cells + 1
    total = k * (theta - log_cross_ratio(start)) + stirling_remainder(1 / start).sum(axis=0)
    for cell, change in zip(start, (k, -k, -k, k), strict=True):
        end = cell + change
        total -= (end - 0.5) * xp.log1p(change / cell) + stirling_remainder(1 / end)
    return total


def _peak(cells: Array, theta: Array) -> Array:
    """The real k at which the cells, each plus a half, have the cross ratio e^theta."""
    a, b, c, d = xp.where(theta < 0, cells[_MIRRORED], cells) + 0.5
    # The unknown is what remains of the smaller falling cell; every term is then positive.
    least, odds = xp.minimum(b, c), xp.exp(xp.minimum(abs(theta), 200.0))
    product = (a + least) * (d + least)
    middle = odds * abs(b - c) + a + d + 2 * least
    remains = 2 * product / (middle + xp.sqrt(middle**2 + 4 * (odds - 1) * product))
    return xp.where(theta < 0, remains - least, least - remains)


def _log_sum(cells: Array, theta: Array, variance: Array, _: Array) -> Array:
    """The log of all the weights over table 0's, term by term from the ratios of neighbours."""
    a, b, c, d = xp.stack([cells, cells[_MIRRORED]], axis=1)
    odds = xp.exp(xp.stack([theta, -theta]).clip(-200, 200))

    def add(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        term = state[0] * (b - k) * (c - k) * odds / ((a + k + 1) * (d + k + 1))
        return term, state[1] + term

    terms = xp.minimum(7.6 * xp.sqrt(xp.minimum(variance, _SMOOTH)) + 12, xp.minimum(b, c))
    _, sums = repeat(terms.max().astype(int), add, (xp.ones_like(odds), xp.zeros_like(odds)))
    return xp.log1p(sums.sum(axis=0))


def _log_integral(cells: Array, theta: Array, variance: Array, peak: Array) -> Array:
    """The same by Gauss-Hermite."""
    sd = xp.sqrt(variance)
    logs = _log_weight(cells, theta, peak + sd * _NODES[:, None]) + _LOG_WEIGHTS[:, None]
    return xp.log(sd * xp.exp(logs).sum(axis=0))


def log_probability(cells: Array, theta: Array) -> Array:
    """log P(table | its margins, theta), for flat arrays."""
    peak, (below, above) = _peak(cells, theta), room(cells)
    mode = xp.rint(peak).clip(-below, above)
    likeliest = cells + _SIGNS * mode
    variance = 1 / (1 / (likeliest + 0.5)).sum(axis=0)
    arguments = (likeliest, theta, variance, peak - mode)
    if in_jax(theta):
        log_total = xp.where(variance > _SMOOTH, _log_integral(*arguments), _log_sum(*arguments))
    else:  # the short sums are kept apart from the long ones
        kind = np.searchsorted([1, 16, _SMOOTH], variance)
        log_total = by_cases(kind, [*[_log_sum] * 3, _log_integral], *arguments)
    return -_log_weight(cells, theta, mode) - log_total


def small_log_probabilities(cells: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """On NumPy, a row for each theta and a column for each table; `UNKNOWN` or less for a table
    that is not small, and where theta is extreme.

    The sum of the weights is a polynomial in e^theta, and so a matrix product.
    """
    small = cells.sum(axis=0) <= _SMALL
    sums = np.tile(np.where(small, 1.0, np.exp(-UNKNOWN + 1)), (len(theta), 1))
    for sign, (a, b, c, d) in ((1, cells * small), (-1, cells[_MIRRORED] * small)):
        k = np.arange(np.minimum(b, c).max())[:, None]
        ratios = np.maximum(b - k, 0) * np.maximum(c - k, 0) / ((a + k + 1) * (d + k + 1))
        sums += np.exp(np.outer(sign * theta, k + 1).clip(-450, 550)) @ ratios.cumprod(axis=0)
    return np.negative(np.log(sums, out=sums), out=sums)
