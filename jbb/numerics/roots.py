"""Quantiles from a distribution function, for many distributions at once."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from jbb.numerics.arrays import Array
from jbb.numerics.special import LOG_SQRT_TWO_PI

# From points, and the positions of the problems they belong to, to probabilities and densities.
Cdf = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

_CLOSE = 2e-5  # in normal scores; the Newton step that follows squares it
_NEWTON_STEPS, _MOST_STEPS = 12, 160


def normal_score(probability: Array) -> np.ndarray:
    return ndtri(np.minimum(np.maximum(probability, 1e-300), 1 - 1e-16))


def _float_midpoint(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """With as many floats on either side, so that 64 halvings find a root of any size."""
    ranks = [np.sign(x).astype(np.int64) * (np.abs(x).view(np.int64) >> 1) for x in (lower, upper)]
    middle = ranks[0] + ranks[1]
    return np.sign(middle) * np.abs(middle).view(np.float64)


def invert_cdf(
    cdf: Cdf, probability: np.ndarray, start: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """Newton's method on the normal score, which is nearly straight; bisection is its guard."""
    found, wanted = np.empty(len(start)), normal_score(probability)
    active, x = np.arange(len(start)), np.clip(start, lower, upper)
    for step in range(_MOST_STEPS):
        below, density = cdf(x, active)
        score = normal_score(below)
        miss = score - wanted
        lower, upper = np.where(miss < 0, x, lower), np.where(miss < 0, upper, x)
        with np.errstate(all="ignore"):
            newton = x - miss * np.exp(-0.5 * score * score - LOG_SQRT_TWO_PI) / density
        inside = (newton >= lower) & (newton <= upper)
        found[active] = np.where(inside, newton, x)
        going = (np.abs(miss) > _CLOSE) & (upper - lower > 1e-15 * np.abs(x) + 1e-300)
        if not going.any():
            break
        if step >= _NEWTON_STEPS and step % 2:
            x = _float_midpoint(lower, upper)
        else:
            x = np.where(inside, newton, 0.5 * (lower + upper))
        active, x, wanted, lower, upper = (a[going] for a in (active, x, wanted, lower, upper))
    return found


def concave_peak(
    derivatives: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]],
    start: np.ndarray,
    closeness: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Where concave functions of log odds peak, and minus their second derivatives near there.

    `derivatives` takes points and their problems' positions, and gives slopes and those bends. The
    last Newton step is under `closeness` standard deviations, and under `closeness` itself.
    """
    found, bends = np.empty((2, len(start)))
    active, x = np.arange(len(start)), start
    lower, upper = np.full(len(x), -np.inf), np.full(len(x), np.inf)
    for attempt in range(_MOST_STEPS):
        slope, bend = derivatives(x, active)
        step = slope / bend
        found[active], bends[active] = x + step, bend
        size = np.abs(step) - 1e-14 * np.abs(x)
        going = np.flatnonzero(size * np.sqrt(np.maximum(bend, 1.0)) > closeness)
        if not len(going):
            break
        active, x, step, lower, upper = (a[going] for a in (active, x, step, lower, upper))
        lower, upper = np.where(step > 0, x, lower), np.where(step > 0, upper, x)
        x = x + step.clip(-(2.0 ** (attempt + 1)), 2.0 ** (attempt + 1))
        # A step that lands near the far end of the bracket may be one of a cycle.
        slack = np.where(np.isinf(upper - lower), 0.0, 0.2 * (upper - lower))
        x = np.where(
            np.where(step > 0, x > upper - slack, x < lower + slack), lower + 2.5 * slack, x
        )
        found[active] = x
    return found, bends
