"""Many groups of a `NormalModel` at shared nodes. Each one's likelihood is computed once, on one
set of log odds, and its mean under every node's normal distribution is a matrix product."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from jbb.data.tables import Table
from jbb.models.hints.layouts import Layout
from jbb.models.normal import SPREAD
from jbb.numerics.arrays import Array
from jbb.numerics.stencils import Stencils
from jbb.priors.families import reach

_DEPTH = 48.0  # of a log likelihood, beyond which it is left out
_STEP, _WIDEST = 0.25, 0.75  # in standard errors; and the largest standard error that counts
# The interpolation's error, times the root of the likelihood's fall from its peak (Cramer's bound).
_ERROR = 1e-8
_MOST_POINTS, _VALUES_A_PASS = 3000, 2**22

# The rows of some nodes, their first point, and the matrix from that point on.
_Band = tuple[slice, int, np.ndarray]


def _bands(stencils: Stencils, mean: Array, spread: Array) -> list[_Band]:
    """In transposed order, in which neighbouring nodes have the same spread."""
    mean, spread = (x.T.ravel() for x in np.broadcast_arrays(mean, spread))
    matrix, bands = stencils.normal_means(mean, spread), []
    for start in range(0, len(mean), 128):
        rows = slice(start, start + 128)
        used = np.flatnonzero(matrix[rows].any(axis=0))
        bands.append((rows, int(used[0]), matrix[rows, used[0] : used[-1] + 1].copy()))
    return bands


class CurveBlock:
    """Some data sets' groups.

    Attributes:
        doubt: After `log_likelihood`, a bound on its error at each node.
    """

    def __init__(self, table: Table, layout: CurveLayout) -> None:
        self._table, self._layout = table.map(np.transpose), layout
        self._model = layout.hints.model
        self.doubt: Array = 0.0

    def log_likelihood(self, mean: Array, spread: Array, shape: tuple[int, ...]) -> np.ndarray:
        stencils, (width, size) = self._layout.stencils, self._table.weight.shape
        count = int(np.prod(shape[:-1]))
        total: Array = 0.0
        bands = stencils and (self._layout.bands or _bands(stencils, mean, spread))
        step = max(_VALUES_A_PASS // (size * max(count, stencils.size if stencils else 0)), 1)
        least = np.ones((count, size))
        for start in range(0, width, step):
            table = self._table.take(slice(start, start + step))
            if bands:
                total += self._averaged(table, bands, least)
            else:
                logs = self._model.log_likelihoods(table, np.ravel(mean))
                total += np.einsum("ngb,gb->nb", logs.reshape(count, -1, size), table.weight)

        def in_order(array: Array) -> np.ndarray:
            return array.reshape(*shape[-2::-1], size).transpose(*range(len(shape) - 1)[::-1], -1)

        if stencils:
            too_wide = spread > (stencils.points[-1] - stencils.points[0]) / 14
            self.doubt = in_order(_ERROR * self._table.weight.sum(axis=0) ** 0.5 / np.sqrt(least))
            self.doubt = self.doubt + too_wide if np.any(too_wide) else self.doubt
        return np.ascontiguousarray(in_order(total))

    def _averaged(self, table: Table, bands: list[_Band], least: np.ndarray) -> np.ndarray:
        """The sum of these groups' log likelihoods; `least` is lowered to the least of them."""
        raw = self._model.raw_estimates(table)
        centre, precision, room = (x.reshape(*x.shape[:-2], -1) for x in raw)
        theta, far = self._layout.stencils.points, reach(precision, _DEPTH)  # type: ignore[union-attr]
        below, above = np.where(room > 0, far, np.inf)
        away = theta[:, None] - centre
        logs = self._model.log_likelihoods(table, theta, (-below < away) & (away < above))
        logs -= (peak := logs.max(axis=0))
        heights = np.exp(np.maximum(logs, -2 * _DEPTH, out=logs), out=logs)
        total, has_copies = np.empty(least.shape), (table.weight > 1).any()
        for rows, first, matrix in bands:
            means = matrix @ heights[first : first + matrix.shape[1]]
            means = np.maximum(means, np.exp(-_DEPTH), out=means).reshape(
                len(means), *table.weight.shape
            )
            np.minimum(least[rows], means.min(axis=1), out=least[rows])
            if has_copies or len(table.weight) > 14:  # whose product could underflow
                total[rows] = np.einsum("ngb,gb->nb", np.log(means), table.weight)
            else:
                total[rows] = np.log(means.prod(axis=1))
        return total + (peak.reshape(table.weight.shape) * table.weight).sum(axis=0)


@dataclass(frozen=True)
class CurveLayout(Layout):
    stencils: Stencils | None  # a model with no spread needs none
    bands: list[_Band] | None = None

    @classmethod
    def of(cls, hints: Any, table: Table) -> CurveLayout | None:
        model, counted = hints.model, table.weight > 0
        if SPREAD not in model.priors:
            return cls(hints, None)
        if not counted.any():
            return None
        centre, precision, _ = (x[..., counted] for x in model.raw_estimates(table))
        sd, far = np.minimum(precision**-0.5, _WIDEST), reach(precision.min(), _DEPTH)
        if SPREAD in model.free:
            widest = model.spread.support.value(model.spread.window().upper).value
        else:
            widest = model.spread.value
        stencils = Stencils(centre - sd, centre + sd, _STEP * sd, max(far, min(7 * widest, 1e5)))
        # The matrix takes as long to make as several data sets take by themselves.
        repays = stencils.size <= min(300 + 10 * len(counted), _MOST_POINTS)
        return cls(hints, stencils) if repays else None

    def parts(self, table: Table) -> tuple[Any, ...]:
        table = table.map(lambda column: column * (table.weight > 0))
        return table, CurveBlock(table, self)

    def at(self, nodes: dict[str, Array]) -> Self:
        mean, spread = self.hints.model.normal(self.hints.model.values_at(nodes))
        return replace(self, bands=_bands(self.stencils, mean, spread)) if self.stencils else self

    def error(self, parts: tuple[Any, ...], trials: Array, weights: np.ndarray) -> Array:
        if not self.stencils:
            return 0.0
        return (weights * parts[1].doubt).reshape(-1, len(trials)).sum(axis=0)
