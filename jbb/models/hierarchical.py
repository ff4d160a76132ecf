"""Rates that vary around a common mean: the beta-binomial."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp

from jbb.data.tables import Groups, Separable, Table
from jbb.distributions.group_rates import Rates
from jbb.errors import InputError
from jbb.models.base import Model, Values
from jbb.models.pooled import JEFFREYS
from jbb.numerics import special
from jbb.numerics.arrays import Array, xp
from jbb.priors.base import Tails, least
from jbb.priors.families import Beta, HalfCauchy, HalfNormal
from jbb.priors.supports import POSITIVE, UNIT, Value

PAIRS = (("mean", "spread"), ("mean", "concentration"), ("alpha", "beta"))
# A group with no event sets no scale if its smoothed rate is this many times any that was seen.
_TOO_SMALL_TO_TELL = 30


def beta_shape(values: Values) -> tuple[Value, Array, Array, Array]:
    """The mean, 1 / alpha, 1 / beta and 1 / (alpha + beta), from any of the three pairs.

    The reciprocals make the binomial limit an ordinary point, where all are 0.
    """
    if "alpha" in values:
        alpha, beta = values["alpha"], values["beta"]
        mean = Value.of_log_odds(alpha.log - beta.log)
        inverse = 1 / (alpha.value + beta.value)
    elif "concentration" in values:
        mean, inverse = values["mean"], 1 / values["concentration"].value
    else:
        mean, variance = values["mean"], values["spread"].value ** 2
        over_alpha = variance * mean.complement
        return mean, over_alpha, variance * mean.value, over_alpha * mean.value
    over_alpha, over_beta = (inverse / xp.maximum(x, 1e-200) for x in (mean.value, mean.complement))
    return mean, over_alpha, over_beta, inverse


class Hierarchical(Model):
    """Each group's rate is drawn from Beta(alpha, beta), and is integrated out.

    Priors go on `mean` and `spread`, on `mean` and `concentration`, or on `alpha` and `beta`, where
    mean = alpha / (alpha + beta), concentration = alpha + beta and
    spread = sqrt(1 / alpha + 1 / beta), roughly the standard deviation of the groups' log odds.
    The defaults are mean ~ Beta(0.5, 0.5) and spread ~ HalfNormal(1). In estimates, the default
    on the mean is scaled to a rare rate; see `for_estimates`.
    """

    overall = location = "mean"
    dic_focus = "rates"
    extends = ("pooled", "spread")

    def __init__(
        self,
        mean: Any = None,
        spread: Any = None,
        *,
        concentration: Any = None,
        alpha: Any = None,
        beta: Any = None,
    ) -> None:
        offered = {"mean": mean, "spread": spread, "concentration": concentration}
        given = {
            n: p for n, p in (offered | {"alpha": alpha, "beta": beta}).items() if p is not None
        }
        priors = {"mean": JEFFREYS, "spread": HalfNormal(1.0).as_default()} | given
        pair = next((pair for pair in PAIRS if given.keys() <= set(pair) <= priors.keys()), None)
        if pair is None:
            raise InputError(
                "Hierarchical takes priors on mean and spread, on mean and concentration, or on "
                f"alpha and beta, not on {' and '.join(given)}{' alone' * (len(given) == 1)}"
            )
        super().__init__(**{n: (priors[n], UNIT if n == "mean" else POSITIVE) for n in pair})

    def likelihood(self, values: Values) -> Separable:
        mean, over_alpha, over_beta, over_both = beta_shape(values)
        from_alpha = special.log_rising_excess(over_alpha)
        from_beta = special.log_rising_excess(over_beta)
        from_both = special.log_rising_excess(over_both)
        return Separable(
            lambda successes: special.times(successes, mean.log) + from_alpha(successes),
            lambda failures: special.times(failures, mean.log_complement) + from_beta(failures),
            lambda trials: -from_both(trials),
        )

    def values_of(self, parameters: Mapping[str, Array]) -> dict[str, Value]:
        """Any of the three pairs may name the point, or all of them, as `mle` gives them."""
        every = parameters.keys() == {name for pair in PAIRS for name in pair}
        pair = next((pair for pair in PAIRS if every or parameters.keys() == set(pair)), None)
        if pair is None:
            return super().values_of(parameters)
        return {name: Value.of(jnp.asarray(parameters[name], float)) for name in pair}

    def group_rates(self, values: Values, groups: Groups) -> Rates:
        mean, _, _, prior = beta_shape(values)
        y, f = groups.successes * prior, groups.failures * prior
        total = 1 + y + f
        return Rates((mean.value + y) / total, (mean.complement + f) / total, prior / total)

    def derived(self, values: Values) -> dict[str, Value]:
        mean, over_alpha, over_beta, _ = beta_shape(values)
        others = {
            "spread": xp.sqrt(over_alpha + over_beta),
            "concentration": 1 / over_alpha + 1 / over_beta,
            "alpha": 1 / over_alpha,
            "beta": 1 / over_beta,
        }
        every = {"mean": mean} | {name: Value.of(value) for name, value in others.items()}
        return {name: values.get(name, value) for name, value in every.items()}

    def log_odds(self, values: Values) -> Array:
        return beta_shape(values)[0].log_odds

    def shifted(self, values: Values, shift: Array) -> dict[str, Value]:
        """The concentration stays, as in glmmTMB and VGAM."""
        mean, _, _, inverse = beta_shape(values)
        concentration = Value.real(1 / xp.maximum(inverse, 1e-290))
        return {"mean": Value.of_log_odds(mean.log_odds + shift), "concentration": concentration}

    def average_rate(self, values: Values) -> Value:
        return beta_shape(values)[0]

    def dispersion(self, values: Values) -> dict[str, Value]:
        return {n: x for n, x in self.derived(values).items() if n not in PAIRS[2]}

    def tails(self, table: Table) -> dict[str, Tails]:
        y, f = table.successes, table.failures
        counts = (y, f, y > 0, f > 0, y * f > 0)
        successes, failures, some, not_all, mixed = map(table.total, counts)
        one, two = (prior.tails for prior in self._priors)
        # Each order is that of the most probable way for the quantity to become extreme: the
        # prior's own, plus a power from each group whose counts that way makes unlikely.
        if "alpha" in self.priors:
            low = least(one.lower + some, two.upper + successes)
            high = least(two.lower + not_all, one.upper + failures)
            spread = 2 * least(one.lower + some, two.lower + not_all, one.lower + two.lower + mixed)
            alpha = one.upper + least(failures, two.upper)
            beta = two.upper + least(successes, one.upper)
        elif "concentration" in self.priors:
            low = one.lower + some
            high = one.upper + not_all
            spread, alpha, beta = 2 * least(two.lower + mixed, low, high), two.upper, two.upper
        else:
            low = one.lower + least(successes, some + two.upper / 2)
            high = one.upper + least(failures, not_all + two.upper / 2)
            spread = two.upper + 2 * mixed
            alpha = least(two.lower / 2, one.upper + failures)
            beta = least(two.lower / 2, one.lower + successes)
        exact = one.exact and two.exact
        uppers = {
            "spread": spread,
            "concentration": least(alpha, beta),
            "alpha": alpha,
            "beta": beta,
        }
        tails = {name: Tails(0, upper, exact) for name, upper in uppers.items()}
        return tails | {"mean": Tails(low, high, exact)}

    def for_estimates(self, table: Table) -> Model:
        """A default prior on the mean becomes Beta(0.5, max(0.5, 0.1 / r)), where r is the largest
        of the groups' rates; and its mirror image where the failures are rare.

        Beta(0.5, 0.5) puts nearly all its mass far above a rare rate, which a few groups cannot
        outweigh. This prior ends at about ten times the largest rate, however rare that is. A group
        with no event has no say where it is far too small to have shown one.
        """
        if "mean" not in self.priors or not self.mean.is_default:
            return self
        counted = table.weight > 0
        events = xp.stack([table.failures, table.successes])
        rates = (events + 0.5) / (table.trials + 1)
        over_groups = {"axis": -1, "keepdims": True}
        seen = xp.maximum(
            (rates * (counted & (events > 0))).max(**over_groups),
            xp.where(counted, rates, 1.0).min(**over_groups),
        )
        telling = counted & (rates <= _TOO_SMALL_TO_TELL * seen)
        largest = xp.where(counted.any(axis=-1), (rates * telling).max(axis=-1), 1.0)
        shapes = xp.maximum(0.1 / largest, 0.5)
        mean = Beta(*(shapes[:, 0] if len(counted) == 1 else shapes))
        return self._replace(_priors=(mean, self._priors[1]))

    def with_wider_spread(self, factor: float) -> Model:
        powers = {"spread": 1, "concentration": -2, "alpha": -2, "beta": -2}
        wider = {n: p.scaled(factor ** powers[n]) for n, p in self.priors.items() if n in powers}
        return self.with_priors(**wider)

    def reparametrisations(self) -> list[Model]:
        if len(self.free) < 2:
            return [self]
        wide = HalfCauchy()
        return [
            Hierarchical(),
            Hierarchical(concentration=wide),
            Hierarchical(alpha=wide, beta=wide),
        ]
