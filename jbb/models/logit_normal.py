"""Log odds that vary normally between groups."""

from typing import Any

import numpy as np

from jbb.data.tables import Table
from jbb.distributions.group_rates import RateDensity
from jbb.models.base import Values
from jbb.models.normal import SPREAD, CurvedGroups, NormalModel, OwnLogOdds, positions_of
from jbb.models.pooled import JEFFREYS
from jbb.numerics import special
from jbb.numerics.arrays import Array, xp
from jbb.numerics.logistic import LogisticCurves
from jbb.priors.base import Tails
from jbb.priors.families import HalfNormal
from jbb.priors.supports import POSITIVE, UNIT, Value

_HALF_NORMAL = HalfNormal(1.0).as_default()
_FARTHEST = 700.0  # in log odds; it stands for a rate that is fixed at 0 or 1


def _curved(successes: Array, failures: Array) -> CurvedGroups:
    y, f = (xp.reshape(count, (1, -1)) for count in (successes, failures))
    curves = LogisticCurves(y, f, 0 * y, special.log_choose(y[0], f[0]))
    members = positions_of(successes)
    return CurvedGroups(successes, failures, members, curves.precision[members], curves)


def average_log_odds(mean: Array, spread: Array) -> Array:
    """Of one success in one trial; from the probability of a failure where that is rarer."""
    is_high = mean > 0
    log = _curved(np.ones(()), np.zeros(())).given(xp.where(is_high, -mean, mean), spread)
    odds = log.log_mean - special.log1p(-special.exp(log.log_mean))
    return xp.where(is_high, -odds, odds)


class LogitNormal(NormalModel):
    """Group i's log odds are logit(rate) + spread x z_i, with z_i standard normal.

    `rate` is the median group's, and the derived `overall_rate` is the groups' average. The
    defaults are rate ~ Beta(0.5, 0.5) and spread ~ HalfNormal(1).

    >>> import jbb
    >>> control = jbb.datasets.eczema().arm("control")
    >>> print(f"{jbb.evidence(jbb.LogitNormal(), control).log_evidence:.4f}")
    -18.6303
    """

    location = "rate"
    dic_focus = None
    extends = ("pooled", "spread")

    def __init__(self, rate: Any = JEFFREYS, spread: Any = _HALF_NORMAL) -> None:
        super().__init__(rate=(rate, UNIT), spread=(spread, POSITIVE))

    def normal(self, values: Values) -> tuple[Array, Array]:
        rate = values["rate"].log_odds.clip(-_FARTHEST, _FARTHEST) if "rate" in values else None
        return rate, values[SPREAD].value

    def prepare_groups(self, table: Table) -> CurvedGroups:
        return _curved(table.successes, table.failures)

    def raw_estimates(self, table: Table) -> tuple[Array, Array, Array]:
        y, f = table.successes + 0.5, table.failures + 0.5
        return xp.log(y / f), y * f / (y + f), xp.stack([table.successes, table.failures])

    def log_likelihoods(self, table: Table, theta: np.ndarray, wanted: Array = True) -> np.ndarray:
        rate, y, f = Value.of_log_odds(theta), table.successes.ravel(), table.failures.ravel()
        logs = np.column_stack([rate.log, rate.log_complement, np.ones(len(theta))])
        return logs @ np.array([y, f, special.log_choose(y, f)])

    def shifted(self, values: Values, shift: Array) -> dict[str, Value]:
        return {**values, "rate": Value.of_log_odds(values["rate"].log_odds + shift)}

    def group_rates(self, values: Values, groups: Any) -> RateDensity:
        own = groups if isinstance(groups, CurvedGroups) else _curved(*np.zeros(2))
        return OwnLogOdds(NotImplemented, *self.normal(values), groups=own)

    def average_rate(self, values: Values) -> Value:
        return Value.of_log_odds(average_log_odds(*self.normal(values)))

    def derived(self, values: Values) -> dict[str, Value]:
        return {"overall_rate": self.average_rate(values)}

    def tails(self, table: Table) -> dict[str, Tails]:
        # A group with both outcomes has a likelihood that falls as 1 / spread.
        y, f, spread = table.successes, table.failures, self.spread.tails
        spread = spread._replace(upper=spread.upper + table.total(y * f > 0))
        lower, upper, _ = self.rate.tails
        # Each group with an event adds at least one power, and a narrow spread adds more.
        rate = Tails(lower + table.total(y > 0), upper + table.total(f > 0), False)
        return {"rate": rate, "overall_rate": rate, SPREAD: spread}
