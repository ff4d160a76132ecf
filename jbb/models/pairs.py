"""Groups with two arms each, and their likelihood given each group's total of successes."""

from functools import partial
from typing import NamedTuple

import numpy as np

from jbb.data.tables import Table
from jbb.numerics.chebyshev import Tabulation
from jbb.numerics.convolution import Blurred, blur
from jbb.numerics.hypergeometric import log_cross_ratio, log_probability

_INTEGRALS_A_PASS = 2**13


def room(cells: np.ndarray) -> np.ndarray:
    """How far the margins let the first arm's successes fall, and rise."""
    return np.array([np.minimum(cells[0], cells[3]), np.minimum(cells[1], cells[2])])


class Sums(NamedTuple):
    """The log likelihood of all groups, its slope in the mean effect, and minus its curvature."""

    value: np.ndarray
    slope: np.ndarray
    bend: np.ndarray


def _log_probability_of(cells: np.ndarray, members: np.ndarray, theta: np.ndarray) -> np.ndarray:
    return log_probability(cells[:, members], theta)


class Pairs:
    """The distinct 2 x 2 tables, each with its log likelihood tabulated in the log odds ratio.

    Args:
        cells: (4, groups): the first arm's successes and failures, then the second's.
        frequency: How many groups each table stands for.

    Attributes:
        place: For each group given, its position among the distinct tables. Position 0 is a table
            of zeros, which stands for a new group and for any that carries no information.
        totals: The tables that count, with their two arms added up.
    """

    def __init__(self, cells: np.ndarray, frequency: np.ndarray) -> None:
        cells = np.hstack([np.zeros((4, 1)), cells * room(cells).any(axis=0)])
        order = np.lexsort(cells)
        fresh = np.diff(cells[:, order], prepend=-1).any(axis=0)
        self.cells = cells = cells[:, order[fresh]]
        self.place = (fresh.cumsum() - 1)[np.argsort(order)][1:]
        self.weight = np.bincount(self.place, frequency, cells.shape[1])
        self.weight[0] = 0
        self.used = np.flatnonzero(self.weight)
        self.totals = Table(
            (cells[0] + cells[2])[None], (cells[1] + cells[3])[None], self.weight[None]
        )
        # Adding halves only places the nodes; the likelihood takes the counts as they are.
        self.centres = log_cross_ratio(cells + 0.5)
        self.precisions = 1 / (1 / (cells + 0.5)).sum(axis=0)
        self.log_likelihood = Tabulation(
            partial(_log_probability_of, cells),
            self.centres,
            int(np.abs(self.centres).max() + 2 * np.log1p(cells.sum(axis=0).max())) + 36,
            room(cells) * [[1], [-1]],
        )

    def each(
        self, members: np.ndarray, mean: np.ndarray, spread: np.ndarray, effort: float = 1.0
    ) -> Blurred:
        """Tables with their own log odds ratios integrated out; the arguments broadcast."""
        arrays = np.broadcast_arrays(members, mean, spread, self.precisions[members])
        members, mean, spread, precisions = (array.ravel() for array in arrays)
        found = blur(self.log_likelihood, members, mean, spread, precisions, effort)
        return Blurred(*(field.reshape(arrays[0].shape) for field in found))

    def sums(self, mean: np.ndarray, spread: np.ndarray, effort: float = 1.0) -> Sums:
        """Over all groups, at each mean and spread of the log odds ratios."""
        mean, spread = np.broadcast_arrays(mean, spread)
        found, step = np.zeros((3, mean.size)), max(_INTEGRALS_A_PASS // mean.size, 1)
        for start in range(0, len(self.used), step):
            members = self.used[start : start + step]
            each = self.each(members[:, None], mean.ravel(), spread.ravel(), effort)
            found += self.weight[members] @ np.array([each.log_mean, each.slope, each.bend])
        return Sums(*found.reshape(3, *mean.shape))
