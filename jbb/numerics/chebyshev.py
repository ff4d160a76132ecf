"""Polynomial stand-ins for functions that are smooth and costly."""

import threading
from collections.abc import Callable, Sequence
from functools import cache

import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev
lazy from scipy.linalg import qr

from jbb.numerics.arrays import Array, in_jax, pad, stop_gradient, xp

_DEGREE = 12
_POINTS = chebyshev.chebpts1(_DEGREE + 1)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_POINTS, _DEGREE))
_TO_POWERS = np.linalg.inv(
    [np.pad(chebyshev.poly2cheb([0] * k + [1]), (0, _DEGREE - k)) for k in range(_DEGREE + 1)]
).T
_VALUES_A_PASS = 2**13  # keeps the working arrays in the processor's cache


class Tabulation:
    """Many functions of a log odds, each in polynomial pieces.

    A piece has width 1, which gives 14 digits if no singularity lies within pi of the real axis.
    From `reach` on either side of its centre, a function is a straight line of the given slope.
    On NumPy a piece is fitted when it is first needed; compiled code fits them all.

    Args:
        exact: From flat arrays of functions' positions and of arguments, to values.
        slopes: (2, functions): far to the left, and far to the right.
    """

    def __init__(
        self, exact: Callable[[Array, Array], Array], centres: Array, reach: int, slopes: Array
    ) -> None:
        self._exact, self.centres, self._reach, self.slopes = exact, centres, reach, slopes
        pieces = len(centres) * (2 * reach + 1)
        if in_jax(centres):
            self._powers = self._fitted(jnp.arange(pieces))
        else:
            self._powers, self._used = np.empty((_DEGREE + 1, 1)), 1
            self._slots, self._lock = np.zeros(pieces, np.int32), threading.Lock()

    def _fitted(self, pieces: Array) -> Array:
        """A row for each power of the distance from a piece's middle."""
        members, offsets = xp.divmod(pieces, 2 * self._reach + 1)
        offsets -= self._reach
        x = self.centres[members] + offsets + _POINTS[:, None] / 2
        values = self._exact(xp.tile(members, len(x)), x.ravel()).reshape(x.shape)
        middle, power = values[_DEGREE // 2], np.arange(_DEGREE + 1)[:, None]
        # In two steps, since one matrix for both would magnify the rounding.
        curved = 2.0**power * (_TO_POWERS @ (_TO_SERIES @ (values - middle)))
        straight = (power == 1) * self.slopes[1 * (offsets > 0), members]
        return xp.where(abs(offsets) == self._reach, straight, curved) + (power == 0) * middle

    def _slots_of(self, pieces: np.ndarray) -> np.ndarray:
        """The pieces' columns in `_powers`, where column 0 marks one that is yet to be fitted."""
        if (slots := self._slots.take(pieces)).all():
            return slots.astype(np.intp)
        missing = np.unique(pieces[slots == 0])
        with self._lock:
            if self._used + len(missing) > self._powers.shape[1]:
                self._powers = pad(self._powers, 2 * (self._used + len(missing)), axis=1)
            for some in np.array_split(missing, len(missing) * _DEGREE // _VALUES_A_PASS + 1):
                first, self._used = self._used, self._used + len(some)
                self._powers[:, first : self._used] = self._fitted(some)
                self._slots[some] = np.arange(first, self._used)
        return self._slots_of(pieces)

    def __call__(self, members: Array, x: Array, order: int = 0) -> list[Array]:
        """The values, and their first `order` Taylor coefficients."""
        t = x - self.centres[members]
        offsets = stop_gradient(xp.rint(xp.minimum(xp.maximum(t, -self._reach), self._reach)))
        slots = members * (2 * self._reach + 1) + self._reach + offsets.astype(np.intp)
        slots, t = slots if in_jax(self._powers) else self._slots_of(slots), t - offsets
        sums = [xp.zeros_like(t) for _ in range(order + 1)]
        for row in self._powers[::-1]:  # Horner's rule, in place on NumPy
            for level in range(order, -1, -1):
                sums[level] *= t
                sums[level] += sums[level - 1] if level else row.take(slots, mode="clip")
        return sums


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
    result, columns, degree = np.empty(x.shape), np.arange(x.shape[1]), 8
    values = function(middle + half * _lobatto(degree)[0], columns)
    while True:
        series = _lobatto(degree)[1] @ values
        good = np.abs(series[-2:]).sum(axis=0) <= allowed[columns]
        done, columns, values = columns[good], columns[~good], values[:, ~good]
        t = (x[:, done] - middle[done]) / half[done]
        result[:, done] = chebyshev.chebval(t, series[:, good], tensor=False)
        degree *= 2
        if not len(columns):
            return result
        if degree > min(len(x), 64):
            result[:, columns] = function(x[:, columns], columns)
            return result
        between = function(middle[columns] + half[columns] * _lobatto(degree)[0][1::2], columns)
        values = np.insert(values, np.arange(1, len(values)), between, axis=0)


def allowed_errors(log_mass: np.ndarray, height: np.ndarray, least: float) -> np.ndarray:
    """For columns of a log likelihood: those that the posterior all but rules out need no
    precision, and none can have more than its height leaves."""
    deficit = np.nan_to_num(log_mass.max() - log_mass).clip(max=300)
    return np.minimum(least * np.exp(deficit), 1e-3 * deficit + 1e-7) + 1e-13 * np.abs(height)


@cache
def _box_rule(axes: int, degree: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The powers up to this total degree; as many points of the cube as fit them well (approximate
    Fekete points, by QR with pivoting); and the matrix from values there to the series."""
    powers = np.indices((degree + 1,) * axes).reshape(axes, -1)
    points, powers = chebyshev.chebpts2(degree + 1)[powers], powers[:, powers.sum(axis=0) <= degree]
    basis = chebyshev.chebvander(points, degree)[np.arange(axes)[:, None], :, powers].prod(axis=0)
    chosen = qr(basis, mode="r", pivoting=True)[1][: len(basis)]
    return powers, points[:, chosen], np.linalg.inv(basis[:, chosen].T)


def on_a_box(
    function: Callable[..., np.ndarray], nodes: Sequence[np.ndarray], allowed: float
) -> np.ndarray | None:
    """`function(*nodes)`, interpolated from a few points of the box around them; None unless the
    series' next terms, by the fall of its last ones, are within the `allowed` error."""
    middles, halves = np.array([((x.max() + x.min()) / 2, np.ptp(x) / 2 + 1e-300) for x in nodes]).T
    degree = 6
    while degree <= 12:
        powers, points, to_series = _box_rule(len(nodes), degree)
        values = function(*(middles + halves * points.T).T)
        series, orders = to_series @ (values - values.max()), powers.sum(axis=0)
        sizes = np.bincount(orders, np.abs(series))
        fall = np.sqrt(sizes[-1] / sizes[-3]).clip(1e-3, 0.9) if sizes[-3] else 1e-3
        missed = 2 * sizes[-1] * fall
        if missed <= allowed:
            break
        degree += int(np.nan_to_num(np.log(allowed / missed) / np.log(fall), nan=99)) + 1
    else:
        return None
    cube = np.zeros((degree + 1,) * len(nodes))
    cube[tuple(powers)] = series
    # The last nodes have the fewest values, so their axes are summed first.
    cube = chebyshev.chebval((nodes[-1] - middles[-1]) / halves[-1], np.moveaxis(cube, -1, 0))
    for axis in range(len(nodes) - 1)[::-1]:
        x, cube = (nodes[axis] - middles[axis]) / halves[axis], np.moveaxis(cube, axis, 0)
        cube = np.expand_dims(cube, tuple(range(axis + 1, x.ndim + 2 * axis + 2 - cube.ndim)))
        cube = chebyshev.chebval(x, cube, tensor=False)
    return values.max() + cube


def interpolation(x: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes that span x, and the matrix that gives a smooth function at x from its values there."""
    (points, to_series), middle, half = _lobatto(size - 1), (x.max() + x.min()) / 2, np.ptp(x) / 2
    return middle + half * points[:, 0], chebyshev.chebvander(
        (x - middle) / half, size - 1
    ) @ to_series
