"""Rates of one regression against each other, under their joint posterior."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jbb.analysis.choice import Choice
from jbb.analysis.covariate_rates import RateAt
from jbb.analysis.fit import fit
from jbb.analysis.result import as_columns, batch_frame
from jbb.data.counts import Counts
from jbb.data.nouns import Nouns
from jbb.distributions.scalar import Distribution, tail_of
from jbb.errors import InputError
from jbb.inference.ranks import ranks_of
from jbb.models.logit_normal import LogitNormal
from jbb.models.regression import COEFFICIENTS, Regression
from jbb.text.display import Block
from jbb.text.tables import describe_priors

_DRAWS = 2**14


def are_joint(rates: Sequence[Any]) -> bool:
    """Whether these are a regression's rates, which must then all be of one fit."""
    if not any(isinstance(rate, RateAt) for rate in rates):
        return False
    if len({id(getattr(rate, "solution", None)) for rate in rates}) > 1:
        raise InputError("rates from at() and rates_by() are compared with others of the same fit")
    if rates[0].solution.model.group_quantity != "rate":
        raise InputError("these are log odds ratios, not rates")
    return True


class JointChoice(Choice):
    """Rates of one fit: what their ranking and their contrast share."""

    rates: Sequence[RateAt]
    names: tuple[str, ...] = ()
    unit: str = "level"

    independent = False
    shape = property(lambda self: self.rates[0].shape)
    model = property(lambda self: self.rates[0].solution.model)
    notes = property(lambda self: [])
    _takes_part = property(lambda self: np.ones((len(self.rates), *self.shape), bool))

    @property
    def converged(self) -> Any:
        return self.rates[0].solution.evidence.converged.reshape(self.shape)[()]

    def rate_of(self, position: int) -> Distribution:
        return self.rates[position]

    def _raw_rates(self) -> np.ndarray:
        return np.full(self._takes_part.shape, np.nan)

    def inputs(self) -> list[Block]:
        return [f"Priors: {describe_priors({'': self.model})}."]


class JointRanking(JointChoice):
    """What `rank` found for the levels of a regression, or for arms that share their groups. Its
    `table` has the columns of a `GroupRanking`, from seeded draws.

    Attributes:
        described: The data, in words.
    """

    described: str = ""
    nouns: Nouns = Nouns()  # type: ignore[assignment]

    @cached_property
    def _drawn(self) -> np.ndarray:
        """(draws, names, data sets), with the best the lowest."""
        values = self.rates[0].solution.draw(_DRAWS, np.random.default_rng(0))
        drawn = np.stack([rate.value(values).value for rate in self.rates], axis=1)
        return drawn if self.lower_is_better else -drawn

    @cached_property
    def _ranks(self) -> np.ndarray:
        return np.dstack([*map(ranks_of, np.moveaxis(self._drawn, -1, 0))])

    @cached_property
    def _best(self) -> np.ndarray:
        losses = self._drawn - self._drawn.min(axis=1, keepdims=True)
        return np.mean([self._ranks == 1, losses], axis=1).reshape(2, -1, *self.shape)

    @cached_property
    def table(self) -> pd.DataFrame:
        tail = tail_of(self.level)
        ranks = np.quantile(self._ranks, [0.5, tail, 1 - tail], axis=0, method="inverted_cdf")
        columns = as_columns([rate.describe(self.level) for rate in self.rates]) | self._chances
        columns |= zip(
            ("rank", "rank_lower", "rank_upper"), 1.0 * ranks.swapaxes(1, 2), strict=True
        )
        return batch_frame(columns, pd.Index(self.names, name=self.unit), self.shape)

    def blocks(self) -> list[Block]:
        table = self.table if self.shape else self.table.sort_values("expected_loss", kind="stable")
        data = [f"Data: {self.described}."] * bool(self.described)
        return [*self.findings, *self._rate_blocks(table), *data, *self.inputs()]


def ranked_within_groups(
    arms: Mapping[str, Counts], lower_is_better: bool, level: float, priors: Mapping[str, Any]
) -> JointRanking:
    """Arms that share their groups, in one model with a random intercept for each group."""
    own = {name: prior for name, prior in priors.items() if name != COEFFICIENTS}
    model = Regression("arm", LogitNormal().with_priors(**own), clusters="group")
    model = model.with_priors(**{n: p for n, p in priors.items() if n == COEFFICIENTS})
    if any(arm.batch_shape for arm in arms.values()):
        raise InputError("arms that share their groups are ranked one data set at a time")
    each = [arm.expanded() if (arm.frequency > 1).any() else arm for arm in arms.values()]
    columns = [np.concatenate([getattr(arm, c) for arm in each]) for c in Counts._fields]
    covariates = {
        "arm": np.repeat(np.array([*arms], object), [len(arm.labels) for arm in each]),
        "group": np.concatenate([arm.labels.astype(str) for arm in each]),
    }
    data = Counts(*columns[:2], frequency=columns[2], covariates=covariates)
    rates = fit(model, data, level=level).rates_by("arm")
    names = tuple(name for name in arms if name in rates)
    nouns = each[0].nouns
    described = f"{len(names):,} arms in {nouns.counted(len({*covariates['group']}), 'groups')}"
    ranked = [rates[name] for name in names]
    return JointRanking(lower_is_better, level, ranked, names, "arm", described, nouns)
