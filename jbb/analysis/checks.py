"""Posterior predictive checks: the data beside what the fitted model would produce."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from jbb.analysis.result import Result
from jbb.arguments import generator_of
from jbb.data.counts import Counts
from jbb.data.design import distinct_rows
from jbb.distributions.predicted_counts import count_cdf
from jbb.inference.posterior import Solution
from jbb.inference.simulation import simulate_at
from jbb.text.display import Block, decimals, formatted, number, probability
from jbb.text.notes import pearson

_REPLICATES = 4000
# Larger data sets are checked on a random sample of their groups, and with fewer replicates.
_MOST_GROUPS, _MOST_DRAWS = 25_000, 10**7
_MOST_LISTED = 30


class Checks(Result):
    """Tail probabilities near 0 mark what the model does not explain.

    Attributes:
        statistics: For the number of `zeros` and Pearson's `dispersion`: `observed`, `expected`,
            and the probabilities that a replicate is `at_most` and `at_least` that.
        frequencies: The `observed` and `expected` number of groups with each count of successes.
        groups: For each group, the same tail probabilities of its count, as that of a new group.
    """

    statistics: pd.DataFrame
    frequencies: pd.DataFrame
    groups: pd.DataFrame
    converged: bool

    table = property(lambda self: self.statistics)
    notes = property(lambda self: [])

    @property
    def findings(self) -> list[str]:
        subjects = {
            "zeros": ("fewer zeros", "more zeros"),
            "dispersion": ("less variation between groups", "more variation between groups"),
        }
        said = [
            f"The data have {subject} than the model predicts "
            f"(tail probability {probability(tail)})."
            for name, both in subjects.items()
            for subject, tail in zip(
                both, self.statistics.loc[name, ["at_most", "at_least"]], strict=True
            )
            if tail < 0.025
        ]
        tails = self.groups[["at_most", "at_least"]].min(axis=1)
        # Among many groups some are bound to be far out, so the threshold shrinks.
        if len(odd := tails[tails < 0.025 / len(tails)].sort_values()):
            names = ", ".join(map(str, odd.index[:5])) + (
                f" and {len(odd) - 5:,} more" * (len(odd) > 5)
            )
            said.append(f"These groups are out of line with the model: {names}.")
        return said or ["The checks find nothing that the model fails to explain."]

    def blocks(self) -> list[Block]:
        columns = {
            "observed": ("observed", lambda x: f"{x:,.0f}" if x % 1 == 0 else number(x)),
            "expected": ("expected", decimals(1)),
            "at_most": ("P(at most)", probability),
            "at_least": ("P(at least)", probability),
        }
        return [
            formatted(self.statistics, columns),
            formatted(self.frequencies, columns),
            *self.findings,
        ]


def _edges(data: Counts) -> np.ndarray:
    """The lowest count of each bin. Zeros have their own, and the last has no upper end."""
    top, most = data.successes.max(), data.trials.max()
    # A count gets a row of its own only where there are groups enough to fill the rows.
    if min(top + 1, most) <= np.clip(data.frequency.sum() / 2, 8, _MOST_LISTED):
        return np.arange((most if most <= 12 else min(top + 1, most)) + 1)
    cuts = np.quantile(
        data.successes,
        np.linspace(0, 1, np.clip(data.frequency.sum() // 3, 3, 11)),
        weights=data.frequency + 1e-9,
        method="inverted_cdf",
    )
    return np.unique([0, 1, *cuts[1:-1], min(top + 1, most)]).astype(int)


def _cumulative(
    solution: Solution, data: Counts, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The expected number of groups below each edge, and each group's two tail probabilities."""
    y, n, weight = data.successes, data.trials, solution.table.weight[0]
    limits = np.concatenate([np.tile(edges - 1, (len(y), 1)), y[:, None], y[:, None] - 1], axis=1)
    if solution.model.rates_per_group:
        rates = solution.rates(np.arange(len(y)))
        cdf = np.array([count_cdf(rates.take(i), row, n[i]) for i, row in enumerate(limits)])
    elif solution.model.design:
        design = solution.model.design
        kinds = distinct_rows(design.matrix[design.row])[1]
        _, first, row = np.unique(kinds, return_index=True, return_inverse=True)
        cdf = count_cdf(solution.new_rates(first), limits, n[:, None], row.reshape(-1, 1))
    else:
        cdf = count_cdf(solution.rates(None).take(0), limits, n[:, None])
    tails = np.where(data.frequency > 0, [cdf[:, -2], 1 - cdf[:, -1]], np.nan)
    return weight @ cdf[:, :-2], tails


def check(solution: Solution, data: Counts, seed: int) -> Checks:
    generator, model = generator_of(seed), solution.model
    y, n, weight = data.successes, data.trials, solution.table.weight[0]
    order = np.lexsort(
        [y, n, *(column[0] for column in solution.table.columns)]
    )  # so that the order of the rows changes nothing
    rows = np.repeat(order, weight[order].astype(int))
    rows = generator.choice(rows, min(len(rows), _MOST_GROUPS), replace=False)
    replicates = min(_REPLICATES, _MOST_DRAWS // max(len(rows), 1))
    values = solution.draw(replicates, generator)
    if model.rates_per_group:
        values = jax.tree.map(lambda x: x[:, rows], values)
    drawn, fitted = np.zeros((replicates, 0), int), None
    if len(rows):
        batch: Any = simulate_at(model, values, np.tile(n[rows], (replicates, 1)), generator, rows)
        drawn, fitted = batch.successes, batch.truth["rates"].mean(axis=0) if model.design else None

    edges = _edges(data)
    below, tails = _cumulative(solution, data, edges)
    scale = weight.sum() / max(len(rows), 1)
    expected = np.diff(below, append=weight.sum())
    observed = np.bincount(np.searchsorted(edges, y, side="right") - 1, weight, len(edges))
    ends = [*(edges[1:] - 1), n.max()]
    labels = [f"{a}" if a == b else f"{a} to {b}" for a, b in zip(edges, ends, strict=True)]

    ones, both = np.ones(len(rows)), np.vstack([y[rows], drawn])
    statistics = {
        "zeros": (both == 0).sum(axis=1) * scale,
        "dispersion": pearson(both, n[rows], ones, fitted) * scale,
    }
    summary = pd.DataFrame(
        [
            (
                s[0],
                s[1:].mean(),
                np.mean(s[1:] <= s[0] * (1 + 1e-9)),
                np.mean(s[1:] >= s[0] * (1 - 1e-9)),
            )
            for s in statistics.values()
        ],
        index=pd.Index(statistics, name="statistic"),
        columns=["observed", "expected", "at_most", "at_least"],
    )
    summary.loc["zeros", ["observed", "expected"]] = observed[0], expected[0]
    return Checks(
        summary,
        pd.DataFrame(
            {"observed": observed, "expected": expected}, index=pd.Index(labels, name="successes")
        ),
        pd.DataFrame(
            dict(zip(("at_most", "at_least"), tails, strict=True)),
            index=pd.Index(data.labels, name="group"),
        ),
        bool(solution.is_exact or solution.evidence.converged[0]),
    )
