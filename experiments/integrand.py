"""The default hierarchical model's log joint density in NumPy, for the peers and for the truth.

The coordinates are the logit of the mean and the log of the spread. Nothing here uses jbb.
"""

import runpy
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import optimize, special

REACH = 5.0  # of the stretched coordinates: sinh(5) is 74 standard deviations


def log_rising(a: np.ndarray, k: np.ndarray) -> np.ndarray:
    """log(a (a + 1) ... (a + k - 1)), a row for each a. At large a, log-gammas would cancel."""
    result, large = np.empty((len(a), len(k))), a[:, 0] > 1000
    result[~large] = special.gammaln(a[~large] + k) - special.gammaln(a[~large])
    a = a[large]
    end = a + k
    result[large] = (a - 0.5) * np.log1p(k / a) + k * (np.log(end) - 1 - 1 / (12 * a * end))
    return result


def log_joint_of(successes, trials, rising: Callable = log_rising, dtype=float) -> Callable:
    """A function of points, (count, 2). Each distinct count is computed once."""
    tallies = [np.unique(k, return_counts=True) for k in (successes, trials - successes, trials)]

    def log_ratio(*shapes: np.ndarray) -> np.ndarray:
        one, two, both = (
            (rising(shape[:, None], k) * repeats).sum(axis=1)
            for shape, (k, repeats) in zip(shapes, tallies, strict=True)
        )
        return one + two - both

    ways = -log_ratio(*np.ones((3, 1), dtype))

    def log_joint(x: np.ndarray) -> np.ndarray:
        logit_mean, log_spread = x.astype(dtype).clip(-100, [100, 20]).T
        mean, rest = special.expit(logit_mean), special.expit(-logit_mean)
        variance = np.exp(2 * log_spread)
        alpha, beta = 1 / (variance * rest), 1 / (variance * mean)
        prior = 0.5 * np.log(2 * mean * rest / np.pi**3) + log_spread - variance / 2
        return log_ratio(alpha, beta, alpha + beta) + ways + prior

    return log_joint


def standardised(successes, trials, log_joint: Callable | None = None) -> tuple[Callable, float]:
    """The log density centred and scaled at its mode, where it is 0, and what that took out."""
    search = log_joint_of(successes, trials)
    start = [special.logit((successes.sum() + 0.5) / (trials.sum() + 1)), -1.0]
    options = {"xatol": 1e-2, "fatol": 1e-2}
    found = optimize.minimize(
        lambda x: -search(x[None])[0], start, method="Nelder-Mead", options=options
    )
    mode, peak, steps = found.x, -found.fun, 0.01 * np.eye(2)
    scale = 0.01 / np.sqrt(2 * peak - search(mode + steps) - search(mode - steps))
    log_joint = log_joint or search
    return lambda z: log_joint(mode + scale * z) - peak, peak + np.log(scale).sum()


def stretched(log_density: Callable) -> Callable:
    """The density in t, where z = sinh(t), so that a small box holds the long tails."""
    return lambda t: np.exp(log_density(np.sinh(t))) * np.cosh(t).prod(axis=1)


def truth(successes, trials, nodes: int) -> tuple[float, float]:
    """The log evidence by the trapezoid rule in extended precision, and its change from the same
    rule on every second node. The log-gammas are those of the tests' reference."""
    reference = runpy.run_path(str(Path(__file__).parent.parent / "tests" / "reference.py"))
    precise = log_joint_of(successes, trials, reference["log_rising"], np.longdouble)
    log_density, offset = standardised(successes, trials, precise)
    t, step = np.linspace(-REACH - 1, REACH + 1, nodes, retstep=True)
    grid = np.array([stretched(log_density)(np.c_[np.full(nodes, first), t]) for first in t])
    fine, coarse = (np.log(grid[::by, ::by].sum() * (by * step) ** 2) for by in (1, 2))
    return float(fine + offset), float(abs(fine - coarse))
