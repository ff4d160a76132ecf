"""Questions of yes or no, and the rules by which Bayes factors answer them."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from jbb.numerics.arrays import Array
from jbb.numerics.special import log_sum_exp
from jbb.text.display import odds

# Less the evidence's own error, so that a Bayes factor of exactly 3 always falls on one side.
DECISIVE = math.log(3) - 1e-5
STEP = 4  # the factor by which a prior is made narrower or wider
# Under a half-normal prior, this gain from widening it means a spread beyond 2.7 times its scale.
_FAR_BEYOND = math.log(10)
_MOST_WIDENINGS = 3
WORDS = {1: "yes", 0: "inconclusive", -1: "no"}

LogEvidence = Mapping[str, float]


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
    undecided: str = "Inconclusive"

    def log_bayes_factor(self, log_evidence: Mapping[str, Array]) -> Array:
        def average(side: Mapping[str, float]) -> Array:
            logs = [log_evidence[n] + math.log(p / sum(side.values())) for n, p in side.items()]
            return log_sum_exp(np.array(logs), axis=0)

        with np.errstate(invalid="ignore"):
            return average(self.for_yes) - average(self.for_no)

    def stated(self, log_bayes_factor: float) -> str:
        side = self.yes if log_bayes_factor > 0 else self.no
        return f"{odds(abs(log_bayes_factor))} for {side}"

    def answer(
        self,
        log_evidence: LogEvidence,
        narrower: Callable[[], LogEvidence | None],
        ruled_out: Callable[[], str],
    ) -> tuple[int, str]:
        """1 for yes, -1 for no or 0; and the question with its answer, in words.

        Evidence against something of the prior's size is none against something smaller. So "no"
        must survive the `narrower` prior, where there is one, and says what size is `ruled_out`.
        """
        size = self.log_bayes_factor(log_evidence)
        side, stated = leaning(size), self.stated(size)
        if not side:
            return 0, f"{self.asked} {self.undecided}: the Bayes factor is only {stated}."
        evidence = f"the evidence is {strength(size)}, a Bayes factor of {stated}."
        if side > 0:
            return 1, f"{self.asked} Yes: {evidence}"
        if (other := narrower()) and leaning(small := self.log_bayes_factor(other)) >= 0:
            return 0, (
                f"{self.asked} {self.undecided}: the Bayes factor is {stated}, but under a prior "
                f"four times narrower it is {self.stated(small)}. {ruled_out()}"
            ).strip()
        return -1, f"{self.asked} No: {evidence} {ruled_out()}".strip()


def fitting_scale(
    asked: Iterable[Question],
    at_scale: Callable[[float], LogEvidence | None],
    with_spread: Collection[str],
) -> float:
    """The factor on the spread's prior on which the answers rest.

    Where a model's spread lies far beyond its prior, the other models gain from that misfit alone.
    The prior is then widened until it fits, unless that changes no answer. A misfit shows in one
    of the models `with_spread`: widening puts it first, and gains tenfold, as the step before did.
    One such step would not do, for a vast spread also gains by reaching from a few rare events up
    to where the prior of their mean has its mass.
    """

    def grades(log_evidence: LogEvidence) -> list[tuple[int, str]]:
        sizes = [question.log_bayes_factor(log_evidence) for question in asked]
        return [(leaning(size), strength(size)) for size in sizes]

    def gaining(before: float, after: float) -> set[str]:
        if not (with_spread and (first := at_scale(before)) and (second := at_scale(after))):
            return set()
        return {name for name in with_spread if second[name] > first[name] + _FAR_BEYOND}

    def misfit(scale: float) -> bool:
        names = gaining(scale, scale * STEP)
        if not names or not (names := names & gaining(scale / STEP, scale)):
            return False
        own, wider = at_scale(scale) or {}, at_scale(scale * STEP) or {}
        return max(wider[name] for name in names) > max(own.values())

    scale = 1
    while scale < STEP**_MOST_WIDENINGS and misfit(scale):
        scale *= STEP
    return scale if grades(at_scale(scale) or {}) != grades(at_scale(1) or {}) else 1


def resting_on(scale: float) -> str:
    return (
        f"The spread lies far beyond its prior, so these answers rest on a prior {scale:g} times "
        "as wide. The table is for the priors as given."
    )
