"""Four models of the log odds ratio between two arms that share their groups.

The likelihood is conditional on each group's total of successes (Fisher's noncentral
hypergeometric), so the groups' own rates drop out and zero cells need no correction.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from jbb.data.counts import Counts
from jbb.data.paired import PairedCounts, cells_of
from jbb.data.tables import Likelihood, Table
from jbb.distributions.group_rates import RateDensity
from jbb.errors import InputError
from jbb.models.base import Model, Values
from jbb.numerics.arrays import Array, in_jax, stop_gradient, xp
from jbb.numerics.chebyshev import Tabulation
from jbb.numerics.convolution import Convolution, convolve
from jbb.numerics.hypergeometric import log_cross_ratio, log_probability, room
from jbb.numerics.special import LOG_SQRT_TWO_PI
from jbb.priors.base import Tails
from jbb.priors.families import HalfNormal, StudentT
from jbb.priors.supports import POSITIVE, REAL, Value

MEAN, SPREAD = "log_odds_ratio", "spread"
_SUPPORTS = {MEAN: REAL, SPREAD: POSITIVE}
# For each question about the arms, the models under which the answer is yes.
MODELS_FOR = {
    "arms_differ": ["common", "varying", "varying_around_zero"],
    "effect_exists": ["common", "varying"],
    "effect_varies": ["varying", "varying_around_zero"],
}
_STUDENT, _HALF_NORMAL = StudentT(3, 0, 1), HalfNormal(0.5).as_default()


class Pairs(NamedTuple):
    """2 x 2 tables, each with its log likelihood tabulated in its own log odds ratio."""

    members: Array  # their positions in the tabulation
    precision: Array  # Woolf's, of the raw log odds ratio
    log_likelihood: Tabulation

    def given(self, mean: Array, spread: Array, effort: float = 1.0) -> Convolution:
        """With their own log odds ratios, which are Normal(mean, spread), integrated out."""
        return convolve(self.log_likelihood, self.members, mean, spread, self.precision, effort)


def tabulate(cells: Array) -> Tabulation:
    # Adding halves only places the pieces; the likelihood takes the counts as they are.
    centres = log_cross_ratio(cells + 0.5)
    # 36 beyond its last pole a likelihood is straight to rounding. Traced counts may be any size.
    poles = 114 if in_jax(cells) else np.abs(centres).max() + 2 * np.log1p(cells.sum(axis=0).max())
    slopes = room(cells) * np.array([[1], [-1]])
    return Tabulation(
        lambda i, x: log_probability(cells[:, i], x), centres, int(poles) + 36, slopes
    )


@lru_cache(4)
def _shared_tabulation(cells: bytes) -> Tabulation:
    """All the models and priors that are tried on the same tables use the same pieces."""
    return tabulate(np.frombuffer(cells).reshape(4, -1))


@dataclass(frozen=True)
class _OwnEffects(RateDensity):
    """The groups' log odds ratios: a normal density times their likelihoods."""

    pairs: Any = None

    @cached_property
    def _moments(self) -> tuple[Array, ...]:
        given = self.pairs.given(self.centre, self.scale)
        mean, variance = self.centre + given.shift, np.maximum(given.variance, 0)
        return given.log_mean, mean, np.sqrt(variance), mean, 1 - mean, variance

    def with_slope(self, x: Array) -> tuple[Array, Array]:
        own, slope = self.pairs.log_likelihood(self.pairs.members, x, 1)
        z = (x - self.centre) / self.scale
        return own - (np.log(self.scale) + LOG_SQRT_TWO_PI) - 0.5 * z * z, slope - z / self.scale


class PairedModel(Model):
    """Group i's log odds ratio is Normal(log_odds_ratio, spread); a missing parameter is 0."""

    group_quantity = MEAN
    overall = MEAN

    def __init__(self, **priors: Any) -> None:
        super().__init__(**{name: (prior, _SUPPORTS[name]) for name, prior in priors.items()})

    def check_data(self, data: Counts) -> None:
        if not isinstance(data, PairedCounts):
            raise InputError(f"{type(self).__name__} takes jbb.PairedCounts(treatment, control)")

    def prepare_groups(self, table: Table) -> Pairs:
        cells = stop_gradient(cells_of(table.successes, table.failures, *table.columns))
        flat = cells.reshape(4, -1)
        tabulation = tabulate(flat) if in_jax(flat) else _shared_tabulation(flat.tobytes())
        members = xp.ones_like(cells[0], int).cumsum().reshape(cells.shape[1:]) - 1
        return Pairs(members, 1 / (1 / (cells + 0.5)).sum(axis=0), tabulation)

    @staticmethod
    def normal(values: Values) -> tuple[Array, Array]:
        """The mean and the sd of the groups' log odds ratios."""
        mean, spread = (values[n].value if n in values else np.zeros(()) for n in (MEAN, SPREAD))
        return mean, spread

    def likelihood(self, values: Values, effort: float = 1.0) -> Likelihood:
        """`effort` is a factor on the nodes over each group's own effect."""
        mean, spread = self.normal(values)
        if SPREAD not in values:
            return lambda pairs: pairs.log_likelihood(pairs.members, mean)[0]
        return lambda pairs: pairs.given(mean, spread, effort).log_mean

    def group_rates(self, values: Values, groups: Pairs) -> RateDensity:
        return _OwnEffects(NotImplemented, *self.normal(values), support=REAL, pairs=groups)

    def derived(self, values: Values) -> dict[str, Value]:
        return {}

    def tails(self, table: Table) -> dict[str, Tails]:
        sides = room(cells_of(table.successes, table.failures, *table.columns)) > 0
        tails = {name: prior.tails for name, prior in self.priors.items()}
        if SPREAD in tails:
            # A group with no zero cell has a likelihood that falls as 1 / spread.
            upper = tails[SPREAD].upper + table.total(sides.all(axis=0))
            tails[SPREAD] = tails[SPREAD]._replace(upper=upper)
        if MEAN in tails:  # the likelihood may confine it on both sides, whatever its prior
            confined = (table.total(sides[0]) > 0) & (table.total(sides[1]) > 0)
            confined &= tails.get(SPREAD, Tails()).upper >= 8
            tails[MEAN] = Tails(*map(partial(np.where, confined), Tails(), tails[MEAN]))
        return tails

    def with_wider_spread(self, factor: float) -> Model:
        return self.with_priors(**{n: self.spread.scaled(factor) for n in self.free if n == SPREAD})


class NoEffect(PairedModel):
    """The arms have the same odds in every group."""

    name = "none"

    def __init__(self) -> None:
        super().__init__()


class CommonEffect(PairedModel):
    """One odds ratio for all groups."""

    name = "common"

    def __init__(self, log_odds_ratio: Any = _STUDENT) -> None:
        super().__init__(log_odds_ratio=log_odds_ratio)


class VaryingEffect(PairedModel):
    """The groups' log odds ratios are Normal(log_odds_ratio, spread)."""

    name = "varying"

    def __init__(self, log_odds_ratio: Any = _STUDENT, spread: Any = _HALF_NORMAL) -> None:
        super().__init__(log_odds_ratio=log_odds_ratio, spread=spread)


class VaryingAroundZero(PairedModel):
    """The groups' log odds ratios are Normal(0, spread)."""

    def __init__(self, spread: Any = _HALF_NORMAL) -> None:
        super().__init__(spread=spread)


def effect_models(**priors: Any) -> dict[str, PairedModel]:
    """The four models of `PairedCounts` that `effect` compares, with any priors set by name.

    >>> effect_models(spread="HalfNormal(1)")["varying"]
    VaryingEffect(log_odds_ratio=StudentT(3, 0, 1), spread=HalfNormal(1))
    """
    if unknown := [name for name in priors if name not in _SUPPORTS]:
        raise InputError(
            f"a comparison within groups has no parameter {unknown[0]!r}; its priors are on "
            f"{MEAN} and {SPREAD}"
        )
    varying = VaryingEffect(**priors)
    common, around_zero = CommonEffect(varying.log_odds_ratio), VaryingAroundZero(varying.spread)
    return {model.name: model for model in (NoEffect(), common, varying, around_zero)}
