"""Coordinates in which a posterior is close to a standard normal, by nested Laplace approximation.

NUTS diverges in the funnel of mean and spread, and is slow to cross between two modes; in these
coordinates there is neither. The Jacobian is exact, so a poor map costs time and never accuracy.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtr
lazy from scipy.interpolate import CubicSpline
lazy from scipy.linalg import qr

from jbb.inference.ladder import Ladder
from jbb.inference.modes import Modes, climb, guessed_window, highest_modes
from jbb.inference.problem import Problem
from jbb.models.hints.base import Normals, hints_for
from jbb.numerics import rule
from jbb.numerics.arrays import Array, in_jax, xp
from jbb.numerics.brackets import bracket_modes

_SCORES = np.linspace(-4, 4, 129)
_STEP = _SCORES[1] - _SCORES[0]
_NODES = 96
_LEAST_CURVATURE = 1e-3


def _smooth(table: Array, z: Array) -> tuple[Array, Array]:
    """A line through the table's columns at `_SCORES`, and its first row's slope. For NUTS, which
    follows the gradient, its corners are rounded."""
    if not in_jax(table, z):
        piece = ((z - _SCORES[0]) / _STEP).clip(0, len(_SCORES) - 2).astype(np.intp)
        slopes = (np.diff(table) / _STEP).take(piece, axis=1)
        return table.take(piece, axis=1) + slopes * (z - _SCORES[piece]), slopes[0]
    scores, step = _SCORES[::4], 4 * _STEP
    slopes = jnp.diff(table[:, ::4]) / step
    turns, past = jnp.diff(slopes), (z - scores[1:-1, None]) / (step / 3)
    value = (
        table[:, :1] + slopes[:, :1] * (z - scores[0]) + turns @ jax.nn.softplus(past) * step / 3
    )
    return value, slopes[0, 0] + turns[0] @ jax.nn.sigmoid(past)


def _climbed(problem: Problem) -> Ladder:
    """For any model, by climbing at each rung."""
    names = list(problem.model.free_scalars)
    outer, *inner = (names.index(name) for name in hints_for(problem.model).nesting)
    mode = highest_modes(problem).point

    def given(x: np.ndarray) -> Modes:
        return climb(problem, np.where(np.arange(len(names)) == outer, x[:, None], mode), inner)

    rungs = rule.place(guessed_window(problem, {}), 24)[0][:, 0]
    window = bracket_modes(lambda x: given(x).normal(_LEAST_CURVATURE)[0], rungs)
    rungs = rule.place(window, _NODES)[0]
    log_mass, covariances = (modes := given(rungs)).normal(_LEAST_CURVATURE)
    normals = Normals(log_mass, modes.point[:, inner], covariances, np.eye(len(inner)))
    return Ladder(window, rungs, normals, np.zeros(len(inner), bool))


def _quantiles(ladder: Ladder) -> np.ndarray:
    """Of the outermost parameter, at `_SCORES`."""
    index, logs = np.arange(len(ladder.rungs)), ladder.normals.log_mass
    # Its log density is close to a straight line or a parabola. Far down, it is levelled off.
    logs = -40 * np.tanh((logs.max() - logs) / 40)
    x = np.interp(np.linspace(0, index[-1], 2000), index, ladder.rungs)
    piece, curve = np.searchsorted(ladder.rungs[1:-1], x), CubicSpline(ladder.rungs, logs)(x)
    ends = logs[piece], logs[piece + 1]
    masses = np.exp(curve.clip(np.minimum(*ends), np.maximum(*ends) + 0.5))
    below = np.cumulative_sum((masses[1:] + masses[:-1]) * np.diff(x), include_initial=True)
    return np.interp(ndtr(_SCORES), below / below[-1], x)


def _aligned_root(covariance: np.ndarray, predictors: np.ndarray) -> np.ndarray:
    """The square root whose axes lie closest to the least certain predictors, along which the
    posterior is the most skewed."""
    if len(covariance) < 2:
        return np.sqrt(covariance)
    whitened = predictors @ (root := np.linalg.cholesky(covariance))
    chosen = whitened[qr(whitened.T, mode="r", pivoting=True)[1][: len(root)]]
    left, _, right = np.linalg.svd(chosen.T / np.linalg.norm(chosen, axis=1))
    return root @ left @ right


class Transport(NamedTuple):
    """The outermost coordinate by its quantiles; the others by their mode and scales given it.

    Attributes:
        order: Each of the model's scalars' place in the nesting.
        tables: At `_SCORES`: the quantiles, the centres, and the log scales along the `axes`.
        rotation: From the standard coordinates to those axes.
    """

    order: Array
    tables: Array
    axes: Array
    rotation: Array
    stretched: Array
    log_volume: Array  # of the axes

    @classmethod
    def of(cls, problem: Problem, ladder: Ladder | None = None) -> Transport:
        ladder = ladder or Ladder.of(problem) or _climbed(problem)
        quantiles = _quantiles(ladder) if ladder.window else _SCORES
        centres, covariances = ladder.at(quantiles)
        root = _aligned_root(covariances[len(_SCORES) // 2], ladder.normals.predictors)
        inverse = np.linalg.inv(root)
        # The axes along which the covariance grows with the outermost parameter.
        turn = np.linalg.eigh(inverse @ covariances[3 * len(_SCORES) // 4] @ inverse.T)[1]
        back = turn.T @ inverse
        log_scales = np.log(((back @ covariances) * back).sum(axis=-1)) / 2
        nesting = hints_for(problem.model).nesting
        order = np.array([nesting.index(name) for name in problem.model.free_scalars])
        tables = np.vstack([quantiles, centres.T, log_scales.T])
        return cls(
            order,
            tables,
            root @ turn,
            turn.T,
            ladder.stretched[:, None],
            np.linalg.slogdet(root)[1],
        )

    def apply(self, z: Array) -> tuple[Array, Array]:
        """The points (dimension, count) at such standard vectors, or at one; and log Jacobians."""
        z, size = z.reshape(len(z), -1), len(self.axes)
        rows, slope = _smooth(self.tables, z[0])
        log_scales, outer = rows[1 + size :], len(z) - size
        inner = rows[1 : 1 + size] + self.axes @ (xp.exp(log_scales) * (self.rotation @ z[outer:]))
        log_jacobian = xp.log(slope) + log_scales.sum(axis=0) + self.log_volume
        log_jacobian -= (self.stretched * xp.log1p(inner * inner)).sum(axis=0) / 2
        nested = xp.concatenate([rows[:outer], xp.where(self.stretched, xp.arcsinh(inner), inner)])
        return nested[self.order], log_jacobian


class Standardise(NamedTuple):
    """For many data sets at once: each coordinate by its own mode and scale."""

    centres: Array
    scales: Array

    @classmethod
    def of(cls, problem: Problem) -> Standardise:
        modes = highest_modes(problem)
        return cls(modes.point.T, np.sqrt(np.einsum("bii->ib", modes.normal(_LEAST_CURVATURE)[1])))

    def apply(self, z: Array) -> tuple[Array, Array]:
        return self.centres + self.scales * z.reshape(self.centres.shape), np.zeros(1)
