"""Many groups' posteriors from one matrix product.

Where the groups are exchangeable, a group's posterior density is its binomial likelihood times the
density of a new group given all the other groups. That is a mixture of the same components for
every group, with the posterior's weights divided by the group's own likelihood. It integrates to 1
only if all this holds, and so checks itself.
"""

from typing import Any

import numpy as np

from jbb.data.tables import Groups, Table
from jbb.data.tallies import Basis, BlockTallies, at_basis
from jbb.distributions.binomial import binomial
from jbb.distributions.scalar import Tabulated
from jbb.distributions.shared_mixture import SharedMixture
from jbb.models.base import Model, Values
from jbb.numerics.splines import LogSpline
from jbb.priors.supports import UNIT, Value

_MASS_ERROR = 3e-6
# Knots around a group's own likelihood, in its standard deviations.
_OWN_KNOTS = 1.5 * np.sinh(np.linspace(-2.2, 2.2, 24))


class NewGroup:
    """For a separable `model` at points with these flat values, at which a new group's rate has
    these sets of components.

    The methods take a table with a group in each row, and a column of weights for each.
    """

    def __init__(self, model: Model, values: Values, components: list[Any]) -> None:
        self._likelihood: Any = model.likelihood(values)
        self._mixture = SharedMixture(components, _MASS_ERROR)
        self._terms: dict[Basis, np.ndarray] = {}

    def _log_likelihoods(self, table: Table, points: int) -> np.ndarray:
        if (basis := Basis.suiting(table)) is None:
            return self._likelihood(Groups.of(table.successes.T, table.failures.T))
        if basis not in self._terms:
            self._terms[basis] = at_basis(self._likelihood, basis.counts, (points, 1))
        return BlockTallies.of(table, basis, self._terms[basis]).sum(self._likelihood, ())

    def _without(self, table: Table, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights without each group, and the log of the factor that they are too large by."""
        kinds, kind = table.map(np.transpose).distinct()
        kinds = kinds._replace(weight=np.ones(kinds.weight.shape)).map(np.transpose)
        logs = self._log_likelihoods(kinds, len(weights))
        logs -= (top := logs.max(axis=0))
        # The cap keeps weights that are only a floor from growing to matter.
        inverse = np.exp(-np.maximum(logs, -25, out=logs), out=logs).astype(np.float32)
        others = inverse.take(kind, axis=1)
        return np.multiply(others, weights, out=others), top[kind]

    def place_knots(self, table: Table, weights: np.ndarray) -> None:
        others = self._without(table, weights)[0].astype(float)
        self._mixture.fit(others / others.sum(axis=0))

    @np.errstate(all="ignore")
    def rates(self, table: Table, weights: np.ndarray) -> Tabulated:
        """One whose spline does not have a mass of 1 has failed."""
        others, log_factor = self._without(table, weights)
        new, groups = LogSpline(*self._mixture.at_knots(others)), Groups.of(*table[:2])
        a, b = groups.successes + 0.5, groups.failures + 0.5
        own = np.log(a / b) + np.minimum(1 / a + 1 / b, 0.5) ** 0.5 * _OWN_KNOTS
        x = np.sort(np.hstack([new.knots, own.clip(*new.knots[0, [0, -1]])]))
        (log, slope), rate = new.logs_at(x), Value.of_log_odds(x)
        log += binomial(rate)(groups) - log_factor[:, None]
        slope += groups.successes * rate.complement - groups.failures * rate.value
        density = np.exp(log.clip(-500, 50))
        spline = LogSpline(x, density, density * slope)
        return Tabulated(spline, UNIT, *spline.mean_and_sd(lambda x: 1 / (1 + np.exp(-x))))
