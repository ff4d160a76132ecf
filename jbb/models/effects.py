"""Four models of the log odds ratio between two arms that share their groups.

They run on NumPy alone: each integral picks its own nodes, which compiled code could not.
"""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jbb.errors import InputError
from jbb.groups import Summary, Table
from jbb.models.base import Model, Term, Values
from jbb.models.pairs import Pairs, room
from jbb.numerics import rule
from jbb.numerics.arrays import EPSILON, Array
from jbb.numerics.chebyshev import by_columns
from jbb.numerics.roots import concave_peak
from jbb.numerics.rule import DEPTH, Window
from jbb.prior_input import NumPyroPrior, as_prior
from jbb.priors import HalfNormal, Normal, Prior, Tails
from jbb.supports import POSITIVE, REAL, Value

MEAN, SPREAD = "log_odds_ratio", "spread"
_SUPPORTS = {MEAN: REAL, SPREAD: POSITIVE}
_SCAN = 24  # spreads tried at a time in the search for their window


class _OnHost(Prior):
    """A NumPyro prior that takes and gives NumPy arrays."""

    _fields = ("prior",)
    _static = ("support", "_window")

    def __init__(self, prior: NumPyroPrior) -> None:
        self.prior, self.support = prior, prior.support
        with jax.enable_x64():
            self._window = Window(*map(float, prior.window()))

    def log_density(self, x: Array) -> Array:
        with jax.enable_x64():
            return np.asarray(self.prior.log_density(x))

    def window(self, depth: Array = DEPTH) -> Window:
        return self._window

    @property
    def tails(self) -> Tails:
        return self.prior.tails

    def __repr__(self) -> str:
        return repr(self.prior)


class PairedModel(Model):
    """Group i's log odds ratio is Normal(log_odds_ratio, spread); a missing parameter is 0."""

    _static = (*Model._static, "pairs", "effort")
    pairs: Pairs
    effort: float  # a factor on the nodes over each group's own effect

    def __init__(self, pairs: Pairs, priors: Mapping[str, Prior], *names: str) -> None:
        super().__init__(**{name: (priors[name], _SUPPORTS[name]) for name in names})
        self.pairs, self.effort = pairs, 1.0 if pairs.weight.sum() < 1e5 else 1.5

    @property
    def nesting(self) -> tuple[str, ...]:
        # The mean's width depends on the spread, so the mean goes inside.
        return self.free[::-1]

    def derived(self, values: Values) -> dict[str, Value]:
        return {}

    def tails(self, table: Table) -> dict[str, Tails]:
        # A group with no zero cell has a likelihood that falls as 1 / spread.
        bounded = self.pairs.weight @ room(self.pairs.cells).all(axis=0)
        tails = {name: prior.tails for name, prior in self.priors.items()}
        return {n: t._replace(upper=t.upper + bounded * (n == SPREAD)) for n, t in tails.items()}

    @staticmethod
    def point(values: Values) -> list[np.ndarray]:
        """The mean and the spread."""
        return [np.atleast_1d(values[n].value if n in values else 0.0) for n in (MEAN, SPREAD)]

    def terms(self, parts: tuple[Any, ...], summary: Summary) -> list[Term]:
        return [Term(self.free, lambda values, _: self._log_likelihood(*self.point(values)))]

    def _log_prior(self, name: str, value: np.ndarray) -> np.ndarray:
        prior = self.priors[name]
        return prior.log_density(np.nan_to_num(prior.support.coordinate(value)).clip(-1e30, 1e30))

    def _log_likelihood(self, mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
        if len(self.free) < 2:
            return self.pairs.sums(mean, spread, self.effort).value
        spread, table = spread[:, 0], self.pairs.totals

        def allowed(means: np.ndarray, values: np.ndarray) -> np.ndarray:
            """Spreads that the posterior all but rules out need no precision."""
            mass = (values + self._log_prior(MEAN, means)).max(axis=0)
            mass += self._log_prior(SPREAD, spread) + np.log(np.ptp(means, axis=0))
            deficit = np.nan_to_num(mass.max() - mass)
            rounding = 4 * EPSILON * table.total(table.trials) + 1e-13 * np.abs(values).max(axis=0)
            return (
                np.minimum(1e-7 / self.effort**6 * np.exp(deficit), 1e-3 * deficit + 1e-7)
                + rounding
            )

        return by_columns(
            lambda means, columns: self.pairs.sums(means, spread[columns], self.effort).value,
            mean[..., 0],
            allowed,
        )[..., None]

    def guess(self, name: str, outer: Values, summary: Summary) -> Window:
        prior = self.priors[name]
        if name == SPREAD:
            return self._spread_window(prior)
        if prior.support is not REAL:
            return prior.window()
        spread = self.point(outer)[1]
        centre, sd = (x.reshape(spread.shape) for x in self._best_means(spread.ravel())[:2])
        # With few events the tails are exponential, until a normal prior cuts them off.
        reach = sd * np.minimum(7.2 + 10 * sd, 30)
        if isinstance(prior, Normal):
            reach = np.minimum(reach, 7.2 * prior.scale)
        window = Window(-reach, -5 * sd, 5 * sd, reach).shifted(centre)
        if isinstance(prior, Normal):
            return window
        return window.including(Window(*np.clip(prior.window(), -100, 100)))

    def _best_means(self, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At each spread, by Laplace's method: the mean's mode, its sd, and the log integral."""
        pairs, prior = self.pairs, self.priors[MEAN]
        window = prior.window()
        if prior.support is not REAL:
            window = Window(*(prior.support.value(end).value for end in window))
        middle, precision = window.centre, (8 / (window.stop - window.start)) ** 2
        weights = pairs.weight / (1 / pairs.precisions + spread[:, None] ** 2)
        start = (weights @ pairs.centres + precision * middle) / (weights.sum(axis=1) + precision)
        heights = np.empty(len(spread))

        def derivatives(mean: np.ndarray, some: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            value, slope, bend = pairs.sums(mean, spread[some])
            slope, bend = slope - precision * (mean - middle), bend + precision
            heights[some] = value - 0.5 * (precision * (mean - middle) ** 2 - slope**2 / bend)
            return slope, bend

        mode, bend = concave_peak(derivatives, start, 0.7)
        return mode, bend**-0.5, heights - 0.5 * np.log(bend)

    def _spread_window(self, prior: Prior) -> Window:
        """From scans of the spread, which cost little beside a pass over both parameters."""
        window, pairs = prior.window(), self.pairs
        if prior.support.kind != "interval":
            # All that the likelihood could pay for: from no variation, to that of the raw estimates.
            flat = -0.5 * np.log(pairs.weight @ pairs.precisions + 1) - 2
            widest = np.log(np.abs(pairs.centres).max() + 1) + 1
            start, stop = min(window.start, flat), max(min(window.stop, widest), flat + 4)
            window = Window(start - DEPTH, start, stop, max(stop, widest)).including(window)
        fixed_mean = self.point(self.values_at({}))[0]
        for _ in range(6):
            nodes, steps = rule.place(window, _SCAN)
            spread = prior.support.value(nodes).value
            if MEAN in self.free:
                heights = self._best_means(spread)[2]
            else:
                heights = pairs.sums(fixed_mean, spread).value
            masses = np.maximum(heights + prior.log_density(nodes) + np.log(steps), rule.FLOOR)
            old, window = window, rule.refit(nodes, steps, masses)
            if not rule.differs(old, window):
                break
        return window


class NoEffect(PairedModel):
    """The arms have the same odds in every group."""

    name = "none"

    def __init__(self, pairs: Pairs, priors: Mapping[str, Prior]) -> None:
        super().__init__(pairs, priors)


class Common(PairedModel):
    """One odds ratio for all groups."""

    def __init__(self, pairs: Pairs, priors: Mapping[str, Prior]) -> None:
        super().__init__(pairs, priors, MEAN)


class Varying(PairedModel):
    """Log odds ratios that vary, normally, around a mean."""

    def __init__(self, pairs: Pairs, priors: Mapping[str, Prior]) -> None:
        super().__init__(pairs, priors, MEAN, SPREAD)


class VaryingAroundZero(PairedModel):
    """The same variation, with no effect on average."""

    def __init__(self, pairs: Pairs, priors: Mapping[str, Prior]) -> None:
        super().__init__(pairs, priors, SPREAD)


def effect_models(pairs: Pairs, given: Mapping[str, Any]) -> dict[str, PairedModel]:
    """The four models of these groups by name, with any priors that replace the defaults."""
    if unknown := [name for name in given if name not in _SUPPORTS]:
        raise InputError(
            f"a comparison within groups has no parameter {unknown[0]!r}; its priors are on "
            f"{MEAN} and {SPREAD}"
        )
    priors: dict[str, Prior] = {MEAN: Normal(0, 1), SPREAD: HalfNormal(0.5)}
    for name, text in given.items():
        prior = as_prior(text, name, _SUPPORTS[name])
        priors[name] = _OnHost(prior) if isinstance(prior, NumPyroPrior) else prior
    models = [kind(pairs, priors) for kind in (NoEffect, Common, Varying, VaryingAroundZero)]
    return {model.name: model for model in models}
