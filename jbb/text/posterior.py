"""A posterior in words and printed tables."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jbb.distributions.scalar import Distribution
from jbb.text.contrast import span
from jbb.text.display import Block, Verbatim, number, percents
from jbb.text.notes import rest_on_single_trials
from jbb.text.tables import describe_priors, show_estimates, show_summary
from jbb.text.wording import spoken

if TYPE_CHECKING:
    from jbb.analysis.fit import Posterior


def stated(rate: Distribution, level: float, named: bool = True) -> str:
    """As a percentage, with its interval."""
    if rate.sd == 0:
        return f"fixed at {100 * float(rate.mean):.6g}%"
    median, lower, upper = percents(*span(rate, level))
    return f"{median}% ({f'{100 * level:g}% interval ' * named}{lower}% to {upper}%)"


def findings(posterior: Posterior) -> list[str]:
    model, level, say = posterior.model, posterior.level, posterior.data.nouns.say
    if model.rates_per_group or model.overall not in posterior.names:
        return []
    if model.group_quantity != "rate":
        median, lower, upper = (number(x, 3) for x in span(posterior[model.overall], level))
        what = spoken(model.group_quantity)
        return [f"The overall {what} is {median} ({100 * level:g}% interval {lower} to {upper})."]
    said = f"The overall rate of successes is {stated(posterior.overall_rate, level)}."
    if model.structural_zeros:
        said += (
            " The share of groups that cannot have a success is "
            f"{stated(posterior['zero_share'], level, False)}, and in the others the rate is "
            f"{stated(posterior[model.core.overall], level, False)}."
        )
    if model.core.rates_differ:
        said += f" In a new group it would be {stated(posterior.rate(), level, False)}."
    return [say(said)]


def new_group(posterior: Posterior, trials: int | None, robust: float = 0.0) -> list[Block]:
    """Sentences on a new group's rate, and on its successes in so many trials."""
    said: list[Block] = []
    model, level = posterior.model, posterior.level
    typical = " with average covariates" * bool(model.design)
    if model.dic_focus != "parameters" and not typical and (rate := posterior.rate()).sd > 0:
        lower, upper = map(number, rate.interval(level))
        said.append(
            posterior.data.nouns.say(
                f"A new group's rate: median {number(rate.median)}, {100 * level:g}% interval "
                f"{lower} to {upper}."
            )
        )
        if rest_on_single_trials(model, posterior.data):
            said[0] += " That width comes from the prior."
        else:
            size = (prior := posterior.as_prior(robust=robust)).effective_sample_size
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
    shown: list[Block] = [*posterior.findings, f"Posterior of the {spoken(model.name)} model."]
    if posterior.names and not model.rates_per_group:
        shown.append(show_summary(posterior.summary(), level))
    if posterior.solution.is_exact and not model.rates_per_group:
        shown.append(f"The rate is {posterior['rate'].prior}.")  # type: ignore[attr-defined]
    else:
        what = spoken(model.group_quantity)
        shown.append(posterior.data.nouns.say(f"Each group's {what}, beside its raw {what}:"))
        shown += show_estimates(
            posterior.groups(), level, "groups() and --format csv give them all"
        )
    return [
        *shown,
        *further,
        *(f"Note: {note}" for note in posterior.notes),
        f"Data: {posterior.data.describe()}. Priors: {describe_priors({'': model})}.",
    ]
