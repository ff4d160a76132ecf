"""The evidence, or marginal likelihood, by whichever means a problem allows."""

import numpy as np

from jbb.data.counts import Counts
from jbb.inference.accuracy import Evidence, fixed_evidence, warn_if_short, with_rounding
from jbb.inference.importance import ImportanceSampling
from jbb.inference.points import Engine, evidence_by
from jbb.inference.problem import Problem
from jbb.inference.quadrature.engine import Quadrature
from jbb.models.base import Model
from jbb.models.hints.base import hints_for
from jbb.numerics import special

_MOST_BY_QUADRATURE = 3  # free parameters; each multiplies the nodes by 24 or more


def engine_for(problem: Problem) -> Engine:
    return Quadrature() if problem.dimension <= _MOST_BY_QUADRATURE else ImportanceSampling()


def exact_evidence(problem: Problem) -> Evidence | None:
    """Where nothing needs integrating numerically."""
    model, table = problem.model, problem.table
    if (exact := hints_for(model).closed_form(table)) is not None:
        return with_rounding(problem, exact)
    if model.free:
        return None
    if model.rates_per_group:
        each = problem.one_group_each().log_likelihood(()).reshape(table.weight.shape)
        return with_rounding(problem, special.times(table.weight, each).sum(axis=-1))
    return fixed_evidence(problem)


def evidence_of(problem: Problem) -> Evidence:
    """Each data set's."""
    if not problem.size:
        return Evidence(np.zeros(0), np.zeros(0), np.zeros(0, bool))
    if (exact := exact_evidence(problem)) is not None:
        return exact
    if not problem.model.rates_per_group:
        return engine_for(problem).evidence(problem)
    # Errors add up over the groups, so each is integrated far beyond the usual target.
    table = problem.table
    merged, place = table.map(lambda column: column.reshape(1, -1)).distinct()
    alone = Problem(problem.model, merged).one_group_each()
    each = evidence_by(engine_for(alone).points(alone, fine=True))
    return with_rounding(
        problem, *(table.total(x[place].reshape(table.weight.shape)) for x in each[:2])
    )


def rough_log_evidence(problem: Problem) -> np.ndarray:
    """As much as a verdict needs of a check on its priors, which spares a sample's last rounds."""
    is_sampled = isinstance(engine_for(problem), ImportanceSampling)
    return (ImportanceSampling(0.1).evidence if is_sampled else evidence_of)(problem).log_evidence


def evidence(model: Model, data: Counts) -> Evidence:
    """The log evidence of `model` for one data set or a batch, with an estimate of its error.

    It is the integral of the likelihood over the priors: a closed form where there is one,
    quadrature that refines itself for up to three free parameters, and importance sampling beyond.
    A result that falls short has `converged` false, and gives a `ConvergenceWarning`.

    >>> import jbb
    >>> result = jbb.evidence(jbb.Hierarchical(), jbb.datasets.germination())
    >>> print(f"{result.log_evidence:.5f}", result.converged)
    -6.76042 True
    """
    flat = evidence_of(Problem.of(model, data, "evidence"))
    result = flat.map(lambda column: column.reshape(data.batch_shape)[()])
    warn_if_short(model, result)
    return result
