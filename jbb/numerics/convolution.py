"""The mean of exp(f(x)) over x ~ Normal(mean, sd), for concave functions f.

Every integral gets nodes around its own peak, so f may be far narrower than the normal, far wider,
or far away from it. The functions' third derivatives must be no larger than their second.
"""

from functools import cache, partial
from typing import NamedTuple, Protocol

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from jbb.numerics.arrays import Array, by_cases, in_jax, stop_gradient, xp
from jbb.numerics.roots import concave_peak
from jbb.numerics.special import LOG_SQRT_TWO_PI

# Gauss-Hermite rules, and the largest skewness and width for which each errs by about 1e-10.
_GAUSS_SIZES = (2, 4, 7, 10, 14)
_SKEWS = np.array([1e-9, 2e-3, 0.03, 0.09, 0.17])
_WIDTHS = np.array([2e-3, 0.08, 0.25, 0.4, 0.55])
# The same for an `effort` below 1, at which they err by about 1e-5.
_ROUGH_SKEWS, _ROUGH_WIDTHS = np.array([0, 0, 0.04, 0.2, 0.45]), np.array([0, 0, 0.25, 0.65, 1.0])
# Wider integrands may be a plateau that ends in a cliff. They get a trapezoid rule that is finest
# within this distance of the function's centre, where the cliff is.
_NEAR = 2.0
ROUGH = 0.55  # the effort that serves for sampling
_DEPTH = 24.0
_TRAPEZOID_SIZES = np.ceil(2 ** (np.arange(13, 37) / 3)).astype(int)
_COMPILED_SIZE = 64  # compiled code cannot choose, and has this one trapezoid rule


class Curves(Protocol):
    """Many such functions, as a `Tabulation` holds them."""

    @property
    def centres(self) -> Array: ...
    @property
    def slopes(self) -> Array: ...
    def __call__(self, members: Array, x: Array, order: int = 0) -> list[Array]: ...


class Convolution(NamedTuple):
    log_mean: Array
    # Of the normalised product of exp(f) and the normal density:
    shift: Array  # its mean less the normal's
    variance: Array
    # The first derivative of `log_mean` in the normal's mean, and minus the second.
    slope: Array
    curvature: Array


class _Peaks(NamedTuple):
    """Integrands, each with its peak's `offset` from the normal's mean."""

    members: Array
    mean: Array
    sd: Array
    offset: Array
    width: Array

    def sums(self, f: Curves, away: Array, log_weights: Array) -> Array:
        """From nodes at these distances from the peak: the log integral, and their moments."""
        offsets = self.offset + away
        if in_jax(offsets):
            # In a derivative, the nodes follow whichever of the two factors is the narrower.
            follows = self.width > 0.7 * self.sd
            stretch = xp.where(follows, self.sd / stop_gradient(self.sd), 1.0)
            offsets = offsets * stretch + xp.where(follows, 0, stop_gradient(self.mean) - self.mean)
            log_weights = log_weights + xp.log(stretch)
        logs = f(self.members, self.mean + offsets)[0] - 0.5 * (offsets / self.sd) ** 2
        logs += log_weights
        top = stop_gradient(logs.max(axis=0))
        masses = xp.exp(xp.maximum(logs - top, -100.0))
        total, weighted = masses.sum(axis=0), masses * away
        first = weighted.sum(axis=0) / total
        second = (weighted * away).sum(axis=0) / total
        return xp.stack([top + xp.log(total), first, second - first**2])


@cache
def _gauss_rule(size: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = hermegauss(size)
    return nodes[:, None], (np.log(weights) + nodes**2 / 2)[:, None]


def _gauss(f: Curves, size: int, *columns: Array) -> Array:
    peaks, (nodes, log_weights) = _Peaks(*columns), _gauss_rule(size)
    sums = peaks.sums(f, peaks.width * nodes, log_weights)
    sums[0] += np.log(peaks.width)
    return sums


def _trapezoid(f: Curves, size: int, centre: Array, ends: Array, *columns: Array) -> Array:
    """On nodes that are even in asinh((x - centre) / _NEAR), between these ends."""
    step = (ends[1] - ends[0]) / (size - 1)
    growth = xp.exp(ends[0] + step * np.arange(size)[:, None])
    away = centre + _NEAR / 2 * (growth - 1 / growth)
    return _Peaks(*columns).sums(f, away, xp.log(_NEAR / 2 * step * (growth + 1 / growth)))


def _wide(f: Curves, effort: float, *columns: Array) -> Array:
    members, mean, sd, offset, width = map(stop_gradient, columns)
    depth, sides = _DEPTH + 6 * (effort - 1), np.array([[-1.0], [1.0]])
    probes = offset + np.array([[0.0], [-1.0], [1.0]]) * width * np.sqrt(2 * depth)
    values, slopes = map(stop_gradient, f(members, mean + probes, 1))
    values -= 0.5 * (probes / sd) ** 2
    fall = xp.maximum(sides * (probes / sd**2 - slopes)[1:], 1e-300)
    # A concave function lies below its tangents, and this one below the normal's parabola too.
    reach = abs(probes[1:] - offset) + (values[1:] - values[0] + depth) / fall
    ends = sides * reach.clip(xp.minimum(width, 1e-3), sd * np.sqrt(2 * depth))
    centre = (f.centres[members] - mean - offset).clip(*ends)
    ends = xp.arcsinh((ends - centre) / _NEAR)
    if in_jax(ends):
        return _trapezoid(f, round(_COMPILED_SIZE * effort), centre, ends, *columns)
    # The part of the curvature that is f's own may grow fast beside the peak, and so counts thrice.
    sharpest = np.sqrt(width**-2 + 2 * np.clip(width**-2 - sd**-2, 0, 2))
    step = np.minimum(0.16, 0.62 / sharpest / np.hypot(_NEAR, centre)) / effort
    size = np.searchsorted(_TRAPEZOID_SIZES[:-1], (ends[1] - ends[0]) / step + 1)
    rules = [partial(_trapezoid, f, int(size)) for size in _TRAPEZOID_SIZES]
    return by_cases(size, rules, centre, ends, *columns)


def convolve(
    f: Curves, members: Array, mean: Array, sd: Array, precision: Array, effort: float = 1.0
) -> Convolution:
    """The arrays broadcast. `precision` is about -f'' at each centre; `effort` multiplies the
    nodes. Compiled, only `log_mean` is differentiable, and there is no `curvature`."""
    shape = np.broadcast_shapes(*map(np.shape, (members, mean, sd)))
    members, mean, sd, precision = (
        xp.broadcast_to(x, shape).ravel() for x in (members, mean, sd, precision)
    )
    if not in_jax(sd) and not sd.any():
        value, slope, half = f(members, mean, 2)
        fields = (value, sd, sd, slope, xp.maximum(-2 * half, 0))
        return Convolution(*(field.reshape(shape) for field in fields))
    sd = xp.maximum(sd, 1e-30)
    centre, variance = stop_gradient(mean), stop_gradient(sd * sd)
    own = np.zeros(sd.shape)  # the part of the curvature that is f's

    def derivatives(offset: Array, some: Array) -> tuple[Array, Array]:
        _, slope, half = map(stop_gradient, f(members[some], centre[some] + offset, 2))
        if not in_jax(half):
            own[some] = np.maximum(-2 * half, 0)
        return slope - offset / variance[some], xp.maximum(-2 * half, 0) + 1 / variance[some]

    start = (f.centres[members] - centre) * precision / (precision + 1 / variance)
    start = start.clip(*(f.slopes[::-1, members] * variance))
    offset, curvature = concave_peak(derivatives, start, 0.1 if effort >= 1 else 0.5)
    peaks = _Peaks(members, mean, sd, offset, curvature**-0.5)
    if in_jax(offset):
        log_total, first, second = _wide(f, effort, *peaks)
    else:
        skews, widths = (_SKEWS, _WIDTHS) if effort >= 1 else (_ROUGH_SKEWS, _ROUGH_WIDTHS)
        by_skew = np.searchsorted(skews, own / curvature * peaks.width)
        case = np.maximum(by_skew, np.searchsorted(widths, peaks.width))
        rules = [partial(_gauss, f, round(size * effort)) for size in _GAUSS_SIZES]
        log_total, first, second = by_cases(case, [*rules, partial(_wide, f, effort)], *peaks)
    # Where the peak is narrow its own place and curvature say enough, and the moments would cancel.
    wide = peaks.width > 1e-3
    fields = (
        log_total - xp.log(sd) - LOG_SQRT_TWO_PI,
        offset + first,
        second,
        (offset + wide * first) / variance,
        xp.where(wide, xp.maximum(1 - second / variance, 0), own / curvature) / variance,
    )
    return Convolution(*(field.reshape(shape) for field in fields))
