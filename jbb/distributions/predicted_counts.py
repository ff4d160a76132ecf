"""The number of successes in trials to come."""

import math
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
from jbb.runtime.threads import map_threads

_MOST_LISTED = 10**6


def _for_each_case(
    rate: Distribution, first: Array, second: Array, function: Callable, which: Array = None
) -> Array:
    """`function(rates, first, second)` of the distinct cases, a few at a time, as columns. The
    arguments broadcast against the rate's shape, or against `which`, its flat positions."""
    shape = np.shape(rate.mean)
    which = np.arange(math.prod(shape)).reshape(shape) if which is None else which
    columns = np.broadcast_arrays(which, first, second)
    cases, place = np.unique(np.reshape(columns, (3, -1)), axis=1, return_inverse=True)

    def some(part: np.ndarray) -> np.ndarray:
        own = rate.take(part[0].astype(int)) if shape else rate
        return function(own.in_log_odds(), *part[1:])

    parts = np.array_split(cases[..., None], cases.shape[1] // 128 + 1, axis=1)
    return np.concatenate(map_threads(some, parts))[place].reshape(columns[0].shape)


def _average(rate: Distribution, counts: Array, trials: Array, function: Callable) -> np.ndarray:
    """function(successes, failures, rate) averaged over the rate's continuous part."""

    def average(rate: Distribution, successes: Array, failures: Array) -> Array:
        x, weights = rate.rule(BetaDistribution(successes + 0.5, failures + 0.5).knots[:, 0])
        return (weights * function(successes, failures, rate.support.value(x))).sum(axis=-1)

    return (1 - rate.at_zero - rate.at_one) * _for_each_case(rate, counts, trials - counts, average)


def count_cdf(rate: Distribution, count: Array, trials: Array, which: Array = None) -> np.ndarray:
    """P(successes <= count), which is the chance that the rate is below a Beta(count + 1, rest)."""
    count, trials = np.broadcast_arrays(np.floor(count), trials)
    is_open = (count >= 0) & (count < trials)

    def below(rate: Distribution, alpha: Array, beta: Array) -> Array:
        other = BetaDistribution(alpha, beta)
        knots = other.knots[:, 0]
        inside = np.clip(
            np.reshape(rate.knots, (-1, rate.knots.shape[-1])), knots[:, :1], knots[:, -1:]
        )
        x, weights = gauss_points(np.sort(np.concatenate([knots, inside], axis=1)))
        weights = weights * other.coordinate_density(x)
        return np.average(rate.coordinate_cdf(x), 1, weights)

    a, b = (np.where(is_open, shape, 1) for shape in (count + 1, trials - count))
    atoms = rate.at_zero, rate.at_one
    at_zero, at_one = atoms if which is None else rate._at(which, *atoms)
    chance = (1 - at_zero - at_one) * _for_each_case(rate, a, b, below, which) + at_zero
    return np.where(is_open, np.minimum(chance, 1), 1.0 * (count >= 0))


def _plain(array: Array) -> Array:
    return array if np.ndim(array) else np.asarray(array).item()


class CountDistribution:
    """The successes in `trials` trials at an uncertain rate. For a batch of rates, arguments
    broadcast against its shape.

    Attributes:
        rate: The distribution of that rate.
        mean, sd: Of the count.
    """

    def __init__(self, rate: Distribution, trials: int) -> None:
        self.rate, self.trials = rate, int(Counts(0, whole(trials, "trials", 0)).trials[0])
        self.mean = self.trials * rate.mean
        within = rate.mean * (1 - rate.mean) - rate.sd**2
        self.sd = np.sqrt(np.maximum(self.trials * within, 0) + (self.trials * rate.sd) ** 2)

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
        """P(successes = 0), P(successes = 1), ..., up to all trials, along a first axis."""
        if self.trials > _MOST_LISTED:
            raise InputError("beyond a million trials, use probability(count) or cdf(count)")
        return self.probability(np.arange(self.trials + 1).reshape(-1, *[1] * np.ndim(self.mean)))

    @property
    def at_least_one(self) -> Array:
        """P(successes >= 1)."""
        mixed = _average(self.rate, 0, self.trials, lambda _, k, p: -np.expm1(k * p.log_complement))
        return _plain((mixed + self.rate.at_one) * (self.trials > 0))

    def quantile(self, probability: float) -> Array:
        """The smallest count whose `cdf` reaches `probability`."""
        lower, upper = (np.full(np.shape(self.mean), end) for end in (0, self.trials))
        while (lower < upper).any():
            reaches = self.cdf(middle := (lower + upper) // 2) >= probability
            lower, upper = (
                np.where(reaches, lower, np.minimum(middle + 1, upper)),
                np.where(reaches, middle, upper),
            )
        return _plain(lower)

    @property
    def median(self) -> Array:
        return self.quantile(0.5)

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Counts that hold at least `level` of the probability between them, ends included."""
        return self.quantile(tail_of(level)), self.quantile(1 - tail_of(level))

    def __repr__(self) -> str:
        if np.ndim(self.mean):
            means = self.mean.round(2)
            return f"Successes in {self.trials:,} trials, at {means.size:,} rates: means {means}"
        lower, upper = self.interval()
        return (
            f"Successes in {self.trials:,} trials: mean {self.mean:.4g}, sd {self.sd:.4g}, "
            f"95% interval {lower:,} to {upper:,}"
        )
