"""The groups of one fit against each other, under their joint posterior.

Given the parameters the groups' rates are independent. Where they are Betas, each one's probability
of being best is a one-dimensional integral, which is then averaged over the parameters' posterior.
"""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from scipy.special import digamma, expit

from jbb.data.tables import Table
from jbb.distributions.group_rates import Rates
from jbb.distributions.probability_best import LOGISTIC, best, contest, rank_probabilities, snapped
from jbb.distributions.scalar import BetaDistribution, tail_of
from jbb.inference.few_nodes import few_nodes
from jbb.inference.points import Points
from jbb.inference.posterior import Block, Solution, solve
from jbb.inference.problem import Problem
from jbb.inference.simulation import drawn_rates
from jbb.numerics.cumulative import RunningRule, mass_above, mass_below
from jbb.runtime.threads import map_threads

# Groups that tie at an atom are put in order at random, which is a uniform variable for each. The
# highest of many lies near 1, where this rule is finest.
_TIES = RunningRule(np.append(1 - 0.5 ** np.arange(20), 1)).weights
_FEW_TIES = RunningRule(np.arange(2.0)).weights
# A log-concave variable is below its mean with probability 1 - 1/e at most, and so this many are
# all below theirs with probability 1e-12.
_ENOUGH_MEANS = 60
_MOST_DRAWS, _FEWEST_DRAWS, _RATES_DRAWN = 20_000, 200, 5 * 10**6
_FEW = 12  # groups, whose ranks are integrated too; that work grows as their square
_RATES_A_PASS = 160  # groups times nodes

# From the positions of a data set's distinct groups and the number of each, to two rows: P(it is
# best) and its loss. Further rows have P(rank = 1), P(rank = 2), and so on.
_Chances = Callable[[np.ndarray, np.ndarray], np.ndarray | None]


def _rule(
    beta: BetaDistribution, rates: Rates, copies: np.ndarray
) -> tuple[RunningRule, np.ndarray]:
    """For each node, a rule in the log odds, and the floor where it starts. Among many groups the
    highest rate is never found below that."""
    knots, floor = beta.knots, beta.knots[..., 0].min(axis=0)
    if copies.sum() <= _FEW:
        knots = knots[..., np.linspace(0, knots.shape[-1] - 1, 11, dtype=int)]
        floor = floor.clip(max=LOGISTIC[0]) if rates.at_zero.any() else floor
    elif (sure := (rates.at_zero == 0).all(axis=1)).any():
        floor = knots[sure, :, 0].max(axis=0)
        if copies[sure].sum() >= _ENOUGH_MEANS:
            means = np.repeat((digamma(beta.alpha) - digamma(beta.beta))[sure], copies[sure], 0)
            floor = np.maximum(floor, np.sort(means, axis=0)[-_ENOUGH_MEANS])
        knots = knots[(knots[..., -1] > floor).any(axis=1)]
    top = knots[..., -1].max(axis=0, initial=LOGISTIC[-1] if rates.at_one.any() else -np.inf)
    ends = floor[:, None], top[:, None]
    knots = np.hstack([*snapped(knots), LOGISTIC + 0 * ends[0], *ends]).clip(*ends)
    knots.sort()
    knots = np.sort(np.where(np.diff(knots, prepend=-np.inf) > 0, knots, ends[1]))
    return RunningRule(knots[:, : (knots < ends[1]).sum(axis=1).max() + 1]), floor


def _given_parameters(rates: Rates, copies: np.ndarray) -> np.ndarray:
    """The `_Chances` among independent rates, which are (groups, nodes)."""
    size = 1 / np.clip(rates.dispersion, 1e-13 * rates.mean * rates.complement + 1e-100, 1e30)
    a, b = (np.maximum(size * share, 1e-30) for share in (rates.mean, rates.complement))
    beta, between = BetaDistribution(a, b), 1 - rates.at_zero - rates.at_one
    (rule, floor), is_few = _rule(beta, rates, copies), copies.sum() <= _FEW
    under = 0.0 if is_few else beta.coordinate_cdf(floor)
    density = BetaDistribution(a[..., None], b[..., None]).coordinate_density(rule.nodes[:, None])
    first, last = (
        (_TIES if atom.any() and not is_few else _FEW_TIES)[:, None, None]
        for atom in (rates.at_zero, rates.at_one)
    )
    blocks = [
        first * (rates.at_zero + between * under)[..., None],
        rule.weights[:, None] * density * between[..., None],
        last * rates.at_one[..., None],
    ]
    masses = np.concatenate(blocks, axis=-1)
    steps = expit(rule.nodes) * expit(-rule.nodes) * rule.weights
    steps = np.pad(steps, ((0, 0), (0, 0), (first.shape[-1], last.shape[-1])))
    above, copies = mass_above(masses), copies[:, None, None]
    chances = contest(masses, mass_below(masses), above, steps, copies)
    if is_few:
        return np.vstack([chances, rank_probabilities(masses, above, copies)])
    # The shortfall up to the floor, E[(floor - rate)+].
    partial_mean = beta.mean * BetaDistribution(a + 1, b).coordinate_cdf(floor)
    chances[1] += rates.at_zero * expit(floor) + between * (expit(floor) * under - partial_mean)
    return chances.clip(0, 1)


def _jointly(
    points: Points, lowest: bool, rows: np.ndarray, copies: np.ndarray
) -> np.ndarray | None:
    """None where the rates are not Betas, or the parameters are too many for a few nodes."""
    if points.is_sampled:
        return None
    # Many groups leave the parameters less room, and make each node cost more.
    model, dimension = points.problem.model, points.problem.dimension
    most = np.clip(30_000 // len(copies), 15, 120 if dimension < 3 else 220)
    coordinates, weights = few_nodes(points, int(most))
    table = points.problem.table.map(lambda column: column[0, rows, None])
    rates = model.group_rates(model.values_at(coordinates), model.prepare_groups(table))
    if not isinstance(rates, Rates):
        return None
    if lowest:
        rates = Rates(rates.complement, rates.mean, rates.dispersion, rates.at_one, rates.at_zero)
    fields = np.array([np.broadcast_to(x, (len(copies), len(weights))) for x in rates])
    passes = np.array_split(fields, min(fields[0].size // _RATES_A_PASS + 1, len(weights)), axis=-1)
    return np.dstack([_given_parameters(Rates(*own), copies) for own in passes]) @ weights


def _drawn(source: Solution | Points, rows: np.ndarray) -> np.ndarray:
    """Seeded draws of the rates of these groups, with a column for each."""
    count = int(np.clip(_RATES_DRAWN / len(rows), _FEWEST_DRAWS, _MOST_DRAWS))
    model, generator = source.problem.model, np.random.default_rng(0)
    table = source.problem.table.map(lambda column: column[:, rows])
    if isinstance(source, Points):
        values = model.values_at(source.draw(count, generator))
    else:
        values = solve(Problem(model.map_arrays(lambda x: x[rows]), table)).draw(count, generator)
    return drawn_rates(model, values, table, (count, len(rows)), generator)


def ranks_of(drawn: np.ndarray) -> np.ndarray:
    """Within each row, from 1 for the lowest; ties are broken at random."""
    places = np.broadcast_to(np.arange(drawn.shape[1]), drawn.shape)
    shuffled = np.random.default_rng(1).permuted(places, axis=1)
    order = np.take_along_axis(shuffled, np.take_along_axis(drawn, shuffled, 1).argsort(axis=1), 1)
    ranks = np.empty(drawn.shape, np.int32)
    np.put_along_axis(ranks, order, places + 1, axis=1)
    return ranks


def _one_data_set(
    source: Solution | Points, integrated: _Chances, lowest: bool, level: float
) -> np.ndarray:
    table: Table = source.problem.table
    model, results = source.problem.model, np.full((5, table.width), np.nan)
    results[0], present = 0, np.flatnonzero(table.weight[0])
    if not len(present):
        return results
    # Equal groups are merged and the rest sorted, so that the order of the rows changes nothing.
    priors = [leaf for leaf in jax.tree.leaves(model) if model.rates_per_group and np.ndim(leaf)]
    keys = np.array([table.successes[0], table.failures[0], *priors])[:, present]
    _, first, kind = np.unique(keys, axis=1, return_index=True, return_inverse=True)
    rows, copies = present[first], np.bincount(kind, table.weight[0, present]).astype(int)
    chances, wanted = integrated(rows, copies), np.array([0.5, tail_of(level), 1 - tail_of(level)])
    if chances is not None and len(chances) > 2:
        # With room for rounding, as two equal groups have rank 1 with probability 1/2 exactly.
        ranks = 1 + (chances[2:-1].cumsum(axis=0) < wanted[:, None, None] - 1e-5).sum(axis=1)
    else:
        drawn, last = (
            _drawn(source, np.repeat(rows, copies)) * (1 if lowest else -1),
            copies.cumsum(),
        )
        ranks = ranks_of(drawn)
        if chances is None:
            means = [(ranks == 1).mean(axis=0), drawn.mean(axis=0) - drawn.min(axis=1).mean()]
            chances = np.add.reduceat(means, last - copies, axis=1) / copies
        ranks = np.quantile(ranks[:, last - 1], wanted, axis=0, method="inverted_cdf")
    results[:, present] = np.vstack([chances[:2], ranks])[:, kind]
    return results


def group_ranks(solution: Solution, lowest: bool, level: float) -> np.ndarray:
    """(data sets, 5, groups): P(it is best), its expected loss, and its rank's median and interval.
    A group with no trials takes no part, and has 0 and then NaN.

    What cannot be integrated comes from seeded draws.
    """

    def separately(problem: Problem) -> np.ndarray:
        own = solution if problem is solution.problem else solve(problem)

        def integrated(rows: np.ndarray, copies: np.ndarray) -> np.ndarray:
            return best([*map(own.rates(rows).take, range(len(rows)))], lowest, copies)

        return _one_data_set(own, integrated, lowest, level)

    def jointly(points: Points) -> np.ndarray:
        return _one_data_set(points, partial(_jointly, points, lowest), lowest, level)

    def block(own: Block) -> np.ndarray:
        return np.array(map_threads(jointly, own.points.each()))

    if solution.model.rates_per_group:
        return np.array(map_threads(separately, solution.problem.each()))
    return solution.by_blocks(block)
