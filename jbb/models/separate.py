"""A rate of its own for each group, unrelated to the others."""

import jax
import numpy as np

from jbb.data.tables import Groups, Table
from jbb.distributions.binomial import binomial
from jbb.errors import InputError
from jbb.models.pooled import BinomialRate
from jbb.numerics import special
from jbb.numerics.arrays import Array
from jbb.priors.base import Fixed
from jbb.priors.beta_mixture import BetaMixture
from jbb.priors.families import Beta
from jbb.priors.supports import Value


class Separate(BinomialRate):
    """Each group's rate is an independent draw from the prior.

    A Beta prior's parameters, or a fixed rate, may hold a value for each group.
    """

    rates_per_group = True

    def conjugate(self, table: Table) -> tuple[Array, Array] | None:
        if not isinstance(prior := self.rate, Beta):
            return None
        return prior.alpha + table.successes, prior.beta + table.failures

    def check_groups(self, groups: int) -> None:
        if isinstance(self.rate, Beta | Fixed):
            for leaf in jax.tree.leaves(self.rate):
                if np.shape(leaf) not in ((), (groups,)):
                    raise InputError(
                        f"the prior on rate has {len(leaf)} values for {groups} groups"
                    )

    def closed_form(self, table: Table) -> Array | None:
        prior, groups = self.rate, Groups.of(table.successes, table.failures)
        if isinstance(prior, Beta | BetaMixture):
            return table.total(groups.log_ways + prior.log_marginal(*groups[:2]))
        if isinstance(prior, Fixed):
            return special.times(table.weight, binomial(Value.of(prior.value))(groups)).sum(axis=-1)
        return None
