"""Coordinates in which a posterior is close to a standard normal, built from its quadrature.

NUTS diverges in the funnel of mean and spread, and is slow to cross between two modes; in these
coordinates there is neither. The Jacobian is exact, so a poor map costs time and never accuracy.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtr

from jbb.data.tables import Table
from jbb.inference.quadrature.grid import Grid
from jbb.models.base import Model
from jbb.numerics.arrays import Array

_SCORES = np.linspace(-4, 4, 33)
_STEP = _SCORES[1] - _SCORES[0]


def _smooth(table: Array, z: Array) -> tuple[Array, Array]:
    """A line through the table's columns at `_SCORES`, with rounded corners, and its slope."""
    slopes = jnp.diff(table) / _STEP
    turns, past = jnp.diff(slopes), (z - _SCORES[1:-1]) / (_STEP / 3)
    value = (
        table[..., 0]
        + slopes[..., 0] * (z - _SCORES[0])
        + turns @ jax.nn.softplus(past) * _STEP / 3
    )
    return value, slopes[..., 0] + turns @ jax.nn.sigmoid(past)


class Transport(NamedTuple):
    """The outermost coordinate by its quantiles; each other by its mean and sd given that one."""

    quantiles: Array
    centres: Array
    log_scales: Array

    @classmethod
    def of(cls, model: Model, table: Table) -> "Transport":
        grid = Grid(model, table, eager=True)
        outer, *inner = grid.integral.nodes
        outer, mass = outer[:, 0], np.exp(grid.integral.log_shares[0][:, 0])
        # Between the nodes the log mass is taken as straight, which keeps the quantiles smooth.
        places = np.linspace(0, len(outer) - 1, 4000)
        dense = np.exp(np.interp(places, np.arange(len(outer)), np.log(mass + 1e-300)))
        at = np.interp(ndtr(_SCORES), (np.cumsum(dense) - dense / 2) / dense.sum(), places)
        rows = [outer]
        for x in inner:
            weights, axes = grid.weights_for(x) + 1e-300, tuple(range(x.ndim - 2))
            centre = np.average(x, axes, weights)
            rows += [centre[:, 0], 0.5 * np.log(np.average((x - centre) ** 2, axes, weights))[:, 0]]
        tables = np.array([np.interp(at, np.arange(len(outer)), row) for row in rows])
        return cls(tables[0], tables[1::2], tables[2::2])

    def apply(self, model: Model, z: Array) -> tuple[dict[str, Array], Array]:
        """The coordinates at the standard point z, and the log Jacobian."""
        outer, slope = _smooth(self.quantiles, z[0])
        (centres, log_scales), _ = _smooth(jnp.stack([self.centres, self.log_scales]), z[0])
        coordinates = [outer, *(centres + jnp.exp(log_scales) * z[1:])]
        return dict(zip(model.nesting, coordinates, strict=True)), jnp.log(slope) + log_scales.sum()


class Standardise(NamedTuple):
    """For a rate in each group: each by its own rough centre and scale."""

    centres: Array
    scales: Array

    @classmethod
    def of(cls, model: Model, table: Table) -> "Standardise":
        a, b = model.conjugate(table) or (table.successes + 0.5, table.failures + 0.5)
        return cls(np.log(a / b)[0], np.sqrt(1 / a + 1 / b)[0])

    def apply(self, model: Model, z: Array) -> tuple[dict[str, Array], Array]:
        return {model.free[0]: self.centres + self.scales * z}, 0.0
