"""The groups of one fit against each other, under their joint posterior.

Given the parameters the groups' rates are independent. Where they are Betas, each one's probability
of being best is a one-dimensional integral, which is then averaged over the parameters' posterior.
"""

import jax
import numpy as np
from scipy.special import digamma, expit

from jbb.data.tables import Table
from jbb.distributions.group_rates import Rates
from jbb.distributions.probability_best import LOGISTIC, best, contest, merged_knots
from jbb.distributions.scalar import BetaDistribution, tail_of
from jbb.inference.few_nodes import few_nodes
from jbb.inference.points import Points
from jbb.inference.posterior import Solution, solve
from jbb.inference.problem import Problem
from jbb.inference.simulation import drawn_rates
from jbb.numerics.arrays import Array
from jbb.numerics.cumulative import RunningRule, mass_above, mass_below

# Groups that tie at an atom are put in order at random, which is a uniform variable for each. The
# highest of many lies near 1, where this rule is finest.
_TIES = RunningRule(np.append(1 - 0.5 ** np.arange(20), 1)).weights
_NO_TIES = RunningRule(np.arange(2.0)).weights
# A log-concave variable is below its mean with probability 1 - 1/e at most, and so this many are
# all below theirs with probability 1e-12.
_ENOUGH_MEANS = 60
_MOST_DRAWS, _FEWEST_DRAWS, _RATES_DRAWN = 20_000, 200, 5 * 10**6


def _given_parameters(rates: Rates, copies: np.ndarray) -> np.ndarray:
    """Among independent rates: P(each is the highest), and its expected shortfall."""
    size = 1 / np.clip(rates.dispersion, 1e-13 * rates.mean * rates.complement + 1e-100, 1e30)
    a, b = (np.maximum(size * share, 1e-30) for share in (rates.mean, rates.complement))
    beta, between = BetaDistribution(a, b), 1 - rates.at_zero - rates.at_one
    # Below this floor the highest rate is never found.
    sure = rates.at_zero == 0
    floor = beta.knots[sure, 0].max(initial=beta.knots.min())
    if copies[sure].sum() >= _ENOUGH_MEANS:
        means = np.repeat((digamma(a) - digamma(b))[sure], copies[sure])
        floor = max(floor, np.sort(means)[-_ENOUGH_MEANS])
    top = max(beta.knots.max(), LOGISTIC[-1] if rates.at_one.any() else -np.inf)
    knots = np.append(merged_knots(beta.knots[beta.knots[:, -1] > floor]), [*LOGISTIC, floor, top])
    rule = RunningRule(np.unique(knots.clip(floor, top)))

    under = beta.coordinate_cdf(floor)
    density = BetaDistribution(a[:, None], b[:, None]).coordinate_density(rule.nodes[:, None])
    first, last = (_TIES if atom.any() else _NO_TIES for atom in (rates.at_zero, rates.at_one))
    blocks = [
        first[:, None] * (rates.at_zero + between * under)[:, None],
        rule.weights[:, None] * density * between[:, None],
        last[:, None] * rates.at_one[:, None],
    ]
    masses = np.concatenate(blocks, axis=-1)
    steps = np.hstack([0 * first, expit(rule.nodes) * expit(-rule.nodes) * rule.weights, 0 * last])
    chance_and_loss = contest(
        masses, mass_below(masses), mass_above(masses), steps, copies[:, None]
    )
    # The shortfall up to the floor, E[(floor - rate)+].
    partial_mean = beta.mean * BetaDistribution(a + 1, b).coordinate_cdf(floor)
    chance_and_loss[1] += rates.at_zero * expit(floor) + between * (
        expit(floor) * under - partial_mean
    )
    return chance_and_loss.clip(0, 1)


def _jointly(points: Points, table: Table, copies: np.ndarray, lowest: bool) -> np.ndarray | None:
    """None where the rates are not Betas, or the parameters are too many for a few nodes."""
    if points.is_sampled:
        return None
    # Many groups leave the parameters less room, and make each node cost more.
    model, dimension = points.problem.model, points.problem.dimension
    most = np.clip(30_000 // len(copies), 15, 120 if dimension < 3 else 220)
    coordinates, weights = few_nodes(points, int(most))
    values = model.values_at({name: x[:, None] for name, x in coordinates.items()})
    if not isinstance(rates := model.group_rates(values, model.prepare_groups(table)), Rates):
        return None
    rates = Rates(*(np.broadcast_to(x, (len(weights), len(copies))) for x in rates))
    if lowest:
        rates = Rates(rates.complement, rates.mean, rates.dispersion, rates.at_one, rates.at_zero)
    each = [_given_parameters(Rates(*node), copies) for node in zip(*rates, strict=True)]
    return np.tensordot(weights, each, axes=1)


def _drawn_ranks(
    solution: Solution, rows: np.ndarray, lowest: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Draws of the rank of each of these groups, from 1 for the best, and of its loss."""
    count = int(np.clip(_RATES_DRAWN / len(rows), _FEWEST_DRAWS, _MOST_DRAWS))
    model, generator = solution.model, np.random.default_rng(0)
    table = solution.table.map(lambda column: column[:, rows])
    if model.rates_per_group:
        solution = solve(Problem(model.map_arrays(lambda x: x[rows]), table))
    drawn = drawn_rates(
        model, solution.draw(count, generator), table, (count, len(rows)), generator
    )
    drawn = drawn if lowest else -drawn
    shuffled = generator.permuted(np.broadcast_to(np.arange(len(rows)), drawn.shape), axis=1)
    order = np.take_along_axis(shuffled, np.take_along_axis(drawn, shuffled, 1).argsort(axis=1), 1)
    ranks = np.empty(drawn.shape, np.int32)
    np.put_along_axis(ranks, order, np.arange(1, len(rows) + 1), axis=1)
    return ranks, drawn - drawn.min(axis=1, keepdims=True)


def group_ranks(solution: Solution, lowest: bool, level: float) -> np.ndarray:
    """For one data set, five rows by group: P(it is best), its expected loss, and its rank's median
    and interval. A group with no trials takes no part, and has 0 and then NaN.

    The first two are integrated where that is possible; the rest comes from seeded draws.
    """
    table, model = solution.table, solution.model
    results = np.full((5, table.width), np.nan)
    results[0], present = 0, np.flatnonzero(table.weight[0])
    if not len(present):
        return results
    # Equal groups are merged and the rest sorted, so that the order of the rows changes nothing.
    priors = [leaf for leaf in jax.tree.leaves(model) if model.rates_per_group and np.ndim(leaf)]
    keys = np.array([table.successes[0], table.failures[0], *priors])[:, present]
    _, first, kind = np.unique(keys, axis=1, return_index=True, return_inverse=True)
    rows, copies = present[first], np.bincount(kind, table.weight[0, present]).astype(int)
    if model.rates_per_group:
        chances: Array = best([*map(solution.rates(rows).take, range(len(rows)))], lowest, copies)
    else:
        chances = _jointly(solution.points, table.take((0, rows)), copies, lowest)
    ranks, losses = _drawn_ranks(solution, np.repeat(rows, copies), lowest)
    last = np.cumsum(copies) - 1
    if chances is None:
        means = [(ranks == 1).mean(axis=0), losses.mean(axis=0)]
        chances = np.add.reduceat(means, last + 1 - copies, axis=1) / copies
    wanted = [0.5, tail_of(level), 1 - tail_of(level)]
    ranks = np.quantile(ranks[:, last], wanted, axis=0, method="inverted_cdf")
    results[:, present] = np.vstack([chances, ranks])[:, kind]
    return results
