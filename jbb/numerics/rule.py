"""One axis of quadrature: the trapezoid rule on a window with stretched tails.

Nodes run along axis 0. The other axes are independent lanes, each with its own window.
"""

import math
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from jbb.numerics import special
from jbb.numerics.arrays import Array, in_jax, materialised, on_accelerator, xp

# A window ends where the log integrand has dropped this far below its peak.
DEPTH = 23.0
# Stands for -inf among log values, so that their differences are never NaN.
FLOOR = -1e150
# A tail's steps grow by e^_STRETCH across a window, which turns an exponential tail of the
# integrand into a doubly exponential one.
_STRETCH = 12.0


class Window(NamedTuple):
    """Nodes are even from `start` to `stop`, and thin out fast towards `lower` and `upper`."""

    lower: Array
    start: Array
    stop: Array
    upper: Array

    @property
    def centre(self) -> Array:
        return 0.5 * (self.start + self.stop)

    def shifted(self, offset: Array) -> Window:
        return Window(*(end + offset for end in self))

    def mirrored(self) -> Window:
        return Window(*(-end for end in self[::-1]))

    def united(self) -> Window:
        """One that covers all the windows along the last axis."""
        lower, start, stop, upper = (np.atleast_1d(end) for end in self)
        first = (end.min(axis=-1, keepdims=True) for end in (lower, start))
        return Window(*first, *(end.max(axis=-1, keepdims=True) for end in (stop, upper)))

    def including(self, other: Window) -> Window:
        """With tails long enough to cover the other window."""
        return self._replace(
            lower=xp.minimum(self.lower, other.lower), upper=xp.maximum(self.upper, other.upper)
        )


def place(window: Window, size: int) -> tuple[Array, Array]:
    """The nodes, and the step that each one stands for."""
    shape = np.broadcast_shapes(*map(np.shape, window))
    t = np.linspace(0, 1, size).reshape(-1, *[1] * len(shape))
    wing = np.exp(-_STRETCH * t)
    lower, start, stop, upper = map(materialised, window)
    left, core, right = (start - lower) * wing, stop - start, (upper - stop) * wing[::-1]
    return start + core * t + right - left, (core + _STRETCH * (left + right)) / (size - 1)


def total(values: Array) -> Array:
    """The sum along axis 0. On a CPU, XLA would compute a plain sum's values one by one."""
    if in_jax(values) and on_accelerator():
        return values.sum(axis=0)
    return xp.tensordot(np.ones(len(values)), values, axes=1)


@cache
def _probes(size: int) -> np.ndarray:
    """Rows that sum a column, and take its Fourier transform at and just below Nyquist."""
    angle = np.pi * np.arange(size)
    waves = [f(angle * share) for share in (7 / 8, 3 / 4) for f in (np.cos, np.sin)]
    return np.stack([np.ones(size), np.cos(angle), *waves])


def total_and_aliasing(masses: Array) -> tuple[Array, Array]:
    """The sum of the nodes' masses, and its relative error from the nodes' being too far apart.

    That error is the integrand's Fourier transform at twice the Nyquist frequency. For an analytic
    integrand the transform decays exponentially, so the error is about the square of the transform
    at Nyquist. The smaller exponent here allows for a sharp feature that holds little of the mass.
    """
    probed = xp.tensordot(_probes(len(masses)), masses, axes=1)
    near = xp.sqrt(probed[2] ** 2 + probed[3] ** 2)
    below = xp.sqrt(probed[4] ** 2 + probed[5] ** 2)
    # At Nyquist itself only the cosine part shows, and it can vanish by chance.
    extrapolated = near * xp.minimum(1, near / (below + 1e-300))
    amplitude = xp.maximum(0.5 * xp.abs(probed[1]), extrapolated) / probed[0]
    return probed[0], amplitude * xp.sqrt(amplitude)


def _log_curvature_error(before: Array, here: Array, after: Array) -> Array:
    """A curvature of b in the log costs exp(-2 pi^2 / b) of the mass there, as for a Gaussian."""
    return here - 2 * np.pi**2 / (xp.abs(before + after - 2 * here) + 1e-9)


def local_error(log_masses: Array, top: Array) -> Array:
    """The error, in units of e^top, of bends and steps too slight to show in the spectrum.

    A step costs about the square of its part at Nyquist, which a sixth difference finds.
    """
    near = [log_masses[shift : len(log_masses) - 6 + shift] for shift in range(7)]
    ripple = sum((-1) ** k * math.comb(6, k) / 16 * logs for k, logs in enumerate(near))
    plateau = reduce(xp.minimum, [near[1], near[5], near[0] + 3, near[6] + 3])
    steps = special.exp(plateau - top) * xp.minimum(ripple * ripple, 1)
    return total(special.exp(_log_curvature_error(*near[2:5]) - top) + steps)


def tail_error(log_shares: Array, log_factor: Array) -> Array:
    """The relative error from features where the nodes are sparse, and the mass is too little for
    `total_and_aliasing`. A narrow prior with a heavy tail, such as a half-Cauchy, makes two kinds.

    The likelihood, `log_factor`, bends far out in the prior's tail. That costs about the mass there
    times the square of the factor's part at Nyquist, which an eighth difference finds.

    Or the data outweigh the prior, whose peak is left as a minor one. That of sech x costs
    4 exp(-pi^2 / h) of its mass at a step of h, and its curvature b gives h < sqrt(b) + b / 4.

    Both are doubled or more, as a margin.
    """
    size = len(log_factor) - 8
    ripple = sum((-1) ** k * math.comb(8, k) / 64 * log_factor[k : size + k] for k in range(9))
    curvatures = special.exp(log_shares[4:-4]) * xp.minimum(abs(ripple), 1) ** 2
    here = log_shares[1:-1]
    left, right = here - log_shares[:-2], here - log_shares[2:]
    minor = (left > 0) & (right > 0) & (here < log_shares.max(axis=0))
    step = xp.sqrt(abs(left + right)) + abs(left + right) / 4 + 1e-9
    return 3 * total(curvatures) + 8 * total(minor * special.exp(here - np.pi**2 / step))


def log_edge_error(log_masses: Array) -> Array:
    """The log error at the worse end, from four nodes at each: the mass beyond, or a cliff."""

    def at_end(edge: Array, second: Array, third: Array, fourth: Array) -> Array:
        rise, curvature = edge - second, 2 * second - edge - third
        # Where the integrand still climbs at the edge, its peak is outside the window.
        climb = xp.where(curvature > 0, rise * rise / (2 * curvature), -FLOOR)
        # Otherwise the tail is at most a geometric series, whose log sum this bounds.
        series = rise.clip(-8, 0) + xp.where(rise > -0.5, 7, 1)
        beyond = edge + xp.where(rise > 0, 7 + xp.minimum(climb, -FLOOR), series)
        cliff = xp.maximum(
            _log_curvature_error(edge, second, third), _log_curvature_error(second, third, fourth)
        )
        return xp.maximum(beyond, cliff - 1.5)

    return xp.maximum(at_end(*log_masses[:4]), at_end(*log_masses[:-5:-1]))


def hidden_peaks(log_masses: Array) -> Array:
    """For each inner node: the log height of a peak too narrow for its step, else FLOOR."""
    left, right = log_masses[1:-1] - log_masses[:-2], log_masses[1:-1] - log_masses[2:]
    narrow = (left >= 0) & (right >= 0) & (left + right > 4)
    return xp.where(narrow, log_masses[1:-1] + 0.25 * (left + right), FLOOR)


def _end(nodes: Array, log_masses: Array, matters: Array, top: Array) -> Array:
    """Where the window should end on the side of the first node."""
    first = xp.argmax(matters, axis=0)
    inside = xp.take_along_axis(nodes, xp.maximum(first - 1, 0)[None], axis=0)[0]
    fall = log_masses[1] - log_masses[0]
    steps = (log_masses[0] - top + DEPTH + 2) / xp.maximum(fall, 1e-9)
    # A peak near the end is placed by its curvature; a long leap would hide it between nodes again.
    curvature = xp.maximum(log_masses[1] - log_masses[2] + fall, 1e-9)
    steps = xp.where(fall < 0, 2 + 3 * (xp.sqrt(DEPTH * curvature) - fall) / curvature, steps)
    longest = 4 * (nodes[0] - nodes[-1]) / (nodes[0] - nodes[1])
    return xp.where(
        first > 0, inside, nodes[0] + (nodes[0] - nodes[1]) * xp.clip(steps, 1, longest)
    )


def refit(nodes: Array, steps: Array, log_masses: Array) -> Window:
    """The window that these values call for: all of the mass, and most nodes where it bends."""
    top = log_masses.max(axis=0)
    inner = xp.maximum(log_masses[1:-1], hidden_peaks(log_masses))
    # A peak may hide beside an end too, if the integrand rises towards it.
    first, last = (
        ends[:1] + xp.maximum(ends[:1] - ends[1:2], 0) / 2
        for ends in (log_masses, log_masses[::-1])
    )
    matters = xp.concatenate([first, inner, last]) > top - DEPTH
    lower = _end(nodes, log_masses, matters, top)
    upper = _end(nodes[::-1], log_masses[::-1], matters[::-1], top)

    density = xp.maximum(log_masses - top, -20 * DEPTH) - special.log(steps)
    slopes = xp.diff(density, axis=0) / xp.diff(nodes, axis=0)
    curvature = xp.abs(xp.diff(slopes, axis=0)) * steps[1:-1]
    weight = xp.sqrt(curvature) * xp.exp(xp.minimum(inner - top, 0) / 3) + 1e-200
    weight = weight / weight.sum(axis=0)
    centre = (weight * nodes[1:-1]).sum(axis=0)
    variance = (weight * ((nodes[1:-1] - centre) ** 2 + steps[1:-1] ** 2)).sum(axis=0)
    # With the peak outside, nothing is known of its place, so the nodes are spread evenly.
    outside = xp.maximum(log_masses[0], log_masses[-1]) >= top
    half = xp.where(outside, upper - lower, 2.3 * xp.sqrt(variance))
    start = xp.minimum(centre - half, upper - half).clip(lower, upper)
    return Window(lower, start, xp.maximum(centre + half, lower + half).clip(lower, upper), upper)


def differs(old: Window, new: Window) -> Array:
    """Whether moving from one window to the other could change the result."""
    ends = xp.abs(new.lower - old.lower) + xp.abs(new.upper - old.upper)
    core = xp.abs(new.start - old.start) + xp.abs(new.stop - old.stop)
    return (
        (new.lower < old.lower)
        | (new.upper > old.upper)
        | (ends > 0.3 * (new.upper - new.lower))
        | (core > 0.3 * (new.stop - new.start))
    )
