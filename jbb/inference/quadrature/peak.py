"""Windows around the mode, for a data set of very many groups.

Its posterior is far narrower than a guess from its summary, and each pass that it takes to find
that out is costly. Newton's method needs a few dozen points.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from jbb.inference.modes import sole_mode
from jbb.inference.problem import Problem
from jbb.inference.quadrature.sizes import AROUND_A_PEAK
from jbb.numerics.arrays import Array
from jbb.numerics.brackets import bracket_modes
from jbb.numerics.rule import Window

_NORMAL = Window(-7.6, -5.2, 5.2, 7.6)  # in standard deviations
_NARROW = 0.12  # a standard deviation below which a coordinate is close to normal
_RUNGS = np.array([-24.0, -12, -6, -3, -1, 0, 1, 3, 6, 12, 24])


def _slice(problem: Problem, point: np.ndarray, place: int, x: np.ndarray) -> np.ndarray:
    """The log density with one coordinate of the point at each x."""
    points = np.where(np.arange(len(point))[:, None] == place, x, point[:, None])
    return problem.evaluate(points[..., None])[:, 0]


class Peak(NamedTuple):
    """For each axis, outermost first."""

    mode: np.ndarray
    windows: tuple[Window, ...]  # with those outside it at their modes
    slopes: np.ndarray  # of its window in the axes outside it
    is_narrow: np.ndarray

    @classmethod
    def of(cls, problem: Problem, nesting: Sequence[str]) -> Peak | None:
        """None unless there is one mode that matters."""
        problem = problem.compact()
        if (found := sole_mode(problem)) is None:
            return None
        order = [list(problem.model.free_scalars).index(name) for name in nesting]
        point, covariance = found[0], found[1][np.ix_(order, order)]
        is_narrow, slopes, windows = np.diag(covariance) < _NARROW**2, 0 * covariance, []
        for axis, place in enumerate(order):
            # A wide axis is far from normal, and moves the others by no one slope.
            given = np.flatnonzero(is_narrow[:axis] & is_narrow[axis])
            across = covariance[given, axis]
            slopes[axis, given] = np.linalg.solve(covariance[np.ix_(given, given)], across)
            sd = np.sqrt(covariance[axis, axis] - slopes[axis, given] @ across)
            if is_narrow[axis]:
                windows.append(Window(*(point[place] + sd * end for end in _NORMAL)))
            else:
                along = partial(_slice, problem, point, place)
                windows.append(Window(*bracket_modes(along, point[place] + sd * _RUNGS)))
        return cls(point[order], tuple(windows), slopes, is_narrow)

    def sizes(self, usual: Sequence[int], fine: bool) -> tuple[int, ...]:
        return tuple(np.where(self.is_narrow, AROUND_A_PEAK[fine], usual).tolist())

    def guess(self, outer: Sequence[Array]) -> Window:
        moves = zip(self.slopes[len(outer)], outer, self.mode, strict=False)
        return self.windows[len(outer)].shifted(sum(slope * (x - at) for slope, x, at in moves))
