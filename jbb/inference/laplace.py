"""Laplace's approximation: a second opinion on the evidence."""

from dataclasses import dataclass

import numpy as np

from jbb.data.counts import Counts
from jbb.inference.evidence import evidence_of
from jbb.inference.modes import highest_modes
from jbb.inference.problem import Problem
from jbb.models.base import Model
from jbb.numerics import special
from jbb.numerics.arrays import Array


@dataclass(frozen=True)
class Laplace:
    """A normal approximation to the posterior, in logit and log coordinates.

    Attributes:
        log_evidence: With the batch's shape; NaN where the mode is too flat to give one.
        mode: The mode of the coordinates' density, Jacobian included, along the last axis.
        parameters: The names along that axis. For `Separate` the axis holds each group's rate.
    """

    log_evidence: Array
    mode: np.ndarray
    parameters: tuple[str, ...]
    _blocks: np.ndarray  # the covariance's diagonal blocks: (..., blocks, size, size)

    @property
    def converged(self) -> Array:
        """Whether a mode was found that gives an approximation."""
        return ~np.isnan(self.log_evidence)

    @property
    def covariance(self) -> np.ndarray:
        """The inverse of minus the Hessian at the mode."""
        if self._blocks.shape[-3] == 1:
            return self._blocks[..., 0, :, :]
        return self._blocks[..., 0] * np.eye(self._blocks.shape[-3])

    def __repr__(self) -> str:
        log_evidence, mode = (
            np.array2string(np.asarray(x), precision=4) for x in (self.log_evidence, self.mode)
        )
        return f"Laplace(log_evidence={log_evidence}, parameters={self.parameters}, mode={mode})"


def laplace_of(problem: Problem, *, autodiff: bool = False) -> Laplace:
    """The approximation for each data set, at its highest mode."""
    model, (count, groups) = problem.model, problem.table.weight.shape
    names, size = tuple(model.free_scalars), problem.dimension
    blocks = groups if model.rates_per_group and size else 1
    if not (count and size):
        exact = evidence_of(problem).log_evidence
        mode, covariance = np.zeros((count, blocks * size)), np.zeros((count, blocks, size, size))
        return Laplace(exact, mode, names, covariance)
    modes = highest_modes(
        problem.one_group_each() if model.rates_per_group else problem, autodiff=autodiff
    )
    log_evidence, covariance = modes.normal()
    if model.rates_per_group:
        log_evidence = special.times(problem.table.weight, log_evidence.reshape(count, -1)).sum(1)
    covariance = covariance.reshape(count, blocks, size, size)
    return Laplace(log_evidence, modes.point.reshape(count, -1), names, covariance)


def laplace(model: Model, data: Counts) -> Laplace:
    """Laplace's approximation to the evidence, from the mode and the autodiff Hessian.

    It differs from `evidence` by a few tenths wherever the posterior is skewed, as it is with few
    groups or little spread; that is the approximation's roughness and no fault of the integral.
    """
    flat = laplace_of(Problem.of(model, data, "laplace"), autodiff=True)
    log_evidence, mode, blocks = (
        x.reshape(data.batch_shape + x.shape[1:])
        for x in (flat.log_evidence, flat.mode, flat._blocks)
    )
    return Laplace(log_evidence[()], mode, flat.parameters, blocks)
