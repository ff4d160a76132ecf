"""DIC and the leave-one-group-out log score, without sampling."""

from typing import NamedTuple

import jax
import numpy as np

from jbb.data.tables import Groups, Table
from jbb.distributions.binomial import binomial
from jbb.inference.quadrature.grid import MOST_EAGER_GROUPS, Grid
from jbb.models.base import Model, Rates
from jbb.numerics import special
from jbb.numerics.arrays import Array, xp
from jbb.numerics.quadrature import ErrorChecks, Integral
from jbb.priors.supports import Value
from jbb.runtime.kernels import Kernel, map_threads

_GROUPS_A_CALL = 128


class Criteria(NamedTuple):
    dic: float
    p_d: float  # the effective number of parameters
    loo: np.ndarray  # for each group, its log probability given all the others


def deviance_criterion(
    weight: Array, mean_log_likelihood: Array, at_mean: Array
) -> tuple[float, float]:
    """DIC and pD, from each group's mean log likelihood and that at the posterior mean."""
    mean, plug_in = (
        -2 * special.times(weight, logs).sum() for logs in (mean_log_likelihood, at_mean)
    )
    return 2 * mean - plug_in, mean - plug_in


def mean_binomial(rates: Rates, groups: Groups) -> Array:
    """The binomial log probability, averaged over a Beta rate."""
    of_total = special.digamma_excess(rates.dispersion)
    log_rate, log_rest = (
        special.log(share) + special.digamma_excess(rates.dispersion / (share + 1e-300)) - of_total
        for share in (rates.mean, rates.complement)
    )
    return binomial(Value(rates.mean, log_rate, rates.complement, log_rest))(groups)


def _pointwise(
    model: Model, integral: Integral, values: dict, weights: Array, group: Groups
) -> Array:
    """One group's leave-one-out score on the full fit's nodes, its error, and its terms of DIC."""
    log_likelihood = model.likelihood(values)(group) + 0 * weights
    log_mean, error = integral.reweighted(-log_likelihood, ErrorChecks.LOCAL)
    rate: Array = 0.0
    if model.dic_focus == "rates":
        rates = model.group_rates(values, group)
        log_likelihood, rate = mean_binomial(rates, group), rates.mean
    terms = (log_likelihood, rate) if model.dic_focus else (0.0, 0.0)
    means = [xp.sum(special.times(weights, term)) for term in terms]
    return xp.stack([-xp.sum(log_mean), xp.sum(error), *means])


@Kernel
def _compiled(model: Model, log_shares: tuple, values: dict, weights: Array, counts: Array) -> dict:
    integral = Integral(0.0, log_shares=log_shares)
    each = jax.lax.map(
        lambda group: _pointwise(model, integral, values, weights, group), Groups.of(*counts)
    )
    return {"each": each}


def _each_group(grid: Grid, table: Table) -> np.ndarray:
    shared = (grid.values, grid.weights)
    counts = np.concatenate(table[:2])
    if grid.eager and counts.shape[1] <= MOST_EAGER_GROUPS:
        with np.errstate(all="ignore"):
            groups = zip(*Groups.of(*counts), strict=True)
            return np.array(
                [_pointwise(grid.model, grid.integral, *shared, Groups(*g)) for g in groups]
            ).T

    def call(first: int) -> np.ndarray:
        part = counts.take(np.arange(first, first + _GROUPS_A_CALL), axis=1, mode="clip")
        return np.asarray(_compiled(grid.model, grid.integral.log_shares, *shared, part)["each"])

    return np.concatenate(map_threads(call, range(0, counts.shape[1], _GROUPS_A_CALL)))[
        : counts.shape[1]
    ].T


def criteria(grid: Grid, table: Table) -> Criteria:
    model = grid.model
    distinct, place = table.distinct()
    weight, groups = distinct.weight[0], Groups.of(distinct.successes[0], distinct.failures[0])
    loo, error, mean_log_likelihood, rate = _each_group(grid, distinct)

    def refit(group: Array) -> float:
        without = distinct._replace(weight=distinct.weight - (np.arange(len(weight)) == group))
        return (
            grid.evidence.log_evidence
            - Grid(model, without, {}, eager=grid.eager).evidence.log_evidence
        )

    # Without an influential group the posterior moves off the nodes, which the error shows.
    influential = np.flatnonzero(~(error < 2e-6 + grid.evidence.error) & (weight > 0))
    loo[influential] = (
        [refit(g) for g in influential] if grid.eager else map_threads(refit, influential)
    )
    loo = np.where(weight > 0, loo, 0.0)[place]
    if model.dic_focus is None:
        return Criteria(np.nan, np.nan, loo)
    if model.dic_focus == "rates":
        at_mean = binomial(Value.of(rate))(groups)
    else:
        means = {name: Value.of(grid.mean(value.value)) for name, value in grid.values.items()}
        at_mean = model.likelihood(means)(groups)
    return Criteria(*deviance_criterion(weight, mean_log_likelihood, at_mean), loo)
