"""Closed forms and windows for `Pooled` and `Separate`."""

from typing import Any

from jbb.data.tables import Table
from jbb.models.base import Values
from jbb.models.hints.base import Hints, Summary
from jbb.models.hints.windows import rate_window
from jbb.models.pooled import BinomialRate
from jbb.numerics import special
from jbb.numerics.arrays import Array
from jbb.numerics.rule import Window
from jbb.priors.beta_mixture import BetaMixture
from jbb.priors.families import Beta


class BinomialHints(Hints):
    serve = BinomialRate
    guesses = separable = True

    @property
    def conjugate_prior(self) -> Beta | BetaMixture | None:
        return prior if isinstance(prior := self.model.rate, Beta | BetaMixture) else None

    def closed_form(self, table: Table) -> Array | None:
        if (prior := self.conjugate_prior) is None:
            return None
        y, f = table.successes, table.failures
        if self.model.rates_per_group:
            return table.total(special.log_choose(y, f) + prior.log_marginal(y, f))
        pooled = prior.log_marginal(table.total(y), table.total(f))
        return table.total(special.log_choose(y, f)) + pooled

    def guess(self, name: str, outer: Values, summary: Summary, parts: tuple[Any, ...]) -> Window:
        return rate_window(self.model.rate, summary)
