"""Polynomial stand-ins for functions that are smooth and dear."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev

_DEGREE = 12
_POINTS = chebyshev.chebpts1(_DEGREE + 1)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_POINTS, _DEGREE))
_TO_POWERS = np.linalg.inv(
    [np.pad(chebyshev.poly2cheb([0] * k + [1]), (0, _DEGREE - k)) for k in range(_DEGREE + 1)]
).T
_VALUES_A_PASS = 2**13  # keeps the working arrays in the processor's cache


class Tabulation:
    """Many functions of a log odds, each in polynomial pieces that are fitted when first needed.

    A piece has width 1, which gives 14 digits if no singularity lies within pi of the real axis.
    From `reach` on either side of its centre, a function is a straight line of the given slope.

    Args:
        exact: From flat arrays of functions' positions and of arguments, to values.
        slopes: (2, functions): far to the left, and far to the right.
    """

    def __init__(
        self,
        exact: Callable[[np.ndarray, np.ndarray], np.ndarray],
        centres: np.ndarray,
        reach: int,
        slopes: np.ndarray,
    ) -> None:
        self._exact, self.centres, self._reach, self.slopes = exact, centres, reach, slopes
        self._slots = np.zeros(len(centres) * (2 * reach + 1), np.int32)  # 0 until fitted
        self._powers, self._used = np.empty((_DEGREE + 1, 1)), 1

    def _fit(self, pieces: np.ndarray) -> None:
        members, offsets = np.divmod(pieces, 2 * self._reach + 1)
        offsets -= self._reach
        x = self.centres[members] + offsets + _POINTS[:, None] / 2
        values = self._exact(np.tile(members, len(x)), x.ravel()).reshape(x.shape)
        middle = values[_DEGREE // 2]
        # In two steps, since one matrix for both would magnify the rounding.
        powers = _TO_POWERS @ (_TO_SERIES @ (values - middle))
        powers *= 2.0 ** np.arange(len(powers))[:, None]
        outer = np.abs(offsets) == self._reach
        powers[:, outer] = 0
        powers[1, outer] = self.slopes[1 * (offsets[outer] > 0), members[outer]]
        powers[0] += middle
        first, self._used = self._used, self._used + len(pieces)
        if self._used > self._powers.shape[1]:
            self._powers = np.hstack([self._powers, np.empty((len(powers), self._used))])
        self._powers[:, first : self._used] = powers
        self._slots[pieces] = np.arange(first, self._used)

    def __call__(self, members: np.ndarray, x: np.ndarray, order: int = 0) -> np.ndarray:
        """Along a new first axis: the values, and their first `order` Taylor coefficients."""
        t = x - self.centres[members]
        offsets = np.rint(np.minimum(np.maximum(t, -self._reach), self._reach))
        pieces = (members * (2 * self._reach + 1) + self._reach + offsets.astype(np.intp)).ravel()
        slots = self._slots.take(pieces)
        if not slots.all():
            missing, step = np.unique(pieces[slots == 0]), _VALUES_A_PASS // _DEGREE
            for start in range(0, len(missing), step):
                self._fit(missing[start : start + step])
            slots = self._slots.take(pieces)
        found, flat = np.zeros((order + 1, len(slots))), (t - offsets).ravel()
        for start in range(0, len(slots), _VALUES_A_PASS):
            part = slice(start, start + _VALUES_A_PASS)
            sums, here, where = found[:, part], flat[part], slots[part].astype(np.intp)
            for row in self._powers[::-1]:
                for level in range(order, -1, -1):
                    total = sums[level]
                    total *= here
                    total += sums[level - 1] if level else row.take(where, mode="clip")
        return found.reshape(order + 1, *t.shape)


@cache
def _lobatto(degree: int) -> tuple[np.ndarray, np.ndarray]:
    points = chebyshev.chebpts2(degree + 1)
    return points[:, None], np.linalg.inv(chebyshev.chebvander(points, degree))


def by_columns(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray], x: np.ndarray, allowed: np.ndarray
) -> np.ndarray:
    """`function(x, columns)` for a matrix x, interpolated down each column from few points.

    The points double until the series' last terms are within each column's `allowed` error. Where
    that would save little, the function itself is used.
    """
    low, high = x.min(axis=0), x.max(axis=0)
    middle, half = (low + high) / 2, (high - low) / 2 + 1e-300
    found, columns, degree = np.empty(x.shape), np.arange(x.shape[1]), 8
    values = function(middle + half * _lobatto(degree)[0], columns)
    while True:
        series = _lobatto(degree)[1] @ values
        good = np.abs(series[-2:]).sum(axis=0) <= allowed[columns]
        done, columns, values = columns[good], columns[~good], values[:, ~good]
        t = (x[:, done] - middle[done]) / half[done]
        found[:, done] = chebyshev.chebval(t, series[:, good], tensor=False)
        degree *= 2
        if not len(columns):
            return found
        if degree > min(len(x), 64):
            found[:, columns] = function(x[:, columns], columns)
            return found
        between = function(middle[columns] + half[columns] * _lobatto(degree)[0][1::2], columns)
        values = np.insert(values, np.arange(1, len(values)), between, axis=0)
