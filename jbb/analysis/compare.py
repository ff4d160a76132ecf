"""Models side by side on one data set."""

from collections.abc import Mapping, Sequence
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
from jbb.runtime.threads import map_threads
from jbb.text import notes
from jbb.text.display import Block, decimals, formatted
from jbb.text.tables import priors_and_odds, show_evidence, unconverged
from jbb.text.verdict import Verdict

_PREDICTION_COLUMNS = {
    "dic": ("DIC", decimals(2)),
    "p_d": ("pD", decimals(2)),
    "loo": ("leave-one-out", decimals(2)),
    "loo_difference": ("from best", decimals(2)),
    "loo_se": ("se", decimals(2)),
}


class Comparison(Result):
    """What `compare` found.

    Attributes:
        table: A row for each model; docs/comparison.md defines the columns.
        findings: The verdict's paragraphs.
        answers: "yes", "no" or "inconclusive", for "variation" and "zeros" where they were asked.
        notes: Warnings about the data or the priors.
        pointwise: Each group's leave-one-out log score under each model.
    """

    table: pd.DataFrame
    findings: list[str]
    answers: dict[str, str]
    notes: list[str]
    pointwise: pd.DataFrame
    models: dict[str, Model]
    data: Counts

    @property
    def verdict(self) -> str:
        return " ".join(self.findings)

    @property
    def converged(self) -> bool:
        return bool(self.table["converged"].all())

    def tables(self) -> list[Block]:
        table = self.table
        caption = (
            f"Bayes factors are against {reference_of(table.index)}. The Laplace gap is how far a "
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
        return [f"Data: {self.data.describe()}.", priors_and_odds(self.models, self.table)]

    def blocks(self) -> list[Block]:
        return [
            *self.tables(),
            *self.findings,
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


def _table(
    posteriors: Mapping[str, Solution], prior: pd.Series
) -> tuple[pd.DataFrame, pd.DataFrame]:
    columns = evidence_columns(posteriors, prior, reference_of(posteriors))
    table = batch_frame(columns, pd.Index(posteriors, name="model"), ())
    approximations = map_threads(
        lambda p: laplace_of(p.problem).log_evidence[0], posteriors.values()
    )
    table.insert(3, "laplace_gap", approximations - table["log_evidence"])
    with np.errstate(over="ignore"):
        table.insert(5, "bayes_factor", np.exp(table["log_bayes_factor"]))
    weight = next(iter(posteriors.values())).table.weight[0]
    with np.errstate(invalid="ignore", divide="ignore"):
        criteria = zip(*(posterior.criteria() for posterior in posteriors.values()), strict=True)
        table["dic"], table["p_d"], pointwise = map(np.concatenate, criteria)
        groups = weight.sum()
        table["loo"] = (pointwise * weight).sum(axis=1)
        differences = pointwise - pointwise[np.nanargmax(table["loo"])]
        table["loo_difference"] = total = (differences * weight).sum(axis=1)
        squares = ((differences - total[:, None] / groups) ** 2 * weight).sum(axis=1)
        # With two groups both differences are the log Bayes factor, so they cannot differ.
        table["loo_se"] = np.sqrt(squares * groups / (groups - 1)) if groups > 2 else np.nan
    return table, pd.DataFrame(pointwise.T, columns=table.index)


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
    table, pointwise = _table(posteriors, prior)
    counts = next(iter(posteriors.values())).table
    loo = {name: scores.to_numpy() for name, scores in pointwise.items()}
    verdict = Verdict(data, posteriors, dict(prior), loo)
    remarks, defaults = notes.beyond_every_model(counts), standard_models()
    for name in ONE_RATE_OR_MANY:
        if name in chosen and chosen[name] != defaults[name]:
            remarks += notes.prior_conflict(posteriors[name].problem)
    return Comparison(
        table,
        verdict.findings,
        verdict.answers,
        remarks,
        pointwise.set_axis(pd.Index(data.labels, name="group")),
        chosen,
        data,
    )
