"""Four models of the log odds ratio between two arms that share their groups.

They run on NumPy alone: each integral picks its own nodes, which compiled code could not.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from jbb.data.tables import Summary, Table
from jbb.errors import InputError
from jbb.models.base import Model, Term, Values
from jbb.models.host_prior import HostPrior
from jbb.models.pairs import Pairs, room
from jbb.numerics.arrays import EPSILON
from jbb.numerics.chebyshev import by_columns
from jbb.numerics.roots import concave_peak
from jbb.numerics.rule import Window
from jbb.numerics.survey import survey
from jbb.priors.base import Prior, Tails
from jbb.priors.families import HalfNormal, StudentT
from jbb.priors.from_numpyro import NumPyroPrior
from jbb.priors.parsing import as_prior
from jbb.priors.supports import HEAVY_TAILED, POSITIVE, REAL, Value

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
        if self._confined.all() and tails.get(SPREAD, Tails()).upper >= 8:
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
        mean, spread, table = mean[..., 0], spread[:, 0], self.pairs.totals
        # Spreads that the posterior all but rules out need no precision. Each one's mass is judged
        # at its middle node, which lies near the mean's mode however long the tails.
        middle, following = mean[len(mean) // 2 :][:2]
        height = self.pairs.sums(middle, spread).value
        mass = height + self._log_prior(MEAN, middle) + self._log_prior(SPREAD, spread)
        mass += np.log(following - middle)
        deficit = np.nan_to_num(mass.max() - mass)
        allowed = np.minimum(1e-7 / self.effort**6 * np.exp(deficit), 1e-3 * deficit + 1e-7)
        allowed += 4 * EPSILON * table.total(table.trials) + 1e-13 * np.abs(height)
        # The likelihood has poles at a distance of pi. Over a range far wider than that its series
        # falls slowly, and the error is many times the last terms.
        allowed /= 1 + (np.ptp(mean, axis=0) / np.pi) ** 2
        return by_columns(
            lambda means, columns: self.pairs.sums(means, spread[columns], self.effort).value,
            mean,
            allowed,
        )[..., None]

    def guess(self, name: str, outer: Values, summary: Summary) -> Window:
        prior = self.priors[name]
        if name == SPREAD:
            return self.spreads[0]
        if prior.support.lower > -np.inf:
            return prior.window()
        spread = self.point(outer)[1]
        centre, sd = (x.reshape(spread.shape) for x in self._best_means(spread.ravel())[:2])
        # With few events the tails are exponential, until a normal prior cuts them off.
        reach, (_, scale) = sd * np.minimum(7.2 + 10 * sd, 30), self._mean_prior
        if prior.support is REAL:
            reach = np.minimum(reach, 7.2 * scale)
            return Window(-reach, -5 * sd, 5 * sd, reach).shifted(centre)
        window = Window(*np.arcsinh([centre + x for x in (-reach, -5 * sd, 5 * sd, reach)]))
        # The prior's own tail remains on a side that the likelihood leaves open.
        wide, (below, above) = window.including(prior.window()), self._confined
        return window._replace(
            lower=window.lower if below else wide.lower, upper=window.upper if above else wide.upper
        )

    @cached_property
    def _confined(self) -> np.ndarray:
        """Whether the likelihood falls to 0 as the mean falls, and as it rises."""
        return room(self.pairs.cells) @ self.pairs.weight > 0

    @cached_property
    def _mean_prior(self) -> tuple[float, float]:
        """The centre and the scale of the mean's prior."""
        prior = self.priors[MEAN]
        start, stop = (prior.support.value(end).value for end in prior.window()[1:3])
        return (start + stop) / 2, (stop - start) / 8

    def _best_means(self, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At each spread, by Laplace's method: the mean's mode, its sd, and the log integral.

        The prior is taken as normal. A heavy-tailed one is first widened to reach the data, as
        Student's t with 3 degrees of freedom is in a step of iterative reweighting.
        """
        pairs, (middle, scale) = self.pairs, self._mean_prior
        weights = pairs.weight / (1 / pairs.precisions + spread[:, None] ** 2)
        information, variance = weights.sum(axis=1), np.full(len(spread), scale**2)
        away = weights @ (pairs.centres - middle) / (information + 1e-300)
        if self.priors[MEAN].support is HEAVY_TAILED:
            variance += away**2 / 3
        start = middle + away * information / (information + 1 / variance)
        heights = np.empty(len(spread))

        def derivatives(mean: np.ndarray, some: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            value, slope, bend = pairs.sums(mean, spread[some])
            precision = 1 / variance[some]
            slope, bend = slope - precision * (mean - middle), bend + precision
            heights[some] = value - 0.5 * (precision * (mean - middle) ** 2 - slope**2 / bend)
            return slope, bend

        mode, bend = concave_peak(derivatives, start, 0.7)
        return mode, bend**-0.5, heights - 0.5 * np.log(bend * variance)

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
    priors: dict[str, Prior] = {MEAN: StudentT(3, 0, 1), SPREAD: HalfNormal(0.5).as_default()}
    for name, text in given.items():
        prior = as_prior(text, name, _SUPPORTS[name])
        priors[name] = HostPrior(prior) if isinstance(prior, NumPyroPrior) else prior
    models = [kind(pairs, priors) for kind in (NoEffect, Common, Varying, VaryingAroundZero)]
    return {model.name: model for model in models}
