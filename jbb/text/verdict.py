"""The two questions that a comparison answers, in words."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from jbb.data.counts import Counts
from jbb.errors import InputError
from jbb.inference.evidence import integrate
from jbb.inference.posterior import OnGrid, posterior_of
from jbb.models.base import Model
from jbb.numerics.special import log_sum_exp
from jbb.text.display import factor, number, probability
from jbb.text.notes import REASONS, uninformative
from jbb.text.questions import (
    STEP,
    LogEvidence,
    Question,
    fitting_scale,
    leaning,
    resting_on,
)

_INFLATED = {"zero_inflated": "pooled", "zero_inflated_hierarchical": "hierarchical"}
_WORDS = {1: "yes", 0: "inconclusive", -1: "no"}


def _questions(prior: Mapping[str, float]) -> dict[str, Question]:
    """Those that the compared models can answer."""
    found = {}
    if {"pooled", "hierarchical"} <= prior.keys():
        found["variation"] = Question(
            "Do the rates vary between groups?",
            "varying rates",
            "one common rate",
            {"hierarchical": 1},
            {"pooled": 1},
        )
    if pairs := {a: b for a, b in _INFLATED.items() if {a, b} <= prior.keys()}:
        found["zeros"] = Question(
            "Do more groups have no success than chance explains?",
            "excess zeros",
            "no excess",
            {name: prior[name] for name in pairs},
            {name: prior[name] for name in pairs.values()},
        )
    return found


def _carrier(question: Question, whole: float, without: np.ndarray, data: Counts) -> str:
    """Names the one group, if any, without which a finding would be gone."""
    without = np.where(data.frequency * data.trials > 0, without, np.inf)
    index = int(np.argmin(without))
    if leaning(whole) < 1 or leaning(without[index]) == 1 or without[index] > whole / 2:
        return ""
    if data.frequency[index] > 1 or np.count_nonzero(data.frequency * data.trials) < 3:
        return ""
    name = f"group {index + 1}" if data.groups is None else data.groups[index]
    return (
        f" One group carries this result: without {name} ({data.successes[index]:,}/"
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
        posteriors: Mapping[str, OnGrid],
        prior: Mapping[str, float],
        loo: Mapping[str, np.ndarray],
    ) -> None:
        self._posteriors, self._prior = posteriors, prior
        self._table = table = next(iter(posteriors.values())).table
        self._given = {name: p.evidence.log_evidence for name, p in posteriors.items()}
        self._at_scale = cache(self._with_wider_spread)
        self.answers: dict[str, str] = {}
        asked = _questions(prior)
        if reason := uninformative(table, [p.model for p in posteriors.values()])[0]:
            self.findings = [
                f"These data cannot tell the models apart, because {REASONS[reason]}. The "
                "differences in the table come from the priors, so no model is preferred."
            ]
            return
        unasked = ""
        if reason := uninformative(table)[0]:
            unasked, asked = REASONS[reason], {}
        elif "variation" in asked and self._rate_priors_decide():
            unasked = "pooled and hierarchical have different priors on the overall rate"
            del asked["variation"]
        self.findings = self._paragraphs(asked, data, loo) if asked else [self._most_probable()]
        if unasked and _questions(prior):
            self.findings.append(f"This does not say whether the rates vary, because {unasked}.")

    def _log_evidence(self, model: Model, like: OnGrid) -> float:
        return integrate(model, like.grid.table, eager=like.grid.eager)["log_evidence"][0]

    def _with_wider_spread(self, scale: float) -> LogEvidence | None:
        """None where no prior on a spread can be scaled."""
        if scale == 1:
            return self._given
        try:
            wider = {name: p.model.with_wider_spread(scale) for name, p in self._posteriors.items()}
        except InputError:
            return None
        # A fixed spread is the hypothesis itself, and stays.
        changed = {
            name: self._log_evidence(model, own)
            for (name, model), own in zip(wider.items(), self._posteriors.values(), strict=True)
            if any(model.priors[free] != own.model.priors[free] for free in model.free)
        }
        return self._given | changed if changed else None

    def _rate_priors_decide(self) -> bool:
        """Whether the two models' priors on the rate alone account for a decisive Bayes factor."""
        pooled, hierarchical = (self._posteriors[n].model for n in ("pooled", "hierarchical"))
        rate, mean = pooled.priors.get("rate"), hierarchical.priors.get("mean")
        if rate is None or mean is None or rate == mean:
            return False
        matched = posterior_of(pooled.with_priors(rate=mean), self._table, eager=True)
        return bool(leaning(matched.evidence.log_evidence - self._given["pooled"]))

    def _most_probable(self) -> str:
        joint = {name: own + np.log(self._prior[name]) for name, own in self._given.items()}
        first, *rest = sorted(joint, key=joint.__getitem__, reverse=True)
        chance = np.exp(joint[first] - log_sum_exp(np.array([*joint.values()])))
        said = f"The most probable of these models is {first} ({probability(chance)})."
        if not rest:
            return said
        size = self._given[first] - self._given[rest[0]]
        return (
            f"{said} Its Bayes factor against the next, {rest[0]}, is {factor(size)} to 1"
            f"{'' if leaning(size) > 0 else ', which does not settle it'}."
        )

    def _ruled_out(self, key: str, question: Question) -> str:
        """From the upper end of a one-sided 95% interval, under the likeliest model for "yes"."""
        posterior = self._posteriors[max(question.for_yes, key=self._given.__getitem__)]
        name = "spread" if key == "variation" else "zero_share"
        if name not in posterior.names or (size := posterior.quantity(name)).sd == 0:
            return ""
        limit = size.quantile(0.95)
        what = f"a share of structural zeros above {number(100 * limit, 2)}%"
        if key == "variation":
            what = (
                f"a spread above {number(limit, 2)}, at which a typical group's odds would be "
                f"{number(100 * np.expm1(limit), 2)}% from the average"
            )
        return f"With probability 0.95, the data rule out {what}."

    def _paragraphs(
        self, asked: Mapping[str, Question], data: Counts, loo: Mapping[str, np.ndarray]
    ) -> list[str]:
        # A prior that the user chose is the hypothesis, and is not widened.
        spreads = {name: p.model.priors.get("spread") for name, p in self._posteriors.items()}
        by_default = [name for name, prior in spreads.items() if prior and prior.is_default]
        scale = fitting_scale(asked.values(), self._at_scale, by_default)
        log_evidence = self._at_scale(scale) or self._given
        without = {name: self._given[name] - scores for name, scores in loo.items()}
        sides, paragraphs = {}, {}
        for key, question in asked.items():
            sides[key], paragraphs[key] = question.answer(
                log_evidence,
                lambda: self._at_scale(scale / STEP) if key == "variation" else None,  # noqa: B023
                lambda: self._ruled_out(key, question),  # noqa: B023
            )
            if scale == 1:
                whole, each = map(question.log_bayes_factor, (log_evidence, without))
                paragraphs[key] += _carrier(question, whole, each, data)
        self.answers = {key: _WORDS[side] for key, side in sides.items()}
        if len(asked) == 2 and sides["zeros"] == 1 and _INFLATED.keys() <= log_evidence.keys():
            rest = log_evidence["zero_inflated_hierarchical"] - log_evidence["zero_inflated"]
            if leaning(rest) != sides["variation"]:
                odds = asked["variation"].stated(rest)
                paragraphs["zeros"] += (
                    f" With those zeros allowed for, it is {odds} among the rest."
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
