"""A comparison within groups, in words and printed tables."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import softmax

from jbb.data.nouns import Nouns
from jbb.distributions.scalar import Distribution
from jbb.models.effects import MEAN, MODELS_FOR, SPREAD
from jbb.models.regression import COEFFICIENTS
from jbb.text.contrast import on_margin, span, table_of
from jbb.text.display import MOST_ROWS, Block, factor, number, odds_ratios, percents, probability
from jbb.text.measures import difference_of, headline, margins, measure_blocks
from jbb.text.questions import STEP, LogEvidence, Question, fitting_scale, resting_on
from jbb.text.regression import coefficient_blocks, sentences, usual_values
from jbb.text.tables import (
    priors_and_odds,
    show_evidence,
    show_summary,
    unconverged,
)
from jbb.text.terms import asked_of, ruled_out, with_scaled, without
from jbb.text.wording import in_prose

if TYPE_CHECKING:
    from jbb.analysis.effect import Effect


def _estimate(logs: Distribution, level: float) -> str:
    median, lower, upper = odds_ratios(*span(logs, level))
    return f"{median} ({100 * level:g}% interval {lower} to {upper})"


def _questions(prior: pd.Series, beyond: str) -> list[Question]:
    def question(key: str, asked: str, yes: str, no: str, *undecided: str) -> Question:
        models = MODELS_FOR[key]
        return Question(asked, yes, no, dict(prior[models]), dict(prior.drop(models)), *undecided)

    return [
        question(
            "arms_differ",
            "Do the arms differ in these groups?",
            "a difference",
            "none",
        ),
        question(
            "effect_exists",
            "Would they differ on average, in other groups like these?",
            "an average effect",
            "none",
            "These groups do not settle that",
        ),
        question(
            "effect_varies",
            f"Does the effect vary between groups{beyond}?",
            "variation that is left" if beyond else "varying effects",
            "none" if beyond else "the same effect in all",
            "These groups do not settle that",
        ),
    ]


def _spread_scale(
    result: Effect, asked: list[Question], at: Callable[..., LogEvidence | None]
) -> float:
    prior = result.models["varying"].priors[SPREAD]
    if not prior.is_default:
        return 1
    # A wider prior cannot gain where it has less density even at the posterior's upper end.
    upper = result[SPREAD].quantile(0.99)
    if prior.scaled(STEP).log_prob(upper) <= prior.log_prob(upper):
        return 1
    # Not varying_around_zero, which gains from any large effect, however constant.
    return fitting_scale(asked, lambda scale: at(spread=scale), ["varying"])


def _ruled_out(size: Distribution, what: str) -> str:
    """A sentence on the spread, or on an odds ratio from its log."""
    if size.sd == 0:
        return ""
    if size.support.lower < 0:
        # The interval takes an effect for granted, so it cannot rule out that there is none.
        ends = np.clip(size.interval(0.95), [-np.inf, 0], [0, np.inf])
        what += " outside {} to {}".format(*odds_ratios(*ends))
    else:
        what += f" above {number(size.quantile(0.95), 2)}"
    return f"With probability 0.95, the data rule out {what}."


def _answers(result: Effect, count: int) -> tuple[list[str], bool, float]:
    """To the first so many questions; whether the arms are found to differ; and the factor on the
    spread's prior on which the answers rest."""
    prior = result.table["prior_probability"]
    asked = _questions(prior, ", beyond what the moderators explain" * bool(result.design))[:count]
    say = result.data.nouns.say
    asked = [own._replace(asked=say(own.asked), undecided=say(own.undecided)) for own in asked]
    at = cache(result.log_evidence_at)
    scale = _spread_scale(result, asked, at)
    log_evidence = at(spread=scale) or {}
    chances = softmax([log_evidence[name] + math.log(p) for name, p in prior.items()])
    # For each question: the priors to narrow, and the size that a "no" rules out.
    checks = [
        ({MEAN: 1 / STEP, SPREAD: scale / STEP}, "common", "a common odds ratio"),
        ({MEAN: 1 / STEP, SPREAD: scale}, "averaged", "an average odds ratio"),
        ({SPREAD: scale / STEP}, SPREAD, "a spread of the log odds ratios"),
    ]
    said, sides = [], []
    for question, (narrower, size, what) in zip(asked, checks, strict=False):
        side, answer = question.answer(
            log_evidence, partial(at, **narrower), partial(_ruled_out, result[size], what)
        )
        models = prior.index.isin(question.for_yes)
        said.append(
            f"{answer} The probability of {question.yes} is {probability(chances[models].sum())}, "
            f"from {prior[models].sum():.2g} beforehand."
        )
        sides.append(side)
    return said, sides[0] == 1, scale


def _direction(result: Effect, differ: bool) -> str:
    (first, second), greater = result.names, result.probability_greater
    if abs(greater - 0.5) < 1e-6 or not result["averaged"].sd:
        return ""
    side, chance = ("higher", greater) if greater >= 0.5 else ("lower", 1 - greater)
    better = "lower" if result.lower_is_better else "higher"
    leader = first if side == better else second
    outcome = f"{leader} leads, but this is not settled"
    said = f" The odds are then {side} in {first} with probability {probability(chance)}"
    if not (result.lower_is_better or result.data.nouns.are_good):
        return f"{said}."
    return (
        f"{said}; if {better} is better, "
        f"{f'that favours {leader}' if differ and chance >= result.level else outcome}."
    )


def _moderators(result: Effect) -> list[str]:
    if not result.design:
        return []
    model, said = result.models["varying"], []
    prior = dict(result.table["prior_probability"][MODELS_FOR["effect_exists"]])
    for term, lacking in zip(result.design.formula.terms, result.without.values(), strict=True):
        solutions = {name: result.solution(name) for name in prior}
        solutions |= {without(name): own for name, own in lacking.items()}
        for_no = {without(name): chance for name, chance in prior.items()}
        question = Question(asked_of(model, term), "a change in the effect", "none", prior, for_no)
        said.append(
            question.answer(
                {name: own.evidence.log_evidence[0] for name, own in solutions.items()},
                partial(with_scaled, solutions, COEFFICIENTS, 1 / STEP),
                partial(ruled_out, model, term, result.__getitem__, "a factor on the odds ratio"),
            )[1]
        )
    stated = sentences(result.design, result.__getitem__, result.level, "the odds ratio is")
    return [*said, *filter(None, [" ".join(stated)])]


def _subgroups(result: Effect) -> list[Block]:
    if not result.coefficients:
        return []
    each = [
        result.at(**{n: x}) for n, values in usual_values(result.design).items() for x in values
    ]
    frame = pd.DataFrame([own.describe(result.level) for own in each], [own.label for own in each])  # type: ignore[attr-defined]
    what = "Factors on the odds ratio, under varying"
    return [
        *coefficient_blocks(result.design, result.__getitem__, result.level, what),
        "The odds ratio at the moderators' values:",
        show_summary(np.exp(frame[["median", "lower", "upper"]]), result.level),
    ]


def findings(result: Effect) -> list[str]:
    (first, second), informative = result.names, result.data.frequency @ result.data.informative
    if not informative:
        return [
            f"These data cannot compare {first} with {second}: no group has trials in both arms "
            "with both a success and a failure among them. The figures below are the priors'."
        ]
    typical, say = " with average moderators" * bool(result.design), result.data.nouns.say
    answers, differ, scale = _answers(result, 1 if informative == 1 else 3)
    if informative == 1:
        answers.append(
            say(
                "One informative group cannot tell whether the arms would differ in other groups, "
                "nor whether the effect varies between groups."
            )
        )
    else:
        new = _estimate(result["new_group"], result.level)
        share, least, most = percents(*span(result["i_squared"], result.level))
        answers[-1] += (
            f" If it varies, expect an odds ratio of {new} in {say('a new group')}{typical}; I² is "
            f"then {share}% ({least}% to {most}%)."
        )
    # The weighted lift is of these groups alone, so its interval is the narrower.
    others = " like these" * (difference_of(result) == "weighted_difference")
    return [
        headline(result, differ),
        f"If there is an effect, the odds ratio within {say('groups')}{others}{typical}, for "
        f"{first} against {second}, is "
        f"{_estimate(result['averaged'], result.level)}."
        f"{_direction(result, differ)}",
        *(
            [on_margin(margins(result), result.margin, first, result.lower_is_better)]
            if result.margin is not None
            else []
        ),
        *_moderators(result),
        *answers,
        *[resting_on(scale)] * (scale != 1),
    ]


def notes(result: Effect) -> list[str]:
    data, said = result.data, describe_alone(result.unmatched, result.names, result.data.nouns)
    if result.shape:
        return said + data.notes
    if labels := result.uninformative:
        count = data.frequency[~data.informative].sum()
        said.append(
            f"{data.nouns.counted(count, 'groups')} {'carries' if count == 1 else 'carry'} no "
            f"information on the odds ratio, having no {data.nouns.successes}, nothing else, or an "
            f"empty arm: {in_prose(labels)}."
        )
    totals = 1.0 * data.cells @ data.frequency
    if totals.all() and data.frequency @ data.informative > 1:
        crude = math.log(totals[0] * totals[3] / (totals[1] * totals[2]))
        within = [np.array(result[name].interval()) for name in ("common", "varying")]
        # The gap must matter in practice, and be more than the prior's pull towards 1.
        gap = max(np.min(within) - crude, crude - np.max(within))
        if gap > 0.05 and abs(crude - _mantel_haenszel(1.0 * data.cells, data.frequency)) > 0.1:
            said.append(
                f"Adding up each arm would give an odds ratio of {factor(crude)}. That figure "
                "mixes the comparison with the differences between the groups."
            )
    return said + data.notes


def _mantel_haenszel(cells: np.ndarray, frequency: np.ndarray) -> float:
    weight = frequency / np.maximum(cells.sum(axis=0), 1)
    above, below = (cells[:2] * cells[:1:-1]) @ weight + 1e-300
    return math.log(above) - math.log(below)


def _odds_ratios(frame: pd.DataFrame, level: float) -> pd.DataFrame:
    with np.errstate(divide="ignore"):
        logs = np.log(frame[["median", "lower", "upper"]].to_numpy())
    shown = table_of(dict(enumerate(odds_ratios(*row) for row in logs)), level).set_index(
        frame.index
    )
    if "raw" in frame:
        shown.insert(0, "raw", frame["raw"].map(partial(number, digits=3)).to_numpy())
    shown["P(above 1)"] = frame["probability_greater"].map(probability).to_numpy()
    return shown


def _groups(result: Effect) -> list[Block]:
    count = len(result.data.labels)
    frame = result.groups(first=MOST_ROWS if count > 2 * MOST_ROWS else None)
    shown = _odds_ratios(frame, result.level)
    if "frequency" in frame:
        shown.insert(0, "groups", frame["frequency"].map("{:,}".format).to_numpy())
    for name, prefix in zip(result.names[::-1], ("reference_", ""), strict=True):
        counts = zip(frame[f"{prefix}successes"], frame[f"{prefix}trials"], strict=True)
        shown.insert(0, name, [f"{y:,}/{n:,}" for y, n in counts], allow_duplicates=True)
    more = f"... and {count - len(frame):,} more; groups() and --format csv give them all."
    return [
        result.data.nouns.say("Each group's odds ratio, raw and then shrunk towards the others':"),
        shown,
        *[more] * (count > len(frame)),
    ]


def details(result: Effect) -> list[Block]:
    """All but the findings."""
    (first, second), table, spread = result.names, result.table, result["spread"]
    lower, upper = (number(end, 2) for end in spread.interval(result.level))
    a, b, c, d = 1.0 * result.data.cells @ result.data.frequency
    where = ", at average moderators" * bool(result.design)
    say, summary = result.data.nouns.say, result.summary().drop(result.coefficients)
    summary.index = pd.Index(map(say, ["common", "varying", "overall", "a new group"]), name="")
    return [
        *(measure_blocks(result) if result.data.informative.any() else []),
        f"Odds ratios for {first} against {second}{where}:",
        _odds_ratios(summary, result.level),
        say(
            "Common is one odds ratio for all groups. Varying is the centre of odds ratios that "
            f"vary, whose logs have a standard deviation (spread) of {number(spread.median, 2)} "
            f"({lower} to {upper}). Overall is those two, weighted by their probabilities."
        ),
        *_subgroups(result),
        show_evidence(table),
        f"Bayes factors are against no effect.{unconverged(table)}",
        *_groups(result),
        *(f"Note: {note}" for note in result.notes),
        f"Data: {result.data.nouns.counted(result.data.frequency.sum(), 'groups')} with both arms; "
        f"{first} {a:,.0f}/{a + b:,.0f}, {second} {c:,.0f}/{c + d:,.0f}.",
        priors_and_odds({"": result.models["varying"]}, table),
    ]


def describe_alone(alone: dict[str, list[str]], names: Sequence[str], nouns: Nouns) -> list[str]:
    lacking = dict(zip(names, names[::-1], strict=True))
    return [
        f"{names[0]} against {names[1]} leaves out {nouns.counted(len(labels), 'groups')} that "
        f"{lacking[arm]} lacks: {in_prose(labels)}."
        for arm, labels in alone.items()
    ]
