"""Mixtures over weighted points, as splines: every marginal posterior is built here.

Arrays have a row for each mixture and a column for each component.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import ndtr

from jbb.distributions.group_rates import Density, GroupRates, RateDensity, Rates
from jbb.numerics import special
from jbb.numerics.arrays import Array, in_jax, pad, xp
from jbb.numerics.splines import LogSpline
from jbb.runtime.kernels import Kernel

_KNOTS = 64  # at first, and in one call of the kernel
_ROUNDS = 14  # of adding half as many again
FARTHEST = 1e5  # in log odds; floats end at 745
_DENSITY_COST = (2e-8, 4e-9)  # seconds on NumPy for a component at a knot: any, and a Beta


class Kernels(NamedTuple):
    """Stand-ins for components that are too narrow to reach their neighbours.

    Their sum would be a comb. So each is a normal density as wide as the gaps, times a series in
    Hermite polynomials that takes the `added` share of its variance back out:
    sum_k (-added / 2)^k He_2k(z) / k!, up to k = 3. That blurs only at eighth order.
    """

    centre: Array
    width: Array
    added: Array

    @classmethod
    def of(cls, centre: Array, sd: Array, gaps: Array) -> Kernels:
        width = np.maximum(np.maximum(gaps, sd), 1e-12)
        return cls(*np.broadcast_arrays(centre, width, 1 - (sd / width) ** 2))

    def coordinate_moments(self) -> tuple[Array, Array]:
        return self.centre, self.width

    def reach(self, depth: Array, sd: Array) -> tuple[Array, Array]:
        return (np.sqrt(2 * depth) * sd,) * 2

    def density(self, dtype: Any = np.float64) -> Density:
        a, scale = self.added.astype(dtype), (1 / self.width).astype(dtype)
        c0 = 1 + a * (1 / 2 + a * (3 / 8 + a * 5 / 16))
        c1, c2 = -a * (1 / 2 + a * (3 / 4 + a * 15 / 16)), a * a * (1 / 8 + a * 5 / 16)
        c3, height = -a * a * a / 48, scale / math.sqrt(2 * math.pi)
        exp = special.exp if in_jax(a) else np.exp

        def at(x: Array) -> tuple[Array, Array]:
            z = ((x - self.centre).astype(dtype) * scale).clip(-12, 12)
            square = z * z
            bell = height * exp(-0.5 * square)
            series = c0 + square * (c1 + square * (c2 + square * c3))
            rise = 2 * c1 + square * (4 * c2 + square * 6 * c3)
            return bell * series, bell * scale * z * (rise - series)

        return at


Components = Kernels | GroupRates


@Kernel
def _sums(components: Components, weights: Array, knots: Array) -> dict[str, Array]:
    """The mixtures' densities and slopes, (2, mixtures, knots)."""
    if isinstance(components, Rates):
        return {"sums": components.mixed(weights, knots)}
    density = components.density()

    def at(x: Array) -> Array:
        if in_jax(x):  # XLA would compute the values one by one inside a plain sum
            return [(part * weights) @ np.ones(weights.shape[1]) for part in density(x[:, None])]
        return np.array([np.einsum("...n,...n", part, weights) for part in density(x[..., None])])

    if in_jax(knots):
        return {"sums": xp.stack(jax.lax.map(at, knots.T)).swapaxes(1, 2)}
    blocks = np.array_split(knots.T, min(knots.size * weights.shape[1] // 2**14 + 1, len(knots.T)))
    return {"sums": np.concatenate(list(map(at, blocks)), axis=1).swapaxes(1, 2)}


def _first_knots(weights: Array, centre: Array, sd: Array, ends: Array, size: int) -> Array:
    """They cover the mixture, and are closest around its bulk and around its narrowest part."""
    knots: list[Array] = []
    for focus, count in (
        (weights / sd, size * 3 // 4),
        (weights * (weights > 1e-7) / sd**2, size // 4),
    ):
        focus = (focus + 1e-300) / (focus + 1e-300).sum(axis=1, keepdims=True)
        middle = (focus * centre).sum(axis=1)
        between = (focus * (centre - middle[:, None]) ** 2).sum(axis=1)
        scale = np.sqrt(between + (focus / sd).sum(axis=1) ** -2)
        if knots:
            knots.append(
                (middle + scale * np.sinh(np.linspace(-2.5, 2.5, count))[:, None]).clip(*ends)
            )
        else:
            first, last = np.arcsinh((ends - middle) / (1.5 * scale))
            knots.append(middle + 1.5 * scale * np.sinh(np.linspace(first, last, count)))
    return np.sort(np.concatenate(knots).T)


def _crowded(weights: Array, centre: Array, count: int) -> Array:
    """Quantiles of the components' centres, which find a peak that the first knots have missed."""
    levels = ndtr(np.linspace(-4, 4, count))
    return np.quantile(centre, levels, 1, weights=weights + 1e-300, method="inverted_cdf").T


def _with_tails(spline: Array, parts: list[tuple[Array, Components]]) -> Array:
    """With a flat piece at each end that was cut short, which holds the mass beyond it.

    A Beta with a shape near 0 has an exponential tail that passes any knots. Those rates are all 0
    or 1 as floats, so only the amount matters.
    """
    pieces = []
    for end, multiples in ((spline[..., :1], (2, 1)), (spline[..., -1:], (1, 2))):
        mass = 0.0
        for weights, components in parts:
            height, slope = components.density()(end[0])
            tails = np.where(height > 1e-150, height**2 / np.abs(slope), 0)
            mass += (weights * tails).sum(axis=1, keepdims=True)
        flat = np.broadcast_arrays(end[0] * multiples, mass / np.abs(end[0]), 0.0)
        pieces.append(np.where(np.abs(end[0]) > 0.999 * FARTHEST, flat, end))
    return np.concatenate([pieces[0], spline, pieces[1]], axis=-1)


class Extent(NamedTuple):
    """Where the components of some mixtures lie."""

    weights: Array
    centre: Array
    sd: Array
    lower: Array  # NaN for one that is too light to matter
    upper: Array

    @classmethod
    def of(cls, parts: list[tuple[Array, Components]]) -> Extent:
        columns = []
        for weights, components in parts:
            centre, sd = components.coordinate_moments()
            depth = np.maximum(19 + np.log(weights + 1e-300), 0)
            below, above = components.reach(depth, sd)
            ends = (np.where(depth > 0, x, np.nan) for x in (centre - below, centre + above))
            columns.append(
                np.broadcast_arrays(weights, centre.clip(-FARTHEST, FARTHEST), sd, *ends)
            )
        return cls(*(np.hstack(each) for each in zip(*columns, strict=True)))

    @property
    def ends(self) -> Array:
        return np.array([np.fmin.reduce(self.lower, axis=1), np.fmax.reduce(self.upper, axis=1)])


def adaptive_spline(
    at: Callable[[Array], Array],
    extent: Extent,
    tolerance: Array,
    size: int,
    completed: Callable[[Array], Array] = lambda spline: spline,
) -> np.ndarray:
    """Knots, densities and slopes, which `at` gives for rows of knots. If the extent has just one
    row, all the mixtures have the same knots.

    Knots are added where the spline misses its midpoints, until its mass is within the tolerance
    of 1.
    """

    def joined(*splines: Array) -> Array:
        both = np.concatenate(splines, axis=-1)
        return np.take_along_axis(both, np.argsort(both[:1]), axis=-1)

    weights, centre, sd, *_ = extent
    spline = at(_first_knots(weights, centre, sd, extent.ends.clip(-FARTHEST, FARTHEST), size))
    passed = True  # the first knots have no earlier round to confirm them
    for attempt in range(_ROUNDS):
        whole = completed(spline)
        before, passed = passed, (np.abs(LogSpline(*whole).mass - 1) < tolerance).all()
        if passed and before:  # errors of either sign can cancel in one round's mass
            break
        if attempt == 1 and not passed:
            crowded = [_crowded(focus, centre, _KNOTS // 2) for focus in (weights, weights / sd)]
            spline = joined(spline, at(np.hstack(crowded).clip(-FARTHEST, FARTHEST)))
            continue
        gaps, current = np.diff(spline[0]), LogSpline(*spline)
        middles = at((spline[0, :, :-1] + gaps / 2)[: len(weights)])
        errors = np.abs(middles[1] - current.at_middles) * gaps
        # A cliff may lie wholly on one side of the midpoint.
        low, high = np.sort([spline[1, :, :-1], spline[1, :, 1:]], axis=0)
        errors += (low < 1e-6 * high) * high * gaps
        errors = errors.max(axis=0, keepdims=True) if len(weights) == 1 else errors
        worst = np.argsort(-errors)[None, :, : _KNOTS // 2]
        spline = joined(spline, np.take_along_axis(middles, worst, axis=-1))
    return whole


@np.errstate(all="ignore")
def mixture_spline(
    parts: list[tuple[Array, Components]], tolerance: Array, calls: int = 1
) -> np.ndarray:
    """From sets of components with their weights, which sum to 1 in each row. `calls` says how
    many such mixtures are to come, which decides on compiling."""

    def at(knots: Array) -> Array:
        count = knots.shape[1]
        padded = pad(knots, count + -count % _KNOTS, axis=1)
        sums = np.zeros((2, *padded.shape))
        for weights, components in parts:
            cost = weights.size * _KNOTS * _DENSITY_COST[isinstance(components, Rates)]
            cost *= not isinstance(components, RateDensity)  # it holds a closure
            for block in (slice(i, i + _KNOTS) for i in range(0, count, _KNOTS)):
                sums[..., block] += _sums(
                    components, weights, padded[:, block], cost=cost, passes=calls
                )["sums"]
        return np.array([knots, *sums[..., :count]])

    extent = Extent.of(parts)
    if (np.abs(extent.ends) > FARTHEST).any():
        return adaptive_spline(at, extent, tolerance, _KNOTS, partial(_with_tails, parts=parts))
    return adaptive_spline(at, extent, tolerance, _KNOTS)
