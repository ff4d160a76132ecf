"""A problem's posteriors, by whichever means its model allows. No labels and no tables.

Everything has the data sets along a first axis, but for draws, which have them along the last.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

import jax
import numpy as np
from scipy.special import poch

from jbb.distributions.binomial import binomial
from jbb.distributions.group_rates import Rates
from jbb.distributions.scalar import (
    BetaDistribution,
    BetaMixtureDistribution,
    Distribution,
    concatenated,
)
from jbb.errors import IMPOSSIBLE, InputError
from jbb.inference.accuracy import Evidence
from jbb.inference.criteria import Criteria, criteria, mean_binomial
from jbb.inference.evidence import engine_for, evidence_of
from jbb.inference.group_marginals import group_marginals
from jbb.inference.marginals import marginal, marginal_of, moment
from jbb.inference.points import Blocks, Engine, Points, evidence_by, joined, order_of, run
from jbb.inference.problem import Problem
from jbb.models.base import Values
from jbb.models.hints.base import hints_for
from jbb.numerics import special
from jbb.priors.beta_mixture import BetaMixture
from jbb.priors.families import Beta
from jbb.priors.supports import Support, Value

_MOST_KEPT = 2**24  # weights; a batch with more is integrated again for each question


class Block:
    """The posteriors of some data sets that share their points."""

    def __init__(self, points: Points) -> None:
        self.points = points
        self._quantities: dict[str, Distribution] = {}

    @cached_property
    def _sharp(self) -> Points:
        return self.points.sharpened()

    def quantity(self, name: str) -> Distribution:
        if name not in self._quantities:
            self.points.problem.model.pinned()  # refuses a user's model whose formulas have changed
            self._quantities[name] = marginal(self._sharp, name)
        return self._quantities[name]

    def marginal_of(self, function: Callable[[Values], Value], support: Support) -> Distribution:
        return marginal_of(self._sharp, function, support)

    def moment(self, name: str, power: float, complement_power: float = 0) -> np.ndarray:
        return moment(self.points, name, power, complement_power)

    def rates(self, groups: np.ndarray | None, *, new: bool = False) -> Distribution:
        problem = self.points.problem
        own = problem.table.map(lambda x: 0 * x[:, :1] if groups is None else x[:, groups])
        if new:
            own = own._replace(successes=0 * own.successes, failures=0 * own.failures)
        model = problem.model.pinned()
        return group_marginals(self.points, model if new else problem.informed, own)


class Solution:
    """The general case: everything comes from an engine's points, when it is first asked for."""

    is_exact = False  # whether its distributions are closed forms

    def __init__(self, problem: Problem, engine: Engine | None = None, fine: bool = True) -> None:
        self.problem, self.model, self.table = problem, problem.model, problem.table
        self._engine, self._fine = engine or engine_for(problem), fine
        self._kept: list[list[tuple[np.ndarray, Block]]] = []  # by job, whose blocks share a memo
        self._evidence: Evidence | None = None
        self._quantities: dict[str, Distribution] = {}

    def _each[T](self, function: Callable[[Block], T]) -> list[tuple[np.ndarray, T]]:
        if self._kept:
            return run([iter(blocks) for blocks in self._kept], function)
        jobs = self._engine.points(self.problem, fine=self._fine)
        kept: list[list[tuple[np.ndarray, Block]]] = [[] for _ in jobs]
        evidences: list[tuple[np.ndarray, Evidence]] = []
        sizes: list[int] = []

        def blocks(job: Blocks, own: list[tuple[np.ndarray, Block]]) -> Blocks:
            for members, points in job:
                own.append((members, Block(points)))
                evidences.append((members, points.evidence))
                sizes.append(points.weights.size * (len(members) < self.problem.size))
                yield own[-1]
                if sum(sizes) > _MOST_KEPT:
                    own.clear()

        results = run([*map(blocks, jobs, kept, strict=True)], function)
        self._evidence, self._kept = joined(evidences), kept * (sum(sizes) <= _MOST_KEPT)
        return results

    def by_blocks[T](self, function: Callable[[Any], T]) -> T:
        """A function of the `quantity`, `moment` and `rates` of some data sets at a time, so that
        their distributions need not all be in memory. It gives arrays, or a dict of them."""

        def if_possible(block: Block) -> T:
            if (block.points.evidence.log_evidence == -np.inf).any():
                raise InputError(IMPOSSIBLE)
            return function(block)

        return joined(self._each(if_possible))

    @property
    def points(self) -> Any:
        """For one data set."""
        return self._each(lambda block: block.points)[0][1]

    @property
    def evidence(self) -> Evidence:
        if self._evidence is None and self._fine and self.problem.size > 1:
            self._evidence = evidence_by(self._engine.points(self.problem, fine=False))
        elif self._evidence is None:
            self._each(lambda _: None)
        return cast(Evidence, self._evidence)

    @cached_property
    def names(self) -> list[str]:
        """The parameters' numbers, and the quantities derived from them."""
        every = self.model.quantities(self.problem.values(np.zeros(self.problem.dimension)))
        return list(filter(self.model.is_shown, every))

    def quantity(self, name: str) -> Distribution:
        if name not in self._quantities:
            self._quantities[name] = self.distributions(lambda block: block.quantity(name))
        return self._quantities[name]

    def distributions(self, function: Callable[[Block], Distribution]) -> Distribution:
        """From a function that gives one for each data set of a block."""
        blocks = self._each(function)
        return concatenated([own for _, own in blocks]).take(order_of(blocks))

    def moment(self, name: str, power: float, complement_power: float = 0) -> np.ndarray:
        return self.by_blocks(lambda block: block.moment(name, power, complement_power))

    def rates(self, groups: np.ndarray | None) -> Distribution:
        """(data sets, groups): those of the groups at these positions, or of one new group."""
        return self._rates(groups, new=False)

    def new_rates(self, groups: np.ndarray) -> Distribution:
        """Those of new groups with the covariates of these."""
        return self._rates(groups, new=True)

    def _rates(self, groups: np.ndarray | None, *, new: bool) -> Distribution:
        blocks = self._each(lambda block: block.rates(groups, new=new))
        flat = [own.take(np.arange(own.mean.size)) for _, own in blocks]
        places = self._positions(1 if groups is None else len(groups))[order_of(blocks)]
        return concatenated(flat).take(places)

    def _positions(self, width: int) -> np.ndarray:
        return np.arange(self.problem.size * width).reshape(-1, width)

    def draw(self, count: int, generator: np.random.Generator) -> dict[str, Value]:
        """The free parameters' are (count, data sets), and for one data set broadcast against its
        groups."""
        blocks = self._each(lambda block: block)
        each = [(members, own.points.draw(count, generator)) for members, own in blocks]
        drawn = joined([(members, {n: x.T for n, x in own.items()}) for members, own in each])
        return self.model.pinned().values_at({name: x.T for name, x in drawn.items()})

    @cached_property
    def criteria(self) -> Criteria:
        if self.problem.size == 1:
            return criteria(self.points)
        each = [Solution(one, fine=False).criteria for one in self.problem.each()]
        return Criteria(*map(np.concatenate, zip(*each, strict=True)))


class Conjugate(Solution):
    """A Beta prior on the one rate, or a mixture of Betas: closed forms.

    Attributes:
        weights, alpha, beta: Of the posteriors' components, which run along a first axis.
    """

    is_exact = True

    def __init__(self, problem: Problem, prior: Beta | BetaMixture) -> None:
        super().__init__(problem)
        self.prior, table = prior, problem.table
        self._totals = table.total(table.successes), table.total(table.failures)
        self.weights, self.alpha, self.beta = prior.updated(*self._totals)

    @cached_property
    def evidence(self) -> Evidence:
        return evidence_of(self.problem)

    def by_blocks[T](self, function: Callable[[Any], T]) -> T:
        return function(self)

    def quantity(self, name: str) -> Distribution:
        if len(self.weights) == 1:
            return BetaDistribution(self.alpha[0], self.beta[0])
        return BetaMixtureDistribution(self.weights, self.alpha, self.beta)

    @np.errstate(all="ignore")
    def moment(self, name: str, power: float, complement_power: float = 0) -> np.ndarray:
        ratio = poch(self.alpha, power) * poch(self.beta, complement_power)
        ratio = self.weights * ratio / poch(self.alpha + self.beta, power + complement_power)
        exists = (self.alpha + power > 0) & (self.beta + complement_power > 0)
        return np.where(exists, ratio, np.inf).sum(axis=0)

    def rates(self, groups: np.ndarray | None) -> Distribution:
        width = 1 if groups is None else len(groups)
        return self.quantity("rate").take(self._positions(width) // width)

    def draw(self, count: int, generator: np.random.Generator) -> dict[str, Value]:
        shape, chosen = (count, self.problem.size), np.zeros((1, 1), int)
        if len(self.weights) > 1:
            chosen = (generator.random(shape) > self.weights.cumsum(axis=0)[:-1, None]).sum(axis=0)
        alpha, beta = (np.take_along_axis(x, chosen, axis=0) for x in (self.alpha, self.beta))
        return {"rate": Value.of(generator.beta(alpha, beta, shape))}

    @cached_property
    def criteria(self) -> Criteria:
        groups, weight = self.problem.rows.groups, self.problem.rows.weight
        # A row of frequency 0 has no part in the posterior to take out.
        others = (
            total - own * (weight > 0) for total, own in zip(self._totals, groups, strict=False)
        )
        shares, alpha, beta = self.prior.updated(*others)
        each = special.log(shares) + special.log_beta_ratio(alpha, beta, *groups[:2])
        loo = (groups.log_ways + special.log_sum_exp(each, axis=0)) * (weight > 0)

        shares, alpha, beta = (x[:, None] for x in (self.weights, self.alpha, self.beta))
        rates = Rates(alpha / (alpha + beta), beta / (alpha + beta), 1 / (alpha + beta))
        mean_log_likelihood = (shares * mean_binomial(rates, groups)).sum(axis=0)
        at_mean = binomial(Value.of((shares * rates.mean).sum(axis=0)))(groups)
        return Criteria.of(weight.T, mean_log_likelihood.T, at_mean.T, loo.T)


class PerGroup(Solution):
    """A rate of its own for each group, which is then a data set with one rate."""

    def __init__(self, problem: Problem, engine: Engine | None = None) -> None:
        super().__init__(problem)
        self.alone = _shared(problem.one_group_each(), engine)
        self.is_exact = self.alone.is_exact

    points = property(lambda self: self.alone.points)

    def by_blocks[T](self, function: Callable[[Any], T]) -> T:
        return function(self)

    @cached_property
    def evidence(self) -> Evidence:
        return evidence_of(self.problem)

    def quantity(self, name: str) -> Distribution:
        return self.rates(np.arange(self.table.width))

    def moment(self, name: str, power: float, complement_power: float = 0) -> np.ndarray:
        return self.alone.moment(name, power, complement_power)

    def rates(self, groups: np.ndarray | None) -> Distribution:
        if groups is not None:
            return self.alone.quantity("rate").take(self._positions(self.table.width)[:, groups])
        if self.model.map_arrays(lambda _: np.nan) != self.model:
            raise InputError(
                "the prior holds a value for each group, so it says nothing of a new one"
            )
        empty = Problem(self.model, self.table.map(lambda column: 0 * column[:1, :1]))
        return _shared(empty).quantity("rate").take(0 * self._positions(1))

    def draw(self, count: int, generator: np.random.Generator) -> dict[str, Value]:
        """With a column for each group."""
        values = self.alone.draw(count, generator)
        return jax.tree.map(lambda x: np.broadcast_to(x, (count, self.table.width)), values)

    @cached_property
    def criteria(self) -> Criteria:
        dic, p_d, loo = (x.reshape(self.table.weight.shape) for x in self.alone.criteria)
        return Criteria(self.table.total(dic), self.table.total(p_d), loo * (self.table.weight > 0))


def _shared(problem: Problem, engine: Engine | None = None, fine: bool = True) -> Solution:
    prior = hints_for(problem.model).conjugate_prior
    return Solution(problem, engine, fine) if engine or prior is None else Conjugate(problem, prior)


def solve(problem: Problem, engine: Engine | None = None, *, fine: bool = True) -> Solution:
    """With an `engine`, no closed form is used. Without `fine`, quantiles are rough."""
    if problem.model.rates_per_group:
        return PerGroup(problem, engine)
    return _shared(problem, engine, fine)
