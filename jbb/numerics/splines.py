"""Densities known at a few points: interpolation, integration and inversion."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np

from jbb.numerics.arrays import Array
from jbb.numerics.roots import newton_root

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)
_NODES, _WEIGHTS = (_NODES + 1) / 2, _WEIGHTS / 2


def gauss_points(knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights of a four-point Gauss rule between each pair of knots on the last axis."""
    width = np.diff(knots)[..., None]
    nodes, shape = knots[..., :-1, None] + width * _NODES, (*knots.shape[:-1], -1)
    return nodes.reshape(shape), (width * _WEIGHTS).reshape(shape)


def _cubic(piece: tuple[Array, ...], t: Array) -> Array:
    """The density at the fraction t of a piece, from its log and slope at both ends."""
    left, right, leaving, arriving = piece
    rise = right - left
    bulge = t * (1 - t) * ((leaving - rise) * (1 - t) + (rise - arriving) * t)
    # Far out in a tail the slopes are noise, which must not throw up a false peak.
    return np.exp(np.minimum(left + rise * t + bulge, np.maximum(left, right) + 1))


def _partial(piece: tuple[Array, ...], t: Array) -> Array:
    nodes = _NODES.reshape(-1, *[1] * np.ndim(t + piece[0]))
    return t * np.tensordot(_WEIGHTS, _cubic(piece, t * nodes), axes=1)


def _whole(pieces: np.ndarray) -> np.ndarray:
    """The densities at the Gauss nodes of whole pieces, whose logs are a matrix product."""
    t, rest = _NODES, 1 - _NODES
    hermite = np.stack([rest**2 * (1 + 2 * t), t**2 * (1 + 2 * rest), t * rest**2, -rest * t**2], 1)
    logs = np.tensordot(hermite, pieces, axes=1)
    np.minimum(logs, np.maximum(pieces[0], pieces[1]) + 1, out=logs)
    return np.exp(np.maximum(logs, -600, out=logs), out=logs)


def _accumulated(masses: np.ndarray) -> np.ndarray:
    """Up to each knot, from the densities at the Gauss nodes times their pieces' widths."""
    pieces = np.tensordot(_WEIGHTS, masses, axes=1)
    return np.cumulative_sum(pieces, axis=-1, include_initial=True)


def _count_below(rows: np.ndarray, x: Array) -> np.ndarray:
    """How many of each sorted row's entries are below its x, by bisection."""
    size, flat = rows.shape[-1], rows.ravel()
    first = np.arange(0, flat.size, size).reshape(rows.shape[:-1]) if size else 0
    place = first + np.zeros(np.broadcast_shapes(rows.shape[:-1], np.shape(x)), np.intp)
    while size > 1:
        place += size // 2 * (flat.take(place + size // 2) < x)
        size -= size // 2
    return place + (flat.take(place) < x) - first if size else place


class LogSpline:
    """Densities whose logs are cubic between sorted knots, and that are 0 outside them.

    The knots run along the last axis; arguments broadcast against the other axes.
    """

    def __init__(self, knots: np.ndarray, density: np.ndarray, slope: np.ndarray) -> None:
        """`slope` is the derivative of `density`, which need not be normalised."""
        self.knots, self.arrays = knots, (knots, density, slope)

    def take(self, index: Array) -> LogSpline:
        """Those at these flat positions, in the shape of the index."""
        return LogSpline(*(x.reshape(-1, x.shape[-1])[index] for x in self.arrays))

    @cached_property
    def _width(self) -> np.ndarray:
        return np.ascontiguousarray(np.diff(self.knots))

    @cached_property
    def _flat_knots(self) -> np.ndarray:
        return self.knots.ravel()

    @cached_property
    def _pieces(self) -> Any:
        _, density, slope = self.arrays
        floored = np.maximum(density, 1e-250)
        logs, slope = np.log(floored), slope * (density > 1e-250) / floored
        pieces = np.empty((4, *self._width.shape))
        pieces[0], pieces[1] = logs[..., :-1], logs[..., 1:]
        np.multiply(slope[..., :-1], self._width, out=pieces[2])
        np.multiply(slope[..., 1:], self._width, out=pieces[3])
        return pieces

    @cached_property
    def _cumulative(self) -> np.ndarray:
        return _accumulated(_whole(self._pieces) * self._width)

    def mean_and_sd(self, function: Callable[[np.ndarray], np.ndarray]) -> tuple[Array, Array]:
        masses = _whole(self._pieces) * self._width
        self._cumulative = _accumulated(masses)
        values = function(self.knots[..., :-1] + np.multiply.outer(_NODES, self._width))
        mean = _WEIGHTS @ np.vecdot(masses, values) / self.mass
        values -= mean[..., None]
        return mean, np.sqrt(_WEIGHTS @ np.vecdot(masses, values * values) / self.mass)

    @property
    def at_middles(self) -> np.ndarray:
        """The density as it was given, at the middle of each piece."""
        return _cubic(self._pieces, 0.5)

    @property
    def mass(self) -> Array:
        return self._cumulative[..., -1]

    def _find(self, table: np.ndarray, x: Array) -> tuple[tuple[Array, ...], Array, Array, Array]:
        """The piece that x falls in by `table`, its left knot, its width and the mass before it."""
        if table.ndim == 1:
            index: Array = np.searchsorted(table[1:-1], x)
        else:
            index = _count_below(table[..., 1:-1], x)
        row = np.arange(table[..., 0].size).reshape(table.shape[:-1])
        at = row * self._width.shape[-1] + index
        return (
            tuple(piece.take(at) for piece in self._pieces),
            self._flat_knots.take(at + row),
            self._width.take(at) + 1e-300,
            self._cumulative.take(at + row),
        )

    def density(self, x: Array) -> Array:
        piece, left, width, _ = self._find(self.knots, x)
        inside = (x >= self.knots[..., 0]) & (x <= self.knots[..., -1])
        return inside * _cubic(piece, np.clip(x - left, 0, width) / width) / self.mass

    def logs_at(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For rows of splines with the same knots, at a row of x each: the log of the density as it
        was given, and that log's slope."""
        knots = self.knots[0]
        index = np.searchsorted(knots[1:-1], x)
        flat = index + (len(knots) - 1) * np.arange(len(x))[:, None]
        left, right, leaving, arriving = (piece.take(flat) for piece in self._pieces)
        width = np.diff(knots)[index] + 1e-300
        t, rise = (x - knots[index]) / width, right - left
        bend = (leaving - rise) * (1 - t) + (rise - arriving) * t
        slope = rise + (1 - 2 * t) * bend + t * (1 - t) * (2 * rise - arriving - leaving)
        return left + t * (rise + (1 - t) * bend), slope / width

    def cdf(self, x: Array) -> Array:
        piece, left, width, before = self._find(self.knots, x)
        mass = before + width * _partial(piece, np.clip(x - left, 0, width) / width)
        return np.minimum(mass / self.mass, 1.0)

    def quantile(self, probability: Array) -> Array:
        wanted = probability * self.mass
        piece, left, width, before = self._find(self._cumulative, wanted)
        every = np.broadcast_arrays(*piece, (wanted - before) / width)
        piece, wanted = tuple(map(np.ravel, every[:-1])), every[-1].ravel()

        def miss(t: Array, index: Array) -> tuple[Array, Array]:
            own = tuple(part[index] for part in piece)
            return _partial(own, t) - wanted[index], _cubic(own, t)

        start = wanted / _partial(tuple(piece), 1.0)
        t = newton_root(miss, start, lambda mass, density: abs(mass) < 1e-6 * density, 0.0, 1.0)[0]
        return left + width * t.reshape(np.shape(left))


def side_by_side(splines: list[LogSpline]) -> LogSpline:
    """Rows of splines as one array of them; the shorter repeat their last knots."""
    if len(splines) == 1:
        return splines[0]
    size = max(spline.knots.shape[1] for spline in splines)
    padding = [((0, 0), (0, 0), (0, size - spline.knots.shape[1])) for spline in splines]
    return LogSpline(
        *np.hstack([np.pad(s.arrays, p, "edge") for s, p in zip(splines, padding, strict=True)])
    )


def from_trapezoid(nodes: np.ndarray, masses: np.ndarray) -> LogSpline:
    """From a row of masses for each density, at nodes that are a smooth function of their place."""
    size = len(nodes)
    derivative: Array = np.gradient(np.eye(size), axis=0)
    stencil = enumerate((4 / 5, -1 / 5, 4 / 105, -1 / 280), 1)
    eighth_order: Array = sum(c * (np.eye(size, k=k) - np.eye(size, k=-k)) for k, c in stencil)
    derivative[4:-4] = eighth_order[4:-4]
    steps = derivative @ nodes
    density = np.maximum(masses / steps, 1e-200)
    slope = density * (np.log(density) @ derivative.T) / steps
    return LogSpline(np.broadcast_to(nodes, density.shape), density, slope)


@cache
def _smoother(size: int, end: float) -> tuple[np.ndarray, np.ndarray]:
    """Whittaker's, from the pieces between even scores to the scores; and its derivative. A piece
    weighs as much as the draws that fall into it."""
    scores = np.linspace(-end, end, 2 * size - 1)
    unit, middles = np.eye(len(scores)), scores[1::2]
    weighted = unit[1::2].T * np.exp(-0.5 * middles**2) * (np.abs(middles) < 3.2)
    second, third = (np.diff(unit, order, axis=0) for order in (2, 3))
    matrix = np.linalg.solve(
        weighted @ unit[1::2] + 0.3 * second.T @ second + 30 * third.T @ third, weighted
    )
    return matrix[::2], np.gradient(matrix, scores, axis=0)[::2]


def from_quantiles(nodes: np.ndarray, scores: np.ndarray) -> LogSpline | None:
    """From a column of a sample's quantiles at even normal scores, for each density. None unless
    the logs of their gaps are smooth but for noise, as they are not between two modes."""
    gaps, step = np.diff(nodes, axis=0), scores[1] - scores[0]
    smoother, derivative = _smoother(len(scores), scores[-1])
    logs = np.log(np.maximum(gaps, 0.1 * np.median(gaps, axis=0) + 1e-300) / step)
    stretch, bend = np.exp(smoother @ logs), derivative @ logs
    smooth = np.cumulative_sum(
        np.sqrt(stretch[1:] * stretch[:-1]) * step, axis=0, include_initial=True
    )
    core = np.abs(scores) < 2.4
    smooth += np.average(nodes - smooth, 0, np.exp(-0.5 * scores**2) * core)
    if not (np.abs(nodes - smooth) < 0.006 * (1 + scores[:, None] ** 2) * stretch)[core].all():
        return None
    density = np.exp(-0.5 * scores[:, None] ** 2) / stretch
    return LogSpline(smooth.T, density.T, (-density * (scores[:, None] + bend) / stretch).T)
