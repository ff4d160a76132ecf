"""A comparison within groups, in words and printed tables."""

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jbb.analysis.compare import describe_priors
from jbb.analysis.display import MOST_ROWS, Block, decimals, factor, formatted, number, probability
from jbb.analysis.fit import show_summary
from jbb.analysis.matching import describe_alone, listed
from jbb.analysis.verdict import Question
from jbb.counts import plural
from jbb.inference.distributions import Distribution

if TYPE_CHECKING:
    from jbb.analysis.effect import Effect

_EVIDENCE_COLUMNS = {
    "log_evidence": ("log evidence", decimals(6)),
    "error": ("error", "{:.0e}".format),
    "log_bayes_factor": ("Bayes factor", factor),
    "probability": ("probability", probability),
}


def _estimate(logs: Distribution, level: float) -> str:
    lower, upper = map(factor, logs.interval(level))
    return f"{factor(logs.median)} ({100 * level:g}% interval {lower} to {upper})"


def _answer(result: "Effect", asked: str, sides: tuple[str, str], models: list[str]) -> str:
    table = result.table
    prior = table["prior_probability"]
    question = Question(asked, *sides, dict(prior[models]), dict(prior.drop(models)))
    answer = question.answer(question.log_bayes_factor(dict(table["log_evidence"])))
    chance = probability(table["probability"][models].sum())
    return f"{asked} {answer} The probability of {sides[0]} is {chance}."


def findings(result: "Effect") -> list[str]:
    (first, second), informative = result.names, result.pairs.weight.sum()
    if not informative:
        return [
            f"These data cannot compare {first} with {second}: no group has trials in both arms "
            "with both a success and a failure among them. The figures below are the priors'."
        ]
    greater = result.probability_greater
    side, chance = ("higher", greater) if greater >= 0.5 else ("lower", 1 - greater)
    better = "lower" if result.lower_is_better else "higher"
    direction = (
        f" If there is an effect, the odds are {side} in {first} than in {second} with probability "
        f"{probability(chance)}; if {better} is better, that favours "
        f"{first if side == better else second}."
    )
    is_tie = abs(greater - 0.5) < 1e-6 or not result["averaged"].sd
    said = [
        f"Within groups, the odds ratio of success for {first} against {second} is "
        f"{_estimate(result['averaged'], result.level)}.{'' if is_tie else direction}",
        _answer(
            result,
            "Is there an effect on average?",
            ("an average effect", "none"),
            ["common", "varying"],
        ),
    ]
    if informative == 1:
        return [
            *said,
            "One informative group cannot tell whether the effect varies between groups.",
        ]
    varies = _answer(
        result,
        "Does the effect vary between groups?",
        ("varying effects", "the same effect in all"),
        ["varying", "varying_around_zero"],
    )
    new = _estimate(result["new_group"], result.level)
    return [*said, f"{varies} If it varies, expect an odds ratio of {new} in a new group."]


def notes(result: "Effect") -> list[str]:
    matched, said = result.matched, describe_alone(result.unmatched)
    if labels := result.uninformative:
        count = matched.frequency[result.pairs.place == 0].sum()
        said.append(
            f"{plural(count, 'group carries', 'groups carry')} no information, having no success, "
            f"no failure or an empty arm: {listed(labels)}."
        )
    totals = matched.cells @ matched.frequency
    if totals.all() and result.pairs.weight.sum() > 1:
        crude = math.log(totals[0] * totals[3] / (totals[1] * totals[2]))
        within = [np.array(result[name].interval()) for name in ("common", "varying")]
        # The gap must matter in practice, and be more than the prior's pull towards 1.
        gap = max(np.min(within) - crude, crude - np.max(within))
        if gap > 0.05 and abs(crude - _mantel_haenszel(matched.cells, matched.frequency)) > 0.1:
            said.append(
                f"Adding up each arm would give an odds ratio of {factor(crude)}. That figure "
                "mixes the comparison with the differences between the groups."
            )
    return said + matched.notes


def _mantel_haenszel(cells: np.ndarray, frequency: np.ndarray) -> float:
    weight = frequency / np.maximum(cells.sum(axis=0), 1)
    above, below = (cells[:2] * cells[:1:-1]) @ weight + 1e-300
    return math.log(above) - math.log(below)


def _odds_ratios(frame: pd.DataFrame, level: float) -> pd.DataFrame:
    shown = show_summary(
        frame[[c for c in ("raw", "median", "lower", "upper") if c in frame]], level
    )
    shown["P(above 1)"] = frame["probability_greater"].map(probability).to_numpy()
    return shown


def _groups(result: "Effect") -> list[Block]:
    count = len(result.matched.labels)
    frame = result.groups(first=MOST_ROWS if count > 2 * MOST_ROWS else None)
    shown = _odds_ratios(frame, result.level)
    if "frequency" in frame:
        shown.insert(0, "groups", frame["frequency"].map("{:,}".format).to_numpy())
    for name, prefix in zip(result.names[::-1], ("reference_", ""), strict=True):
        counts = zip(frame[f"{prefix}successes"], frame[f"{prefix}trials"], strict=True)
        shown.insert(0, name, [f"{y:,}/{n:,}" for y, n in counts], allow_duplicates=True)
    more = f"... and {count - len(frame):,} more; groups() and --format csv give them all."
    return [
        "Each group's odds ratio, raw and then shrunk towards the others' (under varying):",
        shown,
        *[more] * (count > len(frame)),
    ]


def details(result: "Effect") -> list[Block]:
    """All but the findings."""
    (first, second), table, spread = result.names, result.table, result["spread"]
    lower, upper = (number(end, 3) for end in spread.interval(result.level))
    caption = "Bayes factors are against none."
    if not table["converged"].all():
        caption += f" Not converged: {', '.join(table.index[~table['converged']])}."
    a, b, c, d = result.matched.cells @ result.matched.frequency
    odds = table["prior_probability"]
    each = "equal" if odds.nunique() == 1 else ", ".join(f"{n} {p:.3g}" for n, p in odds.items())
    return [
        f"Odds ratios for {first} against {second}:",
        _odds_ratios(result.summary().rename_axis(""), result.level),
        "common: one odds ratio for all groups. varying: the centre of odds ratios that vary; "
        f"their logs have standard deviation (spread) {number(spread.median, 3)}, interval {lower} "
        f"to {upper}. averaged: those two, weighted by their probabilities.",
        formatted(table, _EVIDENCE_COLUMNS),
        caption,
        *_groups(result),
        *(f"Note: {note}" for note in result.notes),
        f"Data: {plural(result.matched.frequency.sum(), 'group')} with both arms; {first} "
        f"{a:,.0f}/{a + b:,.0f}, {second} {c:,.0f}/{c + d:,.0f}.",
        f"Priors: {describe_priors({'': result.models['varying']})}. Prior model odds: {each}.",
    ]
