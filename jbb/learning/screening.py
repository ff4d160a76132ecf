"""What a screen computes for each data set, and the prior on the rate that it learns first."""

from collections.abc import Mapping, Sequence

import numpy as np

from jbb.data.tables import Table
from jbb.inference.posterior import solve
from jbb.inference.problem import Problem
from jbb.inference.quadrature.integrand import Integrand
from jbb.learning.gradients import Evaluation, Gradient, evaluate
from jbb.learning.hyperparameters import Hyperparameters
from jbb.learning.tuning import Fit, SummedEvidence, roughly
from jbb.models.base import RATES, Model
from jbb.models.pooled import Pooled
from jbb.numerics import special
from jbb.numerics.arrays import Array
from jbb.numerics.quadrature import Integral
from jbb.priors.base import Prior

# Within this much log evidence of the maximum, a prior is within its own standard error.
_CLOSE_ENOUGH = 0.5
_THINNING = 5
# Smooth, overlapping bands of the log spread, for the check of misfit.
_BANDS, _BAND_WIDTH = np.log([0.25, 0.5, 1, 2, 4]), 0.3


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
    return np.where(np.arange(len(models)) == null_of(models), 10.0, 1.0)


def with_rate_prior(models: Mapping[str, Model], prior: Prior) -> dict[str, Model]:
    return {
        label: model.with_priors(**{name: prior for name in RATES if name in model.priors})
        for label, model in models.items()
    }


class _Moments(Gradient):
    """Learning and the last pass have the same outputs, so that they share compiled kernels."""

    def quantities(self, integrand: Integrand, integral: Integral) -> list[Array]:
        core = integrand.model.core  # a wrapper's own parameter may have no nodes
        values = core.values_at(dict(zip(integrand.hints.nesting, integral.nodes, strict=True)))
        named = core.quantities(values)
        if "spread" not in named:
            return [named[core.overall].value, 0.0]
        spread = named["spread"]
        bands = [special.exp(-0.5 * ((spread.log - at) / _BAND_WIDTH) ** 2) for at in _BANDS]
        return [named[core.overall].value, spread.value, *bands]


def screened(model: Model, table: Table) -> Evaluation:
    """The moments are the posterior means of the rate, the spread and each band of the spread."""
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


def learn_rate(
    models: Mapping[str, Model],
    tables: Sequence[Table],
    shares: np.ndarray | None,
) -> Fit:
    """The models under the one Beta prior on `rate` and `mean` that suits these data sets best."""
    others = {name for model in models.values() for name in model.priors} - set(RATES)
    parameters = Hyperparameters(models, others)
    # The pooled model on the totals is a formula, and its optimum is seldom far off.
    totals = [
        Table(t.total(t.successes), t.total(t.failures), 1.0 * (t.total() > 0)) for t in tables
    ]
    totals = [table.map(lambda column: column[:, None]) for table in totals]
    first = SummedEvidence(Hyperparameters({"": Pooled()}), totals, np.ones(1))
    start = roughly(first, first.parameters.start, _CLOSE_ENOUGH / 100)
    slopes = np.array([first(start.place + 0.01 * axis).gradient for axis in np.eye(2)])
    curvature = (start.gradient - slopes) / 0.01
    curvature = (curvature + curvature.T) / 2
    objective = SummedEvidence(parameters, tables, share_weights(models), shares, screened, 6)
    place = start.place
    if (size := len(objective) // _THINNING) >= 500 and np.linalg.eigvalsh(curvature)[0] > 1:
        # The two objectives' gradients go together, so a few data sets tell their difference, and
        # the first full pass is often the last.
        ours, theirs = (o.sample(size, np.random.default_rng(0))(place) for o in (objective, first))
        slope = start.gradient + _THINNING * (ours.gradient - theirs.gradient)
        place = place + np.nan_to_num(np.linalg.solve(curvature, slope)).clip(-1, 1)
        place = place.clip(parameters.lower, parameters.upper)
    return roughly(objective, place, _CLOSE_ENOUGH, curvature).details
