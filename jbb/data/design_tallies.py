"""Very many groups as weights on a few counts in a few rows, for a `Separable` likelihood.

The rows are the design's own if it has few. If it has one column, they are Chebyshev points in it.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from jbb.data.design import Design
from jbb.data.tables import Separable
from jbb.data.tallies import interpolation_in_counts
from jbb.numerics import special
from jbb.numerics.arrays import Array
from jbb.numerics.chebyshev import interpolation

_COUNTS, _VALUES_A_PASS = 64, 2**14
_FEWEST_A_ROW = 50  # groups, below which they are quicker one by one
_MOST_TRIALS = 1e9  # beyond, the weights' rounding would show


class DesignTallies(NamedTuple):
    matrix: np.ndarray  # the rows
    basis: np.ndarray  # the counts
    weights: np.ndarray  # (successes, failures and trials; counts; rows)
    log_ways: float

    @classmethod
    def suiting(cls, design: Design, groups: np.ndarray, steepest: float) -> DesignTallies | None:
        """For the rows, weights, successes and failures of one data set, and coefficients up to the
        `steepest`; None where that saves nothing."""
        trials, size = groups[1] @ (groups[2] + groups[3]), len(design.matrix)
        if (
            size * _FEWEST_A_ROW > groups.shape[1]
            and design.size == 1
            and not design.formula.offsets
        ):
            # A likelihood's poles lie pi from the real log odds, which gives Bernstein's ellipse.
            fall = math.asinh(2 * math.pi / (steepest * np.ptp(design.matrix[:, 0]) + 1e-9))
            size = 4 * math.ceil(min((math.log(trials + 1) + 19) / fall, 1e6) / 4 + 0.25)
        if size * _FEWEST_A_ROW > groups.shape[1] or trials > _MOST_TRIALS or size > 64:
            return None
        return _tallies(design, groups.tobytes(), size)

    def each(self, likelihood: Separable, shape: tuple[int, ...]) -> Array:
        """Each row's share of the log likelihood, at values of the shape (rows, *shape)."""
        room, total = (..., *[None] * len(shape)), self.log_ways / len(self.matrix)
        step = max(_VALUES_A_PASS // (len(self.matrix) * math.prod(shape)), 1)
        for some in (slice(k, k + step) for k in range(0, _COUNTS, step)):
            for term, weights in zip(likelihood, self.weights, strict=True):
                total += (term(self.basis[some, None][room]) * weights[some][room]).sum(axis=0)
        return total


@lru_cache(8)
def _tallies(design: Design, groups: bytes, size: int) -> DesignTallies:
    row, weight, y, f = np.frombuffer(groups).reshape(4, -1)
    matrix, to_rows = design.matrix, np.eye(size)
    if size != len(matrix):
        nodes, to_rows = interpolation(matrix[:, 0], size)
        matrix = np.column_stack([nodes, 0 * nodes])
    weights = []
    for column in (y, f, y + f):
        counts, place = np.unique(column, return_inverse=True)
        basis, to_counts = interpolation_in_counts(counts, 1.1 * max((y + f).max(), 2), _COUNTS)
        repeats = csr_array((weight, (place, row.astype(int))), (len(counts), len(to_rows)))
        weights.append(to_counts.T @ (repeats @ to_rows))
    return DesignTallies(matrix, basis, np.array(weights), weight @ special.log_choose(y, f))
