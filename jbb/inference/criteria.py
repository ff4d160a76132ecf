"""DIC and the leave-one-group-out log score, without sampling."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jbb.data.tables import Groups, Table, select
from jbb.distributions.binomial import binomial
from jbb.distributions.group_rates import Rates
from jbb.inference.accuracy import LARGEST_ERROR
from jbb.inference.evidence import evidence_of
from jbb.inference.points import Points
from jbb.inference.problem import Problem
from jbb.models.base import Model
from jbb.numerics import special
from jbb.numerics.arrays import Array, equal_blocks, in_jax, xp
from jbb.priors.supports import Value
from jbb.runtime.kernels import Kernel
from jbb.runtime.threads import map_threads

_GROUPS_A_CALL = 128


class Criteria(NamedTuple):
    """For each data set."""

    dic: np.ndarray
    p_d: np.ndarray  # the effective number of parameters
    loo: np.ndarray  # for each group, its log probability given all the others

    @classmethod
    def of(
        cls, weight: Array, mean_log_likelihood: Array, at_mean: Array, loo: Array
    ) -> "Criteria":
        """From each group's mean log likelihood, and that at the posterior mean."""
        mean, plug_in = (
            -2 * special.times(weight, x).sum(-1) for x in (mean_log_likelihood, at_mean)
        )
        return cls(2 * mean - plug_in, mean - plug_in, loo)


def mean_binomial(rates: Rates, groups: Groups) -> Array:
    """The binomial log probability, averaged over a Beta rate."""
    of_total = special.digamma_excess(rates.dispersion)
    log_rate, log_rest = (
        special.log(share) + special.digamma_excess(rates.dispersion / (share + 1e-300)) - of_total
        for share in (rates.mean, rates.complement)
    )
    return binomial(Value(rates.mean, log_rate, rates.complement, log_rest))(groups)


@Kernel
def _pointwise(model: Model, integral: Any, values: dict, weights: Array, table: Table) -> dict:
    """Each group's leave-one-out score on these points, its error, and its terms of DIC."""
    groups = model.prepare_groups(table)

    def one(index: Array) -> Array:
        group = select(groups, index)
        log_likelihood, rate = model.likelihood(values)(group) + 0 * weights, 0.0
        log_mean, error = integral.reweighted(-log_likelihood)
        if model.dic_focus == "rates":
            rates: Any = model.group_rates(values, group)
            log_likelihood, rate = mean_binomial(rates, group), rates.mean
        terms = (log_likelihood, rate) if model.dic_focus else (0.0, 0.0)
        means = [xp.sum(special.times(weights, term)) for term in terms]
        return xp.stack([-xp.sum(log_mean), xp.sum(error), *means])

    index = np.arange(table.width)
    return {"each": jax.lax.map(one, index) if in_jax(weights) else np.array([*map(one, index)])}


def criteria(points: Points) -> Criteria:
    """For one data set."""
    problem, evidence = points.problem, points.evidence
    model, (distinct, place) = problem.model.pinned(), problem.table.distinct()
    cost = Problem(model, distinct).cost(2 * points.weights.size + 4000)

    def block(groups: np.ndarray) -> np.ndarray:
        common = (model, points.integral, points.values, points.weights)
        return _pointwise(*common, distinct.take((0, groups)), cost=cost)["each"]

    blocks = equal_blocks(distinct.width, min(distinct.width, _GROUPS_A_CALL))
    loo, error, mean_log_likelihood, rate = np.vstack(map_threads(block, blocks))[
        : distinct.width
    ].T

    def refit(group: int) -> float:
        without = distinct._replace(weight=distinct.weight - (np.arange(distinct.width) == group))
        return (evidence.log_evidence - evidence_of(Problem(model, without)).log_evidence)[0]

    # Without an influential group the posterior moves off the points, which the error shows.
    allowed = evidence.error + (5 * LARGEST_ERROR if points.is_sampled else 2e-6)
    counted = distinct.weight[0] > 0
    influential = np.flatnonzero(~(error < allowed) & counted)
    loo[influential] = map_threads(refit, influential.tolist())
    groups = model.prepare_groups(distinct.take(0))
    if model.dic_focus == "rates":
        at_mean = binomial(Value.of(rate))(groups)
    elif model.dic_focus:
        priors = model.free_scalars.items()
        means = [
            prior.support.coordinate(points.mean(points.quantities[s].value)) for s, prior in priors
        ]
        at_mean = model.likelihood(problem.values(means))(groups)
    else:
        at_mean = np.full(distinct.width, np.nan)
    loo = np.where(counted, loo, 0.0)[None, place]
    return Criteria.of(distinct.weight, mean_log_likelihood, at_mean, loo)
