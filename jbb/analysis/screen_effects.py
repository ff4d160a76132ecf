"""The screens for an effect: between two arms, or against a given rate."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow.compute as pc
from scipy.special import expit, logit

from jbb.analysis.screen_sample import sample_of
from jbb.data.reference_arm import find_label, reference_arm
from jbb.data.tables import Table
from jbb.errors import InputError
from jbb.inference.lattice.contrasts import Request
from jbb.io.gather import DataSets
from jbb.io.parts import Parts
from jbb.io.two_arms import by_arm, by_pair, pairing
from jbb.learning.empirical_bayes import best_share, evaluated, learn
from jbb.learning.questions import Against, Pairs, Question, TwoArms
from jbb.learning.shares import discoveries
from jbb.priors.batch_mixture import KEY, BatchMixture
from jbb.text.screen import NO_ARM, NO_PAIR, NO_TRIALS, NOT_CONVERGED, OK, STATUSES
from jbb.text.wording import listed

_ROUGH = 1e-2  # an error beyond which a posterior has not converged
_BINOMIAL = (
    "With one group an arm, no variation between groups can be learnt, so the counts are taken as "
    "binomial. If replicates would vary by more than that, too much is discovered; give their "
    "--concentration."
)


@dataclass
class EffectScreen:
    """What was asked for, which `prepare` completes from the table.

    Attributes:
        arms: In alphabetical order, in which they are computed whichever is the reference.
    """

    against: float | None
    reference: str | None
    concentration: float | None
    paired: bool | None
    level: float
    mixture: BatchMixture | None
    share: float | None
    arms: tuple[str, ...] = ()
    learnt: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def question(self) -> Question:
        if self.against is not None:
            return Against(self.concentration, self.against)
        return Pairs() if self.paired else TwoArms(self.concentration)

    @property
    def _rates(self) -> list[str]:
        """The treated arm's first."""
        arms = sorted(self.arms, key=lambda arm: arm == self.reference)
        return [f"rate_{arm}" for arm in arms] or ["rate"]

    @property
    def computed(self) -> list[str]:
        estimates = ["log_odds_ratio", "lower", "upper", *self._rates]
        return [*estimates, "log_bayes_factor", "local_fsr", "error"]

    @property
    def names(self) -> list[str]:
        chances = ["log_bayes_factor", "local_fdr", "local_fsr", "q_value", "error", "status"]
        return ["log_odds_ratio", "lower", "upper", "difference", *self._rates, *chances]

    def arrange(self, sets: DataSets) -> DataSets:
        return (by_pair if self.paired else by_arm)(sets, self.arms[0]) if self.arms else sets

    def _find_arms(self, parts: Parts) -> None:
        self.arms = tuple(
            sorted({arm for own in parts.map(lambda part: part.arms) for arm in own} - {""})
        )
        if len(self.arms) != 2:
            raise InputError(
                f"a screen compares two arms, and the table has {listed(self.arms, 6) or 'none'}"
                + ". Pick two with --where, as in --where arm=A,B; for a portfolio of tests with "
                "more arms, use `jbb contrast --by`" * (len(self.arms) > 2)
            )
        asked = None if self.reference is None else find_label(self.reference, self.arms)
        self.reference, which, _ = reference_arm(self.arms, asked)
        self.notes += [which] * (asked is None)
        if self.paired is not False:
            shared, apart = np.sum(parts.map(pairing), axis=0)
            if self.paired and not shared:
                raise InputError("no group is in both arms; give --group with the pairs' labels")
            self.paired = self.paired or bool(shared > apart)
        if self.paired:
            self.notes.append(
                "The arms share their groups, so they are compared within each group."
            )
            if self.concentration is not None:
                raise InputError("pairs have no concentration; to ignore them, give --unpaired")

    def prepare(self, parts: Parts) -> None:
        if self.against is None:
            self._find_arms(parts)
        question = self.question
        if self.mixture and (self.concentration or not question.accepts(self.mixture)):
            raise InputError(f"this {KEY} was learnt for another question, or concentration")
        if self.mixture is None or self.share is None:
            tables, frequency = sample_of(parts, self.arrange, question)
            if not tables:
                raise InputError("no data set has good counts" + " in both arms" * bool(self.arms))
            if self.mixture:
                request = Request(self.mixture, 0.5, question.tolerance)
                share = best_share(
                    evaluated(question, tables, request)["log_bayes_factor"], frequency
                )
            else:
                (self.mixture, share), self.learnt = learn(question, tables, frequency), ["prior"]
            if self.share is None:
                self.share, self.learnt = share, [*self.learnt, "shares"]
        self.notes += [_BINOMIAL] * ([*self.mixture.dispersions] in ([np.inf], [0]))

    def analyse(self, table: Table) -> tuple[Sequence[np.ndarray], np.ndarray]:
        question, numbers = self.question, np.full((len(self.computed), len(table.weight)), np.nan)
        is_empty = question.is_empty(table)
        if not is_empty.all():
            request = Request(self.mixture, self.share, question.tolerance, self.level)  # type: ignore[arg-type]
            found = question.evaluate(table.take(~is_empty) if is_empty.any() else table, request)
            ratio, interval, rates = found["log_odds_ratio"], found["interval"], found["rates"]
            if self.arms[:1] == (self.reference,):
                ratio, interval, rates = 0 - ratio, 0 - interval[::-1], rates[::-1]
            rest = (found[name] for name in ("log_bayes_factor", "wrong_sign", "error"))
            numbers[:, ~is_empty] = [ratio, *interval, *rates[: len(self._rates)], *rest]
        empty = NO_PAIR if self.paired else NO_ARM if self.arms else NO_TRIALS
        causes = [STATUSES.index(empty), STATUSES.index(NOT_CONVERGED)]
        return [*numbers], np.select([is_empty, ~(numbers[-1] <= _ROUGH)], causes)

    def finish(self, columns: dict[str, Any]) -> dict[str, Any]:
        """Adds the columns that depend on the whole batch, and returns the result's attributes."""
        log_factor, is_ok = columns["log_bayes_factor"], pc.equal(columns["status"], OK).to_numpy()
        is_read = ~pc.match_substring_regex(columns["status"], "^(bad|missing)").to_numpy()
        local = np.where(is_read & ~is_ok, 1.0, expit(-log_factor - logit(self.share)))
        columns["local_fsr"] = np.where(local == 1, 1, local + (1 - local) * columns["local_fsr"])
        columns["local_fdr"] = local
        columns["q_value"] = discoveries(local, is_ok & (log_factor > 0))
        first, *second = (columns[name] for name in self._rates)
        columns["difference"] = first - (second[0] if second else self.against)
        share: Any = self.share
        arms = [name.removeprefix("rate_") for name in self._rates]
        return {
            "question": "pairs" if self.paired else "arms" if self.arms else "against",
            **({"arms": arms} if self.arms else {"against": self.against}),
            "level": self.level,
            "priors": {KEY: repr(self.mixture)},
            "shares": dict(zip(Question.labels, [round(1 - share, 12), share], strict=True)),
            "learnt": self.learnt,
            "notes": self.notes,
        }
