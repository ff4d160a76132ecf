"""Means of smooth functions under normal distributions, as a matrix on their values at points."""

import math

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

_ORDER = 14  # of the polynomial through a point's neighbours
_BARYCENTRIC = np.array([(-1.0) ** k * math.comb(_ORDER - 1, k) for k in range(_ORDER)])
_NODES, _WEIGHTS = hermegauss(8)
_GROWTH = 0.07  # from one step to the next, far from the middle
_EXTRA = 0.25  # the share of a step that has grown, where the finest stretch ends


class Stencils:
    """Points, even in the middle and ever further apart beyond, for functions that each need some
    step between a start and a stop. They must be constant `reach` beyond those."""

    def __init__(self, start: np.ndarray, stop: np.ndarray, step: np.ndarray, reach: float) -> None:
        self._even = (1 - _EXTRA) * step.min()
        # A function that can do with longer steps may lie so far beyond the finest stretch.
        slack = self._even / _GROWTH * np.log((step - self._even) / (_EXTRA * step.min()))
        lower, upper = (start + slack).min(), (stop - slack).max()
        self._middle, self._flat = (lower + upper) / 2, (upper - lower) / 2 / self._even
        self._wing = _EXTRA * step.min() / _GROWTH
        farthest = max(stop.max() - upper, lower - start.min()) + reach
        self._half = int(self._flat + math.log1p(farthest / self._wing) / _GROWTH) + _ORDER
        self.size = 2 * self._half + 1

    def _at(self, place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The point at this place, counted from the middle, and the step there."""
        up, down = (self._wing * np.exp(_GROWTH * (k - self._flat)) for k in (place, -place))
        return self._middle + self._even * place + up - down, self._even + _GROWTH * (up + down)

    @property
    def points(self) -> np.ndarray:
        return self._at(np.arange(self.size) - self._half)[0]

    def normal_means(self, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
        """A row for each mean and sd. A normal that spans several points gets the trapezoid rule,
        and a narrower one gets Gauss's on the interpolated function."""
        points, steps = self._at(np.arange(self.size) - self._half)
        matrix, outward = np.empty((len(mean), self.size)), np.sign(mean - self._middle)
        wide = sd > 1.1 * np.interp(mean + 3 * sd * outward, points, steps)
        matrix[~wide] = self._interpolated(mean[~wide, None] + sd[~wide, None] * _NODES)
        mean, sd = mean[wide, None], sd[wide, None]
        square = np.minimum(((points - mean) / sd) ** 2, 100)
        rows = np.exp(-0.5 * square) * (square < 100) * steps / (math.sqrt(2 * math.pi) * sd)
        # What lies beyond the points goes to the nearer end.
        is_cut = ((mean - 10 * sd < points[0]) | (mean + 10 * sd > points[-1]))[:, 0]
        rows[is_cut, np.where(outward[wide][is_cut] < 0, 0, -1)] += 1 - rows[is_cut].sum(axis=1)
        matrix[wide] = rows
        return matrix

    def _interpolated(self, x: np.ndarray) -> np.ndarray:
        """For rows of Gauss's nodes."""
        inner = self.points[_ORDER // 2 : -_ORDER // 2]
        x = x.clip(inner[0], inner[-1])
        place = np.interp(x, inner, np.arange(len(inner)) + _ORDER // 2 - self._half)
        for _ in range(2):
            point, step = self._at(place)
            place += (x - point) / step
        first, offsets = np.floor(place) - _ORDER // 2 + 1, np.arange(_ORDER)[:, None, None]
        shares = _BARYCENTRIC[:, None, None] / (place - first - offsets + 1e-100)
        shares *= _WEIGHTS / _WEIGHTS.sum() / shares.sum(axis=0)
        flat = first.astype(int) + self._half + self.size * np.arange(len(x))[:, None] + offsets
        return np.bincount(flat.ravel(), shares.ravel(), len(x) * self.size).reshape(-1, self.size)
