"""Models side by side on one data set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jbb.data.counts import Counts
from jbb.errors import InputError
from jbb.inference.criteria import Criteria
from jbb.inference.evidence import on_host, warn_if_short
from jbb.inference.laplace import table_laplace
from jbb.inference.posterior import OnGrid, posterior_of
from jbb.models.base import Model
from jbb.models.standard import Models, choose_models, standard_models
from jbb.numerics.special import log_sum_exp
from jbb.runtime.kernels import map_threads
from jbb.text import notes
from jbb.text.display import Block, Heading, Result, decimals, factor, formatted, probability
from jbb.text.tables import describe_priors
from jbb.text.verdict import Verdict

_EVIDENCE_COLUMNS = {
    "log_evidence": ("log evidence", decimals(6)),
    "error": ("error", "{:.0e}".format),
    "laplace_gap": ("Laplace gap", decimals(2)),
    "log_bayes_factor": ("Bayes factor", factor),
    "probability": ("probability", probability),
}
_PREDICTION_COLUMNS = {
    "dic": ("DIC", decimals(2)),
    "p_d": ("pD", decimals(2)),
    "loo": ("leave-one-out", decimals(2)),
    "loo_difference": ("from best", decimals(2)),
    "loo_se": ("se", decimals(2)),
}


@dataclass(frozen=True, repr=False, eq=False)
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

    def tables(self) -> list[Block]:
        table = self.table
        caption = (
            f"Bayes factors are against {_reference(table.index)}. The Laplace gap is how far a "
            "normal approximation lands from the log evidence; it is large where a posterior is "
            "skewed or there are many parameters, and says nothing against the result."
        )
        if not table["converged"].all():
            caption += f" Not converged: {', '.join(table.index[~table['converged']])}."
        scores = (
            "Lower DIC and higher leave-one-out scores predict better; neither enters the verdict."
        )
        ranked = table["dic"].dropna().sort_values()
        if len(ranked) > 1 and (gap := ranked.iloc[1] - ranked.iloc[0]) < 3:
            scores += f" DIC is inconclusive: the best two differ by {gap:.1f}, under 3."
        return [
            formatted(table, _EVIDENCE_COLUMNS),
            caption,
            formatted(table, _PREDICTION_COLUMNS),
            scores,
        ]

    def inputs(self) -> list[Block]:
        odds = self.table["prior_probability"]
        each = (
            "equal" if odds.nunique() == 1 else ", ".join(f"{n} {p:.3g}" for n, p in odds.items())
        )
        return [
            f"Data: {self.data.describe()}.",
            f"Priors: {describe_priors(self.models)}. Prior model odds: {each}.",
        ]

    def blocks(self) -> list[Block]:
        return [
            *self.tables(),
            *self.findings,
            *(f"Note: {note}" for note in self.notes),
            *self.inputs(),
        ]


class ByArm(Result, Mapping[str, Any]):
    """A result for each arm, by the arm's name."""

    def __init__(self, results: Mapping[str, Any]) -> None:
        self._results = dict(results)

    def __getitem__(self, arm: str) -> Any:
        return self._results[arm]

    def __iter__(self) -> Any:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    @property
    def table(self) -> pd.DataFrame:
        """The arms' tables, with the arm as a first level of the index."""
        return pd.concat({arm: result.table for arm, result in self.items()}, names=["arm"])

    @property
    def verdict(self) -> str:
        return "\n".join(f"{arm}: {result.verdict}" for arm, result in self.items())

    def blocks(self) -> list[Block]:
        return [
            b for arm, result in self.items() for b in (Heading(f"Arm: {arm}"), *result.blocks())
        ]


def _reference(names: Sequence[str]) -> str:
    return "pooled" if "pooled" in names else names[0]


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


def _table(posteriors: Mapping[str, OnGrid], prior: pd.Series) -> tuple[pd.DataFrame, pd.DataFrame]:
    def laplace(posterior: OnGrid) -> float:
        grid = posterior.grid if type(posterior) is OnGrid else None
        return table_laplace(posterior.model, posterior.table, grid).log_evidence[0]

    @np.errstate(invalid="ignore", divide="ignore")
    def all_criteria() -> list[Criteria]:
        return [posterior.criteria() for posterior in posteriors.values()]

    table = pd.DataFrame(
        [p.evidence for p in posteriors.values()], index=pd.Index(posteriors, name="model")
    )
    for name, posterior in posteriors.items():
        warn_if_short(posterior.model, posterior.evidence)
        if np.isnan(posterior.evidence.log_evidence):
            raise InputError(f"the evidence of {name} is not a number; check its priors")
    log_evidence = table["log_evidence"]
    if np.isneginf(log_evidence).all():
        raise InputError("the counts are impossible under every model; check the fixed parameters")
    # Largest first, since compiling these is most of a first run; NumPy's work fills the waits.
    jobs: list[Any] = [all_criteria, *(partial(laplace, p) for p in [*posteriors.values()][::-1])]
    criteria, *approximations = map_threads(lambda job: job(), jobs)
    table["laplace_gap"] = approximations[::-1] - log_evidence
    table["log_bayes_factor"] = log_evidence - log_evidence[_reference(table.index)]
    with np.errstate(over="ignore"):
        table["bayes_factor"] = np.exp(table["log_bayes_factor"])
    table["prior_probability"] = prior
    joint = log_evidence + np.log(prior)
    table["probability"] = np.exp(joint - log_sum_exp(joint.to_numpy()))

    weight = next(iter(posteriors.values())).table.weight[0]
    with np.errstate(invalid="ignore", divide="ignore"):
        table["dic"], table["p_d"], scores = zip(*criteria, strict=True)
        pointwise, groups = np.array(scores), weight.sum()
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
        name: posterior_of(*on_host(model, data, "compare", batch=False), eager=True)
        for name, model in chosen.items()
    }
    table, pointwise = _table(posteriors, prior)
    counts = next(iter(posteriors.values())).table
    loo = {name: scores.to_numpy() for name, scores in pointwise.items()}
    verdict = Verdict(data, posteriors, dict(prior), loo)
    remarks, defaults = notes.beyond_every_model(counts), standard_models()
    for name in ("pooled", "hierarchical"):
        if name in chosen and chosen[name] != defaults[name]:
            remarks += notes.prior_conflict(posteriors[name])
    return Comparison(
        table,
        verdict.findings,
        verdict.answers,
        remarks,
        pointwise.set_axis(pd.Index(data.labels, name="group")),
        chosen,
        data,
    )
