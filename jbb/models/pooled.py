"""One rate for all groups."""

from typing import Any

from jbb.data.tables import Groups, Separable, Summary, Table
from jbb.distributions.binomial import binomial
from jbb.models.base import Model, Rates, Values
from jbb.models.guesses import rate_window
from jbb.numerics import special
from jbb.numerics.arrays import Array
from jbb.numerics.rule import Window
from jbb.priors.base import Tails
from jbb.priors.beta_mixture import BetaMixture
from jbb.priors.families import Beta
from jbb.priors.supports import UNIT, Value

JEFFREYS = Beta(0.5, 0.5).as_default()


class BinomialRate(Model):
    """What `Pooled` and `Separate` share: the one parameter is the rate itself."""

    overall = "rate"

    def __init__(self, rate: Any = JEFFREYS) -> None:
        super().__init__(rate=(rate, UNIT))

    def likelihood(self, values: Values) -> Separable:
        return binomial(values["rate"])

    def group_rates(self, values: Values, groups: Groups) -> Rates:
        return Rates(values["rate"].value, values["rate"].complement)

    def derived(self, values: Values) -> dict[str, Value]:
        return {}

    def tails(self, table: Table) -> dict[str, Tails]:
        lower, upper, exact = self.rate.tails
        y, f = table.total(table.successes)[0], table.total(table.failures)[0]
        return {"rate": Tails(lower + y, upper + f, exact)}

    def guess(self, name: str, outer: Values, summary: Summary) -> Window:
        return rate_window(self.rate, summary)


class Pooled(BinomialRate):
    """Every group has the same rate: y_i ~ Binomial(n_i, rate)."""

    separable = True

    def conjugate(self, table: Table) -> tuple[Array, Array] | None:
        if not isinstance(prior := self.rate, Beta):
            return None
        return prior.alpha + table.total(table.successes), prior.beta + table.total(table.failures)

    def closed_form(self, table: Table) -> Array | None:
        if not isinstance(prior := self.rate, Beta | BetaMixture):
            return None
        y, f = table.successes, table.failures
        pooled = prior.log_marginal(table.total(y), table.total(f))
        return table.total(special.log_choose(y, f)) + pooled
