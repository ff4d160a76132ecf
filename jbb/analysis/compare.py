"""Models side by side on one data set."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from jbb.analysis.result import ByArm, Result, as_columns, batch_frame
from jbb.data.counts import Counts
from jbb.errors import InputError
from jbb.inference.accuracy import warn_if_short
from jbb.inference.laplace import laplace_of
from jbb.inference.posterior import Solution, solve
from jbb.inference.problem import Problem
from jbb.models.base import Model
from jbb.models.standard import (
    ONE_RATE_OR_MANY,
    Models,
    choose_models,
    reference_of,
    standard_models,
)
from jbb.numerics.arrays import Array
from jbb.runtime.threads import map_threads
from jbb.text import notes
from jbb.text.display import Block, decimals, formatted
from jbb.text.tables import priors_and_odds, show_evidence, unconverged
from jbb.text.verdict import Verdict
from jbb.text.wording import spoken

_PREDICTION_COLUMNS = {
    "dic": ("DIC", decimals(2)),
    "p_d": ("pD", decimals(2)),
    "loo": ("leave-one-out", decimals(2)),
    "loo_difference": ("from best", decimals(2)),
    "loo_se": ("se", decimals(2)),
}


class Comparison(Result):
    """What `compare` found. All but the evidence is computed when it is first read.

    Attributes:
        evidence: A row for each model: the columns of `table` that come from the evidence alone.
    """

    evidence: pd.DataFrame
    models: dict[str, Model]
    data: Counts
    _solutions: Mapping[str, Solution]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each model; docs/comparison.md defines the columns."""
        table, solutions = self.evidence.copy(), self._solutions.values()
        approximations = map_threads(lambda own: laplace_of(own.problem).log_evidence[0], solutions)
        table.insert(3, "laplace_gap", approximations - table["log_evidence"])
        criteria = zip(*(solution.criteria for solution in solutions), strict=True)
        table["dic"], table["p_d"], pointwise = map(np.concatenate, criteria)
        return table.assign(**_scores(pointwise, next(iter(solutions)).table.weight[0]))

    @cached_property
    def pointwise(self) -> pd.DataFrame:
        """Each group's leave-one-out log score under each model."""
        scores = {name: solution.criteria.loo[0] for name, solution in self._solutions.items()}
        return pd.DataFrame(scores, pd.Index(self.data.labels, name="group")).rename_axis(
            columns="model"
        )

    @cached_property
    def _verdict(self) -> Verdict:
        return Verdict(self.data, self._solutions, dict(self.evidence["prior_probability"]))

    @property
    def findings(self) -> list[str]:
        """The verdict's paragraphs."""
        return self._verdict.findings

    @property
    def answers(self) -> dict[str, str]:
        """For "variation" and "zeros", where they were asked: "yes", "no" or "inconclusive"."""
        return self._verdict.answers

    @property
    def verdict(self) -> str:
        return " ".join(self.findings)

    @cached_property
    def notes(self) -> list[str]:
        """Warnings about the data or the priors."""
        remarks = notes.beyond_every_model(next(iter(self._solutions.values())).table)
        for name in ONE_RATE_OR_MANY:
            if name in self.models and self.models[name] != standard_models()[name]:
                remarks += notes.prior_conflict(self._solutions[name].problem)
        return remarks

    @property
    def converged(self) -> bool:
        return bool(self.evidence["converged"].all())

    def tables(self) -> list[Block]:
        table = self.table
        caption = (
            f"Bayes factors are against {spoken(reference_of(table.index))}. The Laplace gap is "
            "how far a "
            "normal approximation lands from the log evidence; it is large where a posterior is "
            "skewed or there are many parameters, and says nothing against the result."
        ) + unconverged(table)
        scores = (
            "Lower DIC and higher leave-one-out scores predict better; neither enters the verdict."
        )
        ranked = table["dic"].dropna().sort_values()
        if len(ranked) > 1 and (gap := ranked.iloc[1] - ranked.iloc[0]) < 3:
            scores += f" DIC is inconclusive: the best two differ by {gap:.1f}, under 3."
        return [
            show_evidence(table),
            caption,
            formatted(table, _PREDICTION_COLUMNS),
            scores,
        ]

    def inputs(self) -> list[Block]:
        return [f"Data: {self.data.describe()}.", priors_and_odds(self.models, self.evidence)]

    def blocks(self) -> list[Block]:
        return [
            *self.findings,
            *self.tables(),
            *(f"Note: {note}" for note in self.notes),
            *self.inputs(),
        ]


def prior_probabilities(
    names: Sequence[str], odds: Mapping[str, float] | Sequence[float] | None
) -> pd.Series:
    """Normalised prior odds; a model that a mapping does not name has odds of 1."""
    if odds is None or isinstance(odds, Mapping):
        if unknown := [name for name in odds or {} if name not in names]:
            raise InputError(
                f"prior odds name {unknown[0]!r}, but the models are {', '.join(names)}"
            )
        odds = [(odds or {}).get(name, 1.0) for name in names]
    weights = np.asarray(odds, float)
    if weights.shape != (len(names),) or not (np.isfinite(weights) & (weights > 0)).all():
        raise InputError(f"prior odds must be numbers above 0, one for each of {', '.join(names)}")
    return pd.Series(weights / weights.sum(), index=list(names))


def evidence_columns(
    solutions: Mapping[str, Solution], prior: pd.Series, reference: str
) -> dict[str, np.ndarray]:
    """Arrays (data sets, models): the evidence, the Bayes factors and the probabilities."""
    for name, solution in solutions.items():
        warn_if_short(solution.model, solution.evidence)
        if np.isnan(solution.evidence.log_evidence).any():
            raise InputError(f"the evidence of {name} is not a number; check its priors")
    columns = as_columns([solution.evidence._asdict() for solution in solutions.values()])
    logs = columns["log_evidence"]
    if np.isneginf(logs).all(axis=1).any():
        raise InputError("the counts are impossible under every model; check the fixed parameters")
    with np.errstate(invalid="ignore"):
        columns["log_bayes_factor"] = logs - solutions[reference].evidence.log_evidence[:, None]
    columns["prior_probability"] = np.broadcast_to(prior, logs.shape)
    return columns | {"probability": softmax(logs + np.log(prior.to_numpy()), axis=1)}


@np.errstate(invalid="ignore", divide="ignore")
def _scores(pointwise: np.ndarray, weight: np.ndarray) -> dict[str, Array]:
    """The leave-one-out columns, from each model's row of scores."""
    groups, loo = weight.sum(), (pointwise * weight).sum(axis=1)
    differences = pointwise - pointwise[np.nanargmax(loo)]
    total = (differences * weight).sum(axis=1)
    squares = ((differences - total[:, None] / groups) ** 2 * weight).sum(axis=1)
    # With two groups both differences are the log Bayes factor, so they cannot differ.
    se = np.sqrt(squares * groups / (groups - 1)) if groups > 2 else np.nan
    return {"loo": loo, "loo_difference": total, "loo_se": se}


def compare(
    data: Counts,
    models: Models | None = None,
    *,
    priors: str | Mapping[str, Any] | None = None,
    prior_odds: Mapping[str, float] | Sequence[float] | None = None,
) -> Comparison | ByArm:
    """Is there one rate or many, and are some zeros structural?

    Args:
        data: One data set. With several arms, the result holds a comparison for each.
        models: Models or their names, or a dict of models by label. By default, all five.
        priors: For models given by name: "textbook", or priors by parameter name.
        prior_odds: The models' relative prior probabilities; equal by default.

    >>> import jbb
    >>> result = jbb.compare(jbb.datasets.germination(), priors="textbook")
    >>> print(f"{result.table.loc['separate', 'log_evidence']:.6f}")
    -6.976348
    """
    chosen = choose_models(models, priors)
    if isinstance(data, Counts) and len(data.arm_names) > 1:
        return ByArm(
            {arm: compare(own, chosen, prior_odds=prior_odds) for arm, own in data.by_arm().items()}
        )
    prior = prior_probabilities(list(chosen), prior_odds)
    posteriors = {
        name: solve(Problem.of(model, data, "compare", batch=False), fine=False)
        for name, model in chosen.items()
    }
    columns = evidence_columns(posteriors, prior, reference_of(posteriors))
    table = batch_frame(columns, pd.Index(posteriors, name="model"), ())
    with np.errstate(over="ignore"):
        table.insert(4, "bayes_factor", np.exp(table["log_bayes_factor"]))
    return Comparison(table, chosen, data, posteriors)
