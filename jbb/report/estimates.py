"""The forest plots of a posterior's rates, of arms' rates and of an effect's odds ratios."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jbb.analysis.choice import Choice
from jbb.analysis.effect import Effect
from jbb.analysis.fit import Posterior
from jbb.analysis.measures import raw_log_ratios, woolf_variances
from jbb.data.nouns import singular
from jbb.distributions.scalar import tail_of
from jbb.numerics.roots import normal_score
from jbb.priors.supports import POSITIVE
from jbb.report.canvas import Panel, all_short
from jbb.report.forest import MOST_LABELLED, SPAN, Estimates, forest, limits_of, stacked
from jbb.report.scales import scale_for_rates
from jbb.text.wording import spoken

_MOST_RANKED = 25_000


def _rows(groups: pd.DataFrame, *prefixes: str) -> tuple[pd.DataFrame, int | None]:
    """A few groups with their counts as text; many one by one, and of how many if a sample."""
    weight = groups["frequency"].to_numpy() if "frequency" in groups else np.ones(len(groups), int)
    if weight.any():
        groups, weight = groups[weight > 0], weight[weight > 0]
    if len(groups) > MOST_LABELLED:
        rows = np.repeat(np.arange(len(groups)), weight)
        if len(rows) <= _MOST_RANKED:
            return groups.iloc[rows], None
        return groups.iloc[np.random.default_rng(0).choice(rows, _MOST_RANKED, False)], len(rows)
    counts = [
        " v ".join(f"{row[f'{p}successes']:,}/{row[f'{p}trials']:,}" for p in prefixes)
        + f" ×{times:,}" * int(times != 1)
        for row, times in zip(groups.to_dict("records"), weight, strict=True)
    ]
    return groups.assign(counts=counts), None


def _rates(posterior: Posterior) -> Estimates:
    """Each group's raw and shrunken rate, the overall rate, and that of a new group."""
    level, model = posterior.level, posterior.model
    groups, of = _rows(posterior.groups(), "")
    summaries = {}
    if not model.rates_per_group:
        summaries["Overall"] = posterior.overall_rate.describe(level)
        if model.dic_focus != "parameters" and not model.design:
            summaries[posterior.data.nouns.say("A new group")] = posterior.rate().describe(level)
    overall = pd.DataFrame(summaries.values(), list(summaries), SPAN, float)
    return Estimates(
        groups, overall, "rate", level, of=of, unit=singular(posterior.data.nouns.groups)
    )


def rate_forests(posteriors: Sequence[Posterior]) -> list[Panel]:
    """On one scale, so that arms can be compared by eye."""
    each = [_rates(posterior) for posterior in posteriors]
    rows, overall = stacked(*(e.rows for e in each)), stacked(*(e.overall for e in each))
    scale = scale_for_rates(*stacked(rows, overall)[SPAN].to_numpy().T)
    limits = limits_of(Estimates(rows, overall, "", 0, scale))
    return [
        forest(
            f"Rates under the {spoken(p.model.name)} model", e._replace(scale=scale, limits=limits)
        )
        for p, e in zip(posteriors, each, strict=True)
    ]


def arm_forest(arms: Choice) -> Panel:
    rows = (
        arms.table.sort_values("expected_loss", kind="stable")[SPAN]
        if len(arms.table) > 3
        else arms.table[SPAN]
    )
    estimates = Estimates(rows, rows[:0], "rate", arms.level, scale_for_rates(*rows.to_numpy().T))
    return forest(f"Each {arms.unit}'s rate", estimates._replace(unit=arms.unit))


def _sides(effect: Effect) -> tuple[str, str]:
    """Whom each side favours; or, where nobody has said which is better, what it means."""
    first, second = all_short(effect.names, 16)
    if not (effect.lower_is_better or effect.data.nouns.are_good):
        return f"fewer in {first}", f"fewer in {second}"
    left, right = (first, second) if effect.lower_is_better else (second, first)
    return f"favours {left}", f"favours {right}"


def effect_forest(effect: Effect) -> Panel:
    groups, data = effect.groups(), effect.data
    if len(groups) <= MOST_LABELLED:
        reach = -normal_score(tail_of(effect.level)) * np.sqrt(woolf_variances(data))
        own = np.where(
            data.informative, raw_log_ratios(data) + [[0], [-1], [1]] * reach.clip(max=99), np.nan
        )
        groups[["raw", "raw_lower", "raw_upper"]] = np.exp(own).T
    rows, of = _rows(groups, "", "reference_")
    overall = effect.summary().loc[["averaged", "new_group"], SPAN]
    overall.index = ["Overall", data.nouns.say("A new group")]
    estimates = Estimates(rows, overall, "odds ratio", effect.level, POSITIVE, 1.0, of)
    estimates = estimates._replace(unit=singular(data.nouns.groups), sides=_sides(effect))
    return forest(" against ".join(all_short(effect.names, 16)), estimates)
