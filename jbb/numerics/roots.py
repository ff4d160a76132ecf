"""Newton's method for many equations in one unknown each."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri

from jbb.numerics.arrays import Array, in_jax, xp
from jbb.numerics.special import LOG_SQRT_TWO_PI

# From points, and the index of the equations they belong to, to values and their derivatives.
Equations = Callable[[Array, Any], tuple[Array, Array]]

_NEWTON_STEPS, _MOST_STEPS = 12, 160


def _float_midpoint(lower: Array, upper: Array) -> Array:
    """With as many floats on either side, so that 64 halvings find a root of any size."""
    ranks = [xp.sign(x).astype(np.int64) * (abs(x).view(np.int64) >> 1) for x in (lower, upper)]
    middle = ranks[0] + ranks[1]
    return xp.sign(middle) * abs(middle).view(np.float64)


def _guarded(attempt: Array, x: Array, step: Array, lower: Array, upper: Array) -> Array:
    """The next point, where x is an end of the bracket and the step leads into it."""
    width = upper - lower
    # A step that lands near the far end of the bracket may be one of a cycle.
    longest = xp.where(attempt < 2, 1.0, 0.8) * width
    bracketed = xp.where(abs(step) <= longest, x + step, 0.5 * (lower + upper))
    slow = (attempt >= _NEWTON_STEPS) & (attempt % 2 == 1)
    if in_jax(x) or slow:
        bracketed = xp.where(slow, _float_midpoint(lower, upper), bracketed)
    reach = 2.0 ** (attempt + 1)
    return xp.where(width < np.inf, bracketed, x + step.clip(-reach, reach))


@np.errstate(all="ignore")
def newton_root(
    equations: Equations,
    start: Array,
    is_close: Callable[[Array, Array], Array],
    lower: Array = -np.inf,
    upper: Array = np.inf,
) -> tuple[Array, Array]:
    """The roots of increasing functions, and the derivatives near them; bisection is the guard.

    One last step is taken from a value and a derivative that `is_close`. On NumPy the arrays are
    flat, and equations that are solved drop out.
    """

    def advance(attempt: Array, index: Any, x: Array, lower: Array, upper: Array) -> tuple:
        value, slope = equations(x, index)
        step = -value / slope
        lower, upper = xp.where(value < 0, x, lower), xp.where(value < 0, upper, x)
        root = xp.where((x + step >= lower) & (x + step <= upper), x + step, x)
        going = ~is_close(value, slope) & (upper - lower > 1e-15 * abs(x) + 1e-300)
        going &= (x + step != x) & ~xp.isnan(value)
        return root, slope, going, _guarded(attempt, x, step, lower, upper), lower, upper

    x = xp.clip(start, lower, upper)
    lower, upper = (xp.broadcast_to(xp.zeros_like(x) + end, x.shape) for end in (lower, upper))
    if in_jax(x):

        def repeat(state: tuple) -> tuple:
            attempt, root, _, going, x, *bracket = state
            return attempt + 1, *advance(attempt, ..., jnp.where(going, x, root), *bracket)

        first = (0, x, x, jnp.ones(x.shape, bool), x, lower, upper)
        return jax.lax.while_loop(lambda s: s[3].any() & (s[0] < _MOST_STEPS), repeat, first)[1:3]
    roots, slopes, index = np.empty(len(x)), np.empty(len(x)), np.arange(len(x))
    for attempt in range(_MOST_STEPS):
        roots[index], slopes[index], going, *rest = advance(attempt, index, x, lower, upper)
        if not going.any():
            break
        index, x, lower, upper = (array[going] for array in (index, *rest))
    return roots, slopes


def concave_peak(derivatives: Equations, start: Array, closeness: float) -> tuple[Array, Array]:
    """Where concave functions of log odds peak, and their curvatures (minus second derivatives).

    `derivatives` gives slopes and curvatures. The last step is under `closeness` standard
    deviations, and under `closeness` itself.
    """

    def descent(x: Array, index: Any) -> tuple[Array, Array]:
        slope, curvature = derivatives(x, index)
        return -slope, curvature

    def is_close(slope: Array, curvature: Array) -> Array:
        return abs(slope) * xp.sqrt(xp.maximum(curvature, 1.0)) <= closeness * curvature

    return newton_root(descent, start, is_close)


def normal_score(probability: Array) -> np.ndarray:
    return ndtri(np.minimum(np.maximum(probability, 1e-300), 1 - 1e-16))


def invert_cdf(
    cdf: Equations, probability: Array, start: Array, lower: Array, upper: Array
) -> Array:
    """Quantiles from probabilities and densities, by the normal score, which is nearly straight."""
    wanted = normal_score(probability)

    def miss(x: Array, index: Any) -> tuple[Array, Array]:
        below, density = cdf(x, index)
        score = normal_score(below)
        return score - wanted[index], density * np.exp(0.5 * score * score + LOG_SQRT_TWO_PI)

    # The last step squares a miss of 2e-5.
    return newton_root(miss, start, lambda score, _: abs(score) <= 2e-5, lower, upper)[0]
