"""Quantiles from a distribution function, for many distributions at once."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from jbb.numerics.special import LOG_SQRT_TWO_PI

# From points, and the positions of the problems they belong to, to probabilities and densities.
Cdf = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

_CLOSE = 2e-5  # in normal scores; the Newton step that follows squares it
_NEWTON_STEPS, _MOST_STEPS = 12, 160


def normal_score(probability: np.ndarray) -> np.ndarray:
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
