"""Fisher's noncentral hypergeometric probability, at a cost that does not grow with the counts.

A 2 x 2 table has the cells (a, b, c, d), in reading order. The other tables with its margins are
(a + k, b - k, c - k, d + k), and each has the weight e^(k theta) / (the cells' factorials), where
theta is the log odds ratio. Cells run along the first axis.
"""

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from jbb.numerics.special import stirling_remainder

_SIGNS = np.array([[1.0], [-1.0], [-1.0], [1.0]])
# Above this variance of k, its sum equals the integral over k, which few Gauss nodes give.
_SMOOTH = 100.0
_NODES, _WEIGHTS = hermegauss(12)
_LOG_WEIGHTS = np.log(_WEIGHTS) + _NODES**2 / 2


def log_cross_ratio(cells: np.ndarray) -> np.ndarray:
    return np.log(cells[0] * cells[3] / (cells[1] * cells[2]))


def _log_weight(cells: np.ndarray, theta: np.ndarray, k: np.ndarray) -> np.ndarray:
    """The log of table k's weight over table 0's. The terms in k log(cell) cancel beforehand."""
    start = cells + 1
    found = k * (theta - log_cross_ratio(start)) + stirling_remainder(1 / start).sum(axis=0)
    for cell, change in zip(start, (k, -k, -k, k), strict=True):
        end = cell + change
        found -= (end - 0.5) * np.log1p(change / cell) + stirling_remainder(1 / end)
    return found


def _peak(cells: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """The real k at which the cells, each plus a half, have the cross ratio e^theta."""
    a, b, c, d = np.where(theta < 0, cells[[1, 0, 3, 2]], cells) + 0.5
    # The unknown is what remains of the smaller falling cell; every term is then positive.
    least, odds = np.minimum(b, c), np.exp(np.minimum(np.abs(theta), 200.0))
    product = (a + least) * (d + least)
    middle = odds * np.abs(b - c) + a + d + 2 * least
    remains = 2 * product / (middle + np.sqrt(middle**2 + 4 * (odds - 1) * product))
    return np.where(theta < 0, remains - least, least - remains)


def _log_sum(cells: np.ndarray, theta: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The log of all the weights over table 0's, term by term from the ratios of neighbours."""
    order = np.argsort(variance)
    odds, cells = np.exp(theta[order].clip(-200, 200)), cells[:, order]
    terms = np.ceil(7.6 * np.sqrt(variance[order]) + 11)
    firsts = np.searchsorted(terms, np.arange(terms.max(initial=0)), side="right")
    total = np.ones(len(order))
    for (a, b, c, d), factor in ((cells, odds), (cells[[1, 0, 3, 2]], 1 / odds)):
        term = np.ones(len(order))
        for k, first in enumerate(firsts[: int(np.minimum(b, c).max(initial=0))]):
            on = slice(first, None)
            term[on] *= (b[on] - k) * (c[on] - k) * factor[on] / ((a[on] + k + 1) * (d[on] + k + 1))
            total[on] += term[on]
    found = np.empty(len(order))
    found[order] = np.log(total)
    return found


def log_probability(cells: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """log P(table | its margins, theta), for flat arrays."""
    peak = _peak(cells, theta)
    mode = np.rint(peak).clip(-np.minimum(cells[0], cells[3]), np.minimum(cells[1], cells[2]))
    likeliest = cells + _SIGNS * mode
    variance = 1 / (1 / (likeliest + 0.5)).sum(axis=0)
    found, smooth = -_log_weight(cells, theta, mode), variance > _SMOOTH
    if not smooth.all():
        found[~smooth] -= _log_sum(likeliest[:, ~smooth], theta[~smooth], variance[~smooth])
    if smooth.any():
        sd = np.sqrt(variance[smooth])
        k = (peak - mode)[smooth] + sd * _NODES[:, None]
        logs = _log_weight(likeliest[:, smooth], theta[smooth], k) + _LOG_WEIGHTS[:, None]
        found[smooth] -= np.log(sd * np.exp(logs).sum(axis=0))
    return found
