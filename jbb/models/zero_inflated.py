"""Structural zeros: some groups cannot have a success, and the rest follow an inner model."""

from collections.abc import Mapping
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from jbb.data.tables import Groups, Likelihood, Summary, Table
from jbb.errors import InputError
from jbb.models.base import Model, Rates, Term, Values
from jbb.models.pooled import Pooled
from jbb.numerics import special
from jbb.numerics.arrays import Array, stop_gradient, xp
from jbb.numerics.rule import Window
from jbb.priors.base import Prior, Tails
from jbb.priors.families import Beta, beta_window, reach
from jbb.priors.supports import UNIT, Support, Value

UNIFORM = Beta(1.0, 1.0).as_default()
# The numbers of zero groups for which `_FewZeros` is compiled.
_FEW = (0, 3, 6, 16)


def _log_zero(share: Value, log_sampled: Array) -> Array:
    """log(share + (1 - share) exp(log_sampled)), with its derivatives at a share of 0 too."""
    shift = xp.where(share.value > 0, 0.0, xp.maximum(log_sampled, -1e300))
    shift = stop_gradient(shift)
    structural = share.value * xp.exp(xp.minimum(-shift, 700.0))
    return shift + special.log(structural + share.complement * xp.exp(log_sampled - shift))


class ZeroInflated(Model):
    """A group's rate is 0 with probability `zero_share`, and otherwise the inner model's."""

    _fields = ("inner", "_priors")
    inner: Model

    def __init__(self, inner: Model | None = None, zero_share: Any = UNIFORM) -> None:
        self.inner = Pooled() if inner is None else inner
        if not isinstance(self.inner, Model) or "zero_share" in self.inner.priors:
            raise InputError(f"ZeroInflated wraps Pooled() or Hierarchical(), not {inner!r}")
        if self.inner.rates_per_group:
            raise InputError(
                "ZeroInflated cannot wrap Separate; for independent Beta(a, b) rates, wrap "
                "Hierarchical(alpha=a, beta=b)"
            )
        super().__init__(zero_share=(zero_share, UNIT))

    @property
    def name(self) -> str:
        return f"zero_inflated_{self.inner.name}".removesuffix("_pooled")

    @property
    def separable(self) -> bool:  # type: ignore[override]
        return self.inner.separable

    @property
    def dic_focus(self) -> str | None:  # type: ignore[override]
        # Conditioning on the structural zeros would make DIC prefer them on purely binomial data.
        return "parameters" if self.inner.dic_focus == "parameters" else None

    @property
    def priors(self) -> dict[str, Prior]:
        return self.inner.priors | {"zero_share": self._priors[0]}

    @property
    def supports(self) -> dict[str, Support]:
        return self.inner.supports | {"zero_share": UNIT}

    @property
    def nesting(self) -> tuple[str, ...]:
        return self.inner.nesting + ("zero_share",) * ("zero_share" in self.free)

    def with_priors(self, **priors: Any) -> Self:
        share = priors.pop("zero_share", self.zero_share)
        changed = self._replace(inner=self.inner.with_priors(**priors))
        changed.__dict__.pop("_fingerprint", None)
        Model.__init__(changed, zero_share=(share, UNIT))
        return changed

    def pinned(self, *, afresh: bool = False) -> Self:
        inner = self.inner.pinned(afresh=afresh)
        own = super().pinned(afresh=afresh)
        return own if inner is self.inner else own._replace(inner=inner)

    def likelihood(self, values: Values) -> Likelihood:
        share, inner = values["zero_share"], self.inner.likelihood(values)

        def log_probability(groups: Groups) -> Array:
            sampled = inner(groups)
            is_zero = groups.successes == 0
            zero = _log_zero(share, xp.where(is_zero, sampled, 0.0))
            return xp.where(is_zero, zero * (groups.failures > 0), share.log_complement + sampled)

        return log_probability

    def group_rates(self, values: Values, groups: Groups) -> Rates:
        share = values["zero_share"]
        sampled = share.complement * special.exp(self.inner.likelihood(values)(groups))
        structural = xp.where(groups.successes == 0, share.value / (share.value + sampled), 0.0)
        inner = self.inner.group_rates(values, groups)
        return inner._replace(
            at_zero=structural + (1 - structural) * inner.at_zero,
            at_one=(1 - structural) * inner.at_one,
        )

    def derived(self, values: Values) -> dict[str, Value]:
        return self.inner.derived(values) | super().derived(values)

    def tails(self, table: Table) -> dict[str, Tails]:
        others, zeros = ZeroInflated.split(self, table)
        tails, prior = self.inner.tails(others), self.zero_share.tails
        share = Tails(prior.lower, prior.upper + others.total()[0], prior.exact)
        rate = tails.get(self.inner.overall, Tails(0, 0, False))
        towards_one = rate.upper + share.lower + zeros.total()[0]
        overall = Tails(min(rate.lower, share.upper), towards_one, rate.exact and share.exact)
        return tails | {"zero_share": share, "overall_rate": overall}

    def for_estimates(self, table: Table) -> Model:
        return ZeroInflated(self.inner.for_estimates(table), self.zero_share)

    def with_wider_spread(self, factor: float) -> Model:
        return ZeroInflated(self.inner.with_wider_spread(factor), self.zero_share)

    def reparametrisations(self) -> list[Model]:
        return [ZeroInflated(inner, self.zero_share) for inner in self.inner.reparametrisations()]

    def values_of(self, parameters: Mapping[str, Array]) -> dict[str, Value]:
        inner = dict(parameters)
        share = inner.pop("zero_share", getattr(self.zero_share, "value", None))
        if share is None:
            return super().values_of(parameters)
        return self.inner.values_of(inner) | {"zero_share": Value.of(jnp.asarray(share, float))}

    def guess(self, name: str, outer: Values, summary: Summary) -> Window:
        if name != "zero_share":
            return self.inner.guess(name, outer, summary)
        prior = self.zero_share
        if prior.support.kind != "unit":
            return prior.window()
        beta = prior if isinstance(prior, Beta) else UNIFORM
        zeros, groups = summary.zero_groups, summary.groups
        fewest = beta_window(beta.alpha, beta.beta + groups)
        most = beta_window(beta.alpha + zeros, beta.beta + groups - zeros)
        window = Window(fewest.lower, fewest.start, most.stop, most.upper)
        return window if beta is prior else window.including(prior.window())

    def summarise(self, table: Table) -> Summary:
        others, zeros = map(Summary.of, ZeroInflated.split(self, table))
        groups = others.groups + zeros.groups
        # Sampled zeros pull the rate down only as far as their gain in probability can pay for.
        y, f = others.successes, others.failures
        prior = self.zero_share if isinstance(self.zero_share, Beta) else None
        pull = np.inf
        if prior:
            gain = 3 + zeros.groups * xp.log1p(
                (groups + prior.beta) / (prior.alpha + zeros.groups / 3)
            )
            pull = (f + 1) * xp.expm1(xp.minimum(reach(0.5 + y * f / (y + f + 1), gain), 100))
        doubtful = xp.minimum(zeros.failures, pull)
        return Summary(y, f, groups, zeros.groups, doubtful, others.evenness)

    def split(self, table: Table) -> tuple[Table, ...]:
        return table.where(table.successes > 0), table.where(table.successes == 0)

    def terms(self, parts: tuple[Any, ...], summary: Summary) -> list[Term]:
        def zeros(values: Values, shape: tuple[int, ...]) -> Array:
            share, inner = values["zero_share"], self.inner.likelihood(values)
            others = special.times(summary.groups - summary.zero_groups, share.log_complement)
            return others + parts[1].sum(lambda groups: _log_zero(share, inner(groups)), shape)

        return [*self.inner.terms(parts[:1], summary), Term(self.free, zeros)]

    def shortcuts(self, table: Table) -> list[tuple[np.ndarray, Model]]:
        if not isinstance(self.zero_share, Beta):
            return []
        bucket = np.searchsorted(_FEW, table.total(table.successes == 0))
        return [(bucket == i, _FewZeros(self, most)) for i, most in enumerate(_FEW)]

    def __repr__(self) -> str:
        return f"ZeroInflated({self.inner!r}, zero_share={self.zero_share!r})"

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, ZeroInflated) and super().__eq__(other) and self.inner == other.inner
        )

    __hash__ = Model.__hash__


class _FewZeros(ZeroInflated):
    """The same model with the share integrated out exactly, for at most `most` zero groups.

    The likelihood is a polynomial in the share, so its integral needs only the prior's moments.
    """

    _static = ("_parameters", "most")
    counts_each = True

    def __init__(self, model: ZeroInflated, most: int) -> None:
        self.__dict__.update(model.__dict__, most=most)

    @property
    def free(self) -> tuple[str, ...]:
        return self.inner.free

    @property
    def roughness(self) -> float:  # type: ignore[override]
        return 1.3 if self.most else 1.0

    def split(self, table: Table) -> tuple[Table, ...]:
        others, zeros = super().split(table)
        return (others, zeros.repeated(self.most)) if self.most else (others,)

    def terms(self, parts: tuple[Any, ...], summary: Summary) -> list[Term]:
        prior, zeros = self.zero_share, summary.zero_groups
        others = summary.groups - zeros
        log_moment = special.log_beta_ratio(prior.alpha, prior.beta, zeros, others)
        # Moment j has j zeros sampled and the rest structural, relative to moment 0.
        moments = [xp.ones_like(zeros)]
        for j in range(self.most):
            ratio = (prior.beta + others + j) / (prior.alpha + xp.maximum(zeros - j - 1, 0))
            moments.append(moments[-1] * xp.where(j < zeros, ratio, 0))

        def polynomial(values: Values, shape: tuple[int, ...]) -> Array:
            if not self.most:
                return log_moment
            sums = moments
            for sampled in parts[1].zero_probabilities(self.inner.likelihood(values), shape):
                sums = [low + sampled * high for low, high in zip(sums, sums[1:], strict=False)]
            return log_moment + special.log(sums[0])

        needs = self.free if self.most else ()
        return [*self.inner.terms(parts[:1], summary), Term(needs, polynomial, has_prior=True)]

    def shortcuts(self, table: Table) -> list[tuple[np.ndarray, Model]]:
        return []
