"""Tasks that are never solved, tasks that always are, and the rest as in `Hierarchical`."""

import numpy as np

from jbb.data.tables import Groups, Likelihood
from jbb.distributions.group_rates import Rates
from jbb.models.base import Model, Values
from jbb.models.hierarchical import Hierarchical
from jbb.numerics.arrays import Array, xp
from jbb.priors.families import Beta, HalfNormal
from jbb.priors.supports import POSITIVE, UNIT

_REST = Hierarchical()


class NeverOrAlways(Model):
    """A share `never` of the groups has the rate 0, and a share `always` of the others has 1.

    A few trials cannot tell a rate of 0 from a small one, so the posterior holds both accounts.
    """

    def __init__(self) -> None:
        share = (Beta(0.5, 1), UNIT)
        super().__init__(
            mean=(Beta(1, 1), UNIT), spread=(HalfNormal(2), POSITIVE), never=share, always=share
        )

    def likelihood(self, values: Values) -> Likelihood:
        rest, never, always = _REST.likelihood(values), values["never"], values["always"]

        def log_probability(groups: Groups) -> Array:
            logs = always.log_complement + rest(groups)
            logs = xp.where(groups.failures == 0, xp.logaddexp(logs, always.log), logs)
            logs = logs + never.log_complement
            return xp.where(groups.successes == 0, xp.logaddexp(logs, never.log), logs)

        return log_probability

    def group_rates(self, values: Values, groups: Groups) -> Rates:
        total, never = self.likelihood(values)(groups), values["never"]
        always = never.log_complement + values["always"].log
        at_zero = xp.where(groups.successes == 0, xp.exp(np.minimum(never.log - total, 0)), 0.0)
        at_one = xp.where(groups.failures == 0, xp.exp(np.minimum(always - total, 0)), 0.0)
        return _REST.group_rates(values, groups)._replace(at_zero=at_zero, at_one=at_one)
