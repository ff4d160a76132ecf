"""One data set's posterior, by whichever means its model allows. No labels and no tables."""

import math
from functools import cached_property

import jax
import numpy as np
from scipy.special import poch

from jbb.data.tables import Groups, Table
from jbb.distributions.binomial import binomial
from jbb.distributions.scalar import (
    BetaDistribution,
    BetaMixtureDistribution,
    Distribution,
    Point,
    Tabulated,
)
from jbb.errors import InputError
from jbb.inference import marginals
from jbb.inference.criteria import Criteria, criteria, deviance_criterion, mean_binomial
from jbb.inference.evidence import Evidence, table_evidence
from jbb.inference.group_rates import group_rates, is_comb
from jbb.inference.quadrature.grid import COARSE, FINE, Grid
from jbb.models.base import Model, Rates
from jbb.models.pooled import BinomialRate
from jbb.numerics import special
from jbb.numerics.arrays import Array
from jbb.numerics.splines import LogSpline, side_by_side
from jbb.priors.base import Fixed
from jbb.priors.beta_mixture import BetaMixture
from jbb.priors.families import Beta
from jbb.priors.supports import UNIT, Value

_MOST_ON_THE_FINE_GRID = 32


class OnGrid:
    """The general case: everything comes from the quadrature's nodes."""

    def __init__(self, model: Model, table: Table, *, eager: bool = False) -> None:
        self.model, self.table, self._eager = model, table, eager

    @cached_property
    def grid(self) -> Grid:
        """Enough for integrals."""
        if not self._eager and self.table.weight.size <= _MOST_ON_THE_FINE_GRID:
            return self.fine_grid  # which the quantiles need anyway; this saves a compilation
        return Grid(self.model, self.table, COARSE, eager=self._eager)

    @cached_property
    def fine_grid(self) -> Grid:
        """Enough for quantiles."""
        return Grid(self.model, self.table, FINE, eager=self._eager)

    @cached_property
    def _sharp_grid(self) -> Grid:
        return marginals.sharpened(self.fine_grid)

    @property
    def evidence(self) -> Evidence:
        return self.grid.evidence

    @property
    def names(self) -> list[str]:
        """The parameters and the quantities derived from them."""
        point = self.model.values_at(dict.fromkeys(self.model.free, 0.0))
        return list(marginals.quantities(self.model, point))

    def quantity(self, name: str) -> Distribution:
        self.model.pinned()  # refuses a user's model whose formulas have changed
        return marginals.marginal(self._sharp_grid, name)

    def moment(self, name: str, power: float, complement_power: float = 0) -> Array:
        return marginals.moment(self.fine_grid, name, power, complement_power)

    def rates(self, index: Array) -> Distribution:
        """The rates of the groups at `index`; of a new group if that is None."""
        counts = (0, 0) if index is None else (column[0, index] for column in self.table[:2])
        return group_rates(self._grid_for_rates(np.size(index)), *counts)

    def _grid_for_rates(self, count: int) -> Grid:
        """Many groups narrow the posterior, until a few nodes serve each group's mixture."""
        if count > _MOST_ON_THE_FINE_GRID:
            for grid in (self.grid.thinned(), self.grid):
                if not is_comb(grid):
                    return grid
        return self.fine_grid

    def draw(self, count: int, generator: np.random.Generator) -> dict[str, Value]:
        """Parameter values with the draws along the first axis, to broadcast against the groups."""
        coordinates = self.fine_grid.draw(count, generator)
        values = self.model.pinned().values_at(
            {name: x[:, None] for name, x in coordinates.items()}
        )
        return jax.tree.map(lambda x: np.broadcast_to(x, (count, 1)), values)

    def criteria(self) -> Criteria:
        return criteria(self.grid, self.table)


class Conjugate(OnGrid):
    """A Beta prior, or a mixture of Betas, on the one rate or on each group's: closed forms.

    Attributes:
        weights, alpha, beta: Of the posterior's components, which run along the first axis.
    """

    def __init__(self, model: Model, table: Table) -> None:
        super().__init__(model, table, eager=True)
        self._counts = [c[0] if model.rates_per_group else table.total(c)[0] for c in table[:2]]
        self.weights, self.alpha, self.beta = model.rate.updated(*self._counts)

    @cached_property
    def evidence(self) -> Evidence:  # type: ignore[override]
        return Evidence(*(x[0] for x in table_evidence(self.model, self.table)))

    def quantity(self, name: str) -> Distribution:
        return _beta_mixture(self.weights, self.alpha, self.beta)

    def moment(self, name: str, power: float, complement_power: float = 0) -> Array:
        a, b = self.alpha + power, self.beta + complement_power
        ratio = _rising(self.alpha, power) * _rising(self.beta, complement_power)
        ratio = self.weights * ratio / _rising(self.alpha + self.beta, power + complement_power)
        return np.where((a > 0) & (b > 0), ratio, math.inf).sum(axis=0)

    def rates(self, index: Array) -> Distribution:
        own = (self.weights, self.alpha, self.beta)
        if not self.model.rates_per_group:
            return _beta_mixture(*(np.multiply.outer(x, np.ones(np.shape(index))) for x in own))
        if index is not None:
            return _beta_mixture(*(x[:, index] for x in own))
        if any(map(np.ndim, jax.tree.leaves(self.model))):
            raise InputError(
                "the prior holds a value for each group, so it says nothing of a new one"
            )
        return _beta_mixture(*self.model.rate.updated(0.0, 0.0))

    def draw(self, count: int, generator: np.random.Generator) -> dict[str, Value]:
        weights, *shapes = (x.reshape(len(x), -1) for x in (self.weights, self.alpha, self.beta))
        shape, chosen = (count, weights.shape[1]), np.zeros((1, 1), int)
        if len(weights) > 1:
            chosen = (generator.random(shape) > weights.cumsum(axis=0)[:-1, None]).sum(axis=0)
        alpha, beta = (np.take_along_axis(x, chosen, axis=0) for x in shapes)
        return {"rate": Value.of(generator.beta(alpha, beta, shape))}

    def criteria(self) -> Criteria:
        y, f, weight = (column[0] for column in self.table)
        groups = Groups.of(y, f)
        # A row of frequency 0 has no part in the posterior to take out.
        present = (weight > 0) | self.model.rates_per_group
        others = (total - own * present for total, own in zip(self._counts, (y, f), strict=True))
        shares, alpha, beta = self.model.rate.updated(*others)
        each = special.log(shares) + special.log_beta_ratio(alpha, beta, y, f)
        loo = (groups.log_ways + special.log_sum_exp(each, axis=0)) * (weight > 0)

        shares, alpha, beta = (x.reshape(len(x), -1) for x in (self.weights, self.alpha, self.beta))
        rates = Rates(alpha / (alpha + beta), beta / (alpha + beta), 1 / (alpha + beta))
        mean_log_likelihood = (shares * mean_binomial(rates, groups)).sum(axis=0)
        at_mean = binomial(Value.of((shares * rates.mean).sum(axis=0)))(groups)
        return Criteria(*deviance_criterion(weight, mean_log_likelihood, at_mean), loo)


def _beta_mixture(weights: Array, alpha: Array, beta: Array) -> Distribution:
    if len(weights) == 1:
        return BetaDistribution(alpha[0], beta[0])
    return BetaMixtureDistribution(weights, alpha, beta)


def _rising(x: Array, power: float) -> Array:
    with np.errstate(all="ignore"):
        return np.where(x + power > 0, poch(x, power), 1.0)


class EachAlone(OnGrid):
    """A rate for each group under a prior that is not conjugate: a small posterior for each."""

    def _alone(self, index: int | None) -> OnGrid:
        counts = (0.0, 0.0) if index is None else (column[0, index] for column in self.table[:2])
        model = self.model
        if isinstance(model.rate, Fixed) and np.ndim(model.rate.value):
            if index is None:
                raise InputError("each group's rate is fixed, which says nothing of a new group")
            model = model.with_priors(rate=model.rate.value[index])
        return OnGrid(model, Table(*(np.full((1, 1), x) for x in (*counts, 1.0))), eager=True)

    @cached_property
    def _each(self) -> list[OnGrid]:
        return [self._alone(index) for index in range(self.table.weight.shape[1])]

    @cached_property
    def evidence(self) -> Evidence:  # type: ignore[override]
        return Evidence(*(x[0] for x in table_evidence(self.model, self.table)))

    def quantity(self, name: str) -> Distribution:
        return self.rates(np.arange(len(self._each)))

    def moment(self, name: str, power: float, complement_power: float = 0) -> Array:
        return np.array([one.moment(name, power, complement_power) for one in self._each])

    def rates(self, index: Array) -> Distribution:
        if np.ndim(index) == 0:
            return self._alone(index).quantity("rate")
        each = [self._each[i].quantity("rate") for i in index]
        mean, sd = np.array([(one.mean, one.sd) for one in each]).T
        if isinstance(each[0], Point):
            return Point(mean, UNIT)
        arrays = [
            np.array(one.spline.arrays)[:, None] for one in each if isinstance(one, Tabulated)
        ]
        return Tabulated(LogSpline(*side_by_side(arrays)), each[0].support, mean, sd)

    def draw(self, count: int, generator: np.random.Generator) -> dict[str, Value]:
        each = [one.draw(count, generator) for one in self._each]
        return jax.tree.map(lambda *columns: np.concatenate(columns, axis=1), *each)

    def criteria(self) -> Criteria:
        each = np.array([(*one.criteria()[:2], one.evidence.log_evidence) for one in self._each])
        weight = self.table.weight[0]
        dic, p_d = weight @ each[:, :2]
        return Criteria(dic, p_d, each[:, 2] * (weight > 0))


def posterior_of(model: Model, table: Table, *, eager: bool = False) -> OnGrid:
    if isinstance(model, BinomialRate) and isinstance(model.rate, Beta | BetaMixture):
        return Conjugate(model, table)
    return (EachAlone if model.rates_per_group else OnGrid)(model, table, eager=eager)
