"""What a screen computes for each data set under models and priors that were given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jbb.data.tables import Table
from jbb.distributions.nearest_beta import nearest_mixture
from jbb.distributions.scalar import BetaMixtureDistribution
from jbb.inference.posterior import solve
from jbb.inference.problem import Problem
from jbb.inference.quadrature.integrand import Integrand
from jbb.learning.empirical_bayes import NULLS, Learnt
from jbb.learning.gradients import Evaluation, Gradient, evaluate
from jbb.models.base import RATES, Model
from jbb.numerics.arrays import Array, xp
from jbb.numerics.quadrature import Integral
from jbb.priors.base import Prior
from jbb.priors.batch_mixture import WIDTH
from jbb.priors.beta_mixture import MOST_COMPONENTS

_MOST_BETAS = 3  # each costs an evidence


def _has_spread(model: Model) -> bool:
    return "spread" in model.quantities(model.values_at(dict.fromkeys(model.free_scalars, 0.0)))


def null_of(models: Mapping[str, Model]) -> int:
    """The place of the model under which a data set is no discovery: of one rate, or the first."""
    return next((i for i, model in enumerate(models.values()) if not model.rates_differ), 0)


def spread_model_of(models: Mapping[str, Model]) -> int:
    """The place of the first model with a spread, or else of the first with an overall rate."""
    kinds = [(not _has_spread(model), model.rates_per_group) for model in models.values()]
    return kinds.index(min(kinds))


def share_weights(models: Mapping[str, Model]) -> np.ndarray:
    """Of the Dirichlet prior on the shares."""
    return np.where(np.arange(len(models)) == null_of(models), NULLS + 1, 1.0)


def with_rate_prior(models: Mapping[str, Model], prior: Prior) -> dict[str, Model]:
    return {
        label: model.with_priors(**{name: prior for name in RATES if name in model.priors})
        for label, model in models.items()
    }


@dataclass(frozen=True)
class _Moments(Gradient):
    """In place of the gradient."""

    def __call__(self, integrand: Integrand, integral: Integral) -> dict[str, Array]:
        core = integrand.model.core  # a wrapper's own parameter may have no nodes
        values = core.values_at(dict(zip(integrand.hints.nesting, integral.nodes, strict=True)))
        named = core.quantities(values)
        means = named[core.overall].value, named["spread"].value if "spread" in named else 0.0
        return {"moments": xp.stack([*map(integral.mean, means)])}


def screened(model: Model, table: Table) -> Evaluation:
    """The moments are the posterior means of the rate and the spread."""
    evaluation = evaluate(model, table, _Moments(), as_batch=True)
    if not len(evaluation.moments):
        mean = np.nan * evaluation.error
        if not model.rates_per_group:
            mean = solve(Problem(model, table)).quantity(model.overall).mean
        return evaluation._replace(moments=np.stack([mean, 0 * mean]))
    if _has_spread(model):
        _mark_infinite(model.core, table, evaluation.moments[1])
    return evaluation


def with_estimates(model: Model, tables: Sequence[Table], evaluation: Evaluation) -> Evaluation:
    """For a few data sets under a default prior: with the mean and spread that `fit` gives."""
    moments = evaluation.moments.copy()
    alone = (table.take([row]) for table in tables for row in range(len(table.weight)))
    for place, table in enumerate(alone):
        if (own := model.for_estimates(table)) != model:
            moments[:2, place] = screened(own, table).moments[:2, 0]
    return evaluation._replace(moments=moments)


def _mark_infinite(model: Model, table: Table, spread: np.ndarray) -> None:
    """A sum over nodes is always finite, so the tails decide whether a mean spread exists."""
    if model.tails(table.take([0]).where(False))["spread"].upper > 1:
        return
    y, f = table.successes, table.failures
    # A few groups of each kind settle the first moment, so few data sets need asking about.
    kinds = np.minimum([table.total(count) for count in (y, f, y > 0, f > 0, y * f > 0)], 3)
    _, first, kind = np.unique(kinds, axis=1, return_index=True, return_inverse=True)
    for index, member in enumerate(first):
        if (tails := model.tails(table.take([member]))["spread"]).upper <= 1:
            spread[kind == index] = np.inf if tails.exact else np.nan


def prior_on_the_rate(learnt: Learnt) -> Prior:
    """The few Betas that are nearest to a learnt mixture, whatever the spread."""
    prior, share = learnt
    sides = prior.weights[0], prior.weights[1:].sum(axis=0)
    weights = (1 - share) * sides[0] / sides[0].sum() + share * sides[1] / sides[1].sum()
    # A Beta's log odds have about the mean log((a - 1/2) / (b - 1/2)),
    # and the variance 1 / (a - 1/2) + 1 / (b - 1/2).
    shapes = 0.5 + (1 + np.exp([prior.log_odds, -prior.log_odds])) / WIDTH**2
    used = np.sort(np.argsort(weights)[-MOST_COMPONENTS:])
    mixture = BetaMixtureDistribution(weights[used] / weights[used].sum(), *shapes[:, used])
    return nearest_mixture(mixture, _MOST_BETAS)
