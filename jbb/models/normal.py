"""What the models share in which each group's own log odds, or log odds ratio, is normal."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jbb.data.tables import Likelihood, Table
from jbb.distributions.group_rates import RateDensity
from jbb.models.base import Model, Values
from jbb.numerics.arrays import Array, xp
from jbb.numerics.chebyshev import Tabulation
from jbb.numerics.convolution import Convolution, Curves, convolve
from jbb.numerics.special import LOG_SQRT_TWO_PI
from jbb.priors.supports import REAL

SPREAD = "spread"
_REACH = 32  # of a table, in log odds


class CurvedGroups(NamedTuple):
    """Groups, each with its log likelihood as a curve in its own log odds."""

    successes: Array
    failures: Array
    members: Array  # their positions among the curves
    precision: Array  # of the raw estimate
    log_likelihood: Curves

    def given(self, mean: Array, spread: Array, effort: float = 1.0) -> Convolution:
        """With their own log odds, which are Normal(mean, spread), integrated out."""
        return convolve(self.log_likelihood, self.members, mean, spread, self.precision, effort)


class SpreadTable:
    """The groups' log probabilities at a few spreads, interpolated in the mean; on NumPy."""

    def __init__(self, groups: CurvedGroups, spreads: np.ndarray, effort: float) -> None:
        self._curves, self._spreads, self._effort = groups.log_likelihood, spreads, effort
        self._precision = np.zeros(len(self._curves.centres))
        self._precision[groups.members] = groups.precision
        centres = np.repeat(self._curves.centres, len(spreads))
        self._table = Tabulation(self._exact, centres, _REACH + 1, np.zeros((2, len(centres))))

    def _exact(self, entries: np.ndarray, mean: np.ndarray) -> np.ndarray:
        members, place = np.divmod(entries, len(self._spreads))
        given = (mean, self._spreads[place], self._precision[members], self._effort)
        return convolve(self._curves, members, *given).log_mean

    def __call__(self, groups: CurvedGroups, mean: Array, spread: Array) -> np.ndarray:
        place = np.searchsorted(self._spreads[1:] + self._spreads[:-1], 2 * spread)
        entries, mean = np.broadcast_arrays(groups.members * len(self._spreads) + place, mean)
        logs = self._table(entries, mean)[0]
        if (far := np.abs(mean - self._curves.centres[groups.members]) > _REACH).any():
            logs[far] = self._exact(entries[far], mean[far])
        return logs


def positions_of(array: Array) -> Array:
    return xp.ones_like(array, int).cumsum().reshape(np.shape(array)) - 1


@dataclass(frozen=True)
class OwnLogOdds(RateDensity):
    """The groups' own log odds: a normal density times their likelihoods."""

    groups: Any = None

    @cached_property
    def _moments(self) -> tuple[Array, ...]:
        given = self.groups.given(self.centre, self.scale)
        mean, variance = self.centre + given.shift, np.maximum(given.variance, 0)
        return given.log_mean, mean, np.sqrt(variance), mean, 1 - mean, variance

    @cached_property
    def _natural(self) -> tuple[Array, ...]:
        if self.support is REAL:
            return self._moments[3:]
        held = replace(self, scale=np.maximum(self.scale, 1e-8))
        return RateDensity(lambda x: held.with_slope(x)[0], *self.coordinate_moments())._natural

    def with_slope(self, x: Array) -> tuple[Array, Array]:
        own, slope = self.groups.log_likelihood(self.groups.members, x, 1)
        z = (x - self.centre) / self.scale
        return own - (np.log(self.scale) + LOG_SQRT_TWO_PI) - 0.5 * z * z, slope - z / self.scale


class NormalModel(Model):
    """The normal's mean is the `location`, in log odds, and its sd the spread."""

    location: str

    def normal(self, values: Values) -> tuple[Array, Array]:
        raise NotImplementedError

    def raw_estimates(self, table: Table) -> tuple[Array, Array, Array]:
        """Each group's estimate with halves added, its precision, and two rows: how far its count
        could fall, and rise."""
        raise NotImplementedError

    def log_likelihoods(self, table: Table, theta: np.ndarray, wanted: Array = True) -> np.ndarray:
        """On NumPy, with a row for each log odds and a column for each group. One that is not
        `wanted` may be any very small number."""
        raise NotImplementedError

    def likelihood(self, values: Values, effort: float = 1.0) -> Likelihood:
        """`effort` is a factor on the nodes over each group's own log odds."""
        mean, spread = self.normal(values)
        if SPREAD not in values:
            return lambda groups: groups.log_likelihood(groups.members, mean)[0]
        return lambda groups: groups.given(mean, spread, effort).log_mean

    def new_group(self, values: Values, empty: Table) -> tuple[Array, Array]:
        return self.normal(values)

    def with_wider_spread(self, factor: float) -> Model:
        return self.with_priors(**{n: self.spread.scaled(factor) for n in self.free if n == SPREAD})
