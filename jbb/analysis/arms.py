"""The comparison that suits a table of arms: within groups where they are shared."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from jbb.analysis.contrast import Contrast, contrast
from jbb.analysis.display import Block, Heading, Result
from jbb.analysis.effect import Effect, effect
from jbb.analysis.fit import fit
from jbb.analysis.matching import listed, shared_labels
from jbb.analysis.rank import Ranking, rank
from jbb.counts import Counts
from jbb.errors import InputError
from jbb.models.base import Model
from jbb.models.standard import choose_models

_USUAL_REFERENCES = ("control", "placebo", "baseline")
# Beyond this many arms, rows with no arm column are more likely groups.
_MOST_ROWS_AS_ARMS = 100

Priors = str | Mapping[str, Any] | None


@dataclass(frozen=True, repr=False, eq=False)
class ArmComparison(Result):
    """What `compare_arms` found.

    Attributes:
        method: What was done and why, and which arm is the reference.
        results: For each arm but the reference, its `Effect` or `Contrast` against the reference.
        ranking: With more than two arms that share no groups, their `Ranking`.
    """

    method: str
    reference: str
    results: dict[str, Effect | Contrast]
    ranking: Ranking | None = None

    @property
    def headline(self) -> Result:
        """The ranking if there is one, and otherwise the first arm's result."""
        return self.ranking or next(iter(self.results.values()))

    @property
    def findings(self) -> list[str]:
        """The answer in words."""
        said = [self.method, *(self.ranking.findings if self.ranking else [])]
        for result in self.results.values():
            said += (
                result.comparison()
                if self.ranking and isinstance(result, Contrast)
                else result.findings
            )
        return said

    def blocks(self) -> list[Block]:
        blocks: list[Block] = [self.method, *(self.ranking.blocks() if self.ranking else [])]
        for arm, result in self.results.items():
            blocks += [Heading(f"{arm} against {self.reference}")] * (len(self.results) > 1)
            if self.ranking and isinstance(result, Contrast):
                blocks += [*result.comparison(), *result.gap_blocks()]
            else:
                blocks += result.blocks()
        return blocks

    def records(self) -> pd.DataFrame:
        """The results as one flat table; `quantity` says what each row holds."""
        frames = [
            r.gap_records() if self.ranking and isinstance(r, Contrast) else r.records()
            for r in self.results.values()
        ]
        return pd.concat(
            frames + ([self.ranking.records()] if self.ranking else []), ignore_index=True
        )

    def plot(self, kind: str | None = None, *, ax: Any = None) -> Any:
        return self.headline.plot(kind, ax=ax)


def with_arms(data: Counts) -> Counts:
    """The data, in which each row is an arm if there is no arm column."""
    if not isinstance(data, Counts) or data.batch_shape:
        raise InputError("comparing arms takes one data set, as from jbb.read")
    if data.arms is None and len(data.trials) <= _MOST_ROWS_AS_ARMS and (data.frequency == 1).all():
        names = data.labels if data.groups is not None else [f"row {row}" for row in data.labels]
        if len(set(names)) == len(names) > 1:
            return Counts(data.successes, data.trials, arms=names)
    if len(data.arm_names) < 2:
        found = f"only the arm {data.arm_names[0]!r}" if data.arm_names else "no arms"
        raise InputError(
            f"a comparison needs two arms or more, and the data have {found}; --arm names the "
            "column that tells them apart"
        )
    return data


def _reference(data: Counts, asked: str | None) -> tuple[str, str]:
    """The reference arm, and the sentence that says so."""
    words = {name: re.findall(r"[^\W_]+", name.casefold()) for name in data.arm_names}
    found = [] if asked is None else [data.find_arm(asked)]
    found += [name for usual in _USUAL_REFERENCES for name in words if words[name] == [usual]]
    if found:
        return found[0], f"The reference arm is {found[0]}."
    name, why = data.arm_names[-1], "as the last one listed"
    for usual in _USUAL_REFERENCES[::-1]:
        within = [
            n for n, own in words.items() if {usual, f"{usual}s"} & {*own} and "non" not in own
        ]
        if len(within) == 1:
            name, why = within[0], f"for the word {usual!r}"
    return name, f"The reference arm is {name}, {why}; --reference picks another."


def _arm_model(name: str, priors: Priors) -> Model:
    (model,) = choose_models(name, priors).values()
    allowed = {"priors", "rate", "mean", *model.priors}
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


def _why_apart(arms: Mapping[str, Counts], reference: str) -> str:
    how = "so each arm gets a hierarchical fit of its own, and their overall rates are compared."
    if arms[reference].groups is not None:
        others = listed([name for name in arms if name != reference])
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
    model: str | None = None,
    paired: bool | None = None,
) -> ArmComparison:
    """Each arm against the reference, by `effect` where they share groups and else by `contrast`.

    Args:
        data: With no arm column, each row is an arm.
        reference: By default an arm called control, placebo or baseline, or else the last.
        priors: As for `effect` or `compare`; or a function from an arm's name to its priors.
        model: Fit this model to each arm and contrast the fits, whatever groups they share.
        paired: True matches unlabelled rows by position; False ignores shared labels.
    """
    given, data = data, with_arms(data)
    steps = ["There is no arm column, so each row is taken as an arm."] * (data is not given)
    arms = {name: data.arm(name) for name in data.arm_names}
    reference, which = _reference(data, reference)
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
    if margin is not None and not apart:
        raise InputError(
            "a margin is a difference of overall rates, and these arms are compared within groups "
            "by their odds ratio; --unpaired compares their overall rates"
        )
    if prior_odds is not None and not within:
        raise InputError("prior odds are for the models of a comparison within shared groups")

    priors_of = priors if callable(priors) else lambda _: priors
    kind = model or ("pooled" if single else "hierarchical")
    fits = {name: fit(_arm_model(kind, priors_of(name)), arm) for name, arm in apart.items()}
    options: dict[str, Any] = {"lower_is_better": lower_is_better, "level": level}

    def against_reference(name: str) -> Effect | Contrast:
        named: dict[str, Any] = options | {"names": (name, reference)}
        if name in fits:
            return contrast(fits[name], fits[reference], margin=margin, **named)
        own = _effect_priors(priors_of(reference), priors_of(name))
        return effect(arms[name], arms[reference], priors=own, prior_odds=prior_odds, **named)

    results = {name: against_reference(name) for name in others}
    if within:
        who = f"{listed(within)} and {reference}" if apart else "The arms"
        steps.append(f"{who} share their groups, so they are compared within each group.")
    if any(isinstance(result, Effect) and result.unmatched for result in results.values()):
        steps.append("Groups found in one arm only are left out; --unpaired uses them all.")
    if apart and single and not model:
        steps.append("Each arm is one row, so the posteriors of their rates are compared.")
    elif asked_apart:
        steps.append(f"As asked, the arms' overall rates are compared, under the {kind} model.")
    elif apart:
        steps.append(_why_apart(apart, reference))
    steps.append(which)
    if not lower_is_better:
        steps.append("Higher is taken as better; if these are bad events, use --lower-is-better.")
    ranking = rank(fits, **options) if len(fits) > 2 and not within else None
    return ArmComparison(" ".join(steps), reference, results, ranking)
