"""What a report says, in what order."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import pandas as pd

from jbb.analysis.arms import ArmComparison
from jbb.analysis.contrast import Contrast
from jbb.analysis.effect import Effect
from jbb.analysis.fit import Posterior, group_table
from jbb.analysis.rank import GroupRanking
from jbb.data.counts import Counts
from jbb.data.nouns import Nouns
from jbb.io.write import to_csv
from jbb.report import bars, curves, estimates, words
from jbb.report.forest import MOST_LABELLED
from jbb.report.page import Download, Item, Pictures, Section
from jbb.report.plots import panels
from jbb.report.study import RegressionStudy, Study
from jbb.text import measures
from jbb.text import regression as regression_text
from jbb.text.display import Block, Heading, abridged
from jbb.text.tables import rank_cells, show_summary
from jbb.text.wording import plural, spoken

_MOST_SHOWN = 6  # arms beside the reference
_EXTREMES = 10
_ELSEWHERE = ("Data: ", "Priors: ")
_MOST_EMBEDDED = 25_000  # rows of counts

_FOREST = (
    "Each estimate is a compromise between the group's own counts and the other groups': the fewer "
    "its trials, the further it moves from its raw value. An arrowhead is a value off the scale."
)
_OWN = (
    "A square is a group's own odds ratio, and its area the group's weight. The shrunken one is "
    "what is likely for that group, in the light of the others. Both summaries take an effect for "
    "granted."
)
_ZEROS = " The overall rate, and a new group's, include the groups that cannot have a success."
_FUNNEL_OF_STUDIES = (
    "If all groups had one effect, nineteen in twenty would lie between the dashed lines. A gap on "
    "one side, among the less precise, may mean that such results went unreported."
)
_FUNNEL_OF_PROVIDERS = (
    "If all groups had one rate, nineteen in twenty would lie within the dashed lines, and nearly "
    "all within the solid ones."
)
_BUBBLES = "Each circle is a group, and its area is its precision."
_FITTED = "Each circle is a group, and its area grows with its trials."
_MEANINGS = {
    "rate": "The rate of successes.",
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
    """The rate first, and then the questions about it."""
    comparison, posterior = study.comparison, study.posterior
    notes = [*comparison.notes, *posterior.notes]
    if len(short := comparison.evidence.index[~comparison.evidence["converged"]]):
        notes.append(f"The evidence has not converged for {', '.join(short)}; treat it with care.")
    said = [*words.rate(study), *comparison.findings]
    for name, checks in list(study.checks.items())[:1]:
        said.append(f"Does the {spoken(name)} model fit? {' '.join(checks.findings)}")
    return [*said, *(f"Note: {note}" for note in dict.fromkeys(notes))]


def _pictures(result: object, **captions: str) -> Pictures:
    return Pictures((panels(result, kind)[0], text) for kind, text in captions.items())


def _main_picture(result: Any, nouns: Nouns) -> Pictures:
    """Of a ranking, or of one arm against the reference."""
    if isinstance(result, Contrast):
        return _pictures(result, difference="The vertical line marks equal rates.", density="")
    if not isinstance(result, Effect):
        return _pictures(result, forest="Each one's rate, with its interval.")
    if len(result.data.labels) > MOST_LABELLED:
        return _pictures(result, forest=nouns.say(_FOREST))
    corrected = (result.data.cells == 0).any(axis=0) & result.data.informative
    caption = _OWN + " For drawing it, a half is added to counts that include a 0." * bool(
        corrected.any()
    )
    return _pictures(
        result,
        **{"bubble": nouns.say(_BUBBLES)} if result.design else {},
        forest=nouns.say(caption),
    )


def _between(arms: ArmComparison, nouns: Nouns) -> list[Item]:
    """The one main answer, its picture, and what else there is to say of it. Of several
    comparisons, each has its first finding here, under its heading."""
    checked = [arms.split.finding] if arms.split else []
    warned, passed = (checked, []) if arms.split and not arms.split.fits else ([], checked)
    picture, notes = _main_picture(arms.headline, nouns), arms.notes
    if len(arms.results) == 1:
        first, *rest = (said for said in arms.findings[:-1] if said not in checked)
    elif arms.ranking:
        first, *rest = arms.ranking.findings
    else:
        shown = [*arms.printed.items()][:_MOST_SHOWN]
        each = [[Heading(f"{arm} against {arms.reference}"), own.findings[0]] for arm, own in shown]
        return [*warned, *each[0], picture, *chain(*each[1:]), *passed, arms.method]
    return [*warned, first, picture, *rest, *passed, arms.method, *(f"Note: {n}" for n in notes)]


def _arms(arms: ArmComparison, answer: list[Item], nouns: Nouns) -> list[Item]:
    said = {item for item in answer if isinstance(item, str)}

    def unsaid(blocks: list[Block]) -> list[Block]:
        """What neither the answer nor the sections on data and priors say."""
        return [
            block
            for block in blocks
            if not (isinstance(block, str) and (block in said or block.startswith(_ELSEWHERE)))
        ]

    items: list[Item] = []
    if ranking := arms.ranking:
        items += [*unsaid(ranking.blocks()), *_saved(ranking.table, "ranking", "the ranking")]
    for arm, result in list(arms.printed.items())[:_MOST_SHOWN]:
        items += [Heading(f"{arm} against {arms.reference}")] * (len(arms.results) > 1)
        if isinstance(result, Contrast) and ranking:
            items += unsaid([*result.comparison(), *result.gap_blocks()])
            continue
        items += [_main_picture(result, nouns)] if result is not arms.headline else []
        items += unsaid(result.blocks())
        if isinstance(result, Effect):
            items += _saved(result.groups(), "odds-ratios", nouns.say("every group's odds ratio"))
            items += _how_robust(result, nouns)
    if (rest := len(arms.printed) - _MOST_SHOWN) > 0:
        items.append(f"The other {rest:,} comparisons with {arms.reference} are not shown.")
    return items


def _how_robust(effect: Effect, nouns: Nouns) -> list[Item]:
    if (count := effect.data.informative.sum()) < 3:
        return []
    pictures = _pictures(effect, funnel=nouns.say(_FUNNEL_OF_STUDIES))
    if count > MOST_LABELLED or effect.design:
        return [pictures]
    said, table = measures.influence(effect)
    pictures.beside = [said]
    return [pictures, table]


def _saved(table: pd.DataFrame, name: str, what: str) -> list[Item]:
    return [Download(f"{name}.csv", to_csv(table), what)] if len(table) <= _MOST_EMBEDDED else []


def _groups(study: Study | RegressionStudy) -> list[Item]:
    whole, level, say = (
        study.posterior.groups(),
        study.posterior.level,
        study.posterior.data.nouns.say,
    )
    groups, saved = (
        whole.drop(columns=["mean", "sd"]),
        _saved(whole, "rates", say("every group's rate")),
    )
    if len(groups) <= MOST_LABELLED:
        return [say("Each group's counts and rate:"), show_summary(groups, level), *saved]
    ranked = groups[study.posterior.data.frequency > 0].sort_values("median", ascending=False)
    return [
        f"The {_EXTREMES} highest rates:",
        show_summary(ranked[:_EXTREMES], level),
        f"The {_EXTREMES} lowest:",
        show_summary(ranked[-_EXTREMES:][::-1], level),
        *saved,
    ]


def _forests(studies: Sequence[Study]) -> dict[str | None, Pictures]:
    forests = estimates.rate_forests([study.posterior for study in studies]) if studies else []

    def caption(posterior: Posterior) -> str:
        said = _FOREST * ("spread" in posterior.names) + _ZEROS * posterior.model.structural_zeros
        return posterior.data.nouns.say(said)

    return {
        s.arm: Pictures([(own, caption(s.posterior))])
        for s, own in zip(studies, forests, strict=True)
    }


def _league(study: Study, is_ranked: bool) -> list[Item]:
    """For providers: named groups of one arm, few enough to list."""
    posterior, data = study.posterior, study.posterior.data
    is_named = data.groups is not None and (data.frequency == 1).all()
    if not (is_named and 3 <= len(data.labels) <= MOST_LABELLED and posterior.model.rates_differ):
        return []
    items: list[Item] = [_pictures(posterior, funnel=data.nouns.say(_FUNNEL_OF_PROVIDERS))]
    if is_ranked:
        return items
    table = GroupRanking(False, posterior.level, posterior).table.dropna(subset="rank")
    table = table.sort_values(["rank", "median"], ascending=[True, False])
    ranks = pd.DataFrame({f"rank ({posterior.level:.0%} interval)": rank_cells(table)}, table.index)
    shown = pd.concat(
        [ranks, show_summary(table[["median", "lower", "upper"]], posterior.level)], axis=1
    )
    items[0].beside = ["The league table, from 1 for the highest rate:", shown]  # type: ignore[union-attr]
    return items


def _parameters(study: Study) -> list[Item]:
    posterior, model, say = study.posterior, study.posterior.model, study.posterior.data.nouns.say
    if model.rates_per_group:
        return []
    summary = show_summary(posterior.summary(), posterior.level)
    table: list[Block] = [f"The parameters of the {spoken(model.name)} model:", summary]
    if study.arm is not None:  # beside other arms, they are a detail
        return [*table]
    among = " All this is of the groups that can have a success." * model.structural_zeros
    pictures = Pictures(
        (panels(posterior, name)[0], say(_MEANINGS[name] + among * (name != "zero_share")))
        for name in model.free
    )
    pictures.beside = table
    return [pictures]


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
    pictures = [_pictures(posterior, coefficients="")] if posterior.model.design.size else []
    return [*pictures, *regression_text.estimates(posterior), *_groups(study)]


def _fitted(study: RegressionStudy) -> Pictures:
    caption = study.posterior.data.nouns.say(_FITTED)
    return Pictures((panel, caption) for panel in panels(study.posterior, "fitted"))


def _models(study: Study) -> list[Item]:
    if study.arm is not None:
        return [*study.comparison.tables()[:2]]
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
    said = (
        f"The data beside simulations from the {spoken(study.posterior.model.name)} model; a "
        "probability near 0 marks a misfit:"
    )
    if study.arm is not None:
        return [said, own.blocks()[0]]
    picture = bars.predicted({spoken(name): each for name, each in study.checks.items()})
    caption = "How many groups have each number of successes, and how many a model expects."
    pictures = Pictures([(picture, study.posterior.data.nouns.say(caption))])
    pictures.beside = [said, own.blocks()[0], " ".join(own.findings)]
    return [pictures]


def described(data: Counts) -> str:
    arms = data.arm_names
    if len(arms) > 3:
        whole = data.nouns.counted(data.trials @ (1.0 * data.frequency), "trials")
        return f"{len(arms):,} arms, with {whole} in all"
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
    return [*items, *_saved(whole, "counts", "the counts")]


def sections(
    data: Counts,
    arms: ArmComparison | None,
    studies: Sequence[Study],
    regressions: Sequence[RegressionStudy],
    level: float,
) -> list[Section]:
    nouns, every, forests = data.nouns, [*studies, *regressions], _forests(studies)

    def about(study: Any) -> list[Item]:
        """One arm's answer, with its picture after the first paragraph."""
        is_plain = isinstance(study, Study)
        first, *rest = _answer(study) if is_plain else _regression_answer(study)
        return [first, forests[study.arm] if is_plain else _fitted(study), *rest]

    def details(study: Any) -> list[Item]:
        own = about(study) if arms else []
        if isinstance(study, RegressionStudy):
            return own + _regression(study)
        league = _league(study, bool(arms)) if study.arm is None else []
        return [*own, *league, *_parameters(study), *_groups(study)]

    answer = _between(arms, nouns) if arms else _for_each(every, about)
    rates = _for_each(every, details)
    if every and (rest := len(data.arm_names) - len(every)) > 0:
        rates.append(f"The other {plural(rest, 'arm')} are not shown one by one.")
    terms = _for_each(regressions, lambda study: study.comparison.tables())
    return [
        Section("answer", "The answer", answer),
        Section("arms", "Between the arms", _arms(arms, answer, nouns) if arms else []),
        Section("rates", "Within each arm" if len(data.arm_names) > 1 else "The rates", rates),
        Section("models", "The models", _for_each(studies, _models) + terms),
        Section("checks", "Checks", _for_each(every, _checks)),
        Section("data", "Data", _data(data)),
        Section("priors", "Priors", [*words.priors(arms, studies, regressions)]),
        Section("method", "Method", [words.method(arms, studies, regressions, level, nouns)]),
    ]
