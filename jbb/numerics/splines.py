"""Densities known at a few points: interpolation, integration and inversion."""

from functools import cached_property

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
    return t * sum(
        weight * _cubic(piece, t * node) for node, weight in zip(_NODES, _WEIGHTS, strict=True)
    )


def side_by_side(parts: list[np.ndarray]) -> np.ndarray:
    """Splines' arrays, each (3, splines, knots), as one; the shorter repeat their last knots."""
    size = max(part.shape[2] for part in parts)
    return np.hstack([np.pad(p, ((0, 0), (0, 0), (0, size - p.shape[2])), "edge") for p in parts])


class LogSpline:
    """Densities whose logs are cubic between sorted knots, and that are 0 outside them.

    The knots run along the last axis; arguments broadcast against the other axes.
    """

    def __init__(self, knots: np.ndarray, density: np.ndarray, slope: np.ndarray) -> None:
        """`slope` is the derivative of `density`, which need not be normalised."""
        self.knots, self.arrays = knots, (knots, density, slope)

    @cached_property
    def _width(self) -> np.ndarray:
        return np.diff(self.knots)

    @cached_property
    def _pieces(self) -> tuple[np.ndarray, ...]:
        _, density, slope = self.arrays
        positive = density > 1e-300
        logs = np.log(np.where(positive, density, 1e-300))
        slope = np.where(positive, slope, 0.0) / np.where(positive, density, 1.0)
        ends = (slope[..., :-1] * self._width, slope[..., 1:] * self._width)
        return logs[..., :-1], logs[..., 1:], *ends

    @cached_property
    def _cumulative(self) -> np.ndarray:
        return np.cumulative_sum(
            _partial(self._pieces, 1.0) * self._width, axis=-1, include_initial=True
        )

    @property
    def mass(self) -> Array:
        return self._cumulative[..., -1]

    def _find(self, table: np.ndarray, x: Array) -> tuple[tuple[Array, ...], Array, Array, Array]:
        """The piece that x falls in by `table`, its left knot, its width and the mass before it."""
        if table.ndim == 1:
            index = np.searchsorted(table[1:-1], x)
        else:
            index = (table[..., 1:-1] < np.expand_dims(x, -1)).sum(axis=-1)
        at = (*np.indices(table.shape[:-1], sparse=True), index)
        return (
            tuple(p[at] for p in self._pieces),
            self.knots[at],
            self._width[at] + 1e-300,
            self._cumulative[at],
        )

    def density(self, x: Array) -> Array:
        piece, left, width, _ = self._find(self.knots, x)
        inside = (x >= self.knots[..., 0]) & (x <= self.knots[..., -1])
        return inside * _cubic(piece, np.clip(x - left, 0, width) / width) / self.mass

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
