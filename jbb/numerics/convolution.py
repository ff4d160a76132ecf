"""The mean of exp(f(x)) over x ~ Normal(mean, sd), for concave tabulated functions f.

Every integral gets nodes around its own peak, so f may be far narrower than the normal, far wider,
or far away from it. The functions' third derivatives must be no larger than their second.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from jbb.numerics.chebyshev import Tabulation
from jbb.numerics.roots import concave_peak
from jbb.numerics.special import LOG_SQRT_TWO_PI

# Gauss-Hermite rules, and the largest skewness and width for which each errs by about 1e-10.
_GAUSS_SIZES = (2, 4, 7, 10, 14)
_SKEWS = np.array([1e-9, 2e-3, 0.03, 0.09, 0.17])
_WIDTHS = np.array([2e-3, 0.08, 0.25, 0.4, 0.55])
# Wider integrands may be a plateau that ends in a cliff. They get a trapezoid rule that is finest
# within this distance of the function's centre, where the cliff is.
_NEAR = 2.0
_DEPTH = 24.0


class Blurred(NamedTuple):
    log_mean: np.ndarray
    # Of the normalised product of exp(f) and the normal density:
    shift: np.ndarray  # its mean less the normal's
    variance: np.ndarray
    # The first derivative of `log_mean` in the normal's mean, and minus the second.
    slope: np.ndarray
    bend: np.ndarray


class _Peaks(NamedTuple):
    """Integrands, each with its peak's `offset` from the normal's mean."""

    members: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    offset: np.ndarray
    width: np.ndarray

    def take(self, chosen: np.ndarray) -> "_Peaks":
        return _Peaks(*(column[chosen] for column in self))

    def sums(self, f: Tabulation, away: np.ndarray, log_weights: np.ndarray) -> list[np.ndarray]:
        """From nodes at these distances from the peak: the log integral, and their moments."""
        offsets = self.offset + away
        logs = f(self.members, self.mean + offsets)[0] - 0.5 * (offsets / self.sd) ** 2
        logs += log_weights
        top = logs.max(axis=0)
        masses = np.exp(np.maximum(logs - top, -100.0))
        total, weighted = masses.sum(axis=0), masses * away
        first = weighted.sum(axis=0) / total
        second = np.einsum("nk,nk->k", weighted, away) / total
        return [top + np.log(total), first, second - first**2]


@cache
def _gauss(size: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = hermegauss(size)
    return nodes[:, None], (np.log(weights) + nodes**2 / 2)[:, None]


def _trapezoids(f: Tabulation, peaks: _Peaks, effort: float) -> np.ndarray:
    depth, sides = _DEPTH + 6 * (effort - 1), np.array([[-1.0], [1.0]])
    probes = peaks.offset + np.array([[0.0], [-1.0], [1.0]]) * peaks.width * np.sqrt(2 * depth)
    values, slopes = f(peaks.members, peaks.mean + probes, 1)
    values -= 0.5 * (probes / peaks.sd) ** 2
    fall = np.maximum(sides * (probes / peaks.sd**2 - slopes)[1:], 1e-300)
    # A concave function lies below its tangents, and this one below the normal's parabola too.
    reach = np.abs(probes[1:] - peaks.offset) + (values[1:] - values[0] + depth) / fall
    ends = sides * reach.clip(1e-3, peaks.sd * np.sqrt(2 * depth))
    centre = (f.centres[peaks.members] - peaks.mean - peaks.offset).clip(*ends)
    first, last = np.arcsinh((ends - centre) / _NEAR)
    # The part of the bend that is f's own may grow fast beside the peak, and so counts thrice.
    sharpest = np.sqrt(peaks.width**-2 + 2 * np.clip(peaks.width**-2 - peaks.sd**-2, 0, 2))
    step = np.minimum(0.16, 0.62 / sharpest / np.hypot(_NEAR, centre)) / effort
    needed = np.minimum((last - first) / step + 1, 4096)
    sizes = np.ceil(2 ** (np.ceil(3 * np.log2(np.maximum(needed, 20))) / 3)).astype(int)
    found = np.empty((3, len(sizes)))
    for size in np.unique(sizes):
        some = np.flatnonzero(sizes == size)
        step = (last - first)[some] / (size - 1)
        growth = np.exp(first[some] + step * np.arange(size)[:, None])
        away = centre[some] + _NEAR / 2 * (growth - 1 / growth)
        found[:, some] = peaks.take(some).sums(f, away, np.log(growth + 1 / growth))
        found[0, some] += np.log(_NEAR / 2 * step)
    return found


def blur(
    f: Tabulation,
    members: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    rough_bend: np.ndarray,
    effort: float = 1.0,
) -> Blurred:
    """For flat arrays. `rough_bend` is about -f'' at each centre; `effort` multiplies the nodes."""
    if not sd.any():
        value, slope, half_curvature = f(members, mean, 2)
        return Blurred(value, sd, sd, slope, np.maximum(-2 * half_curvature, 0))
    sd = np.maximum(sd, 1e-100)
    variance, own_bend = sd * sd, np.empty(len(sd))

    def derivatives(offset: np.ndarray, some: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        _, slope, half_curvature = f(members[some], mean[some] + offset, 2)
        own_bend[some] = bend = np.maximum(-2 * half_curvature, 0)
        return slope - offset / variance[some], bend + 1 / variance[some]

    start = (f.centres[members] - mean) * rough_bend / (rough_bend + 1 / variance)
    offset, bend = concave_peak(derivatives, start.clip(*(f.slopes[::-1, members] * variance)), 0.1)
    peaks = _Peaks(members, mean, sd, offset, bend**-0.5)
    kind = np.maximum(
        np.searchsorted(_SKEWS, own_bend / bend * peaks.width),
        np.searchsorted(_WIDTHS, peaks.width),
    )
    found = np.empty((3, len(sd)))
    for index in np.flatnonzero(np.bincount(kind)):
        chosen = np.flatnonzero(kind == index)
        some = peaks.take(chosen)
        if index == len(_GAUSS_SIZES):
            found[:, chosen] = _trapezoids(f, some, effort)
        else:
            nodes, log_weights = _gauss(round(_GAUSS_SIZES[index] * effort))
            found[:, chosen] = some.sums(f, some.width * nodes, log_weights)
            found[0, chosen] += np.log(some.width)
    # Where the peak is narrow its own place and bend say enough, and the moments would cancel.
    wide = peaks.width > 1e-3
    return Blurred(
        found[0] - np.log(sd) - LOG_SQRT_TWO_PI,
        offset + found[1],
        found[2],
        (offset + wide * found[1]) / variance,
        np.where(wide, np.maximum(1 - found[2] / variance, 0), own_bend / bend) / variance,
    )
