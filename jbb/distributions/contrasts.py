"""The difference, ratio and odds ratio of two independent rates.

Each is a gap g(A) - g(B), with g the identity, the log or the logit. P(gap > t) is an integral
along the curve on which the gap equals t. The variable u is the logit of the position on that
curve, so the densities' poles at rates of 0 and 1 lie at infinite u, and the rule's knots are
those of both rates, so neither can be too narrow for it.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, log_expit

from jbb.distributions.scalar import BetaDistribution, Distribution, Point
from jbb.numerics.arrays import Array
from jbb.numerics.cumulative import RunningRule, mass_below, total
from jbb.numerics.roots import invert_cdf, normal_score
from jbb.priors.supports import POSITIVE, Support
from jbb.runtime.threads import map_threads

SCALES = ("difference", "ratio", "odds_ratio")
DIFFERENCE, RATIO, ODDS_RATIO = range(3)
_ROWS_A_PASS = 36  # keeps the working arrays in the processor's cache
_FAR = 600.0  # exponents are held within this
_NEVER = 1e12  # stands for an infinite log odds
# Where one rate ends, the other is cut off in mid-range, and its density fades as e^-|u|.
_CUT = np.array([-15.0, -8.0, -4.0, -1.5, 0.5, 2.5, 5.0, 9.0, 15.0, 24.0])


def on_scale(scale: Array, x: Array) -> Array:
    """g of a rate whose log odds are x."""
    return np.where(scale == DIFFERENCE, expit(x), np.where(scale == RATIO, log_expit(x), x))


class Side:
    """One rate, or a batch that is broadcast to `shape` and laid flat, as the integrals see it."""

    def __init__(self, rate: Distribution, shape: tuple[int, ...]) -> None:
        self.is_batch = np.ndim(rate.mean) > 0
        if self.is_batch:
            positions = np.arange(np.size(rate.mean)).reshape(np.shape(rate.mean))
            rate = rate.take(np.broadcast_to(positions, shape).ravel())
        self.rate = rate = rate.in_log_odds()
        knots = np.atleast_2d(rate.knots)
        if isinstance(rate, BetaDistribution):
            # Its knots are meant for a rule of lower order.
            knots = np.concatenate([knots[:, :-1:2], knots[:, -1:]], axis=1)
        self.knots = knots.clip(-_NEVER, _NEVER)
        widths = np.sort(np.diff(self.knots, prepend=-np.inf), axis=1)
        quartile: Any = widths[:, widths.shape[1] // 4, None]
        self.log_step = np.log((quartile + 1e-300).clip(max=1.0))

    def rows(self, array: np.ndarray, members: np.ndarray) -> np.ndarray:
        return array[members if self.is_batch else 0 * members]

    def density(self, members: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Of the log odds, with the members along the last axis but one."""
        return self.take(members[:, None]).coordinate_density

    def take(self, members: np.ndarray) -> Distribution:
        return self.rate.take(members) if self.is_batch else self.rate

    def fixed_at(self, members: np.ndarray) -> np.ndarray:
        """The log odds of a rate that is a point."""
        return self.rows(self.knots, members)[:, 0]

    @cached_property
    def _scores(self) -> np.ndarray:
        rule = RunningRule(self.knots)
        masses = self.density(np.arange(len(self.knots)))(rule.nodes) * rule.weights
        return normal_score(masses.sum(axis=0).cumsum(axis=1)).clip(-7, 5.5)

    def rough_quantiles(self, scores: np.ndarray, members: np.ndarray) -> np.ndarray:
        """Log odds at these normal scores, which have the members along their last axis."""
        rows, known = self.rows(np.arange(len(self.knots)), members), self._scores
        left = (known[rows, 1:-1] < scores[..., None]).sum(axis=-1)
        start, stop = known[rows, left], known[rows, left + 1]
        share = ((scores - start) / (stop - start + 1e-9)).clip(0, 1)
        return (1 - share) * self.knots[rows, left + 1] + share * self.knots[rows, left + 2]


def _lift(u: np.ndarray, floor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """log(e^u + e^floor) and its derivative."""
    lifted = np.maximum(u, floor) + np.log1p(np.exp(-np.minimum(np.abs(u - floor), 50.0)))
    return lifted, np.exp(np.maximum(u - lifted, -_FAR))


def _unlift(x: np.ndarray, floor: np.ndarray) -> np.ndarray:
    share = -np.expm1(np.clip(floor - x, -50.0, 0.0))
    return np.where(share > 0, x + np.log(share + 1e-300), -_NEVER)


def _beyond(
    high: Side, low: Side, members: np.ndarray, scale: np.ndarray, gap: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """P(g(high) - g(low) > gap) and the density there, for gaps of 0 or more.

    On the curve, odds(high) = (e^u + floor) / room and 1 / odds(low) = (e^-u + ceiling) e^shift.
    """
    scale, gap = scale[:, None], np.minimum(gap[:, None], _NEVER)
    linear = scale == DIFFERENCE
    room = np.where(linear, np.maximum(1 - gap, 1e-300), 1.0)
    log_room = np.log(room)
    shift = np.where(linear, -log_room, gap)
    ceiling = np.where(linear, gap, -np.expm1(-gap) * (scale == RATIO))
    ceiling = np.where(ceiling > 0, np.log(ceiling + 5e-324), -2 * _NEVER)
    floor = np.where(linear, ceiling, -2 * _NEVER)

    from_high = _unlift(high.rows(high.knots, members) + log_room, floor)
    from_low = -_unlift(-low.rows(low.knots, members) - shift, ceiling)
    cuts = (
        floor + high.rows(high.log_step, members) - _CUT,
        _CUT - ceiling - low.rows(low.log_step, members),
    )
    knots = np.concatenate([from_high, from_low, *cuts], axis=1)
    knots = knots.clip(from_low[:, :1], from_high[:, -1:])
    knots.sort(axis=1)
    rule = RunningRule(knots)
    u = rule.nodes

    x, slope = _lift(u, floor)
    of_high = high.density(members)(x - log_room) * slope
    x, slope = _lift(-u, ceiling)
    low_masses = low.density(members)(-shift - x) * slope * rule.weights
    growth = np.exp(np.clip(u, -_FAR, _FAR))
    stretch = (1 + growth * (scale != ODDS_RATIO)) * (1 + linear / growth)
    probability = total(mass_below(low_masses) * of_high * rule.weights)
    return probability, total(low_masses * stretch * of_high) / room[:, 0]


def _beyond_a_point(
    high: Side, low: Side, members: np.ndarray, scale: np.ndarray, gap: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The same, where the rate on one side or both is fixed."""
    fixed, free, sign = (low, high, 1) if isinstance(low.rate, Point) else (high, low, -1)
    rate, level = free.take(members), on_scale(scale, fixed.fixed_at(members)) + sign * gap
    with np.errstate(all="ignore"):
        value = np.where(scale == DIFFERENCE, level, np.exp(level)).clip(0, 1)
        x = np.where(scale == ODDS_RATIO, level, np.log(value) - np.log1p(-value))
        slope = np.where(scale == ODDS_RATIO, 1, (1 - value) * np.where(scale == RATIO, 1, value))
        density = np.where(slope > 0, rate.coordinate_density(x.clip(-_NEVER, _NEVER)) / slope, 0)
    below = rate.coordinate_cdf(x)
    return (1 - below if sign > 0 else below), density


class Pair:
    """Two independent rates; either may be a batch. Methods take flat arrays, a row for
    each question: the position in the batch, the scale, and a gap or a probability."""

    def __init__(self, first: Distribution, second: Distribution) -> None:
        self.shape = np.broadcast_shapes(np.shape(first.mean), np.shape(second.mean))
        self.first, self.second = Side(first, self.shape), Side(second, self.shape)
        self.points = isinstance(first, Point) + isinstance(second, Point)

    def cdf(
        self, members: np.ndarray, scale: np.ndarray, gap: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """P(g(first) - g(second) <= gap), and its density."""
        if self.points == 2:
            return 1.0 * (gap >= self._fixed_gap(members, scale)), 0 * scale
        beyond = _beyond_a_point if self.points else _beyond
        tails, positive = np.empty((2, len(gap))), gap > 0
        sides = (self.first, self.second)

        def one_pass(part: np.ndarray) -> None:
            high, low = sides if positive[part[0]] else sides[::-1]
            with np.errstate(all="ignore"):
                tails[:, part] = beyond(high, low, members[part], scale[part], np.abs(gap[part]))

        rows = map(np.flatnonzero, (positive, ~positive))
        passes = [r[i : i + _ROWS_A_PASS] for r in rows for i in range(0, len(r), _ROWS_A_PASS)]
        # Threads would take longer to start than one data set's two passes do.
        map_threads(one_pass, passes) if len(passes) > 2 else [*map(one_pass, passes)]
        return np.where(positive, 1 - tails[0], tails[0]).clip(0, 1), tails[1]

    def _fixed_gap(self, members: np.ndarray, scale: np.ndarray) -> np.ndarray:
        first, second = (side.fixed_at(members) for side in (self.first, self.second))
        return on_scale(scale, first) - on_scale(scale, second)

    def quantile(
        self, members: np.ndarray, scale: np.ndarray, probability: np.ndarray
    ) -> np.ndarray:
        if self.points == 2:
            return self._fixed_gap(members, scale)
        scores = normal_score(probability) * np.array([[0.0], [1.0]])

        def landmarks(side: Side, sign: int) -> np.ndarray:
            ends = side.rows(side.knots, members)[:, [0, -1]].T[::sign]
            fixed = isinstance(side.rate, Point)
            inner = ends if fixed else side.rough_quantiles(sign * scores, members)
            return sign * on_scale(scale, np.concatenate([inner, ends]))

        a, b = landmarks(self.first, 1), landmarks(self.second, -1)
        # The two rates' own distances from their medians, added as standard deviations are.
        start = a[0] + b[0] + np.sign(scores[1]) * np.hypot(a[1] - a[0], b[1] - b[0])
        return invert_cdf(
            lambda gap, rows: self.cdf(members[rows], scale[rows], gap),
            probability,
            start,
            *(a[2:] + b[2:]),
        )

    def ask(self, method: Callable[..., Array], scale: Array, argument: Array) -> np.ndarray:
        """`cdf` or `quantile`, with its arguments broadcast against the batch."""
        members = np.arange(np.prod(self.shape, dtype=int)).reshape(self.shape)
        columns = np.broadcast_arrays(members, scale, np.asarray(argument, float))
        answers = np.asarray(method(*(column.ravel() for column in columns)))
        return answers.reshape(answers.shape[:-1] + columns[0].shape)


def natural(scale: Array, gap: Array) -> Array:
    """The difference or the ratio that a gap stands for."""
    with np.errstate(over="ignore"):
        return np.where(scale == DIFFERENCE, gap, np.exp(gap))


class Gap(Distribution):
    """The distribution of a difference, a ratio or an odds ratio."""

    def __init__(self, pair: Pair, scale: int, mean: Array, sd: Array) -> None:
        self.pair, self.scale, self.mean, self.sd = pair, scale, mean, sd
        self.support = Support(-1.0, 1.0, "real") if scale == DIFFERENCE else POSITIVE

    def coordinate_cdf(self, x: Array) -> Array:
        return self.pair.ask(self.pair.cdf, self.scale, x)[0]

    def coordinate_density(self, x: Array) -> Array:
        return self.pair.ask(self.pair.cdf, self.scale, x)[1]

    def coordinate_quantile(self, probability: Array) -> Array:
        return self.pair.ask(self.pair.quantile, self.scale, probability)

    def _value_at(self, x: Array) -> Array:
        return natural(self.scale, x)

    def density(self, value: Array) -> Array:
        return super().density(value) * (np.abs(value) < self.support.upper)
