"""Coordinates in which a posterior is close to a standard normal, by nested Laplace approximation.

NUTS diverges in the funnel of mean and spread, and is slow to cross between two modes; in these
coordinates there is neither. The Jacobian is exact, so a poor map costs time and never accuracy.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtr, softmax

from jbb.inference.modes import Modes, climb, guessed_window, highest_modes
from jbb.inference.problem import Problem
from jbb.models.hints.base import hints_for
from jbb.numerics import rule
from jbb.numerics.arrays import Array
from jbb.numerics.brackets import bracket_modes

_SCORES = np.linspace(-4, 4, 33)
_STEP = _SCORES[1] - _SCORES[0]
_NODES = 96
_LEAST_CURVATURE = 1e-3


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
    """The outermost coordinate by its quantiles; the others by their mode and scales given it."""

    order: Array  # each of the model's scalars' place in the nesting
    quantiles: Array
    centres: Array
    log_scales: Array
    rotation: Array  # the Cholesky factor of the inner coordinates' correlations

    @classmethod
    def of(cls, problem: Problem) -> "Transport":
        names = list(problem.model.free_scalars)
        outer, *inner = order = [names.index(name) for name in hints_for(problem.model).nesting]
        mode = highest_modes(problem).point

        def given(x: np.ndarray) -> Modes:
            return climb(problem, np.where(np.arange(len(names)) == outer, x[:, None], mode), inner)

        rungs = rule.place(guessed_window(problem, {}), 24)[0][:, 0]
        window = bracket_modes(lambda x: given(x).normal(_LEAST_CURVATURE)[0], rungs)
        nodes, steps = rule.place(window, _NODES)
        log_mass, covariance = (modes := given(nodes)).normal(_LEAST_CURVATURE)
        mass, index = softmax(log_mass + np.log(steps)), np.arange(_NODES)
        scales = np.sqrt(np.einsum("kii->ki", covariance))
        correlations = np.tensordot(mass, covariance / scales[:, None] / scales[..., None], 1)
        # Between the nodes the log mass is taken as straight, which keeps the quantiles smooth.
        places = np.linspace(0, _NODES - 1, 4000)
        dense = np.exp(np.interp(places, index, np.log(mass + 1e-300)))
        at = np.interp(ndtr(_SCORES), (np.cumsum(dense) - dense / 2) / dense.sum(), places)
        columns = np.hstack([modes.point[:, order], np.log(scales)])
        tables = np.array([np.interp(at, index, column) for column in columns.T])
        rotation = np.linalg.cholesky(correlations)
        return cls._make([np.argsort(order), tables[0], *np.split(tables[1:], 2), rotation])

    def apply(self, z: Array) -> tuple[Array, Array]:
        """The point (dimension, 1) at the standard vector z, and the log Jacobian."""
        outer, slope = _smooth(self.quantiles, z[0])
        (centres, log_scales), _ = _smooth(jnp.stack([self.centres, self.log_scales]), z[0])
        nested = jnp.append(outer, centres + jnp.exp(log_scales) * (self.rotation @ z[1:]))
        return nested[self.order, None], jnp.log(slope) + log_scales.sum()


class Standardise(NamedTuple):
    """For many data sets at once: each coordinate by its own mode and scale."""

    centres: Array
    scales: Array

    @classmethod
    def of(cls, problem: Problem) -> "Standardise":
        modes = highest_modes(problem)
        return cls(modes.point.T, np.sqrt(np.einsum("bii->ib", modes.normal(_LEAST_CURVATURE)[1])))

    def apply(self, z: Array) -> tuple[Array, Array]:
        return self.centres + self.scales * z.reshape(self.centres.shape), 0.0
