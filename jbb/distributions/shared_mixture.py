"""Many mixtures of the same components, whose densities are then a banded matrix product.

Weights have a row for each component and a column for each mixture.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from jbb.distributions.mixture import Extent, Kernels, adaptive_spline
from jbb.numerics.splines import LogSpline

_COMPONENTS_A_BAND = 320
_SAMPLED = 12  # mixtures that place the knots
_FIRST_KNOTS = 80
_DEPTH = 22.0  # of its log density, beyond which a component adds nothing
_LIGHTEST = 1e-12  # a component that weighs less in all those mixtures is left out
_FEWEST_MERGED = 2**15
_STEPS_A_GAP = 8  # of the lattices that points are merged onto

# A band's components, its first knot, and their densities and slopes at its knots.
_Band = tuple[np.ndarray, int, np.ndarray]


class SharedMixture:
    """Of sets of flat components, `Kernels` or `Rates`, end to end. It keeps its knots and the
    matrix, which serve further mixtures as long as their masses come out right.

    The matrix is in float32, which is twice as fast. Each knot's sum is over its neighbours alone,
    so it has six digits in the tails too.
    """

    def __init__(self, sets: Sequence[Any], tolerance: float) -> None:
        self._sets, self._tolerance = sets, tolerance
        self._firsts = np.cumsum([0, *(len(components[0]) for components in sets)])
        self._sample = np.zeros((self._firsts[-1], 0))
        self._bands: list[_Band] = []
        self.knots = np.zeros(0)

    def _neighbours(self, matters: np.ndarray) -> list[tuple[np.ndarray, tuple, Any]]:
        """Components of like widths and places: their positions, their ends and their density."""
        found = []
        for components, first in zip(self._sets, self._firsts, strict=False):
            kept = np.flatnonzero(matters[first : first + len(components[0])])
            centre, sd = components.coordinate_moments()
            below, above = components.reach(_DEPTH, sd)
            order = kept[np.lexsort([centre[kept], np.floor(np.log2(below + above)[kept] / 1.5)])]
            for start in range(0, len(order), _COMPONENTS_A_BAND):
                some = order[start : start + _COMPONENTS_A_BAND]
                ends = (centre[some] - below[some]).min(), (centre[some] + above[some]).max()
                own = components._make(x[some] if np.ndim(x) else x for x in components)
                density = own.density(np.float32) if isinstance(own, Kernels) else own.density()
                found.append((first + some, ends, density))
        return found

    def _banded(self, knots: np.ndarray) -> list[_Band]:
        bands = []
        for members, ends, density in self._groups:
            first, last = np.searchsorted(knots, ends)
            if first < last:
                matrix = np.empty((last - first, 2, len(members)), np.float32)
                matrix[:, 0], matrix[:, 1] = density(knots[first:last, None])
                matrix[np.abs(matrix) < 1e-17] = 0  # products with denormal numbers are very slow
                bands.append((members, first, matrix.reshape(-1, len(members))))
        return bands

    def _at(self, weights: np.ndarray, knots: np.ndarray) -> np.ndarray:
        knots = np.sort(knots[0])
        return _product(self._banded(knots), knots, weights)

    @np.errstate(all="ignore")
    def fit(self, weights: np.ndarray) -> np.ndarray:
        """Place the knots for these mixtures as well as for the earlier ones, and give the splines
        of them all."""
        self._sample = np.hstack([self._sample, weights])
        sizes = np.abs(self._sample)
        self._groups = self._neighbours(sizes.max(axis=1) > _LIGHTEST)
        pooled = np.split(sizes.mean(axis=1)[None], self._firsts[1:-1], axis=1)
        extent = Extent.of(list(zip(pooled, self._sets, strict=True)))
        at = partial(self._at, single_precision(self._sample))
        splines = adaptive_spline(at, extent, self._tolerance, _FIRST_KNOTS)
        self.knots, self._bands = splines[0, 0], []
        return splines

    @np.errstate(all="ignore")
    def at_knots(self, weights: np.ndarray) -> np.ndarray:
        """Knots, densities and slopes, each with a row for each mixture."""
        self._bands = self._bands or self._banded(self.knots)
        return _product(self._bands, self.knots, single_precision(weights))

    def splines(self, weights: np.ndarray) -> LogSpline:
        """For weights that sum to 1 in each column."""
        count = weights.shape[1]
        if not self.knots.size:
            first = self.fit(weights[:, :: -(-count // _SAMPLED)])
            if first.shape[1] == count:
                return LogSpline(*first)
        for _ in range(3):
            splines = LogSpline(*self.at_knots(weights))
            missed = np.abs(splines.mass - 1)
            if (missed < 3 * self._tolerance).all():
                break
            self.fit(weights[:, np.argsort(-missed)[:4]])
        return splines


def single_precision(weights: np.ndarray) -> np.ndarray:
    """With a floor that keeps their products from being denormal."""
    return weights if weights.dtype == np.float32 else np.add(weights, 1e-20, dtype=np.float32)


def _product(bands: list[_Band], knots: np.ndarray, weights: np.ndarray) -> np.ndarray:
    sums = np.zeros((2 * len(knots), weights.shape[1]), np.float32)
    for members, first, matrix in bands:
        sums[2 * first : 2 * first + len(matrix)] += matrix @ weights.take(members, axis=0)
    splines = np.empty((3, weights.shape[1], len(knots)))
    splines[0], splines[1], splines[2] = knots, sums[::2].T, sums[1::2].T
    return splines


class Smoothing:
    """The densities of weighted points, each of which is widened by its gap."""

    def __init__(self, x: np.ndarray, gaps: np.ndarray, tolerance: float) -> None:
        self._merging, gaps = None, gaps + 1e-12
        if len(x) >= _FEWEST_MERGED:
            # A point is split between the lattices for the two nearest sizes of gap, and on each
            # between three neighbours, in the shares that keep its mean and add no variance.
            gaps = np.maximum(gaps, 1e-10 * np.abs(x))  # so that a cell's number is exact
            kind = np.floor(size := 8 * np.log2(gaps)) + [[0], [1]]
            place = x / np.exp2(kind / 8) * _STEPS_A_GAP
            t = place - (nearest := np.rint(place))
            cells, cell = np.unique(nearest * 1024 + kind + 512, return_inverse=True)
            lattice, around = np.unique(cells + [[-1024], [0], [1024]], return_inverse=True)
            shares = np.array([t * (t - 1) / 2, 1 - t * t, t * (t + 1) / 2])
            self._merging = around[:, cell], shares * (1 - np.abs(size - kind))
            gaps = np.exp2((lattice % 1024 - 512) / 8)
            x = lattice // 1024 * gaps / _STEPS_A_GAP
        self._size, self._mixture = len(x), SharedMixture([Kernels.of(x, 0 * x, gaps)], tolerance)

    def splines(self, weights: np.ndarray) -> LogSpline:
        if self._merging:
            places, shares = self._merging
            each = (
                np.bincount(places.ravel(), (shares * w).ravel(), self._size) for w in weights.T
            )
            weights = np.stack(list(each), axis=1)
        return self._mixture.splines(weights)
