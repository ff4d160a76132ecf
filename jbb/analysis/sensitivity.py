"""How a Bayes factor depends on the priors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jbb.analysis.result import ByArm, Result
from jbb.data.counts import Counts
from jbb.errors import InputError
from jbb.inference.accuracy import Evidence, warn_if_short
from jbb.inference.problem import Problem
from jbb.learning.gradients import Evaluation, evaluate
from jbb.learning.hyperparameters import Hyperparameters
from jbb.models.base import Model
from jbb.models.standard import ONE_RATE_OR_MANY, Models, choose_models
from jbb.text.display import Block, decimals, factor, formatted, number
from jbb.text.notes import REASONS, uninformative
from jbb.text.questions import leaning
from jbb.text.tables import describe_priors

_SCALES = 2.0 ** np.arange(-4, 4.5, 0.5)


class Sensitivity(Result):
    """What `sensitivity` found. Bayes factors are for the second model against the first.

    Attributes:
        table: Indexed by the factor on the spread: log_bayes_factor, bayes_factor and error.
        gradient: Of the log Bayes factor at the priors as given, in each of their numbers.
        values: Those numbers.
    """

    table: pd.DataFrame
    gradient: pd.Series
    values: pd.Series
    verdict: str
    models: dict[str, Model]
    converged: bool

    findings = property(lambda self: [self.verdict])
    notes = property(lambda self: [])

    def blocks(self) -> list[Block]:
        first, second = self.models
        columns = {
            "bayes_factor": ("Bayes factor", factor),
            "log_bayes_factor": ("log Bayes factor", decimals(3)),
        }
        curve = self.table.assign(bayes_factor=self.table["log_bayes_factor"])
        slopes = pd.DataFrame({"value": self.values, "gradient": self.gradient})
        return [
            f"The Bayes factor for {second} against {first}, with the spread's prior scaled:",
            formatted(curve, columns).rename(index="{:.3g}".format),
            self.verdict,
            "The gradient of the log Bayes factor, at the priors as given:",
            formatted(slopes, {name: (name, number) for name in slopes}),
            f"Priors: {describe_priors(self.models)}.",
        ]


def _verdict(curve: pd.Series, labels: Sequence[str]) -> str:
    words = {-1: f"supports {labels[0]}", 0: "is inconclusive", 1: f"supports {labels[1]}"}
    sides = curve.map(leaning)
    runs = [run for _, run in sides.groupby((sides != sides.shift()).cumsum())]

    def stretch(run: pd.Series) -> str:
        low, high = run.index[0], run.index[-1]
        where = f"at {low:.3g}" if low == high else f"from {low:.3g} to {high:.3g}"
        return f"{words[run.iloc[0]]} {where}"

    return f"By scale, the evidence {'; '.join(map(stretch, runs))}."


def _checked(scales: Any) -> np.ndarray:
    try:
        factors = np.unique(np.array(_SCALES if scales is None else scales, float))
    except TypeError, ValueError:
        factors = np.empty(0)
    if not len(factors) or not (np.isfinite(factors) & (factors > 0)).all():
        raise InputError(f"scales must be numbers above 0, as in [0.25, 1, 4], not {scales!r}")
    return factors


def sensitivity(
    data: Counts,
    models: Models | None = None,
    *,
    priors: str | Mapping[str, Any] | None = None,
    scales: Sequence[float] | None = None,
) -> Sensitivity | ByArm:
    """A Bayes factor along a range of priors on the spread, and its gradient in the priors.

    Args:
        data: One data set. With several arms, the result holds one for each.
        models: Two models or their names; by default pooled and hierarchical.
        priors: For models given by name: "textbook", or priors by parameter name.
        scales: Factors on the spread; by default 17, from 1/16 to 16.

    A prior that both models have, on `rate` and `mean` too, moves in both.

    >>> import jbb
    >>> result = jbb.sensitivity(jbb.datasets.eczema().arm("control"))
    >>> print(f"{result.table.loc[1, 'bayes_factor']:.2f} {result.gradient['spread.scale']:.3f}")
    2.06 -0.284
    """
    chosen, factors = choose_models(models, priors, ONE_RATE_OR_MANY), _checked(scales)
    if len(chosen) != 2:
        raise InputError(f"a Bayes factor takes two models, not {', '.join(chosen)}")
    if isinstance(data, Counts) and len(data.arm_names) > 1:
        return ByArm(
            {a: sensitivity(own, chosen, scales=scales) for a, own in data.by_arm().items()}
        )
    counts = [Problem.of(m, data, "sensitivity", batch=False) for m in chosen.values()][0].table
    if all(model.with_wider_spread(2.0) == model for model in chosen.values()):
        raise InputError(f"neither {' nor '.join(chosen)} has a spread whose prior could be scaled")

    def both(scale: float) -> list[Evaluation]:
        pair = [evaluate(model.with_wider_spread(scale), counts) for model in chosen.values()]
        for model, one in zip(chosen.values(), pair, strict=True):
            warn_if_short(model, Evidence(*one[:3]))
        if all(np.isneginf(one.log_evidence[0]) for one in pair):
            raise InputError("the counts are impossible under both models")
        return pair

    pairs = list(map(both, factors))
    rows = [(b.log_evidence[0] - a.log_evidence[0], a.error[0] + b.error[0]) for a, b in pairs]
    converged = all(one.converged[0] for pair in pairs for one in pair)
    table = pd.DataFrame(rows, pd.Index(factors, name="scale"), ["log_bayes_factor", "error"])
    with np.errstate(over="ignore"):
        table.insert(1, "bayes_factor", np.exp(table["log_bayes_factor"]))
    parameters = Hyperparameters(chosen)
    first, second = (
        parameters.selection(label) @ one.gradient[:, 0]
        for label, one in zip(chosen, both(1.0), strict=True)
    )
    names = pd.Index(parameters.names, name="parameter")
    verdict = _verdict(table["log_bayes_factor"], list(chosen))
    if reason := int(uninformative(counts, chosen.values())[0]):
        verdict = f"These data cannot tell the models apart, because {REASONS[reason]}."
    values = pd.Series(parameters.numbers(parameters.start)[0], names)
    return Sensitivity(table, pd.Series(second - first, names), values, verdict, chosen, converged)
