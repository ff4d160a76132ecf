"""Four models of the log odds ratio between two arms that share their groups.

They run on NumPy alone: each integral picks its own nodes, which compiled code could not.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from jbb.errors import InputError
from jbb.groups import Summary, Table
from jbb.models.base import Model, Term, Values
from jbb.models.host_prior import HostPrior, Stretched
from jbb.models.pairs import Pairs, room
from jbb.numerics.arrays import EPSILON
from jbb.numerics.chebyshev import by_columns
from jbb.numerics.roots import concave_peak
from jbb.numerics.rule import Window
from jbb.numerics.survey import survey
from jbb.prior_input import NumPyroPrior, as_prior
from jbb.priors import HalfNormal, Normal, Prior, Tails
from jbb.supports import POSITIVE, REAL, Value

MEAN, SPREAD = "log_odds_ratio", "spread"
_SUPPORTS = {MEAN: REAL, SPREAD: POSITIVE}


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
        sides, tails = room(self.pairs.cells) > 0, {n: p.tails for n, p in self.priors.items()}
        if SPREAD in tails:
            # A group with no zero cell has a likelihood that falls as 1 / spread.
            upper = tails[SPREAD].upper + float(self.pairs.weight @ sides.all(axis=0))
            tails[SPREAD] = tails[SPREAD]._replace(upper=upper)
        if (sides @ self.pairs.weight).all() and tails.get(SPREAD, Tails()).upper >= 8:
            tails[MEAN] = Tails()  # the likelihood confines it on both sides, whatever its prior
        return tails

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
            return self.spreads[0]
        if prior.support.kind != "real":
            return prior.window()
        spread = self.point(outer)[1]
        centre, sd = (x.reshape(spread.shape) for x in self._best_means(spread.ravel())[:2])
        # With few events the tails are exponential, until a normal prior cuts them off.
        reach = sd * np.minimum(7.2 + 10 * sd, 30)
        if not isinstance(support := prior.support, Stretched):
            reach = np.minimum(reach, 7.2 * prior.scale)  # type: ignore[attr-defined]
            return Window(-reach, -5 * sd, 5 * sd, reach).shifted(centre)
        window = Window(*(support.coordinate(centre + x) for x in (-reach, -5 * sd, 5 * sd, reach)))
        # Unless the data outweigh the prior, its tails may hold much of the posterior.
        wide = window.including(prior.window())
        return Window(*np.where(sd < 0.2 * support.scale, window, wide))

    def _best_means(self, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At each spread, by Laplace's method: the mean's mode, its sd, and the log integral."""
        pairs, prior = self.pairs, self.priors[MEAN]
        if isinstance(prior.support, Stretched):
            middle, precision = prior.support.loc, prior.support.scale**-2
        else:
            start, stop = (prior.support.value(end).value for end in prior.window()[1:3])
            middle, precision = (start + stop) / 2, (8 / (stop - start)) ** 2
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

    @cached_property
    def spreads(self) -> tuple[Window, int]:
        """The spread's window, and any more nodes that it needs for two modes far apart.

        It has two where a few large groups agree and many small ones do not.
        """
        pairs, prior = self.pairs, self.priors[SPREAD]
        lower, start, stop, upper = prior.window()
        points = [*np.linspace(start, stop, 8), lower, (lower + 2 * start) / 3, upper + 0.5]
        if prior.support.kind != "interval":
            # All that the likelihood could pay for: from no variation to the raw estimates' own.
            flat = -0.5 * np.log(pairs.weight @ pairs.precisions + 1) - 1
            widest = np.log(np.abs(pairs.centres).max() + 1) + 1.5
            paid = np.arange(flat, widest, 0.5)
            points += list(paid[(paid < start - 0.2) | (paid > stop + 0.2) | (stop - start > 5)])

        def log_density(x: np.ndarray) -> np.ndarray:
            spread = prior.support.value(x).value
            if MEAN in self.free:
                return self._best_means(spread)[2] + prior.log_density(x)
            mean = self.point(self.values_at({}))[0]
            return pairs.sums(mean, spread).value + prior.log_density(x)

        return survey(log_density, np.unique(points))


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
        priors[name] = HostPrior(prior) if isinstance(prior, NumPyroPrior) else prior
    models = [kind(pairs, priors) for kind in (NoEffect, Common, Varying, VaryingAroundZero)]
    return {model.name: model for model in models}
