"""A report's own prose: the rate in a sentence, and the method in a paragraph."""

import math
from collections.abc import Sequence
from typing import Any

import jbb
from jbb.analysis.arms import ArmComparison
from jbb.analysis.contrast import Contrast
from jbb.analysis.effect import Effect
from jbb.analysis.joint import JointRanking
from jbb.analysis.rank import GroupRanking
from jbb.data.nouns import Nouns
from jbb.report.study import RegressionStudy, Study
from jbb.text import terms as terms_text
from jbb.text.posterior import stated
from jbb.text.tables import describe_priors
from jbb.text.wording import spoken

_STANDARDISED = (
    "Numbers were centred and divided by twice their standard deviation, any two levels of a "
    "factor lay one unit apart, and the coefficients of a term had a joint, spherical prior."
)


def rate(study: Study) -> list[str]:
    """The overall rate, and what the model adds to it."""
    said = study.posterior.findings
    if said and study.pooled:
        common = stated(study.pooled.overall_rate, study.posterior.level, False)
        return [
            said[0]
            + study.posterior.data.nouns.say(f" If all groups have one rate, it is {common}.")
        ]
    return said


def _rate_priors(studies: Sequence[Study]) -> str:
    """Once where all arms have the same, and otherwise for each."""
    each = {s.arm: describe_priors(s.comparison.models) for s in studies}
    if len(set(each.values())) == 1:
        return each[studies[0].arm]
    return "; ".join(f"in {arm} [{text}]" for arm, text in each.items())


def _scaled(studies: Sequence[Study]) -> str:
    """A sentence on the priors that the estimates have in place of the comparison's."""
    scaled = [
        f"mean ~ Beta({model.mean.alpha:.4g}, {model.mean.beta:.4g})"
        + f" in {study.arm}" * (study.arm is not None)
        for study in studies
        if (model := study.posterior.model) != study.comparison.models[model.name]
    ]
    lead = " For the estimates, the prior on the mean was scaled to the largest rate"
    return f"{lead}: {'; '.join(scaled)}." * bool(scaled)


def _effect_priors(effects: Sequence[Effect]) -> str:
    return describe_priors({"": effects[0].models["varying"]})


def _contrast_priors(contrasts: Sequence[Contrast]) -> str:
    arms = {n: p.model for c in contrasts for n, p in zip(c.names, c.posteriors, strict=True)}
    return describe_priors(arms)


def _ranking_priors(arms: ArmComparison | None) -> str:
    ranking = arms and arms.ranking
    if isinstance(ranking, JointRanking):
        return describe_priors({"": ranking.model})
    return (
        describe_priors({"": ranking.posterior.model}) if isinstance(ranking, GroupRanking) else ""
    )


def _split(arms: ArmComparison | None) -> tuple[list[Effect], list[Contrast]]:
    results = arms.computed if arms else []
    effects = [result for result in results if isinstance(result, Effect)]
    return effects, [result for result in results if isinstance(result, Contrast)]


def priors(
    arms: ArmComparison | None, studies: Sequence[Study], regressions: Sequence[RegressionStudy]
) -> list[str]:
    effects, contrasts = _split(arms)
    said = [f"For the odds ratios: {_effect_priors(effects)}."] if effects else []
    said += [f"For the arms' overall rates: {_contrast_priors(contrasts)}."] if contrasts else []
    said += [f"For the ranking: {ranked}."] if (ranked := _ranking_priors(arms)) else []
    if studies:
        said.append(f"For the groups' rates: {_rate_priors(studies)}.{_scaled(studies)}")
    return said + [terms_text.described(own.posterior.model) for own in regressions]


def _within_groups(effects: Sequence[Effect]) -> str:
    baseline = "the posterior median of that arm's mean in a beta-binomial model"
    if given := effects[0].given_baseline:
        baseline = f"which was set at {100 * given:g}%"
    return (
        "Arms were compared within groups by the odds ratio, with the likelihood conditional on "
        "each group's total of successes (Fisher's noncentral hypergeometric), which needs no "
        "correction for zero cells. Four models of equal prior probability were compared by their "
        "marginal likelihoods: no effect, one common log odds ratio, and log odds ratios that "
        "vary normally around a mean or around zero, with a standard deviation called the spread. "
        f"The priors were {_effect_priors(effects)}. The overall odds ratio is averaged over the "
        "common and the varying model, weighted by their posterior probabilities. The risk ratio "
        f"and the difference apply it to a rate in the reference arm, {baseline}"
        ". The differences in these "
        "groups, and in groups like these, are averages of the groups' own, weighted by their "
        "trials and equally."
    )


def _apart(contrasts: Sequence[Contrast]) -> str:
    return (
        f"Each arm was fitted by itself with the {spoken(contrasts[0].posteriors[0].model.name)} "
        f"model, under the priors {_contrast_priors(contrasts)}, and the posteriors of the arms' "
        "overall rates were compared as independent."
    )


def _of_rates(studies: Sequence[Study]) -> list[str]:
    odds = studies[0].comparison.evidence["prior_probability"]
    beforehand = "equal prior probabilities"
    if odds.nunique() > 1:
        beforehand = f"prior probabilities of {', '.join(f'{p:.3g}' for p in odds)} in this order"
    used = dict.fromkeys(spoken(s.posterior.model.name) for s in studies)
    said = [
        f"{'Within each arm, five' if studies[0].arm else 'Five'} models of the groups' rates "
        f"were compared by their marginal likelihoods (evidence), with {beforehand}: one rate for "
        "all groups (pooled); an independent rate for each (separate); rates drawn from a "
        "Beta(α, β) distribution, with mean α/(α + β) and spread √(1/α + 1/β), which is roughly "
        "the standard deviation of the log odds (hierarchical); and the pooled and the "
        "hierarchical model with a share of groups whose rate is 0 (zero-inflated).",
        f"Their priors were {_rate_priors(studies)}.{_scaled(studies)}",
    ]
    if scales := [s.sensitivity.table.index for s in studies if s.sensitivity]:
        said.append(
            "The Bayes factor for variation was recomputed with the prior on the spread scaled by "
            f"factors from 1/{1 / scales[0][0]:g} to {scales[0][-1]:g}."
        )
    said.append(f"The groups' rates were estimated under the {' or the '.join(used)} model.")
    if any(s.checks for s in studies):
        said.append(
            "Fit was checked by comparing the number of zeros and Pearson's dispersion with "
            "simulations from the posterior predictive distribution."
        )
    return said


def _of_a_regression(study: RegressionStudy) -> str:
    model: Any = study.posterior.model
    kinds = {"pooled": "binomial", "hierarchical": "beta-binomial", "logit_normal": "logit-normal"}
    kind = "zero-inflated " * model.structural_zeros + kinds[model.core.inner.name]
    clusters = f", and a random intercept for each {model.core.clusters}" * bool(
        model.core.clusters
    )
    return (
        f"{'T' if study.arm is None else f'In {study.arm}, t'}he rates were described by a {kind} "
        f"logistic regression with the terms {model.core.formula}{clusters}. {_STANDARDISED} The "
        f"priors were {describe_priors({'': model})}. Each term, and any variation that is left, "
        "was tested by the Bayes factor against the model without it."
    )


def _bound(error: float) -> str:
    """The next power of ten, down to a millionth, in plain digits."""
    places = min(math.ceil(-math.log10(min(max(error, 1e-9), 1e6))) - 1, 6)
    return f"{10.0**-places:.{max(places, 0)}f}"


def method(
    arms: ArmComparison | None,
    studies: Sequence[Study],
    regressions: Sequence[RegressionStudy],
    level: float,
    nouns: Nouns,
) -> str:
    """A paragraph to paste into a paper."""
    effects, contrasts = _split(arms)
    said = [nouns.say("The number of successes in each group was modelled as binomial.")]
    said += [nouns.say(_within_groups(effects))] if effects else []
    said += [_apart(contrasts)] if contrasts else []
    if effects and effects[0].design:
        terms = effects[0].models["varying"].formula
        said.append(f"The moderators {terms} were added to the log odds ratio. {_STANDARDISED}")
    is_joint = isinstance(arms and arms.ranking, JointRanking)
    if ranked := _ranking_priors(arms):
        kind = (
            "logistic regression with a random intercept for each group"
            if is_joint
            else "hierarchical beta-binomial model"
        )
        said.append(
            f"The arms were ranked under their joint posterior in a {kind}, "
            f"with the priors {ranked}; the ranks' intervals come from draws from it."
        )
    said += map(nouns.say, _of_rates(studies)) if studies else []
    said += map(_of_a_regression, regressions)
    how = "in closed form or by adaptive quadrature, not by sampling,"
    if is_joint or regressions or any(own.design for own in effects):
        how = "by adaptive quadrature, or beyond three parameters by importance sampling,"
    said.append(
        f"Estimates are posterior medians with {100 * level:g}% equal-tailed credible intervals. "
        f"Integrals were computed {how} with jbb {jbb.__version__}."
    )
    if tables := [
        *(e.table for e in effects),
        *(s.comparison.evidence for s in studies),
        *(s.comparison.evidence for s in regressions),
    ]:
        said.append(
            "The estimated error of every log marginal likelihood was below "
            f"{_bound(max(table['error'].max() for table in tables))}. Bayes factors between 1/3 "
            "and 3 were taken as inconclusive."
        )
    return " ".join(said)
