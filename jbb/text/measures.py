"""An effect within groups as its field would state it, and how far that can be moved."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from jbb.text.contrast import Lead, beside_margin, span, table_of
from jbb.text.display import Block, odds_ratios, percents

if TYPE_CHECKING:
    from jbb.analysis.effect import Effect


def difference_of(result: Effect) -> str:
    """The name of the difference that the field of these nouns asks for."""
    field = "studies" if result.given_baseline or result.design else result.data.nouns.field
    return {"tasks": "overall_difference", "traffic": "weighted_difference"}.get(
        field, "difference"
    )


def margins(result: Effect) -> dict[str, Any]:
    return beside_margin(result[difference_of(result)], result.margin or 0, result.lower_is_better)


def _leads(result: Effect) -> dict[str, Lead]:
    """By the name of the difference."""
    found, lowest = result.measures(), result.lower_is_better
    own = {name: row.to_numpy() for name, row in found.iterrows()}
    ratios = {"difference": own["risk_ratio"], "weighted_difference": own["weighted_lift"] + 1}
    ratios["overall_difference"] = np.full(3, np.inf)  # it has none
    return {name: Lead(result.names, own[name], ratio, lowest) for name, ratio in ratios.items()}


def _ratio(result: Effect) -> list[str]:
    return odds_ratios(*np.log(span(result["risk_ratio"], result.level)))


def _needed(result: Effect) -> list[str]:
    row = result.measures().loc["number_needed_to_treat"]
    return [
        f"{math.ceil(x):,}" if x < 1000 else f"{float(f'{x:.3g}'):,.0f}" if x < 1e15 else "infinite"
        for x in row
    ]


def headline(result: Effect, differ: bool) -> str:
    nouns, level, name = result.data.nouns, result.level, difference_of(result)
    if name != "difference":
        where = "For groups like these, " if name == "overall_difference" else "In these groups, "
        return _leads(result)[name].sentence(nouns, level, nouns.say(where))
    (first, second), gap = result.names, span(result["difference"], level)
    is_fewer = gap[0] < 0
    points = percents(*(-gap[[0, 2, 1]] if is_fewer else gap))
    ratio, lower, upper = _ratio(result)
    start = "The" if differ else "The data do not settle that the arms differ. If they do, the"
    needed = _needed(result)
    each = f", or one in every {needed[0]} ({needed[1]} to {needed[2]})" * bool(gap[1] * gap[2] > 0)
    whose = "" if result.given_baseline else f", typical of {second}"
    return (
        f"{start} rate of {nouns.successes} is {'lower' if is_fewer else 'higher'} in {first} than "
        f"in {second}{' at average moderators' * bool(result.design)}: the risk ratio is {ratio} "
        f"({100 * level:g}% interval {lower} to {upper}{', given an effect' * differ}). At a rate "
        f"of {percents(result.baseline)[0]}%{whose}, that is {points[0]} "
        f"{'fewer' if is_fewer else 'more'} {nouns.successes} for every 100 {nouns.trials} "
        f"({points[1]} to {points[2]}){each}."
    )


def measure_blocks(result: Effect) -> list[Block]:
    (first, second), say, level = result.names, result.data.nouns.say, result.level
    found, name = result.measures(), difference_of(result)
    rows = {
        "risk ratio": _ratio(result),
        "difference (points)": percents(*found.loc["difference"]),
        "number needed to treat": _needed(result),
        say("in these groups: lift (%)"): percents(*found.loc["weighted_lift"]),
        say("in these groups: difference (points)"): percents(*found.loc["weighted_difference"]),
        say("in groups like these: difference (points)"): percents(
            *found.loc["overall_difference"]
        ),
        "I² (%)": percents(*found.loc["i_squared"]),
    }
    if result.data.frequency @ result.data.informative < 2:
        rows = dict([*rows.items()][:5])
    blocks: list[Block] = []
    lead = _leads(result)[name]
    if name != "difference" and (lead.first != first or result.lower_is_better):  # as in the answer
        shown = dict([*lead.rows().items()][name == "overall_difference" :])
        blocks = [f"{lead.first} against {lead.second}:", table_of(shown, level)]
    return [
        *blocks,
        f"{first} against {second}. The first three take an effect for granted, and hold at a rate "
        f"of {percents(result.baseline)[0]}% in {second}:",
        table_of(rows, level),
    ]


def influence(result: Effect) -> list[Block]:
    found = result.influence()
    if found.empty:
        return []
    said, is_left_out = [], found.index.str.startswith("without ")
    without = result.data.nouns.say("Without any one group")
    for start, rows in (
        (without, found[is_left_out]),
        ("Under priors four times narrower or wider", found[~is_left_out]),
    ):
        if len(rows):
            least, most = odds_ratios(*np.log([rows["median"].min(), rows["median"].max()]))
            crossing = int(((rows["lower"] < 1) & (rows["upper"] > 1)).sum())
            how = "always" if crossing == len(rows) else "sometimes" if crossing else "never"
            said.append(
                f"{start}, the odds ratio is {least} to {most}, and its interval {how} includes 1."
            )
    rows = {name: odds_ratios(*np.log(row)) for name, row in found.iterrows()}
    return [" ".join(said), table_of(rows, result.level)]
