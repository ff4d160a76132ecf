"""The posterior distribution of any quantity that is a function of the parameters."""

from collections.abc import Mapping

import numpy as np
from jax.tree_util import Partial

from jbb.distributions.mixture import Kernels, merged, mixture_spline
from jbb.distributions.scalar import Distribution, Point, Tabulated
from jbb.inference.points import Points
from jbb.models.base import RATES, Model, Values, parameter_of
from jbb.numerics import special
from jbb.numerics.arrays import Array, pad, rounded_up
from jbb.numerics.splines import LogSpline
from jbb.priors.base import Tails
from jbb.priors.supports import POSITIVE, REAL, UNIT, Support

_MASS_ERROR = 2e-6
_UNKNOWN = Tails(0, 0, False)


def support_of(model: Model, name: str) -> Support:
    if name in model.free_scalars:
        return model.free_scalars[name].support
    otherwise = UNIT if name == model.overall or name in RATES else POSITIVE
    return model.supports.get(parameter_of(name), otherwise)


def _tails(points: Points, name: str) -> list[Tails]:
    each = points.problem.each()
    return [one.model.tails(one.table).get(parameter_of(name), _UNKNOWN) for one in each]


def _log_power(powers: Mapping[str, tuple[Array, Array]], model: Model, values: Values) -> Array:
    ((name, (power, rest)),) = powers.items()
    quantity = model.quantities(values)[name]
    return power * quantity.log + (0 if rest is None else rest * quantity.log_complement)


@np.errstate(all="ignore")
def moment(points: Points, name: str, power: float, complement_power: float = 0) -> np.ndarray:
    """E[x^power (1 - x)^complement_power] of a quantity x; inf if infinite, NaN if unknown."""
    model = points.problem.model
    tilt = Partial(_log_power, {name: (float(power), float(complement_power) or None)})
    needed = (-power, -complement_power if support_of(model, name).upper <= 1 else power)
    moments = points.mean(np.exp(tilt(model, points.values)))
    for data_set, tails in enumerate(_tails(points, name)):
        margins = list(zip(needed, tails[:2], strict=True))
        if any(order > 0 and order >= limit for order, limit in margins):
            moments[data_set] = np.inf if tails.exact else np.nan
        elif any(order > limit / 4 for order, limit in margins):  # much of it is beyond the points
            moments[data_set] = np.exp(points.log_mean(tilt, data_set))
    return moments


def _log_square(about: Mapping[str, tuple[Array, Array]], model: Model, values: Values) -> Array:
    ((name, (centre, floor)),) = about.items()
    return special.log((model.quantities(values)[name].value - centre) ** 2 + floor)


@np.errstate(all="ignore")
def _mean_and_sd(points: Points, name: str, support: Support) -> tuple[np.ndarray, np.ndarray]:
    value, each = points.quantities[name].value, _tails(points, name)
    mean = points.mean(value)
    variance = points.mean((value - mean) ** 2)
    if support.upper < np.inf or all(tails.upper >= 8 for tails in each):
        return mean, np.sqrt(variance)
    if support.lower >= 0:
        mean, square = moment(points, name, 1), moment(points, name, 2)
        heavy = np.array([tails.upper < 8 for tails in each])
        longer = np.where(square < np.inf, np.maximum(square - mean**2, 0), square)
        return mean, np.sqrt(np.where(heavy, longer, variance))
    # The variance reaches beyond the points, so it gets its own; the floor keeps its log smooth.
    floor = points.mean(np.abs(value - mean)) ** 2
    for i, tails in enumerate(each):
        if tails.upper <= 2:
            variance[i] = np.inf if tails.exact else np.nan
            mean[i] = mean[i] if tails.upper > 1 else np.nan
        elif tails.upper < 8:
            tilt = Partial(_log_square, {name: (mean[i], floor[i])})
            variance[i] = np.exp(points.log_mean(tilt, i)) - floor[i]
    return mean, np.sqrt(variance)


def marginal(points: Points, name: str, calls: int = 1) -> Distribution:
    """For each data set. `calls` is the number of such blocks of points."""
    model, size = points.problem.model, points.problem.size
    quantity = points.quantities[name]
    values = np.nan_to_num(quantity.value + np.zeros(size), posinf=0).reshape(-1, size)
    support = support_of(model, name)
    if not np.ptp(values, axis=0).any():
        return Point((quantity.value + np.zeros(size)).reshape(-1, size)[0], support)
    if support is POSITIVE and values.min() < 0:  # a derived quantity of either sign
        support = REAL
    x: Array = points.coordinates.get(name, quantity.value if support is REAL else quantity.log)
    if support is UNIT and name not in points.coordinates:
        x = x - quantity.log_complement
    columns = points.along(x if support is REAL else x.clip(-9e4, 9e4))
    rows = [merged(*row) for row in zip(*(a.reshape(-1, size).T for a in columns), strict=True)]
    width = rounded_up(max(row.shape[1] for row in rows))
    weights, *components = np.stack([pad(row, width, axis=1) for row in rows], axis=1)
    tolerance = _MASS_ERROR * (50 if points.is_sampled else 1)
    spline = mixture_spline([(weights, Kernels.of(*components))], tolerance, 128, calls)
    return Tabulated(LogSpline(*spline), support, *_mean_and_sd(points, name, support))
