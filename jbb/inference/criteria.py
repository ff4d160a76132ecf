"""DIC and the leave-one-group-out log score, without sampling."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jbb.data.tables import Groups, Table, select
from jbb.distributions.binomial import binomial
from jbb.distributions.group_rates import Rates
from jbb.inference.accuracy import LARGEST_ERROR
from jbb.inference.evidence import evidence_of
from jbb.inference.few_nodes import few_nodes
from jbb.inference.points import Points
from jbb.inference.problem import Problem
from jbb.models.base import Model, Values
from jbb.numerics import special
from jbb.numerics.arrays import Array, equal_blocks, in_jax, xp
from jbb.priors.supports import Value
from jbb.runtime.kernels import Kernel
from jbb.runtime.threads import map_threads

_GROUPS_A_CALL = 128
_MANY_GROUPS, _DEGREE = 200, 5


class Criteria(NamedTuple):
    """For each data set."""

    dic: np.ndarray
    p_d: np.ndarray  # the effective number of parameters
    loo: np.ndarray  # for each group, its log probability given all the others

    @classmethod
    def of(cls, weight: Array, mean_log_likelihood: Array, at_mean: Array, loo: Array) -> Criteria:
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


def _terms(model: Model, values: Values, groups: Any) -> tuple[Array, Array, Array]:
    """The log likelihood; and for DIC, that of its focus and the group's rate."""
    log_likelihood = model.likelihood(values)(groups)
    if model.dic_focus == "rates":
        rates: Any = model.group_rates(values, groups)
        return log_likelihood, mean_binomial(rates, groups), rates.mean
    return log_likelihood, log_likelihood if model.dic_focus else 0.0, 0.0


@Kernel
def _pointwise(model: Model, integral: Any, values: dict, weights: Array, table: Table) -> dict:
    """Each group's leave-one-out score on these points, its error, and its terms of DIC."""
    groups = model.prepare_groups(table)

    def one(index: Array) -> Array:
        log_likelihood, *terms = _terms(model, values, select(groups, index))
        log_mean, error = integral.reweighted(0 * weights - log_likelihood)
        means = [xp.sum(special.times(weights, term)) for term in terms]
        return xp.stack([-xp.sum(log_mean), xp.sum(error), *means])

    index = np.arange(table.width)
    return {"each": jax.lax.map(one, index) if in_jax(weights) else np.array([*map(one, index)])}


def _on_all_points(points: Points, model: Model, table: Table) -> np.ndarray:
    """A row for each group of one data set."""
    cost = Problem(model, table).cost(2 * points.weights.size + 4000)

    def block(groups: np.ndarray) -> np.ndarray:
        common = (model, points.integral, points.values, points.weights)
        return _pointwise(*common, table.take((0, groups)), cost=cost)["each"]

    blocks = equal_blocks(table.width, min(table.width, _GROUPS_A_CALL))
    return np.vstack(map_threads(block, blocks))[: table.width]


def _on_few_nodes(points: Points, model: Model, table: Table) -> np.ndarray:
    """The same where one group hardly moves the posterior. The error is the difference between
    rules of two degrees."""
    degree = _DEGREE if table.total()[0] > 20 * _MANY_GROUPS else 2 * _DEGREE
    sizes = (math.comb(d + points.problem.dimension, d) for d in (degree, degree - 2))
    (fine, weights), (rough, others) = (few_nodes(points, size, natural=True) for size in sizes)
    values = model.values_at({name: np.append(fine[name], rough[name]) for name in fine})
    rules = np.zeros((len(weights) + len(others), 2))
    rules[: len(weights), 0], rules[len(weights) :, 1] = weights, others

    @np.errstate(all="ignore")
    def block(rows: np.ndarray) -> np.ndarray:
        groups = model.prepare_groups(table.map(lambda column: column[0, rows, None]))
        logs, *terms = np.broadcast_arrays(*_terms(model, values, groups))
        loo = logs[:, :1] - np.log(np.exp(logs[:, :1] - logs) @ rules)
        means = np.array([loo, *(term @ rules for term in terms)])
        return np.column_stack([loo[:, 0], np.ptp(means, axis=2).max(axis=0), *means[1:, :, 0]])

    blocks = np.array_split(np.arange(table.width), table.width * len(rules) // 2**15 + 1)
    return np.vstack(map_threads(block, blocks))


def criteria(points: Points) -> Criteria:
    """For one data set."""
    problem, evidence = points.problem, points.evidence
    model, (distinct, place) = problem.informed, problem.table.distinct()
    each = np.full((distinct.width, 4), np.inf)
    if problem.table.total()[0] >= _MANY_GROUPS and problem.dimension and not points.is_sampled:
        each = _on_few_nodes(points, model, distinct)
    if len(left := np.flatnonzero(~(each[:, 1] < 1e-6))):
        each[left] = _on_all_points(points, model, distinct.take((slice(1), left)))
    loo, error, mean_log_likelihood, rate = each.T

    def refit(group: int) -> float:
        without = distinct._replace(weight=distinct.weight - (np.arange(distinct.width) == group))
        return (evidence.log_evidence - evidence_of(Problem(problem.model, without)).log_evidence)[
            0
        ]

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
