"""Maximum-likelihood estimates, with profile-likelihood intervals."""

import numpy as np
import pandas as pd

from jbb.analysis.result import Result
from jbb.data.counts import Counts
from jbb.errors import IMPOSSIBLE, InputError
from jbb.inference.evidence import evidence_of
from jbb.inference.problem import Problem
from jbb.inference.profile_likelihood import binomial_estimates, estimates
from jbb.models.base import Model
from jbb.text import notes
from jbb.text.display import Block, abridged, formatted, number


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
    converged: bool

    @property
    def parameters(self) -> dict[str, float]:
        return dict(self.table["estimate"])

    @property
    def on_boundary(self) -> bool:
        return bool(self.table["on_boundary"].any())

    @property
    def findings(self) -> list[str]:
        text = (
            f"Log likelihood {self.log_likelihood:.4f}; "
            f"{100 * self.level:g}% profile-likelihood intervals."
        )
        if len(edge := self.table.query("on_boundary and estimate < inf")["estimate"]):
            where = ", ".join(f"{name} {value:g}" for name, value in edge.iloc[:5].items())
            text += f" The maximum is on the boundary: {where}."
        return [text]

    def blocks(self) -> list[Block]:
        columns = {name: (name, number) for name in ("estimate", "lower", "upper")}
        table = abridged(self.table, lambda rows: formatted(rows, columns), "table has them all")
        return [*self.findings, *table, *(f"Note: {note}" for note in self.notes)]


def mle(model: Model, data: Counts, *, level: float = 0.95) -> MaximumLikelihood:
    """The maximum of the likelihood. Priors play no part, but fixed parameters stay fixed.

    >>> import jbb
    >>> jbb.mle(jbb.Hierarchical(), jbb.Counts([4, 5, 6, 5], 10)).on_boundary
    True
    """
    problem = Problem.of(model, data, "mle", batch=False)
    counts, converged = problem.table, True
    if not counts.weight.any():
        raise InputError("no group has any trials, so there is no estimate")
    if not model.free:
        names, rows, height = [], np.zeros((0, 3)), float(evidence_of(problem).log_evidence[0])
    elif model.rates_per_group:
        columns, height = binomial_estimates(counts, level)
        names, rows = [f"rate[{label}]" for label in data.labels], columns.T
    else:
        by_name, height, converged = estimates(problem, level)
        names, rows = list(by_name), np.array(list(by_name.values()))
    if not height > -1e99:
        raise InputError(IMPOSSIBLE)
    table = pd.DataFrame(rows, pd.Index(names, name="parameter"), ["estimate", "lower", "upper"])
    table["on_boundary"] = (table["estimate"] == table["lower"]) | (
        table["estimate"] == table["upper"]
    )
    remarks = [n.partition(":")[0] + "." for n in notes.unidentified(model, counts)]
    return MaximumLikelihood(table, height, level, remarks, converged)
