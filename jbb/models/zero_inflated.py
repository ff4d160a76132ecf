"""Structural zeros: some groups cannot have a success, and the rest follow an inner model."""

from collections.abc import Mapping
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from jbb.data.counts import Counts
from jbb.data.tables import Groups, Likelihood, Table
from jbb.distributions.group_rates import GroupRates
from jbb.errors import InputError
from jbb.models.base import Model, Values
from jbb.models.pooled import Pooled
from jbb.models.wrapper import Wrapper
from jbb.numerics import special
from jbb.numerics.arrays import Array, in_jax, stop_gradient, xp
from jbb.priors.base import Tails, least
from jbb.priors.families import Beta
from jbb.priors.supports import UNIT, Support, Value

UNIFORM = Beta(1.0, 1.0).as_default()


def log_zero(share: Value, log_sampled: Array) -> Array:
    """log(share + (1 - share) exp(log_sampled)), with its derivatives at a share of 0 too."""
    shift = xp.where(share.value > 0, 0.0, xp.maximum(log_sampled, -1e300))
    shift = stop_gradient(shift)
    structural = share.value * xp.exp(xp.minimum(-shift, 700.0))
    return shift + special.log(structural + share.complement * xp.exp(log_sampled - shift))


def by_zeros(table: Table) -> tuple[Table, Table]:
    """The groups with a success, and those with none."""
    return table.where(table.successes > 0), table.where(table.successes == 0)


class ZeroInflated(Wrapper):
    """A group's rate is 0 with probability `zero_share`, and otherwise the inner model's."""

    structural_zeros = True

    def __init__(self, inner: Model | None = None, zero_share: Any = UNIFORM) -> None:
        self.inner = Pooled() if inner is None else inner
        is_of_rates = isinstance(self.inner, Model) and self.inner.group_quantity == "rate"
        if not is_of_rates or "zero_share" in self.inner.priors:
            raise InputError(
                f"ZeroInflated wraps a model of rates, such as Hierarchical(), not {inner!r}"
            )
        if self.inner.rates_per_group:
            raise InputError(
                "ZeroInflated cannot wrap Separate; for independent Beta(a, b) rates, wrap "
                "Hierarchical(alpha=a, beta=b)"
            )
        if getattr(self.inner, "clusters", None):
            raise InputError("ZeroInflated cannot wrap a regression with clusters")
        super().__init__(zero_share=(zero_share, UNIT))

    @property
    def core(self) -> Model:
        return self.inner

    @property
    def name(self) -> str:
        return f"zero_inflated_{self.inner.name}".removesuffix("_pooled")

    @property
    def extends(self) -> tuple[str, str]:  # type: ignore[override]
        return self.inner.name, "zero_share"

    @property
    def dic_focus(self) -> str | None:  # type: ignore[override]
        # Conditioning on the structural zeros would make DIC prefer them on purely binomial data.
        return "parameters" if self.inner.dic_focus == "parameters" else None

    design = property(lambda self: self.inner.design)

    def bound(self, data: Counts) -> Self:
        inner = self.inner.bound(data)
        return self if inner is self.inner else self._replace(inner=inner)

    def table_of(self, data: Counts) -> Table:
        return self.inner.table_of(data)

    def prepare_groups(self, table: Table) -> Any:
        return self.inner.prepare_groups(table)

    def new_group(self, values: Values, empty: Table) -> tuple[Array, Array]:
        return self.inner.new_group(values, empty)

    def log_prior(self, coordinates: Mapping[str, Array]) -> Array:
        own = (
            self.zero_share.log_density(coordinates["zero_share"])
            if "zero_share" in self.free
            else 0
        )
        return self.inner.log_prior(coordinates) + own

    def log_prob(self, name: str, value: Array) -> Array:
        log_prob = super().log_prob if name == "zero_share" else self.inner.log_prob
        return log_prob(name, value)

    def draw_prior(
        self, generator: np.random.Generator, shape: tuple[int, ...]
    ) -> dict[str, Array]:
        drawn = self.inner.draw_prior(generator, shape)
        return drawn | {"zero_share": self.zero_share.sample(generator, shape)}

    def support_of(self, name: str) -> Support:
        is_own = name in ("zero_share", self.overall)
        return super().support_of(name) if is_own else self.inner.support_of(name)

    def is_shown(self, name: str) -> bool:
        return self.inner.is_shown(name)

    def likelihood(self, values: Values) -> Likelihood:
        share, inner = values["zero_share"], self.inner.likelihood(values)

        def log_probability(groups: Groups) -> Array:
            sampled = inner(groups)
            is_zero = groups.successes == 0
            zero = log_zero(share, xp.where(is_zero, sampled, 0.0))
            return xp.where(is_zero, zero * (groups.failures > 0), share.log_complement + sampled)

        return log_probability

    def group_rates(self, values: Values, groups: Groups) -> GroupRates:
        share, inner = values["zero_share"], self.inner.group_rates(values, groups)
        if not in_jax(groups.successes) and np.all(groups.successes > 0):
            return inner
        sampled = share.complement * special.exp(self.inner.likelihood(values)(groups))
        structural = xp.where(groups.successes == 0, share.value / (share.value + sampled), 0.0)
        return inner._replace(
            at_zero=structural + (1 - structural) * inner.at_zero,
            at_one=(1 - structural) * inner.at_one,
        )

    def derived(self, values: Values) -> dict[str, Value]:
        own = self.inner.derived(values)
        # Beside covariates, the overall rate depends on the groups that it is taken over.
        return own if self.design else own | super().derived(values)

    def tails(self, table: Table) -> dict[str, Tails]:
        others, zeros = by_zeros(table)
        tails, prior = self.inner.tails(others), self.zero_share.tails
        share = Tails(prior.lower, prior.upper + others.total(), prior.exact)
        rate = tails.get(self.inner.overall, Tails(0, 0, False))
        towards_one = rate.upper + share.lower + zeros.total()
        overall = Tails(least(rate.lower, share.upper), towards_one, rate.exact and share.exact)
        return tails | {"zero_share": share, "overall_rate": overall}

    def values_of(self, parameters: Mapping[str, Array]) -> dict[str, Value]:
        inner = dict(parameters)
        share = inner.pop("zero_share", getattr(self.zero_share, "value", None))
        if share is None:
            return super().values_of(parameters)
        return self.inner.values_of(inner) | {"zero_share": Value.of(jnp.asarray(share, float))}

    def __repr__(self) -> str:
        return f"ZeroInflated({self.inner!r}, zero_share={self.zero_share!r})"
