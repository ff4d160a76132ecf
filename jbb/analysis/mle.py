"""Maximum-likelihood estimates, with profile-likelihood intervals."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jbb.data.counts import Counts
from jbb.errors import InputError
from jbb.inference.evidence import on_host
from jbb.inference.profile_likelihood import binomial_estimates, estimates
from jbb.models.base import Model
from jbb.text import notes
from jbb.text.display import Block, Result, abridged, formatted, number


@dataclass(frozen=True, repr=False, eq=False)
class MaximumLikelihood(Result):
    """What `mle` found.

    Attributes:
        table: For each parameter, its `estimate`, its interval's `lower` and `upper` ends, and
            whether it is `on_boundary`: exactly 0, 1 or infinite.
        log_likelihood: The maximum, binomial coefficients included.
    """

    table: pd.DataFrame
    log_likelihood: float
    level: float
    notes: list[str]

    @property
    def parameters(self) -> dict[str, float]:
        return dict(self.table["estimate"])

    @property
    def on_boundary(self) -> bool:
        return bool(self.table["on_boundary"].any())

    def blocks(self) -> list[Block]:
        columns = {name: (name, number) for name in ("estimate", "lower", "upper")}
        text = (
            f"Log likelihood {self.log_likelihood:.4f}; "
            f"{100 * self.level:g}% profile-likelihood intervals."
        )
        if len(edge := self.table.query("on_boundary and estimate < inf")["estimate"]):
            where = ", ".join(f"{name} {value:g}" for name, value in edge.iloc[:5].items())
            text += f" The maximum is on the boundary: {where}."
        table = abridged(self.table, lambda rows: formatted(rows, columns), "table has them all")
        return [*table, text, *(f"Note: {note}" for note in self.notes)]


def mle(model: Model, data: Counts, *, level: float = 0.95) -> MaximumLikelihood:
    """The maximum of the likelihood. Priors play no part, but fixed parameters stay fixed.

    >>> import jbb
    >>> jbb.mle(jbb.Hierarchical(), jbb.Counts([4, 5, 6, 5], 10)).on_boundary
    True
    """
    model, counts = on_host(model, data, "mle", batch=False)
    if not counts.weight.any():
        raise InputError("no group has any trials, so there is no estimate")
    if model.rates_per_group and model.free:
        columns, height = binomial_estimates(counts, level)
        names, rows = [f"rate[{label}]" for label in data.labels], columns.T
    else:
        found, height = estimates(model, counts, level)
        names, rows = list(found), np.reshape(list(found.values()), (-1, 3))
    table = pd.DataFrame(rows, pd.Index(names, name="parameter"), ["estimate", "lower", "upper"])
    table["on_boundary"] = (table["estimate"] == table["lower"]) | (
        table["estimate"] == table["upper"]
    )
    remarks = [n.partition(":")[0] + "." for n in notes.unidentified(model, counts)]
    return MaximumLikelihood(table, height, level, remarks)
