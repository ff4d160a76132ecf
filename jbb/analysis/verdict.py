"""The two questions that a comparison answers, in words."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from jbb.analysis.display import factor
from jbb.analysis.notes import REASONS, uninformative
from jbb.counts import Counts
from jbb.groups import Table
from jbb.numerics.arrays import Array
from jbb.numerics.special import log_sum_exp

# Less the evidence's own error, so that a Bayes factor of exactly 3 always falls on one side.
DECISIVE = math.log(3) - 1e-5
_INFLATED = {"zero_inflated": "pooled", "zero_inflated_hierarchical": "hierarchical"}


def leaning(log_bayes_factor: float) -> int:
    """1 or -1 for the side that a Bayes factor supports, and 0 if it is inconclusive."""
    return int(log_bayes_factor >= DECISIVE) - int(log_bayes_factor <= -DECISIVE)


def strength(log_bayes_factor: float) -> str:
    size = abs(log_bayes_factor)
    return (
        "moderate" if size < math.log(10) else "strong" if size < math.log(100) else "very strong"
    )


class Question(NamedTuple):
    asked: str
    yes: str  # completes "evidence for ..."
    no: str
    for_yes: Mapping[str, float]  # the models on each side, with their prior probabilities
    for_no: Mapping[str, float]

    def log_bayes_factor(self, log_evidence: Mapping[str, Array]) -> Array:
        def average(side: Mapping[str, float]) -> Array:
            logs = [log_evidence[n] + math.log(p / sum(side.values())) for n, p in side.items()]
            return log_sum_exp(np.array(logs), axis=0)

        with np.errstate(invalid="ignore"):
            return average(self.for_yes) - average(self.for_no)

    def stated(self, log_bayes_factor: float) -> str:
        side = self.yes if log_bayes_factor > 0 else self.no
        return f"{factor(abs(log_bayes_factor))} to 1 for {side}"

    def answer(self, log_bayes_factor: float) -> str:
        if not leaning(log_bayes_factor):
            return f"Inconclusive: the Bayes factor is only {self.stated(log_bayes_factor)}."
        return (
            f"{'Yes' if log_bayes_factor > 0 else 'No'}: the evidence is "
            f"{strength(log_bayes_factor)}, a Bayes factor of {self.stated(log_bayes_factor)}."
        )


def questions(prior: Mapping[str, float]) -> dict[str, Question]:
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


def verdict(
    data: Counts,
    prior: Mapping[str, float],
    log_evidence: Mapping[str, float],
    loo: Mapping[str, np.ndarray],
    with_wider_spread: Callable[[float], Mapping[str, float] | None],
) -> list[str]:
    """A paragraph for each question, and one on whether the answers survive other priors."""
    if reason := int(uninformative(Table.of(data))[0]):
        return [
            f"These data cannot tell the models apart, because {REASONS[reason]}. The differences "
            "in the table come from the priors, so no model is preferred."
        ]
    asked = questions(prior)
    factors = {key: q.log_bayes_factor(log_evidence) for key, q in asked.items()}
    without = {name: log_evidence[name] - scores for name, scores in loo.items()}
    paragraphs = {
        key: f"{q.asked} {q.answer(factors[key])}"
        + _carrier(q, factors[key], q.log_bayes_factor(without), data)
        for key, q in asked.items()
    }
    if len(asked) == 2 and leaning(factors["zeros"]) == 1 and _INFLATED.keys() <= prior.keys():
        rest = log_evidence["zero_inflated_hierarchical"] - log_evidence["zero_inflated"]
        if leaning(rest) != leaning(factors["variation"]):
            odds = asked["variation"].stated(rest)
            paragraphs["zeros"] += f" With those zeros allowed for, it is {odds} among the rest."
    if not asked:
        return []
    return [*paragraphs.values(), *_robustness(asked, factors, with_wider_spread)]


def _robustness(
    asked: Mapping[str, Question],
    factors: Mapping[str, float],
    with_wider_spread: Callable[[float], Mapping[str, float] | None],
) -> list[str]:
    changes = []
    for word, scale in (("narrower", 0.25), ("wider", 4.0)):
        if (log_evidence := with_wider_spread(scale)) is None:
            return []
        others = {key: question.log_bayes_factor(log_evidence) for key, question in asked.items()}
        changed = [
            asked[k].stated(other)
            for k, other in others.items()
            if leaning(other) != leaning(factors[k])
        ]
        if changed:
            changes.append(f"with one four times {word} it is {' and '.join(changed)}")
    if not changes:
        return ["The verdict survives priors on the spread four times narrower and wider."]
    return [f"The verdict depends on the prior on the spread: {'; '.join(changes)}."]
