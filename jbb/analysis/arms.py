"""The comparison that suits a table of arms: within groups where they are shared."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import pandas as pd

from jbb.analysis.contrast import Contrast, contrast
from jbb.analysis.effect import Effect, effect
from jbb.analysis.fit import Posterior, fit
from jbb.analysis.joint import JointRanking, ranked_within_groups
from jbb.analysis.rank import GroupRanking, Ranking
from jbb.analysis.result import Result
from jbb.analysis.split import Split
from jbb.arguments import flag
from jbb.data.counts import Counts
from jbb.data.paired import shared_labels
from jbb.data.reference_arm import reference_arm
from jbb.errors import InputError
from jbb.limits import MOST_ARMS, MOST_COEFFICIENTS
from jbb.models.base import RATES, Model
from jbb.models.effects import MEAN
from jbb.models.regression import COEFFICIENTS, Regression
from jbb.models.standard import choose_models
from jbb.text.display import Block, Heading, number
from jbb.text.notes import ON_TRIALS, follows_trials
from jbb.text.wording import in_prose

_MOST_PRINTED = 5  # comparisons with a reference that nobody chose
_HIGHER = "Higher is taken as better; if these are bad events, use --lower-is-better."
ON_THE_RATE = ("priors", *RATES)  # the keys of `priors` that bear on an arm of one rate

Priors = str | Mapping[str, Any] | None


class _OnDemand(Mapping[str, Any]):
    def __init__(self, names: Sequence[str], function: Callable[[str], Any]) -> None:
        self._names, self._function = dict.fromkeys(names), cache(function)

    def __getitem__(self, name: str) -> Any:
        return self._names[name] or self._function(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class ArmComparison(Result):
    """What `compare_arms` found.

    Attributes:
        method: What was done and why, and which arm is the reference.
        results: For each arm but the reference, its `Effect` or `Contrast` against the reference.
        ranking: With more than two arms, their ranking.
        printed: The results that the words cover. Many comparisons with a reference that was not
            chosen would only bury the ranking, and arms that share their groups get just that.
        by_trials: Where the rates follow the trials, `results` are of the average group's rate, and
            these are of the average trial's.
        split: The check of the arms' sizes, if one was asked for.
    """

    method: str
    reference: str
    results: Mapping[str, Effect | Contrast]
    ranking: Ranking | GroupRanking | JointRanking | None
    printed: Mapping[str, Effect | Contrast]
    by_trials: Mapping[str, Contrast]
    split: Split | None = None

    @property
    def headline(self) -> Result:
        """The ranking if there is one, and otherwise the first arm's result."""
        return self.ranking or next(iter(self.results.values()))

    @property
    def table(self) -> pd.DataFrame:
        return self.headline.table

    @property
    def computed(self) -> list[Effect | Contrast]:
        """Beside a joint ranking, the `results` are computed only if they are read."""
        return [] if isinstance(self.ranking, JointRanking) else list(self.results.values())

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for own in self.computed for note in own.notes))

    @property
    def converged(self) -> bool:
        return all(own.converged for own in (self.headline, *self.computed))

    def _both_averages(self, arm: str) -> list[str]:
        if arm not in self.by_trials:
            return []
        said = []
        for which, own in (("group", self.results[arm]), ("trial", self.by_trials[arm])):
            first, second = (f"{number(100 * rate, 2)}%" for rate in own.table["median"])
            said.append(
                f"For the average {which}, the rate is {first} in {arm} against {second} in "
                f"{self.reference}. {own.comparison()[0]}"  # type: ignore[union-attr]
            )
        leads = {own.probability_greater > 0.5 for own in (self.results[arm], self.by_trials[arm])}
        closing = "These two point opposite ways, so the choice depends on which matters. "
        return [*said, f"{closing * (len(leads) > 1)}What follows is for the average group."]

    @property
    def findings(self) -> list[str]:
        """The answer in words."""
        said = [*self.ranking.findings] if self.ranking else []
        for arm, result in self.printed.items():
            is_brief = self.ranking and isinstance(result, Contrast)
            own = result.comparison() if is_brief else result.findings  # type: ignore[union-attr]
            said += self._both_averages(arm) + own[arm in self.by_trials :]
        return self._framed(said)

    def _framed(self, said: list[Any]) -> list[Any]:
        """A failed check of the split comes before the answer, and the method after it."""
        checked = [self.split.finding] if self.split else []
        is_failed = self.split and not self.split.fits
        return [*checked, *said, self.method] if is_failed else [*said, *checked, self.method]

    def blocks(self) -> list[Block]:
        blocks: list[Block] = self.ranking.blocks() if self.ranking else []
        for arm, result in self.printed.items():
            blocks += [Heading(f"{arm} against {self.reference}")] * (len(self.results) > 1)
            if self.ranking and isinstance(result, Contrast):
                own = [*result.comparison(), *result.gap_blocks()]
            else:
                own = result.blocks()
            blocks += [*self._both_averages(arm), *own[arm in self.by_trials :]]
        return self._framed(blocks)

    def records(self) -> pd.DataFrame:
        """The results as one flat table; `quantity` says what each row holds."""
        frames = [
            r.gap_records() if self.ranking and isinstance(r, Contrast) else r.records()
            for r in self.results.values()
        ]
        frames += [self.ranking.records()] if self.ranking else []
        if self.split:
            frames.append(pd.DataFrame({"quantity": ["split"], "p_value": self.split.p_value}))
        for own in map(Contrast.records, self.by_trials.values()):
            frames.append(own.assign(quantity=own["quantity"] + "_by_trials"))
        return pd.concat(frames, ignore_index=True)


def with_arms(data: Counts) -> Counts:
    """The data, in which each row is an arm if there is no arm column."""
    if not isinstance(data, Counts) or data.batch_shape:
        raise InputError("comparing arms takes one data set, as from jbb.read")
    if data.arms is None and len(data.trials) <= MOST_ARMS and (data.frequency == 1).all():
        names = data.labels if data.groups is not None else [f"row {row}" for row in data.labels]
        if len(set(names)) == len(names) > 1:
            known, nouns = data.covariates, data.nouns[:2]
            return Counts(data.successes, data.trials, arms=names, covariates=known, nouns=nouns)
    if len(data.arm_names) < 2:
        present = f"only the arm {data.arm_names[0]!r}" if data.arm_names else "no arms"
        raise InputError(
            f"a comparison needs two arms or more, and the data have {present}; --arm names the "
            f"column that tells them apart. Up to {MOST_ARMS:,} rows with different labels can be "
            "arms themselves"
        )
    return data


def _arm_model(name: str, priors: Priors) -> Model:
    (model,) = choose_models(name, priors).values()
    allowed = {*ON_THE_RATE, *model.priors}
    if isinstance(priors, Mapping) and (unused := [n for n in priors if n not in allowed]):
        raise InputError(f"the arms are fitted by the {model.name} model, which has no {unused[0]}")
    return model


def _effect_priors(*each: Priors) -> dict[str, Any]:
    """Those set by name. The sets of priors concern rates, which `effect` conditions away."""
    first, second = (dict(given) if isinstance(given, Mapping) else {} for given in each)
    if clash := [name for name in first.keys() & second.keys() if first[name] != second[name]]:
        raise InputError(
            f"within groups there is one {clash[0]} for both arms, so its prior cannot name an arm"
        )
    return {name: prior for name, prior in (first | second).items() if name != "priors"}


def _ranked_together(
    arms: Mapping[str, Counts], priors: Priors, lower_is_better: bool, level: float
) -> GroupRanking:
    """Arms of one row each, as the groups of one hierarchical fit."""
    successes, trials = zip(
        *((arm.successes[0], arm.trials[0]) for arm in arms.values()), strict=True
    )
    nouns = next(iter(arms.values())).nouns
    posterior = fit(
        _arm_model("hierarchical", priors), Counts(successes, trials, groups=[*arms], nouns=nouns)
    )
    return GroupRanking(lower_is_better, level, posterior, "arm")


def _of_the_rate(priors: Priors) -> Priors:
    if not isinstance(priors, Mapping):
        return priors
    return {name: prior for name, prior in priors.items() if name in ON_THE_RATE}


def _joint_priors(priors: Priors) -> dict[str, Any]:
    """For a ranking within groups, in which any two arms' log odds ratio is a coefficient."""
    given = dict(priors) if isinstance(priors, Mapping) else {}
    renamed = {MEAN: COEFFICIENTS, "mean": "rate"}
    return {renamed.get(name, name): prior for name, prior in given.items() if name != "priors"}


def _fitted(model: Model, arm: Counts, on_trials: bool) -> Posterior:
    varies = len({*arm.trials[arm.weights > 0]}) > 1
    return fit(Regression(ON_TRIALS, model) if on_trials and varies else model, arm)


def _why_apart(arms: Mapping[str, Counts], reference: str) -> str:
    how = "so each arm gets a hierarchical fit of its own, and their overall rates are compared."
    if arms[reference].groups is not None:
        others = in_prose([name for name in arms if name != reference])
        return f"No group of {reference} is in {others}, {how}"
    hint = " If their rows are the same groups in the same order, use --paired."
    alike = len({len(arm.trials) for arm in arms.values()}) == 1
    alike &= all((arm.frequency == 1).all() for arm in arms.values())
    return f"The groups have no labels to match them by, {how}{hint * alike}"


def compare_arms(
    data: Counts,
    reference: str | None = None,
    lower_is_better: bool = False,
    level: float = 0.95,
    *,
    priors: Priors | Callable[[str], Priors] = None,
    prior_odds: Mapping[str, float] | Sequence[float] | None = None,
    margin: float | None = None,
    baseline: float | None = None,
    split: str | Mapping[str, float] | None = None,
    model: str | None = None,
    paired: bool | None = None,
    moderators: str | None = None,
    typed: bool = False,
) -> ArmComparison:
    """Each arm against the reference, by `effect` where they share groups and else by `contrast`.

    Args:
        data: With no arm column, each row is an arm.
        reference: By default the arm whose name marks it as the control, or else the last in
            alphabetical order.
        priors: As for `effect` or `compare`; or a function from an arm's name to its priors.
        model: Fit this model to each arm and contrast the fits, whatever groups they share.
        paired: True matches rows by position where labels do not; False ignores shared labels.
        baseline, moderators: As for `effect`.
        split: The arms' planned sizes, as "50:50" in their order or by name, to be checked.
        typed: Whether the arms' order is meant, so that the last is the reference by default.
    """
    given, data = data, with_arms(data)
    paired = None if paired is None else flag(paired, "paired")
    steps = ["There is no arm column, so each row is taken as an arm."] * (data is not given)
    arms, asked = data.by_arm(), None if reference is None else data.find_arm(reference)
    checked = None if split is None else Split.of(data, split)
    empty = [name for name, arm in arms.items() if not arm.trials @ arm.frequency and name != asked]
    if empty and len(arms) > 2 and len(arms) - len(empty) < 2:
        raise InputError(f"{in_prose(empty)} have no trials, which leaves nothing to compare")
    if empty and len(arms) > 2:
        arms = {name: arm for name, arm in arms.items() if name not in empty}
        steps.append(f"Having no trials, {in_prose(empty)} take{'s' * (len(empty) == 1)} no part.")
    reference, which, chosen = reference_arm([*arms], asked, listed_last=typed)
    others = [name for name in arms if name != reference]
    single = all(len(arm.trials) == 1 and arm.frequency[0] == 1 for arm in arms.values())
    asked_apart = paired is False or model is not None
    if paired and asked_apart:
        raise InputError("--model fits each arm by itself, so it cannot go with --paired")
    within = [
        name
        for name in others
        if paired or (not (asked_apart or single) and shared_labels(arms[name], arms[reference]))
    ]
    apart = {name: arms[name] for name in arms if name not in within and within != others}
    if baseline is not None and not within:
        raise InputError(
            "a baseline is for arms that share their groups; these have their own rates"
        )
    if prior_odds is not None and not within:
        raise InputError("prior odds are for the models of a comparison within shared groups")
    if moderators and apart:
        raise InputError(
            "moderators are for arms that share their groups, and these do not; to adjust the "
            f'comparison, use jbb fit --formula "arm + {moderators}"'
        )

    priors_of = {name: priors(name) if callable(priors) else priors for name in arms}
    options: dict[str, Any] = {"lower_is_better": lower_is_better, "level": level}
    ranking: Ranking | GroupRanking | JointRanking | None = None
    # Arms with priors of their own are not exchangeable.
    alike = all(own == priors_of[reference] for own in priors_of.values())
    if single and alike and len(apart) > 2 and model in (None, "hierarchical"):
        ranking = _ranked_together(apart, priors_of[reference], **options)
        priors_of, model = dict.fromkeys(arms, _of_the_rate(priors_of[reference])), None
    kind = model or ("pooled" if single else "hierarchical")
    following = {n: follows_trials(arm) for n, arm in apart.items() if not (single or model)}
    following = {name: why for name, why in following.items() if why}
    fits = {
        n: _fitted(_arm_model(kind, priors_of[n]), arm, bool(following)) for n, arm in apart.items()
    }

    def against_reference(name: str) -> Effect | Contrast:
        named: dict[str, Any] = options | {"names": (name, reference)}
        if name in fits:
            return contrast(fits[name], fits[reference], margin=margin, **named)
        named |= {"priors": _effect_priors(priors_of[reference], priors_of[name])}
        named |= {"prior_odds": prior_odds, "paired": bool(paired), "moderators": moderators}
        named |= {"baseline": baseline, "margin": margin}
        return effect(arms[name], arms[reference], **named)

    is_joint = (
        1 < len(within) <= MOST_COEFFICIENTS
        and alike
        and not (apart or moderators or prior_odds or baseline)
        and margin is None
    )
    if is_joint:
        ranking = ranked_within_groups(arms, priors=_joint_priors(priors_of[reference]), **options)
        steps.append(
            data.nouns.say(
                "The arms share their groups, so they are ranked in one model, in which each group "
                "has a level of its own. An arm's rate is its average over groups like these."
            )
        )
        steps += [_HIGHER] * (not lower_is_better)
        results: Any = _OnDemand(others, against_reference)
        return ArmComparison(" ".join(steps), reference, results, ranking, {}, {}, checked)
    results = {name: against_reference(name) for name in others}
    by_trials = {
        name: replace(own, posteriors=[replace(p, by_trials=True) for p in own.posteriors])
        for name, own in results.items()
        if following and isinstance(own, Contrast)
    }
    if within:
        who = f"{in_prose(within)} and {reference}" if apart else "The arms"
        steps.append(
            who + data.nouns.say(" share their groups, so they are compared within each group.")
        )
    if ranking:
        steps.append(
            "The arms are ranked under the hierarchical model, which discounts a lead that rests "
            "on few trials."
        )
    elif apart and single and not model:
        steps.append("Each arm is one row, so the posteriors of their rates are compared.")
    elif asked_apart:
        steps.append(f"As asked, the arms' overall rates are compared, under the {kind} model.")
    elif apart:
        steps.append(_why_apart(apart, reference))
        steps += [f"In {name}, t{why[1:]}" for name, why in following.items()][:1]
    if not ranking and len(fits) > 2 and not within:
        ranking = Ranking(lower_is_better, level, [*fits.values()], (*fits,))
        ranking = None if ranking.shared_groups and not asked_apart else ranking
    buried = ranking and not chosen and margin is None and len(results) > _MOST_PRINTED
    if isinstance(ranking, GroupRanking):
        which += " A comparison with it uses those two arms' counts alone."
    steps.append("--reference names an arm to compare the others with." if buried else which)
    if not lower_is_better and (apart or data.nouns.are_good or margin is not None):
        steps.append(_HIGHER)
    return ArmComparison(
        " ".join(steps), reference, results, ranking, {} if buried else results, by_trials, checked
    )
