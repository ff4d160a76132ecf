"""NUTS draws in the same tables as `fit`'s, with their diagnostics."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jbb.analysis.fit import group_table
from jbb.data.counts import Counts
from jbb.data.tables import Table
from jbb.distributions.scalar import tail_of
from jbb.inference.sampling import diagnose, sample
from jbb.models.base import Model
from jbb.text.display import Block, Result, abridged
from jbb.text.tables import show_summary


@dataclass(frozen=True, repr=False, eq=False)
class Draws(Result):
    model: Model
    data: Counts
    level: float
    tree: Any

    @classmethod
    def of(cls, model: Model, data: Counts, level: float, **settings: Any) -> "Draws":
        tail_of(level)
        return cls(model, data, level, sample(model, data, **settings))

    def _describe(self, draws: np.ndarray) -> dict[str, Any]:
        tail = tail_of(self.level)
        median, lower, upper = np.quantile(draws, [0.5, tail, 1 - tail], axis=(0, 1))
        moments = {"mean": draws.mean(axis=(0, 1)), "sd": draws.std(axis=(0, 1))}
        return moments | {"median": median, "lower": lower, "upper": upper}

    def summary(self) -> pd.DataFrame:
        tails, rows = self.model.tails(Table.of(self.data)), {}
        for name, draws in self.tree["posterior"].data_vars.items():
            if draws.ndim == 2:
                rows[name] = row = self._describe(draws.values)
                row["r_hat"], row["ess"] = diagnose(draws.values)
                # Draws always have a mean, even where the distribution has none.
                if name in tails and np.any(draws.values > 1):
                    for moment, order in (("mean", 1), ("sd", 2)):
                        if tails[name].upper <= order:
                            row[moment] = np.inf if tails[name].exact else np.nan
        return pd.DataFrame.from_dict(rows, "index").rename_axis("parameter")

    def groups(self) -> pd.DataFrame:
        posterior, frequency = self.tree["posterior"], self.data.frequency
        if "group_rate" not in posterior:
            return group_table(self.data, {})
        # Groups that share a row have the same posterior, so the first stands for them.
        first = (np.cumsum(frequency) - frequency)[frequency > 0]
        estimates = self._describe(posterior["group_rate"].values[..., first])
        if "structural_zero" in posterior:
            estimates["structural_zero"] = (
                posterior["structural_zero"].values[..., first].mean(axis=(0, 1))
            )
        return group_table(self.data.select(frequency > 0), estimates)

    def blocks(self) -> list[Block]:
        found, sizes = self.tree.attrs, self.tree["posterior"].sizes
        parameters = (
            [] if self.model.rates_per_group else [show_summary(self.summary(), self.level)]
        )
        return [
            f"Posterior of {self.model!r}, by NUTS: "
            f"{sizes['chain']} chains of {sizes['draw']:,} draws.",
            *parameters,
            *abridged(
                self.groups(),
                lambda rows: show_summary(rows, self.level),
                "--format csv gives them all",
            ),
            f"Largest R-hat {found['r_hat']:.3f}; fewest effective draws "
            f"{found['effective_sample_size']:,.0f}; divergences {found['divergences']}.",
        ]
