"""What a report says, in what order."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from jbb.analysis.arms import ArmComparison
from jbb.analysis.contrast import Contrast
from jbb.analysis.effect import Effect
from jbb.analysis.fit import group_table
from jbb.data.counts import Counts
from jbb.io.write import to_csv
from jbb.report import bars, curves, estimates, words
from jbb.report.canvas import spoken
from jbb.report.forest import MOST_LABELLED
from jbb.report.page import Download, Item, Pictures, Section
from jbb.report.plots import panels
from jbb.report.study import RegressionStudy, Study
from jbb.text import regression as regression_text
from jbb.text.display import Block, Heading, abridged
from jbb.text.tables import show_summary
from jbb.text.wording import plural

_MOST_SHOWN = 6  # arms beside the reference
_EXTREMES = 10
_ELSEWHERE = ("Data: ", "Priors: ")
_MOST_EMBEDDED = 25_000  # rows of counts

_FOREST = (
    "Each estimate is a compromise between the group's own counts and the other groups': the fewer "
    "its trials, the further it moves from its raw value. An arrowhead is a value off the scale."
)
_BUBBLES = "Each circle is a group, and its area is its precision."
_FITTED = "Each circle is a group, and its area grows with its trials."
_MEANINGS = {
    "rate": "The chance of a success, in any group that can have one.",
    "mean": "The average of the groups' rates.",
    "spread": "Roughly the standard deviation of the groups' log odds; at 0 the rates are equal.",
    "concentration": "Alpha plus beta: the larger it is, the more alike the rates.",
    "alpha": "The groups' rates are drawn from Beta(alpha, beta).",
    "beta": "The mean rate is alpha / (alpha + beta).",
    "zero_share": "The share of groups that cannot have a success.",
}


def _for_each(studies: Sequence[Any], items: Callable[[Any], Sequence[Item]]) -> list[Item]:
    """Under each arm's name, where there are arms."""
    headed: list[Item] = []
    for study in studies:
        own = items(study)
        headed += [Heading(f"Within {study.arm}")] * bool(own and study.arm is not None) + list(own)
    return headed


def _answer(study: Study) -> list[str]:
    comparison = study.comparison
    notes = [*comparison.notes, *study.posterior.notes]
    if len(short := comparison.evidence.index[~comparison.evidence["converged"]]):
        notes.append(f"The evidence has not converged for {', '.join(short)}; treat it with care.")
    said = [*comparison.findings, *words.rate(study)]
    for name, checks in list(study.checks.items())[:1]:
        said.append(f"Does the {spoken(name)} model fit? {' '.join(checks.findings)}")
    return [*said, *(f"Note: {note}" for note in dict.fromkeys(notes))]


def _between(arms: ArmComparison) -> list[str]:
    """The findings first, and then how the arms were compared."""
    said = arms.findings[1:]
    if len(arms.printed) > _MOST_SHOWN and arms.ranking:
        said = arms.ranking.findings
    notes = [n for r in arms.computed if isinstance(r, Effect) for n in r.notes]
    return [*said, arms.method, *(f"Note: {note}" for note in dict.fromkeys(notes))]


def _arms(arms: ArmComparison, answer: list[str]) -> list[Item]:
    def pictures(result: object, **captions: str) -> Pictures:
        return Pictures((panels(result, kind)[0], text) for kind, text in captions.items())

    def unsaid(blocks: list[Block]) -> list[Block]:
        """What neither the answer nor the sections on data and priors say."""
        return [
            block
            for block in blocks
            if not (isinstance(block, str) and (block in answer or block.startswith(_ELSEWHERE)))
        ]

    items: list[Item] = []
    if ranking := arms.ranking:
        few = {"density": ""} if len(arms.results) < _MOST_SHOWN else {}
        items += [pictures(ranking, forest="", best="", **few), *unsaid(ranking.blocks())]
    for arm, result in list(arms.printed.items())[:_MOST_SHOWN]:
        items += [Heading(f"{arm} against {arms.reference}")] * (len(arms.results) > 1)
        if isinstance(result, Contrast) and ranking:
            items += unsaid([*result.comparison(), *result.gap_blocks()])
        elif isinstance(result, Contrast):
            shown = pictures(result, difference="The vertical line marks equal rates.", density="")
            items += [shown, *unsaid(result.blocks())]
        else:
            shown = pictures(
                result,
                **{"bubble": _BUBBLES} if result.design else {},
                forest=f"Above 1, the odds of success are higher in {arm}. {_FOREST}",
                density="With one effect for all groups, and as the centre of effects that vary.",
                probability="An effect on average is common or varying; the other two have none.",
            )
            items += [shown, *unsaid(result.blocks())]
    if (rest := len(arms.printed) - _MOST_SHOWN) > 0:
        items.append(f"jbb contrast compares the other {rest:,} with {arms.reference} too.")
    return items


def _groups(study: Study | RegressionStudy) -> list[Block]:
    groups, level = study.posterior.groups().drop(columns="sd"), study.posterior.level
    if len(groups) <= MOST_LABELLED:
        return ["Each group's counts and rate:", show_summary(groups, level)]
    ranked = groups[study.posterior.data.frequency > 0].sort_values("median", ascending=False)
    return [
        f"The {_EXTREMES} highest rates (jbb fit --format csv gives them all):",
        show_summary(ranked[:_EXTREMES], level),
        f"The {_EXTREMES} lowest:",
        show_summary(ranked[-_EXTREMES:][::-1], level),
    ]


def _rates(studies: Sequence[Study]) -> list[Item]:
    forests = estimates.rate_forests([study.posterior for study in studies]) if studies else []
    by_arm = dict(zip((study.arm for study in studies), forests, strict=True))

    def items(study: Study) -> list[Item]:
        posterior, model = study.posterior, study.posterior.model
        shrunk = "spread" in posterior.names
        pictures = Pictures([(by_arm[study.arm], _FOREST * shrunk)])
        pictures += [(panels(posterior, name)[0], _MEANINGS[name]) for name in model.free]
        if len(model.free) > 1:
            caption = (
                "Regions of highest density, with the normal approximation for comparison. The "
                "results come from the regions, not from the ellipse."
            )
            pictures.append((panels(posterior, "joint")[0], caption))
        if not model.rates_per_group:
            summary = show_summary(posterior.summary(), posterior.level).rename(index=spoken)
            pictures.beside = [f"The parameters of the {spoken(model.name)} model:", summary]
        return [pictures, *_groups(study)]

    return _for_each(studies, items)


def _regression_answer(study: RegressionStudy) -> list[str]:
    said = [study.reason.partition(";")[0] + "."] * bool(study.reason)
    said += [*filter(None, [" ".join(study.posterior.findings)]), *study.comparison.findings]
    said += [f"Does the model fit? {' '.join(own.findings)}" for own in study.checks.values()]
    short = ["The evidence has not converged; treat it with care."] * (
        not study.comparison.converged
    )
    return [*said, *(f"Note: {note}" for note in (*study.posterior.notes, *short))]


def _regression(study: RegressionStudy) -> list[Item]:
    posterior = study.posterior
    pictures = Pictures((panel, _FITTED) for panel in panels(posterior, "fitted"))
    if posterior.model.design.size:
        pictures.append((panels(posterior, "coefficients")[0], ""))
    return [pictures, *regression_text.estimates(posterior), *_groups(study)]


def _models(study: Study) -> list[Item]:
    caption = "How the data shift the probability between the five models."
    if not study.checks:
        caption = "These data cannot tell the models apart: the differences come from the priors."
    pictures = Pictures([(bars.models(study.comparison.evidence), caption)])
    if study.sensitivity:
        caption = f"Above 1 favours varying rates. {study.sensitivity.verdict}"
        pictures.append((curves.bayes_factor(study.sensitivity), caption))
    return [pictures, *study.comparison.tables()]


def _checks(study: Study | RegressionStudy) -> list[Item]:
    if not study.checks:
        return []
    own = next(iter(study.checks.values()))
    picture = bars.predicted({spoken(name): each for name, each in study.checks.items()})
    caption = "How many groups have each number of successes, and how many a model expects."
    pictures = Pictures([(picture, caption)])
    pictures.beside = [
        f"The data beside simulations from the {spoken(study.posterior.model.name)} model; a "
        "probability near 0 marks a misfit:",
        own.blocks()[0],
        " ".join(own.findings),
    ]
    return [pictures]


def described(data: Counts) -> str:
    arms = data.arm_names
    if len(arms) > 3:
        return f"{len(arms):,} arms with {data.describe()}"
    return "; ".join(f"{arm}: {data.arm(arm).describe()}" for arm in arms) or data.describe()


def _data(data: Counts) -> list[Item]:
    table = group_table(data, {}).drop(columns="raw")
    known = {name: own for name, own in (data.covariates or {}).items() if name not in table}
    whole = table.assign(**known)
    if data.arms is not None:
        whole = whole.set_index(pd.Index(data.arms, name="arm"), append=data.groups is not None)
        table = table.set_index(pd.Index(data.arms, name="arm"), append=data.groups is not None)
    items: list[Item] = [f"{described(data)}."]
    items += [f"The file was read as {data.reading}."] if data.reading else []
    embedded = len(table) <= _MOST_EMBEDDED
    advice = "the link below holds them all" if embedded else "they are in the file"
    items += abridged(table, show_summary, advice)
    return [*items, Download("counts.csv", to_csv(whole), "the counts")] if embedded else items


def sections(
    data: Counts,
    arms: ArmComparison | None,
    studies: Sequence[Study],
    regressions: Sequence[RegressionStudy],
    level: float,
) -> list[Section]:
    between = _between(arms) if arms else []
    answer = [*between, *_for_each(studies, _answer), *_for_each(regressions, _regression_answer)]
    every = [*studies, *regressions]
    if every and (rest := len(data.arm_names) - len(every)) > 0:
        answer.append(f"jbb compare and jbb fit look within the other {plural(rest, 'arm')}.")
    terms = _for_each(regressions, lambda study: study.comparison.tables())
    return [
        Section("answer", "The answer", answer),
        Section("arms", "Between the arms", _arms(arms, between) if arms else []),
        Section("rates", "The rates", _rates(studies) + _for_each(regressions, _regression)),
        Section("models", "The models", _for_each(studies, _models) + terms),
        Section("checks", "Checks", _for_each(every, _checks)),
        Section("data", "Data", _data(data)),
        Section("priors", "Priors", [*words.priors(arms, studies, regressions)]),
        Section("method", "Method", [words.method(arms, studies, regressions, level)]),
    ]
