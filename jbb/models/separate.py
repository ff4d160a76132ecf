"""A rate of its own for each group, unrelated to the others."""

import jax
import numpy as np

from jbb.data.counts import Counts
from jbb.errors import InputError
from jbb.models.pooled import BinomialRate
from jbb.priors.base import Fixed
from jbb.priors.families import Beta


class Separate(BinomialRate):
    """Each group's rate is an independent draw from the prior.

    A Beta prior's parameters, or a fixed rate, may hold a value for each group.
    """

    rates_per_group = True

    def check_data(self, data: Counts) -> None:
        super().check_data(data)
        groups = data.trials.shape[-1]
        if isinstance(self.rate, Beta | Fixed):
            for leaf in jax.tree.leaves(self.rate):
                if np.shape(leaf) not in ((), (groups,)):
                    raise InputError(
                        f"the prior on rate has {len(leaf)} values for {groups} groups"
                    )
