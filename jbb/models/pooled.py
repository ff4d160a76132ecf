"""One rate for all groups."""

from typing import Any

from jbb.data.tables import Groups, Separable, Table
from jbb.distributions.binomial import binomial
from jbb.distributions.group_rates import Rates
from jbb.models.base import Model, Values
from jbb.numerics.arrays import Array
from jbb.priors.base import Tails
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
        y, f = table.total(table.successes), table.total(table.failures)
        return {"rate": Tails(lower + y, upper + f, exact)}


class Pooled(BinomialRate):
    """Every group has the same rate: y_i ~ Binomial(n_i, rate)."""

    rates_differ = False

    def shifted(self, values: Values, shift: Array) -> dict[str, Value]:
        return {"rate": Value.of_log_odds(values["rate"].log_odds + shift)}
