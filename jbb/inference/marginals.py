"""The posterior distribution of any quantity that is a function of the parameters."""

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any

import numpy as np
from jax.tree_util import Partial

from jbb.distributions.scalar import Distribution, Point, Tabulated
from jbb.distributions.shared_mixture import Smoothing
from jbb.inference.draws import SCORES
from jbb.inference.points import Points, evidence_by
from jbb.inference.quadrature.engine import Quadrature
from jbb.inference.quadrature.integrand import tilt_for
from jbb.models.base import Model, Values, parameter_of
from jbb.numerics import special
from jbb.numerics.arrays import Array
from jbb.numerics.splines import LogSpline, from_quantiles, from_trapezoid, side_by_side
from jbb.priors.base import Tails
from jbb.priors.supports import POSITIVE, REAL, Support, Value

_MASS_ERROR = 2e-6
_UNKNOWN = Tails(0, 0, False)


def _tails(points: Points, name: str) -> Tails:
    """With an entry for each data set. A user's `tails` takes one at a time."""
    problem = points.problem
    each = [problem] if problem.model.core.is_built_in else problem.each()
    every = (one.model.tails(one.table) for one in each)
    tails = [own.get(name, own.get(parameter_of(name), _UNKNOWN)) for own in every]
    return Tails(*(np.resize(np.hstack(x), problem.size) for x in zip(*tails, strict=True)))


def _log_mean(points: Points, tilt: Any, data_sets: np.ndarray) -> np.ndarray:
    """log E[exp tilt(model, values)], for a factor that may matter most beyond the points. On a
    grid the tilted integrand therefore gets nodes of its own."""
    if points.is_sampled:
        return np.log(points.mean(np.exp(tilt(points.problem.model, points.values))))[data_sets]
    own = tilt_for(tilt, itemgetter(data_sets))
    jobs = Quadrature().points(points.problem.take(data_sets), fine=False, tilt=own)
    return evidence_by(jobs).log_evidence - points.evidence.log_evidence[data_sets]


def _log_power(powers: Mapping[str, tuple[Array, Array]], model: Model, values: Values) -> Array:
    ((name, (power, rest)),) = powers.items()
    quantity = model.quantities(values)[name]
    return power * quantity.log + (0 if rest is None else rest * quantity.log_complement)


@np.errstate(all="ignore")
def moment(points: Points, name: str, power: float, complement_power: float = 0) -> np.ndarray:
    """E[x^power (1 - x)^complement_power] of a quantity x; inf if infinite, NaN if unknown."""
    model = points.problem.model
    tilt = Partial(_log_power, {name: (float(power), float(complement_power) or None)})
    needed = (-power, -complement_power if model.support_of(name).upper <= 1 else power)
    moments = points.mean(np.exp(tilt(model, points.values)))
    tails = _tails(points, name)
    margins = list(zip(needed, tails[:2], strict=True))
    infinite = np.any([(order > 0) & (order >= limit) for order, limit in margins], axis=0)
    # Where much of the moment lies beyond the points.
    distant = ~infinite & np.any([order > limit / 4 for order, limit in margins], axis=0)
    if distant.any():
        moments[distant] = np.exp(_log_mean(points, tilt, np.flatnonzero(distant)))
    return np.where(infinite, np.where(tails.exact, np.inf, np.nan), moments)


def _log_square(about: Mapping[str, tuple[Array, Array]], model: Model, values: Values) -> Array:
    ((name, (centre, floor)),) = about.items()
    return special.log((model.quantities(values)[name].value - centre) ** 2 + floor)


def _moments(points: Points, value: Array) -> tuple[np.ndarray, np.ndarray]:
    mean = points.mean(value)
    # About one centre for all the data sets that share their points, which are near each other.
    centre = np.median(mean) if value.shape[-1] == 1 < len(mean) else mean
    return mean, np.maximum(points.mean((value - centre) ** 2) - (mean - centre) ** 2, 0)


@np.errstate(all="ignore")
def _mean_and_sd(points: Points, name: str, support: Support) -> tuple[np.ndarray, np.ndarray]:
    value, tails = points.quantities[name].value, _tails(points, name)
    endless = np.where(tails.exact, np.inf, np.nan)
    if support.lower >= 0 and support.upper == np.inf and (tails.upper <= 1).all():
        return endless, endless
    mean, variance = _moments(points, value)
    if support.upper < np.inf or not (heavy := tails.upper < 8).any():
        return mean, np.sqrt(variance)
    if support.lower >= 0:
        mean, square = moment(points, name, 1), moment(points, name, 2)
        longer = np.where(square < np.inf, np.maximum(square - mean**2, 0), square)
        return mean, np.sqrt(np.where(heavy, longer, variance))
    if len(distant := np.flatnonzero(heavy & (tails.upper > 2))):
        # The variance reaches beyond the points, so it gets its own; a floor keeps its log smooth.
        floor = points.mean(np.abs(value - mean)) ** 2
        tilt = Partial(_log_square, {name: (mean, floor)})
        variance[distant] = np.exp(_log_mean(points, tilt, distant)) - floor[distant]
    variance = np.where(tails.upper > 2, variance, endless)
    return np.where(tails.upper > 1, mean, np.nan), np.sqrt(variance)


def _fixed(points: Points, quantity: Value, support: Support) -> Point | None:
    values, size = np.nan_to_num(np.atleast_1d(quantity.value), posinf=0), points.problem.size
    if np.ptp(values.reshape(-1, values.shape[-1]), axis=0).any():
        return None
    return Point((quantity.value + np.zeros(size)).reshape(-1, size)[0], support)


def _coordinate(quantity: Value, support: Support) -> Array:
    return quantity.value if support is REAL else support.coordinate_of(quantity).clip(-9e4, 9e4)


def marginal(points: Points, name: str) -> Distribution:
    """Of one of the model's quantities, for each data set."""
    quantity, support = points.quantities[name], points.problem.model.support_of(name)
    if point := _fixed(points, quantity, support):
        return point
    if support is POSITIVE and np.nanmin(quantity.value) < 0:  # a derived quantity of either sign
        support = REAL

    def coordinate(own: Points) -> Array:
        if name in own.coordinates:
            return (
                own.coordinates[name].clip(-9e4, 9e4)
                if support is not REAL
                else own.coordinates[name]
            )
        return _coordinate(own.quantities[name], support)

    spline = _at_own_nodes(points, name) or _smoothed(points, coordinate, points.memo, name)
    return Tabulated(spline, support, *_mean_and_sd(points, name, support))


@np.errstate(all="ignore")
def marginal_of(
    points: Points, function: Callable[[Values], Value], support: Support
) -> Distribution:
    """Of any function of the parameters, whose moments lie within the points."""
    quantity = function(points.values)
    if point := _fixed(points, quantity, support):
        return point

    def coordinate(own: Points) -> Array:
        return _coordinate(quantity if own is points else function(own.values), support)

    mean, variance = _moments(points, quantity.value)
    return Tabulated(_smoothed(points, coordinate, {}, ""), support, mean, np.sqrt(variance))


def _at_own_nodes(points: Points, name: str) -> LogSpline | None:
    """A parameter that has the same nodes on every line of a grid needs no smoothing."""
    x = points.coordinates.get(name)
    if x is None or points.is_sampled or len(x) > 512:
        return None
    if np.ptp(nodes := x.reshape(len(x), -1), axis=1).any():
        return None
    masses = points.weights_for(x).reshape(len(x), -1, points.problem.size).sum(axis=1)
    spline = from_trapezoid(nodes[:, 0], masses.T)
    return spline if (np.abs(spline.mass - 1) < 10 * _MASS_ERROR).all() else None


def _smoothed(
    points: Points, coordinate: Callable[[Points], Array], memo: dict, name: str
) -> LogSpline:
    x, weights = points.along(coordinate)
    x = np.broadcast_to(x, (*weights.shape[:-1], x.shape[-1]))
    if points.is_sampled and (spline := from_quantiles(x, SCORES)):
        return spline
    if name not in memo:
        tolerance = _MASS_ERROR * (50 if points.is_sampled else 1)
        columns = (array.reshape(-1, x.shape[-1]).T for array in (x, points.gaps(x)))
        memo[name] = [Smoothing(a, b, tolerance) for a, b in zip(*columns, strict=True)]
    weights = points.rough_weights if weights is points.weights else weights
    shares = np.split(weights.reshape(-1, points.problem.size), x.shape[-1], axis=1)
    return side_by_side([own.splines(w) for own, w in zip(memo[name], shares, strict=True)])
