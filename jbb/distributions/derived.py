"""Distributions that follow from others, or from a mean and its standard error."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import gammaln, ndtr, stdtr, stdtrit

from jbb.distributions.scalar import Distribution
from jbb.numerics.arrays import Array
from jbb.priors.supports import REAL

_SCORES, _WEIGHTS = hermegauss(15)


class Increasing(Distribution):
    """An increasing function of a quantity, given with its inverse."""

    support = REAL

    def __init__(
        self,
        base: Distribution,
        function: Callable[[Array], Array],
        inverse: Callable[[Array], Array],
    ) -> None:
        self._base, self._function, self._inverse = base, function, inverse

    def quantile(self, probability: Array) -> Array:
        return self._function(self._base.quantile(probability))

    @np.errstate(all="ignore")
    def cdf(self, value: Array) -> Array:
        return self._base.cdf(self._inverse(np.asarray(value, float)))

    def density(self, value: Array) -> Array:
        step = 1e-4 * self.sd
        return (self.cdf(value + step) - self.cdf(value - step)) / (2 * step)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        values = self.quantile(ndtr(_SCORES).reshape(-1, *[1] * np.ndim(self._base.mean)))
        mean = np.average(values, 0, _WEIGHTS)
        return mean, np.sqrt(np.average((values - mean) ** 2, 0, _WEIGHTS))

    mean = property(lambda self: self._moments[0])
    sd = property(lambda self: self._moments[1])


class Student(Distribution):
    """The posterior of a mean whose variance is unknown."""

    support = REAL

    def __init__(self, mean: Array, error: Array, freedom: Array) -> None:
        self.mean, self.error, self.freedom = mean, error, freedom
        with np.errstate(divide="ignore"):
            self.sd = error * np.sqrt(freedom / np.maximum(freedom - 2, 0))

    def cdf(self, value: Array) -> Array:
        return stdtr(self.freedom, (value - self.mean) / self.error)

    def quantile(self, probability: Array) -> Array:
        return self.mean + self.error * stdtrit(self.freedom, probability)

    def density(self, value: Array) -> Array:
        half, square = self.freedom / 2, ((value - self.mean) / self.error) ** 2
        logs = gammaln(half + 0.5) - gammaln(half) - (half + 0.5) * np.log1p(square / self.freedom)
        return np.exp(logs) / (np.sqrt(np.pi * self.freedom) * self.error)
