"""For `ZeroInflated`: the zeros apart from the other groups, and the share integrated out."""

from bisect import bisect_left
from typing import Any, ClassVar

import numpy as np

from jbb.data.tables import Table
from jbb.models.base import Values
from jbb.models.hints.base import Hints, Summary, Term, hints_for
from jbb.models.hints.layouts import Layout
from jbb.models.zero_inflated import UNIFORM, ZeroInflated, by_zeros, log_zero
from jbb.numerics import special
from jbb.numerics.arrays import Array, in_jax, xp
from jbb.numerics.rule import Window
from jbb.priors.families import Beta, beta_window, reach

# The numbers of zero groups for which `FewZeros` is compiled.
_FEW = (0, 3, 6, 16)


class ZeroInflatedHints(Hints):
    _static: ClassVar[tuple[str, ...]] = ("refinements",)
    serve = ZeroInflated

    def __init__(self, model: ZeroInflated) -> None:
        self.model, self.refinements = model, 0

    @property
    def inner(self) -> Hints:
        hints = hints_for(self.model.inner)
        for _ in range(self.refinements):
            hints = hints.refined()
        return hints

    def refined(self) -> Hints:
        return self._replace(refinements=self.refinements + 1)

    def layout(self, table: Table) -> Layout | None:
        return None if self.costly else super().layout(table)

    costly = property(lambda self: self.inner.costly)  # type: ignore[assignment]
    guesses = property(lambda self: self.inner.guesses)  # type: ignore[assignment]
    separable = property(lambda self: self.inner.separable)  # type: ignore[assignment]

    @property
    def nesting(self) -> tuple[str, ...]:
        return self.inner.nesting + ("zero_share",) * ("zero_share" in self.model.free)

    def summarise(self, table: Table) -> Summary:
        others, zeros = map(Summary.of, by_zeros(table))
        groups, y, f = others.groups + zeros.groups, others.successes, others.failures
        # Sampled zeros pull the rate down only as far as their gain in probability can pay for.
        pull = np.inf
        if isinstance(prior := self.model.zero_share, Beta):
            odds = (groups + prior.beta) / (prior.alpha + zeros.groups / 3)
            gain = 3 + zeros.groups * xp.log1p(odds)
            pull = (f + 1) * xp.expm1(xp.minimum(reach(0.5 + y * f / (y + f + 1), gain), 100))
        return Summary(
            y, f, groups, zeros.groups, xp.minimum(zeros.failures, pull), others.evenness
        )

    def guess(self, name: str, outer: Values, summary: Summary, parts: tuple[Any, ...]) -> Window:
        if name != "zero_share":
            return self.inner.guess(name, outer, summary, parts)
        prior = self.model.zero_share
        if prior.support.kind != "unit":
            return prior.window()
        beta = prior if isinstance(prior, Beta) else UNIFORM
        zeros, groups = summary.zero_groups, summary.groups
        fewest = beta_window(beta.alpha, beta.beta + groups)
        most = beta_window(beta.alpha + zeros, beta.beta + groups - zeros)
        window = Window(fewest.lower, fewest.start, most.stop, most.upper)
        return window if beta is prior else window.including(prior.window())

    def split(self, table: Table) -> tuple[Table, ...]:
        return by_zeros(table)

    def terms(self, parts: tuple[Any, ...], summary: Summary) -> list[Term]:
        def zeros(values: Values, shape: tuple[int, ...]) -> Array:
            share, inner = values["zero_share"], self.model.inner.likelihood(values)
            others = special.times(summary.groups - summary.zero_groups, share.log_complement)
            return others + parts[1].sum(lambda groups: log_zero(share, inner(groups)), shape)

        return [*self.inner.terms(parts[:1], summary), Term(len(self.nesting), zeros)]

    def shortcuts(self, table: Table) -> list[tuple[np.ndarray, Hints]]:
        if not isinstance(self.model.zero_share, Beta):
            return []
        zeros = table.total(table.successes == 0)
        # Traced code cannot see how many there are, but seldom has more than the table's width.
        few = _FEW[: bisect_left(_FEW, table.width) + 1] if in_jax(zeros) else _FEW
        return [(zeros <= most, FewZeros(self.model, most)) for most in few]


class FewZeros(ZeroInflatedHints):
    """The share integrated out exactly, for at most `most` zero groups.

    The likelihood is a polynomial in the share, so its integral needs only the prior's moments.
    """

    _static = ("refinements", "most")
    counts_each = True

    def __init__(self, model: ZeroInflated, most: int) -> None:
        self.model, self.refinements, self.most = model, 0, most

    @property
    def nesting(self) -> tuple[str, ...]:
        return self.inner.nesting

    @property
    def roughness(self) -> float:  # type: ignore[override]
        return 1.3 if self.most else 1.0

    def split(self, table: Table) -> tuple[Table, ...]:
        others, zeros = by_zeros(table)
        return (others, zeros.repeated(self.most)) if self.most else (others,)

    def terms(self, parts: tuple[Any, ...], summary: Summary) -> list[Term]:
        prior, zeros = self.model.zero_share, summary.zero_groups
        others = summary.groups - zeros

        def polynomial(values: Values, shape: tuple[int, ...]) -> Array:
            log_moment = special.log_beta_ratio(prior.alpha, prior.beta, zeros, others)
            if not self.most:
                return log_moment
            # Moment j has j zeros sampled and the rest structural, relative to moment 0.
            sums = [xp.ones_like(zeros)]
            for j in range(self.most):
                ratio = (prior.beta + others + j) / (prior.alpha + xp.maximum(zeros - j - 1, 0))
                sums.append(sums[-1] * xp.where(j < zeros, ratio, 0))
            for sampled in parts[1].zero_probabilities(self.model.inner.likelihood(values), shape):
                sums = [low + sampled * high for low, high in zip(sums, sums[1:], strict=False)]
            return log_moment + special.log(sums[0])

        depth = len(self.nesting) if self.most else 0
        return [*self.inner.terms(parts[:1], summary), Term(depth, polynomial, has_prior=True)]
