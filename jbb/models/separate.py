"""A rate of its own for each group, unrelated to the others."""

from typing import Any

import jax
import numpy as np

from jbb.errors import InputError
from jbb.groups import Groups, Separable, Summary, Table
from jbb.models.base import Model, Values
from jbb.models.guesses import rate_window
from jbb.models.pooled import JEFFREYS, binomial
from jbb.numerics import special
from jbb.numerics.arrays import Array
from jbb.numerics.rule import Window
from jbb.priors import Beta, Fixed
from jbb.supports import UNIT, Value


class Separate(Model):
    """Each group's rate is an independent draw from the prior.

    A Beta prior's parameters, or a fixed rate, may hold a value for each group.
    """

    rates_per_group = True

    def __init__(self, rate: Any = JEFFREYS) -> None:
        super().__init__(rate=(rate, UNIT))

    def likelihood(self, values: Values) -> Separable:
        return binomial(values["rate"])

    def guess(self, name: str, outer: Values, summary: Summary) -> Window:
        return rate_window(self.rate, summary)

    def check_groups(self, groups: int) -> None:
        if isinstance(self.rate, Beta | Fixed):
            for leaf in jax.tree.leaves(self.rate):
                if np.shape(leaf) not in ((), (groups,)):
                    raise InputError(
                        f"the prior on rate has {len(leaf)} values for {groups} groups"
                    )

    def closed_form(self, table: Table) -> Array | None:
        self.check_groups(table.weight.shape[-1])
        prior, groups = self.rate, Groups.of(table.successes, table.failures)
        if isinstance(prior, Beta):
            ratio = special.log_beta_ratio(prior.alpha, prior.beta, *groups[:2])
            return table.total(groups.log_ways + ratio)
        if isinstance(prior, Fixed):
            return special.times(table.weight, binomial(Value.of(prior.value))(groups)).sum(axis=-1)
        return None
