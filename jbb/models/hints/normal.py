"""For the `NormalModel`s, whose likelihood is an integral for each group.

For one data set on NumPy, the windows come from Laplace's method and the likelihood is interpolated
along the mean. Batches and compiled code start from the raw estimates.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit

from jbb.data.tables import Rows, Table
from jbb.models.base import Values
from jbb.models.hints.base import Hints, Summary, Term
from jbb.models.hints.layouts import Layout
from jbb.models.hints.shared_curves import CurveLayout
from jbb.models.normal import SPREAD, CurvedGroups, NormalModel
from jbb.numerics.arrays import EPSILON, Array, in_jax, xp
from jbb.numerics.brackets import bracket_modes
from jbb.numerics.chebyshev import allowed_errors, by_columns, on_a_box
from jbb.numerics.roots import concave_peak
from jbb.numerics.rule import Window
from jbb.priors.base import Prior
from jbb.priors.supports import HEAVY_TAILED, REAL, UNIT


class NormalHints(Hints):
    _static = ("effort",)
    serve = NormalModel
    guesses = costly = True

    def __init__(self, model: NormalModel, effort: float = 1.0) -> None:
        self.model, self.effort = model, effort

    def refined(self) -> Hints:
        return NormalHints(self.model, 1.5 * self.effort)

    @property
    def _location_prior(self) -> Prior:
        return self.model.priors[self.model.location]

    def _log_odds(self, x: Array) -> Array:
        """From the location's coordinate."""
        return self.model.log_odds({self.model.location: self._location_prior.support.value(x)})

    def location(self, table: Table) -> tuple[Array, Array]:
        centres, precision, _ = self.model.raw_estimates(table)
        information = table.total(precision) + 1
        centre = table.total(precision * centres) / information
        if self.model.location not in self.model.free:  # then the spread stands for it
            return np.log1p(np.abs(centre)), np.maximum(information**-0.5, 0.15)
        if self._location_prior.support is UNIT:
            return centre, information**-0.5
        return np.arcsinh(centre), (information * (1 + centre**2)) ** -0.5

    def variation(self, table: Table) -> Array:
        centres, precision, _ = self.model.raw_estimates(table)
        squares, total = (table.total(precision * centres**power) for power in (2, 1))
        return squares - total**2 / (table.total(precision) + 1e-300)

    def layout(self, table: Table) -> Layout | None:
        return CurveLayout.of(SharedCurveHints(self.model), table)

    def terms(self, parts: tuple[Any, ...], summary: Summary) -> list[Term]:
        def at(mean: Array, spread: Array) -> Array:
            shape = np.broadcast_shapes(mean.shape, spread.shape)
            return parts[0].sum(
                lambda groups: groups.given(mean, spread, self.effort).log_mean, shape
            )

        def log_likelihood(values: Values, shape: tuple[int, ...]) -> Array:
            if len(shape) < 3 or shape[0] < 10 or in_jax(summary.groups):
                return parts[0].sum(self.model.likelihood(values, self.effort), shape)
            mean, spread = (x[..., 0] for x in self.model.normal(values))
            if np.ptp(mean) + np.ptp(spread) < 0.5:  # as with very many groups
                allowed = 1e-7 / self.effort**6 + 4 * EPSILON * summary.trials[0]
                if (logs := on_a_box(at, (mean, spread), allowed)) is not None:
                    return logs[..., None]
            allowed = self._allowed_error(at, mean, spread) + 4 * EPSILON * summary.trials
            # The likelihood has poles at a distance of pi. Over a range far wider than that its
            # series falls slowly, and the error is many times the last terms.
            allowed /= 1 + (np.ptp(mean, axis=0) / np.pi) ** 2
            return by_columns(lambda means, i: at(means, spread[i]), mean, allowed)[..., None]

        return [Term(len(self.nesting), log_likelihood)]

    def _allowed_error(self, at: Callable[..., Array], mean: Array, spread: Array) -> Array:
        """Spreads that the posterior all but rules out need no precision. Each one's mass is taken
        at its middle node, which lies near the mean's mode however long the tails."""
        middle, following = mean[len(mean) // 2 :][:2]
        height = at(middle, spread)
        mass = height + np.log(following - middle)
        rate = expit(middle) if self.model.supports[self.model.location] is UNIT else middle
        for prior, value in ((self._location_prior, rate), (self.model.spread, spread)):
            mass += prior.log_density(
                np.nan_to_num(prior.support.coordinate(value)).clip(-1e30, 1e30)
            )
        return allowed_errors(mass, height, 1e-7 / self.effort**6)

    def guess(self, name: str, outer: Values, summary: Summary, parts: tuple[Any, ...]) -> Window:
        prior, rows = self.model.priors[name], parts[0]
        if prior.support.kind == "interval" or (
            name == self.model.location and prior.support.kind == "above"
        ):
            return prior.window()
        if name == SPREAD:
            return self._spreads(rows)
        spread = xp.atleast_1d(self.model.normal(outer)[1])
        if self._is_rough(rows):
            centre, information, variance = self._raw_means(rows, spread)
            sd = (information + 1 / variance) ** -0.5
        else:
            centre, sd, _ = (
                x.reshape(spread.shape) for x in self._best_means(rows, spread.ravel())
            )
        # With few events the tails are exponential, until a normal prior cuts them off.
        reach = sd * xp.minimum(7.2 + 10 * sd, 30)
        if prior.support is REAL:
            reach = xp.minimum(reach, 7.2 * self._mean_prior()[1])
            return Window(-reach, -5 * sd, 5 * sd, reach).shifted(centre)
        window = Window(-reach, -5 * sd, 5 * sd, reach).shifted(centre)
        window = window if prior.support is UNIT else Window(*map(xp.arcsinh, window))
        # The prior's own tail remains on a side that the likelihood leaves open.
        wide = window.including(prior.window())
        *_, members, _, tabulation = rows.groups
        below, above = (tabulation.slopes[:, members] * rows.weight).sum(axis=1) != 0
        return window._replace(
            lower=xp.where(below, window.lower, wide.lower),
            upper=xp.where(above, window.upper, wide.upper),
        )

    def _mean_prior(self) -> tuple[Array, Array]:
        """Its centre and its scale."""
        start, stop = map(self._log_odds, self._location_prior.window()[1:3])
        return (start + stop) / 2, (stop - start) / 8

    def _is_rough(self, rows: Rows) -> bool:
        return in_jax(rows.weight) or not self.costly

    def _raw_means(self, rows: Rows, spread: Array) -> tuple[Array, Array, Array]:
        """At each spread, from the raw estimates: the mean's mode, the data's information on it,
        and the prior's variance.

        The prior is taken as normal. A heavy-tailed one is first widened to reach the data, as
        Student's t with 3 degrees of freedom is in a step of iterative reweighting.
        """
        (middle, scale), room = self._mean_prior(), (slice(None), *[None] * (spread.ndim - 1))
        *_, members, precision, tabulation = rows.groups
        weights = rows.weight[room] / (1 / precision[room] + spread**2)
        information, variance = weights.sum(axis=0), scale**2 + 0 * spread
        away = ((tabulation.centres[members] - middle)[room] * weights).sum(axis=0)
        away /= information + 1e-300
        if self._location_prior.support is HEAVY_TAILED:
            variance = variance + away**2 / 3
        return middle + away * information / (information + 1 / variance), information, variance

    def _best_means(self, rows: Rows, spread: Array) -> tuple[Array, Array, Array]:
        """At each spread, by Laplace's method: the mean's mode, its sd, and the log integral."""
        start, _, variance = (x[:, 0] for x in self._raw_means(rows, spread[:, None]))
        middle = self._mean_prior()[0]
        heights = np.empty(len(spread))

        def derivatives(mean: np.ndarray, some: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            def three(groups: CurvedGroups) -> np.ndarray:
                given = groups.given(mean, spread[some])
                return np.concatenate([given.log_mean, given.slope, given.curvature], axis=1)

            value, slope, curvature = rows.sum(three, (3, len(mean)))
            precision = 1 / variance[some]
            slope, curvature = slope - precision * (mean - middle), curvature + precision
            heights[some] = value - 0.5 * (precision * (mean - middle) ** 2 - slope**2 / curvature)
            return slope, curvature

        mode, curvature = concave_peak(derivatives, start, 0.7)
        return mode, curvature**-0.5, heights - 0.5 * np.log(curvature * variance)

    def _spreads(self, rows: Rows) -> Window:
        """There are two modes where a few large groups agree and many small ones do not."""
        prior = self.model.spread
        own = prior.window()
        # All that the likelihood could pay for: from no variation to the raw estimates' own.
        flat = -0.5 * xp.log((rows.weight * rows.groups.precision).sum(axis=0) + 1) - 1
        centres = rows.groups.log_likelihood.centres[rows.groups.members]
        widest = xp.log(abs(centres).max(axis=0) + 1) + 1.5
        start, stop = xp.minimum(own.start, flat), xp.maximum(own.stop, widest)
        window = Window(own.lower + start - own.start, start, stop, xp.maximum(own.upper, stop))
        if self._is_rough(rows):
            return window

        def log_density(x: np.ndarray) -> np.ndarray:
            if self.model.location in self.model.free:
                logs = self._best_means(rows, prior.support.value(x).value)[2]
            else:
                logs = rows.sum(self.model.likelihood(self.model.values_at({SPREAD: x})), x.shape)
            return logs + prior.log_density(x)

        rungs = np.arange(start[0], stop[0] + 1, 0.5)
        return bracket_modes(log_density, np.append(window.lower, rungs))


class SharedCurveHints(NormalHints):
    """For the parts of a `CurveLayout`."""

    costly = False

    def terms(self, parts: tuple[Any, ...], summary: Summary) -> list[Term]:
        def log_likelihood(values: Values, shape: tuple[int, ...]) -> Array:
            return parts[1].log_likelihood(*self.model.normal(values), shape)

        return [Term(len(self.nesting), log_likelihood)]
