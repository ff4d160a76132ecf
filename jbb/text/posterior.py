"""A posterior in words and printed tables."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jbb.distributions.nearest_beta import nearest_mixture
from jbb.distributions.scalar import Distribution
from jbb.text.display import Block, Verbatim, number
from jbb.text.notes import rest_on_single_trials
from jbb.text.tables import describe_priors, show_estimates, show_summary

if TYPE_CHECKING:
    from jbb.analysis.fit import Posterior


def _estimate(distribution: Distribution, level: float) -> str:
    lower, upper = map(number, distribution.interval(level))
    return f"median {number(distribution.median)}, {100 * level:g}% interval {lower} to {upper}"


def findings(posterior: Posterior) -> list[str]:
    model, level = posterior.model, posterior.level
    if model.rates_per_group or model.overall not in posterior.names:
        return []
    what = model.group_quantity.replace("_", " ")
    said = [f"The overall {what}: {_estimate(posterior[model.overall], level)}."]
    return (
        said + [f"A new group's {what}: {_estimate(posterior.rate(), level)}."] * model.rates_differ
    )


def new_group(posterior: Posterior, trials: int | None) -> list[Block]:
    """Sentences on a new group's rate, and on its successes in so many trials."""
    said: list[Block] = []
    model, level = posterior.model, posterior.level
    typical = " with average covariates" * bool(model.design)
    if model.dic_focus != "parameters" and not typical and (rate := posterior.rate()).sd > 0:
        said.append(f"A new group's rate: {_estimate(rate, level)}.")
        if rest_on_single_trials(model, posterior.data):
            said[0] += " That width comes from the prior."
        else:
            size = (prior := nearest_mixture(rate)).effective_sample_size
            said[0] += f" As a prior{f', worth {number(size, 3)} trials' * (size > 0)}:"
            said.append(Verbatim(prior))
    if trials is not None:
        if model.rates_per_group:
            said.append("Separate rates say nothing of a new group: this is the prior alone.")
        count = posterior.predict(trials)
        lower, upper = count.interval(level)
        said.append(
            f"Successes in {trials:,} trials of a new group{typical}: mean {number(count.mean)}, "
            f"{100 * level:g}% interval {lower:,} to {upper:,}. At least one: probability "
            f"{number(count.at_least_one)}."
        )
    return said


def blocks(posterior: Posterior, further: Sequence[Block]) -> list[Block]:
    model, level = posterior.model, posterior.level
    shown: list[Block] = [f"Posterior of the {model.name} model."]
    if posterior.names and not model.rates_per_group:
        shown.append(show_summary(posterior.summary(), level))
    if posterior.solution.is_exact and not model.rates_per_group:
        shown.append(f"The rate is {posterior['rate'].prior}.")  # type: ignore[attr-defined]
    else:
        what = model.group_quantity.replace("_", " ")
        shown.append(f"Each group's {what}, beside its raw {what}:")
        shown += show_estimates(
            posterior.groups(), level, "groups() and --format csv give them all"
        )
    return [
        *shown,
        *further,
        *(f"Note: {note}" for note in posterior.notes),
        f"Data: {posterior.data.describe()}. Priors: {describe_priors({'': model})}.",
    ]
