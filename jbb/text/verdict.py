"""The two questions that a comparison answers, in words."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from jbb.data.counts import Counts
from jbb.errors import InputError
from jbb.inference.evidence import evidence_of
from jbb.inference.posterior import Solution
from jbb.inference.problem import Problem
from jbb.models.base import Model
from jbb.models.standard import NAMES
from jbb.numerics.special import log_sum_exp
from jbb.text.display import number, odds, probability
from jbb.text.notes import REASONS, uninformative
from jbb.text.questions import (
    STEP,
    WORDS,
    LogEvidence,
    Question,
    fitting_scale,
    leaning,
    resting_on,
)
from jbb.text.wording import spoken

# For each question: the quantity that it is about, and its words.
_ASKED = {
    "variation": (
        "spread",
        "Do the rates vary between groups?",
        "varying rates",
        "one common rate",
    ),
    "zeros": (
        "zero_share",
        "Do more groups have no success than chance explains?",
        "excess zeros",
        "no excess",
    ),
}


def _extensions(models: Mapping[str, Model], quantity: str) -> dict[str, str]:
    """The compared models that add this quantity to another, under its own name, by that other."""
    return {
        model.extends[0]: label
        for label, model in models.items()
        if model.extends and model.extends[1] == quantity and model.extends[0] in models
        if label == model.name or label in NAMES
    }


def _questions(models: Mapping[str, Model], prior: Mapping[str, float]) -> dict[str, Question]:
    """Those that the compared models can answer."""
    return {
        key: Question(
            asked, yes, no, {n: prior[n] for n in pairs.values()}, {n: prior[n] for n in pairs}
        )
        for key, (quantity, asked, yes, no) in _ASKED.items()
        if (pairs := _extensions(models, quantity))
    }


def _carrier(question: Question, whole: float, without: np.ndarray, data: Counts) -> str:
    """Names the one group, if any, without which a finding would be gone."""
    without = np.where(data.frequency * data.trials > 0, without, np.inf)
    index = int(np.argmin(without))
    if leaning(without[index]) == 1 or without[index] > whole / 2:
        return ""
    if data.frequency[index] > 1 or np.count_nonzero(data.frequency * data.trials) < 3:
        return ""
    name = f"group {index + 1}" if data.groups is None else data.groups[index]
    return (
        f" {data.nouns.say('One group')} carries this result: without {name} "
        f"({data.successes[index]:,}/"
        f"{data.trials[index]:,}) it is {question.stated(without[index])}."
    )


class Verdict:
    """What the evidence of some models says about one data set.

    Attributes:
        findings: A paragraph for each question, and one on how the answers depend on priors.
        answers: "yes", "no" or "inconclusive", for "variation" and "zeros" where they were asked.
    """

    def __init__(
        self,
        data: Counts,
        posteriors: Mapping[str, Solution],
        prior: Mapping[str, float],
    ) -> None:
        self._posteriors, self._prior = posteriors, prior
        self._models = {name: posterior.model for name, posterior in posteriors.items()}
        self._table = table = next(iter(posteriors.values())).table
        self._given = {name: p.evidence.log_evidence[0] for name, p in posteriors.items()}
        self._at_scale = cache(self._with_wider_spread)
        self.answers: dict[str, str] = {}
        asked = _questions(self._models, prior)
        asked = {key: own._replace(asked=data.nouns.say(own.asked)) for key, own in asked.items()}
        could_ask = bool(asked)
        if reason := uninformative(table, self._models.values())[0]:
            self.findings = [
                f"These data cannot tell the models apart, because {REASONS[reason]}. The "
                "differences in the table come from the priors, so no model is preferred."
            ]
            return
        unasked = ""
        if reason := uninformative(table)[0]:
            unasked, asked = REASONS[reason], {}
        elif "variation" in asked and self._rate_priors_decide(asked["variation"]):
            both = " and ".join([*asked["variation"].for_no, *asked.pop("variation").for_yes])
            unasked = f"{both} have different priors on the overall rate"
        self.findings = self._paragraphs(asked, data) if asked else [self._most_probable()]
        if unasked and could_ask:
            self.findings.append(f"This does not say whether the rates vary, because {unasked}.")

    def _log_evidence(self, model: Model) -> float:
        return evidence_of(Problem(model, self._table)).log_evidence[0]

    def _with_wider_spread(self, scale: float) -> LogEvidence | None:
        """None where no prior on a spread can be scaled."""
        if scale == 1:
            return self._given
        try:
            wider = {name: model.with_wider_spread(scale) for name, model in self._models.items()}
        except InputError:
            return None
        # A fixed spread is the hypothesis itself, and stays.
        changed = {
            name: self._log_evidence(model)
            for name, model in wider.items()
            if any(model.priors[free] != self._models[name].priors[free] for free in model.free)
        }
        return self._given | changed if changed else None

    def _rate_priors_decide(self, question: Question) -> bool:
        """Whether the two models' priors on the rate alone account for a decisive Bayes factor."""
        (one,), (many,) = question.for_no, question.for_yes
        rate, mean = self._models[one].priors.get("rate"), self._models[many].priors.get("mean")
        if rate is None or mean is None or rate == mean:
            return False
        matched = self._log_evidence(self._models[one].with_priors(rate=mean))
        return bool(leaning(matched - self._given[one]))

    def _most_probable(self) -> str:
        joint = {name: own + np.log(self._prior[name]) for name, own in self._given.items()}
        first, *rest = sorted(joint, key=joint.__getitem__, reverse=True)
        chance = np.exp(joint[first] - log_sum_exp(np.array([*joint.values()])))
        said = f"The most probable of these models is {spoken(first)} ({probability(chance)})."
        if not rest:
            return said
        size = self._given[first] - self._given[rest[0]]
        return (
            f"{said} Its Bayes factor against the next, {spoken(rest[0])}, is {odds(size)}"
            f"{'' if leaning(size) > 0 else ', which does not settle it'}."
        )

    def _ruled_out(self, key: str, question: Question) -> str:
        """From the upper end of a one-sided 95% interval, under the likeliest model for "yes"."""
        posterior = self._posteriors[max(question.for_yes, key=self._given.__getitem__)]
        if (size := posterior.quantity(_ASKED[key][0])).sd[0] == 0:
            return ""
        limit = size.quantile(0.95)[0]
        what = f"a share of structural zeros above {number(100 * limit, 2)}%"
        if key == "variation":
            what = (
                f"a spread above {number(limit, 2)}, at which a typical group's odds would be "
                f"{number(100 * np.expm1(limit), 2)}% from the average"
            )
        return f"With probability 0.95, the data rule out {what}."

    def _paragraphs(self, asked: Mapping[str, Question], data: Counts) -> list[str]:
        # A prior that the user chose is the hypothesis, and is not widened.
        spreads = {name: model.priors.get("spread") for name, model in self._models.items()}
        by_default = [name for name, prior in spreads.items() if prior and prior.is_default]
        scale = fitting_scale(asked.values(), self._at_scale, by_default)
        log_evidence = self._at_scale(scale) or self._given
        sides, paragraphs = {}, {}
        for key, question in asked.items():
            sides[key], paragraphs[key] = question.answer(
                log_evidence,
                lambda: self._at_scale(scale / STEP) if key == "variation" else None,  # noqa: B023
                lambda: self._ruled_out(key, question),  # noqa: B023
            )
            if scale == 1 and leaning(whole := question.log_bayes_factor(log_evidence)) == 1:
                without = {
                    name: self._given[name] - self._posteriors[name].criteria.loo[0]
                    for name in (*question.for_yes, *question.for_no)
                }
                each = question.log_bayes_factor(without)
                paragraphs[key] += _carrier(question, whole, each, data)
        self.answers = {key: WORDS[side] for key, side in sides.items()}
        inflated = _extensions(self._models, "zero_share")
        if len(asked) == 2 and sides["zeros"] == 1 and len(inflated) > 1:
            with_zeros = {name: log_evidence[own] for name, own in inflated.items()}
            rest = asked["variation"].log_bayes_factor({**log_evidence, **with_zeros})
            if leaning(rest) != sides["variation"]:
                stated = asked["variation"].stated(rest)
                paragraphs["zeros"] += (
                    f" With those zeros allowed for, it is {stated} among the rest."
                )
        closing = self._robustness(asked, sides) if scale == 1 else [resting_on(scale)]
        return [*paragraphs.values(), *closing]

    def _robustness(self, asked: Mapping[str, Question], sides: Mapping[str, int]) -> list[str]:
        changes = []
        for word, scale in (("narrower", 1 / STEP), ("wider", STEP)):
            if (log_evidence := self._at_scale(scale)) is None:
                return []
            sizes = {key: q.log_bayes_factor(log_evidence) for key, q in asked.items()}
            changed = [
                asked[k].stated(size) for k, size in sizes.items() if leaning(size) != sides[k]
            ]
            if changed:
                changes.append(f"with one four times {word} it is {' and '.join(changed)}")
        if not changes:
            return ["The verdict survives priors on the spread four times narrower and wider."]
        return [f"The verdict depends on the prior on the spread: {'; '.join(changes)}."]
