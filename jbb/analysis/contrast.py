"""Two independent posteriors: how their overall rates differ."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from jbb.analysis.choice import Choice, default_names, distinct_names
from jbb.analysis.covariate_rates import RateAt
from jbb.analysis.fit import Posterior
from jbb.analysis.joint import JointChoice, are_joint
from jbb.analysis.rank import Arms
from jbb.analysis.result import as_columns, batch_frame
from jbb.data.nouns import Nouns
from jbb.distributions.contrasts import SCALES, Gap, Pair, natural
from jbb.distributions.probability_best import best
from jbb.distributions.scalar import BetaDistribution, Distribution, tail_of
from jbb.errors import InputError
from jbb.models.base import Values
from jbb.numerics.arrays import Array
from jbb.priors.supports import POSITIVE, REAL, Value
from jbb.text.contrast import Lead, beside_margin, on_margin, table_of
from jbb.text.display import Block, probability
from jbb.text.tables import show_estimates

_STEPS = 200  # of a midpoint rule
_ROWS = pd.Index(SCALES, name="quantity")


def _factors(posterior: Any, rate: Distribution, sign: int) -> list[tuple[Array, Array]]:
    """Of the rate and of the odds, to the power `sign`: the mean, and variance / mean^2."""
    if isinstance(rate, BetaDistribution):
        a, b, total = rate.alpha, rate.beta, rate.alpha + rate.beta

        def over(top: Array, bottom: Array) -> Array:
            return np.where(bottom > 0, top / bottom, np.inf)

        if sign > 0:
            plain = (rate.mean, b / (a * (total + 1)))
        else:
            plain = (over(total - 1, a - 1), over(b / np.abs(total - 1), a - 2))
            a, b = b, a
        return [plain, (over(a, b - 1), over((total - 1) / a, b - 2))]
    factors = []
    for rest in (0, -sign):
        mean, square = (posterior.overall_moment(k * sign, k * rest) for k in (1, 2))
        spread = np.where(np.isinf(square), np.inf, np.maximum(square / mean**2 - 1, 0))
        factors.append((mean, np.where(rate.sd, spread, 0.0)))
    return factors


@np.errstate(all="ignore")
def gap_moments(posteriors: Sequence[Any], rates: Sequence[Distribution]) -> np.ndarray:
    """(mean or sd, scale, *batch). A ratio is a product of two independent factors."""
    rows = [(rates[0].mean - rates[1].mean, np.hypot(rates[0].sd, rates[1].sd))]
    above, below = _factors(posteriors[0], rates[0], 1), _factors(posteriors[1], rates[1], -1)
    for (one, one_spread), (other, other_spread) in zip(above, below, strict=True):
        mean, spread = one * other, one_spread + other_spread
        spread = np.where(np.isinf(spread), np.inf, spread + one_spread * other_spread)
        rows.append((mean, np.where(np.isinf(mean), np.inf, mean * np.sqrt(spread))))
    return np.array(rows).swapaxes(0, 1)


class Contrast(Arms):
    """What `contrast` found. Everything is computed when it is first asked for.

    `contrast["difference"]`, `["ratio"]` and `["odds_ratio"]` are distributions, of the first arm
    against the second, with `mean`, `sd`, `median`, `interval()`, `quantile(p)`, `density(x)`,
    `cdf(x)` and `probability_above(x)`. `table` has a row for each arm.
    """

    margin: float | None = None

    @cached_property
    def _best(self) -> np.ndarray:
        # An arm with no trials has its prior, which a contrast may be meant to use.
        return best(self._rates, self.lower_is_better)

    @cached_property
    def _pair(self) -> Pair:
        return Pair(*self._rates)

    @cached_property
    def _moments(self) -> np.ndarray:
        return gap_moments(self.posteriors, self._rates)

    def __getitem__(self, name: str) -> Distribution:
        if name not in SCALES:
            raise InputError(f"a contrast has no {name!r}; it has {', '.join(SCALES)}")
        scale = SCALES.index(name)
        return Gap(self._pair, scale, *self._moments[:, scale])

    __iter__ = None

    def summary(self, level: float | None = None) -> pd.DataFrame:
        """Rows difference, ratio and odds_ratio: mean, sd, median, and the interval's ends."""
        tail = tail_of(self.level if level is None else level)
        pair, room = self._pair, (1,) * len(self.shape)
        scale, wanted = (
            np.arange(3).reshape(3, *room),
            np.reshape([0.5, tail, 1 - tail], (3, 1, *room)),
        )
        values = np.concatenate(
            [self._moments, natural(scale, pair.ask(pair.quantile, scale, wanted))]
        )
        columns = zip(
            ("mean", "sd", "median", "lower", "upper"), np.moveaxis(values, 1, -1), strict=True
        )
        return batch_frame(dict(columns), _ROWS.copy(), self.shape)

    @property
    def probability_greater(self) -> Array:
        """P(the first arm's rate > the second's), whichever direction is better."""
        return self._best[0, int(self.lower_is_better)]

    def probability_beyond(self, margin: float, on: str = "difference") -> Array:
        """P(the first arm is better by more than the margin): a difference such as 0.05, or with
        `on` "ratio" or "odds_ratio" a factor such as 1.25. A negative difference, or a factor below
        1, asks whether the arm is not worse by more than that."""
        threshold, opposite = _thresholds(margin, on)
        return self[on].cdf(opposite) if self.lower_is_better else 1 - self[on].cdf(threshold)

    def probability_within(self, margin: float, on: str = "difference") -> Array:
        """P(neither arm exceeds the other by more than the margin)."""
        threshold, opposite = _thresholds(margin, on)
        return np.abs(self[on].cdf(threshold) - self[on].cdf(opposite))

    def _margins(self, margin: float) -> dict[str, Array]:
        return beside_margin(self["difference"], margin, self.lower_is_better)

    @cached_property
    def _lead(self) -> Lead:
        spans = self.summary().loc[["difference", "ratio"], ["median", "lower", "upper"]].to_numpy()
        return Lead(self.names, spans[0], spans[1], self.lower_is_better)

    @property
    def findings(self) -> list[str]:
        """The answer in words; none for a batch."""
        return [] if self.shape else [*self.comparison(), self._choice()]

    def comparison(self) -> list[str]:
        """The findings on how the two rates differ, without the advice on which to choose."""
        first, second = self.names
        for name, posterior, has in zip(
            self.names, self.posteriors, self._takes_part, strict=False
        ):
            if not has and all(prior.is_default for prior in posterior.model.priors.values()):
                return [
                    f"These data cannot compare {first} with {second}: the figures for {name} are "
                    "its prior's."
                ]
        greater = self.probability_greater
        chance = greater if (self._lead.first == first) != self.lower_is_better else 1 - greater
        said = [
            f"{self._lead.sentence(self.nouns, self.level)} It is {self._lead.side} with "
            f"probability {probability(chance)}."
        ]
        if self.margin is not None:
            said.append(
                on_margin(self._margins(self.margin), self.margin, first, self.lower_is_better)
            )
        return said

    def gap_blocks(self) -> list[Block]:
        advice, lead = "summary() gives them all", None if self.shape else self._lead
        return [
            *(
                [f"{lead.first} against {lead.second}:", table_of(lead.rows(), self.level)]
                if lead
                else []
            ),
            f"The rate in {self.names[0]} against that in {self.names[1]}:",
            *show_estimates(self.summary(), self.level, advice),
        ]

    def blocks(self) -> list[Block]:
        return [*self.findings, *self.gap_blocks(), *self._rate_blocks(self.table), *self.inputs()]

    def gap_records(self) -> pd.DataFrame:
        """The summary as a flat table, with the arms' names and the probabilities."""
        chances = {"probability_greater": self.probability_greater}
        if self.margin is not None:
            chances |= {f"probability_{n}": p for n, p in self._margins(self.margin).items()}
        frame = self.summary().reset_index()
        frame.insert(1, "arm", self.names[0])
        frame.insert(2, "reference", self.names[1])
        frame["mean_is_infinite"] = np.isinf(frame["mean"])  # JSON has no infinity
        return frame.assign(**{name: np.repeat(p, 3) for name, p in chances.items()})

    def records(self) -> pd.DataFrame:
        return pd.concat([self.gap_records(), super().records()], ignore_index=True)


class JointContrast(Contrast):
    """The same for two rates of one regression, which depend on each other."""

    rates: Sequence[RateAt] = ()

    unit, independent = "level", False
    _rates = property(lambda self: self.rates)  # type: ignore[assignment]
    shape, converged, model = JointChoice.shape, JointChoice.converged, JointChoice.model  # type: ignore[assignment]
    _takes_part, _raw_rates = JointChoice._takes_part, JointChoice._raw_rates  # type: ignore[assignment]
    nouns = Nouns()  # type: ignore[assignment]
    inputs = JointChoice.inputs  # type: ignore[assignment]

    def __post_init__(self) -> None:
        Choice.__post_init__(self)

    def _gap(self, scale: str, values: Values) -> Value:
        first, second = (rate.value(values) for rate in self.rates)
        if scale == "difference":
            return Value.real(first.value - second.value)
        log = first.log - second.log if scale == "ratio" else first.log_odds - second.log_odds
        return Value(np.exp(log.clip(max=700)), log, np.nan, np.nan)

    @cached_property
    def _gaps(self) -> dict[str, Distribution]:
        supports = zip(SCALES, (REAL, POSITIVE, POSITIVE), strict=True)
        return {name: self.rates[0].of(partial(self._gap, name), own) for name, own in supports}

    def __getitem__(self, name: str) -> Distribution:
        return self._gaps[name] if name in SCALES else super().__getitem__(name)

    @cached_property
    def _best(self) -> np.ndarray:
        gap = self["difference"]
        chances = np.array([1 - gap.cdf(0.0), gap.cdf(0.0)])
        # The mean of the part below 0, from its quantiles: a sample may have few points there.
        t = (np.arange(_STEPS) + 0.5).reshape(-1, *[1] * len(self.shape)) / _STEPS
        is_ahead = chances[0] > chances[1]
        tail = np.maximum(chances.min(axis=0) * t**2, 1e-300)
        beyond = np.abs(gap.quantile(np.where(is_ahead, tail, 1 - tail.clip(1e-16))))
        less = 2 * chances.min(axis=0) * (t * beyond).mean(axis=0)
        losses = less + np.maximum([-gap.mean, gap.mean] * np.array([~is_ahead, is_ahead]), 0)
        both = np.array([chances, losses])
        return both[:, ::-1] if self.lower_is_better else both

    def summary(self, level: float | None = None) -> pd.DataFrame:
        """A ratio's mean and sd are left unknown, since a coefficient's tails fall as a power."""
        rows = [self[name].describe(self.level if level is None else level) for name in SCALES]
        rows[1:] = [row | {"mean": np.nan, "sd": np.nan} for row in rows[1:]]
        return batch_frame(as_columns(rows), _ROWS.copy(), self.shape)


def _thresholds(margin: Any, on: str) -> tuple[Array, Array]:
    """A margin, and its mirror image."""
    try:
        value = np.asarray(margin, float)
    except TypeError, ValueError:
        value = np.asarray(np.nan)
    if on == "difference" and (np.abs(value) <= 1).all():
        return value, -value
    if on != "difference" and (value > 0).all():
        return value, 1 / value
    raise InputError(
        "a margin is a difference of rates, as in 0.05 for 5 percentage points, or for a ratio a "
        f"factor above 0, not {margin!r}"
    )


def checked_margin(margin: Any) -> float | None:
    if margin is not None and (np.ndim(margin) or _thresholds(margin, "difference")[0] < 0):
        raise InputError(f"the margin must be one number from 0 to 1, not {margin!r}")
    return None if margin is None else float(margin)


def contrast(
    first: Posterior | RateAt,
    second: Posterior | RateAt,
    *,
    names: Sequence[str] | None = None,
    lower_is_better: bool = False,
    margin: float | None = None,
    level: float = 0.95,
) -> Contrast:
    """The difference, ratio and odds ratio of two posteriors' overall rates, by integration.

    The posteriors are taken to be independent; where the arms share their groups, use `effect`.

    Args:
        first, second: Results of `fit`, of any models; either may be a batch. Or two rates of one
            regression, from `at` or `rates_by`, which are compared under their joint posterior.
        names: The two arms' names; by default those in their data, or A and B.
        lower_is_better: Whether the better rate is the lower, as when a "success" is a death.
        margin: The least difference of rates that matters; the findings then speak of it.

    >>> import jbb
    >>> uniform = jbb.Pooled(jbb.Beta(1, 1))
    >>> result = jbb.contrast(*(jbb.fit(uniform, jbb.Counts(*c)) for c in [(35, 50), (15, 20)]))
    >>> print(f"{result['ratio'].mean:.6f} {result.probability_greater:.6f}")
    0.969231 0.366804
    """
    margin = checked_margin(margin)
    both = distinct_names(default_names([first, second]) if names is None else names, 2)
    arms: list[Any] = [first, second]
    if are_joint(arms):
        return JointContrast(lower_is_better, level, [], both, margin, arms)
    return Contrast(lower_is_better, level, arms, both, margin)
