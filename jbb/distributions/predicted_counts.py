"""The number of successes in trials to come."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property

import numpy as np

from jbb.arguments import whole
from jbb.data.counts import Counts
from jbb.data.tables import Groups
from jbb.distributions.binomial import binomial
from jbb.distributions.scalar import BetaDistribution, Distribution, tail_of
from jbb.errors import InputError
from jbb.numerics.arrays import Array
from jbb.numerics.splines import gauss_points

_MOST_LISTED = 10**6


def _for_each_pair(first: Array, second: Array, function: Callable) -> np.ndarray:
    """`function` of the distinct pairs, a few at a time, as columns."""
    pairs, place = np.unique(first + 1j * second, return_inverse=True)
    parts = np.array_split(pairs[:, None], len(pairs) // 256 + 1)
    return np.concatenate([function(part.real, part.imag) for part in parts])[place]


def _average(rate: Distribution, counts: Array, trials: Array, function: Callable) -> np.ndarray:
    """function(successes, failures, rate) averaged over the rate's continuous part."""
    rate = rate.in_log_odds()

    def average(successes: Array, failures: Array) -> Array:
        likely = BetaDistribution(successes + 0.5, failures + 0.5).knots[:, 0]
        x, weights = rate.rule(likely)
        return (weights * function(successes, failures, rate.support.value(x))).sum(axis=-1)

    return (1 - rate.at_zero - rate.at_one) * _for_each_pair(counts, trials - counts, average)


def count_cdf(rate: Distribution, count: Array, trials: Array) -> np.ndarray:
    """P(successes <= count), which is the chance that the rate is below a Beta(count + 1, rest)."""
    count, trials = np.broadcast_arrays(np.floor(count), trials)
    open_ = (count >= 0) & (count < trials)
    rate = rate.in_log_odds()

    def below(alpha: Array, beta: Array) -> Array:
        other = BetaDistribution(alpha, beta)
        knots = other.knots[:, 0]
        inside = np.clip(rate.knots, knots[:, :1], knots[:, -1:])
        x, weights = gauss_points(np.sort(np.concatenate([knots, inside], axis=1)))
        weights = weights * other.coordinate_density(x)
        return np.average(rate.coordinate_cdf(x), 1, weights)

    result = np.where(count < 0, 0.0, 1.0)
    if open_.any():
        chance = _for_each_pair(count[open_] + 1, (trials - count)[open_], below)
        result[open_] = np.minimum((1 - rate.at_zero - rate.at_one) * chance + rate.at_zero, 1)
    return result


class CountDistribution:
    """The successes in `trials` trials at an uncertain rate.

    Attributes:
        rate: The distribution of that rate.
        mean, sd: Of the count.
    """

    def __init__(self, rate: Distribution, trials: int) -> None:
        self.rate, self.trials = rate, int(Counts(0, whole(trials, "trials", 0)).trials[0])
        self.mean = self.trials * rate.mean
        within = rate.mean * (1 - rate.mean) - rate.sd**2
        self.sd = np.sqrt(max(self.trials * within, 0) + (self.trials * rate.sd) ** 2)

    def probability(self, count: Array) -> Array:
        """P(successes = count)."""
        count = np.asarray(count, float)
        possible = np.clip(np.floor(count), 0, self.trials)
        mixed = _average(
            self.rate, possible, self.trials, lambda y, f, p: np.exp(binomial(p)(Groups.of(y, f)))
        )
        atoms = self.rate.at_zero * (count == 0) + self.rate.at_one * (count == self.trials)
        return ((mixed + atoms) * (count == possible))[()]

    def cdf(self, count: Array) -> Array:
        """P(successes <= count)."""
        return count_cdf(self.rate, count, self.trials)[()]

    @cached_property
    def probabilities(self) -> np.ndarray:
        """P(successes = 0), P(successes = 1), ..., up to all trials."""
        if self.trials > _MOST_LISTED:
            raise InputError("beyond a million trials, use probability(count) or cdf(count)")
        return self.probability(np.arange(self.trials + 1))

    @property
    def at_least_one(self) -> float:
        """P(successes >= 1)."""
        mixed = _average(self.rate, 0, self.trials, lambda _, k, p: -np.expm1(k * p.log_complement))
        return float(mixed + self.rate.at_one) * (self.trials > 0)

    def quantile(self, probability: float) -> int:
        """The smallest count whose `cdf` reaches `probability`."""
        return bisect_left(range(self.trials), probability, key=self.cdf)

    @property
    def median(self) -> int:
        return self.quantile(0.5)

    def interval(self, level: float = 0.95) -> tuple[int, int]:
        """Counts that hold at least `level` of the probability between them, ends included."""
        return self.quantile(tail_of(level)), self.quantile(1 - tail_of(level))

    def __repr__(self) -> str:
        lower, upper = self.interval()
        return (
            f"Successes in {self.trials:,} trials: mean {self.mean:.4g}, sd {self.sd:.4g}, "
            f"95% interval {lower:,} to {upper:,}"
        )
