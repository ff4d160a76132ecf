"""A log evidence with its error, and the accuracy that it must reach."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jbb.errors import ConvergenceWarning
from jbb.inference.problem import Problem
from jbb.models.base import Model
from jbb.numerics.arrays import EPSILON, Array, stop_gradient, xp
from jbb.text.wording import plural

LARGEST_ERROR = 0.01


class Evidence(NamedTuple):
    """The log evidence of a model; each field has the batch's shape.

    Attributes:
        log_evidence: The log probability of the counts, binomial coefficients included.
        error: An estimate, on the safe side, of its absolute error.
        converged: Whether the error is below 0.01 and, with up to three free parameters, within
            1e-6 + 1e-14 x total trials.
    """

    log_evidence: Array
    error: Array
    converged: Array

    def map(self, function: Callable[[Array], Array]) -> Evidence:
        return Evidence(*map(function, self))

    def __repr__(self) -> str:
        if np.ndim(self.error):
            return (
                f"Evidence for {plural(self.error.size, 'data set')}, "
                f"{self.converged.sum():,} converged, largest error {self.error.max(initial=0):.0e}"
                f"\nlog_evidence: {np.array2string(self.log_evidence, precision=6, threshold=8)}"
            )
        return (
            f"Evidence(log_evidence={self.log_evidence:.6f}, error={self.error:.1e}, "
            f"converged={self.converged})"
        )


def tolerance(trials: Array) -> Array:
    """The accuracy promised for a log evidence; the second term is float64 rounding."""
    return 1e-6 + 1e-14 * trials


def with_rounding(
    problem: Problem, log_evidence: Array, error: Array = None, *, sampled: bool = False
) -> Evidence:
    """Add the rounding error to an engine's own, and hold the sum against the tolerance.

    A closed form has no `error`.
    """
    model, table = problem.model, problem.table
    squares = table.trials
    total = table.total(squares)
    squares *= squares  # in place, as this is much of the host's work for a batch
    squares *= table.weight
    # Part of the rounding is common to all trials, and part independent between groups.
    rounding = (100 * total**2 + 576 * table.total(squares)) ** 0.5 + 500
    if error is None:
        # A formula's terms lack the factor of log trials that a spread brings.
        size = abs(xp.nan_to_num(stop_gradient(log_evidence), neginf=0))
        rounding, error = rounding / 4 + 4 * size + 375, 0.0
    elif not model.free:
        # Groups of equal size round alike, and there are no nodes over which that averages out.
        rounding = xp.maximum(rounding, 40 * total + 250 * table.total())
    from_priors = stop_gradient(sum(prior.rounding for prior in model.priors.values()))
    error = error + EPSILON * rounding + from_priors
    allowed = LARGEST_ERROR if sampled else xp.minimum(tolerance(total), LARGEST_ERROR)
    return Evidence(log_evidence, error, (error <= allowed) & (log_evidence <= error))


def fixed_evidence(problem: Problem) -> Evidence:
    """With no free parameter, it is the likelihood."""
    return with_rounding(problem, problem.log_likelihood(()), 0.0)


def warn_if_short(model: Model, result: Evidence) -> None:
    if not result.converged.all():
        count = np.size(result.error)
        which = f" for {np.sum(~result.converged):,} of {count:,} data sets" if count > 1 else ""
        warnings.warn(
            f"the evidence of {model.name} has not converged{which}: its error may be "
            f"{np.max(result.error):.2g}. Rounding does this beyond about 1e12 trials in all, and "
            "so do a prior with a jump or a spike, and many parameters with many modes.",
            ConvergenceWarning,
            stacklevel=3,
        )
