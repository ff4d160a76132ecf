"""The posterior distribution of any quantity that is a function of the parameters."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np
from jax.tree_util import Partial
from scipy.special import ndtr

from jbb.distributions.scalar import Distribution, Point, Tabulated
from jbb.inference.quadrature.grid import Grid
from jbb.models.base import Model
from jbb.numerics import special
from jbb.numerics.arrays import Array
from jbb.numerics.splines import LogSpline
from jbb.priors.base import Tails
from jbb.priors.supports import POSITIVE, UNIT, Support, Value

_MASS_ERROR = 2e-6


def quantities(model: Model, values: Mapping[str, Value]) -> dict[str, Value]:
    """The parameters and all that the model derives from them."""
    with np.errstate(divide="ignore", over="ignore"):
        return dict(values) | model.derived(values)


def _kernel_widths(grid: Grid, x: np.ndarray) -> np.ndarray:
    """For each node, the gap in x to its neighbours, over all the axes.

    An inner axis's variance does not bridge an outer one's gaps: its x may pile up at a sharp edge.
    """
    squared = np.zeros(1)
    for log_shares in grid.integral.log_shares[: x.ndim - 1][::-1]:
        squared = squared + np.gradient(x, axis=0) ** 2
        x = (np.exp(log_shares) * x).sum(axis=0)
    return np.sqrt(squared)


def _smoothed(x: np.ndarray, weights: np.ndarray, widths: np.ndarray) -> LogSpline:
    """The density of weighted nodes, each spread by a kernel whose first seven moments vanish.

    As wide as the nodes' spacing, the kernel fills the gaps and yet blurs only at eighth order.
    """
    keep = weights > 1e-13
    x, weights, widths = x[keep], weights[keep], np.maximum(widths[keep], 1e-12)
    order = np.argsort(x)
    height, scale = weights / widths / (48 * math.sqrt(2 * math.pi)), 1 / widths

    def quantiles(masses: np.ndarray, scores: np.ndarray) -> np.ndarray:
        cumulative = (np.cumsum(masses[order]) - masses[order] / 2) / masses.sum()
        return np.interp(ndtr(scores), cumulative, x[order])

    def at(knots: np.ndarray) -> np.ndarray:
        density, slope = np.empty((2, len(knots)))
        for index, knot in enumerate(knots):
            near = np.flatnonzero(np.abs(knot - x) < 8 * widths)
            z = (knot - x[near]) * scale[near]
            square = z * z
            bell = height[near] * np.exp(-0.5 * square)
            density[index] = (bell * (105 - square * (105 - square * (21 - square)))).sum()
            slope[index] = -(
                bell * scale[near] * z * (315 - square * (189 - square * (27 - square)))
            ).sum()
        return np.array([knots, density, slope])

    def joined(*parts: np.ndarray) -> LogSpline:
        arrays = np.hstack(parts)
        return LogSpline(*arrays[:, np.argsort(arrays[0])])

    # The nodes come in clumps, and so would their quantiles without this running mean.
    knots = np.pad(quantiles(weights, np.linspace(-6.4, 6.4, 81)), 3, "reflect", reflect_type="odd")
    knots = np.convolve(knots, np.array([1, 2, 3, 4, 3, 2, 1]) / 16, "valid")
    # Even knots as well, for a valley between two modes, which holds too little mass to get any.
    spline = joined(at(knots), at(np.linspace(knots[10], knots[-11], 48)))
    if abs(spline.mass - 1) < _MASS_ERROR:
        return spline
    # A spike falls between the knots: add some where the nodes crowd, and halve the bad pieces.
    spline = joined(np.array(spline.arrays), at(quantiles(height * scale, np.linspace(-3, 3, 13))))
    for _ in range(10):
        gaps = np.diff(spline.knots)
        middles = at(spline.knots[:-1] + gaps / 2)
        errors = np.abs(middles[1] - spline.density(middles[0]) * spline.mass) * gaps
        if not (bad := errors > _MASS_ERROR / 10).any() or len(gaps) > 400:
            break
        spline = joined(np.array(spline.arrays), middles[:, bad])
    return spline


def sharpened(grid: Grid) -> Grid:
    """The grid, or one with more nodes on the axes where `_smoothed` would blur the quantiles."""
    levels = grid.integral.log_shares
    sizes: list[int] = []
    for log_shares in levels:
        # The kernel moves a distribution function by its eighth difference over 384.
        blur = np.abs(np.diff(grid.weights_for(log_shares), 7, axis=0)).max(axis=0).sum() / 384
        factor = 1 if blur < 4e-6 else 2 if blur < 3e-4 else 4
        # Three axes can afford more on the outermost alone.
        sizes.append(len(log_shares) * (1 if len(levels) > 2 and sizes else factor))
    if sizes == [len(log_shares) for log_shares in levels]:
        return grid
    return Grid(grid.model, grid.table, {len(sizes): tuple(sizes)}, eager=True)


def _tilt(
    model: Model, powers: Mapping[str, tuple[Array, Array]], values: Mapping[str, Value]
) -> Array:
    found = quantities(model, values)
    return sum(
        power * found[name].log + (rest * found[name].log_complement if rest is not None else 0)
        for name, (power, rest) in powers.items()
    )


def moment(grid: Grid, name: str, power: float, complement_power: float = 0) -> float:
    """E[x^power (1 - x)^complement_power] of a quantity x; inf if infinite, NaN if unknown."""
    tails = grid.model.tails(grid.table).get(name, Tails(0, 0, False))
    if support_of(grid.model, name).upper <= 1:
        margins = [(tails.lower, -power), (tails.upper, -complement_power)]
    else:
        margins = [(tails.lower, -power), (tails.upper, power)]
    if any(needed > 0 and needed >= order for order, needed in margins):
        return math.inf if tails.exact else math.nan
    powers = {name: (float(power), float(complement_power) if complement_power else None)}
    tilt = Partial(_tilt, grid.model, powers)
    if all(needed <= order / 4 for order, needed in margins):
        return grid.mean(np.exp(tilt(grid.values)))
    # Much of this moment lies beyond the posterior's own nodes, so it gets its own.
    return math.exp(grid.tilted(tilt).evidence.log_evidence - grid.evidence.log_evidence)


def _log_square(name: str, centre: Array, floor: Array, values: Mapping[str, Value]) -> Array:
    return special.log((values[name].value - centre) ** 2 + floor)


def _heavy_tailed_moments(grid: Grid, name: str, tails: Tails) -> tuple[float, float]:
    """The mean and the sd of a parameter on the real line whose tails fall as a power."""
    if tails.upper <= 1:
        return math.nan, math.inf if tails.exact else math.nan
    value = grid.values[name].value
    mean = grid.mean(value)
    if tails.upper <= 2:
        return mean, math.inf if tails.exact else math.nan
    # The variance reaches beyond the nodes, so it gets its own; the floor keeps its log smooth.
    floor = grid.mean(np.abs(value - mean)) ** 2
    tilted = grid.tilted(Partial(partial(_log_square, name), mean, floor))
    return mean, math.sqrt(
        math.exp(tilted.evidence.log_evidence - grid.evidence.log_evidence) - floor
    )


def support_of(model: Model, name: str) -> Support:
    if name in model.free:
        return model.priors[name].support
    return model.supports.get(name, UNIT if name in (model.overall, "mean") else POSITIVE)


def marginal(grid: Grid, name: str) -> Distribution:
    model, support = grid.model, support_of(grid.model, name)
    quantity = quantities(model, grid.values)[name]
    if np.ptp(np.nan_to_num(quantity.value, posinf=0)) == 0:
        return Point(np.ravel(quantity.value)[0], support)
    if name in model.nesting:
        x = grid.integral.nodes[model.nesting.index(name)]
    else:
        x = quantity.log - quantity.log_complement if support is UNIT else quantity.log
    x = x.clip(-1e6, 1e6)
    spline = _smoothed(*np.broadcast_arrays(x, grid.weights_for(x), _kernel_widths(grid, x)))
    tails = model.tails(grid.table).get(name, Tails(0, 0, False))
    if support.upper < np.inf or tails.upper >= 8:
        mean = grid.mean(quantity.value)
        sd = math.sqrt(grid.mean((quantity.value - mean) ** 2))
    elif support.lower < 0:
        mean, sd = _heavy_tailed_moments(grid, name, tails)
    else:
        mean, square = moment(grid, name, 1), moment(grid, name, 2)
        sd = square if not square < math.inf else math.sqrt(max(square - mean**2, 0))
    return Tabulated(spline, support, mean, sd)
