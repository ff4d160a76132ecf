"""The analyses behind a report, and the choices that it makes for its reader."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from jbb.analysis.arms import ON_THE_RATE, ArmComparison, compare_arms, with_arms
from jbb.analysis.checks import Checks
from jbb.analysis.compare import Comparison, compare, prior_probabilities
from jbb.analysis.effect import Effect
from jbb.analysis.fit import Posterior, fit
from jbb.analysis.sensitivity import Sensitivity, sensitivity
from jbb.analysis.terms import TermComparison, compare_terms
from jbb.data.counts import Counts
from jbb.data.tables import Table
from jbb.distributions.scalar import tail_of
from jbb.models.base import Model
from jbb.models.effects import MEAN, SPREAD
from jbb.models.regression import COEFFICIENTS
from jbb.models.standard import NAMES, ONE_RATE_OR_MANY, choose_models
from jbb.text.notes import uninformative
from jbb.text.questions import leaning

_MOST_STUDIED = 4  # arms, each of which fills several screens
_MOST_CHECKED_TWICE = 5000  # groups


@dataclass(frozen=True)
class Study:
    """All that a report says about the groups of one arm.

    Attributes:
        arm: Its name, or None where the data have no arms.
        checks: By model: those of the posterior's, then perhaps those of one rate for all.
        pooled: The posterior of one common rate, unless the data speak against it.
        sensitivity: None where the data say nothing about variation, or are one arm of several.
    """

    arm: str | None
    comparison: Comparison
    posterior: Posterior
    pooled: Posterior | None
    checks: dict[str, Checks]
    sensitivity: Sensitivity | None


@dataclass(frozen=True)
class RegressionStudy:
    """The same under a formula. `reason` says why, where the counts chose it."""

    arm: str | None
    comparison: TermComparison
    posterior: Posterior
    checks: dict[str, Checks]
    reason: str

    @classmethod
    def of(cls, arm: str | None, data: Counts, model: Model, reason: str, level: float) -> Self:
        posterior = fit(model, data, level=level)
        return cls(
            arm, compare_terms(model, data), posterior, {model.name: posterior.check()}, reason
        )


def _groups_with_trials(data: Counts) -> int:
    return int(data.frequency[data.trials > 0].sum())


def _estimating_model(comparison: Comparison, alone: bool) -> str:
    """Hierarchical, which includes one common rate as a limit, unless the data call for another.

    Beside other arms zeros are never inflated, so that all arms' rates mean the same.
    """
    if _groups_with_trials(comparison.data) < 2:
        return "pooled"
    if alone and comparison.answers.get("zeros") == "yes":
        return str(comparison.evidence["probability"].filter(like="zero_inflated").idxmax())
    return "hierarchical"


def _between_arms(
    data: Counts, priors: Callable[[str | None], dict[str, str]], **options: Any
) -> ArmComparison:
    """`compare_arms`, given only the priors that the comparison it chooses has a use for."""
    general = {n: p for n, p in priors(None).items() if n in ("priors", MEAN, SPREAD)}
    general |= {
        n: p for n, p in priors(None).items() if n == COEFFICIENTS and options.get("moderators")
    }
    comparison = compare_arms(data, priors=general, **options)
    if not comparison.computed or any(isinstance(own, Effect) for own in comparison.computed):
        return comparison
    own = {
        arm: {name: prior for name, prior in priors(arm).items() if name != "zero_share"}
        for arm in with_arms(data).arm_names
    }
    if all(each == general for each in own.values()):
        return comparison
    return compare_arms(data, priors=own.__getitem__, **options)


def _study(
    arm: str | None,
    data: Counts,
    models: Mapping[str, Model],
    model: str | None,
    alone: bool,
    prior_odds: Mapping[str, float] | None,
    level: float,
) -> Study:
    comparison: Any = compare(data, models, prior_odds=prior_odds)
    informative = not uninformative(Table.of(data))[0]
    name = model or _estimating_model(comparison, alone and informative)
    posterior = fit(models[name], data, level=level)
    pooled, checks = None, {name: posterior.check()} if informative else {}
    curve: Any = None
    log_evidence = comparison.evidence["log_evidence"]
    if log_evidence["pooled"] > -math.inf:
        common = fit(models["pooled"], data, level=level)
        differ = posterior.model.rates_differ
        if differ and leaning(log_evidence[name] - log_evidence["pooled"]) < 1:
            pooled = common
        if checks and differ and arm is None and len(data.trials) <= _MOST_CHECKED_TWICE:
            checks["pooled"] = common.check()
        both = {label: models[label] for label in ONE_RATE_OR_MANY}
        if informative and both["hierarchical"].with_wider_spread(2.0) != both["hierarchical"]:
            curve = sensitivity(data, both) if arm is None else None
    return Study(arm, comparison, posterior, pooled, checks, curve)


def analyse(
    data: Counts,
    priors: Callable[[Counts, str | None], dict[str, str]],
    regression: Callable[[Counts, str | None], tuple[Model, str] | None] = lambda *_: None,
    *,
    model: str | None = None,
    prior_odds: Mapping[str, float] | None = None,
    level: float = 0.95,
    **between: Any,
) -> tuple[ArmComparison | None, list[Study], list[RegressionStudy]]:
    """The comparison of the arms, if there are any, and a study of the groups within each.

    Args:
        priors: From the counts and an arm's name (None for all arms) to priors by name.
        regression: From the same to the regression that is to describe them, if any, and why.
        model: The one that estimates the rates; by default the verdict picks it.
        between: Options of `compare_arms`.
    """
    tail_of(level)
    prior_probabilities(NAMES, prior_odds)
    model = None if model is None else next(iter(choose_models(model, None)))
    alone = len(data.arm_names) < 2
    # Of two groups, a reader also asks which has the higher rate.
    two_rows = data.arms is None and len(data.trials) == 2 and all(data.frequency == 1)
    compared = not alone or any(between.values()) or (two_rows and len({*data.labels}) == 2)
    named = with_arms(data) if compared else data
    arms: dict[str | None, Counts] = dict(data.by_arm().items()) or {None: data}
    studied = [arm for arm, counts in arms.items() if alone or _groups_with_trials(counts) > 1]
    chosen = {arm: regression(arms[arm], arm) for arm in studied[:_MOST_STUDIED]}
    models = {
        arm: choose_models(
            [*dict.fromkeys([*NAMES, model or NAMES[0]])],
            {n: p for n, p in priors(named, arm).items() if n not in (MEAN, COEFFICIENTS) or alone},
        )
        for arm, own in chosen.items()
        if own is None
    }

    def for_arms(arm: str | None) -> dict[str, str]:
        """Two rows that are taken as arms have only a rate; the other priors are the study's."""
        given = priors(named, arm)
        if named is data or _groups_with_trials(data) > 2:
            return given
        return {n: p for n, p in given.items() if n in ON_THE_RATE}

    comparison = _between_arms(data, for_arms, level=level, **between) if compared else None
    studies = [_study(a, arms[a], models[a], model, alone, prior_odds, level) for a in models]
    regressions = [RegressionStudy.of(a, arms[a], *own, level) for a, own in chosen.items() if own]
    return comparison, studies, regressions
