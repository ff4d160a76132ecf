"""What a screen can ask of each data set, and the components from which its prior is mixed."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import expit, logit

from jbb.data.tables import Table
from jbb.inference.lattice.contrasts import (
    Request,
    against_rate,
    between_arms,
    peak_of_pairs,
    within_pairs,
)
from jbb.inference.lattice.one_rate import one_arm
from jbb.inference.lattice.windows import Outputs, Peak
from jbb.numerics.special import log_choose
from jbb.priors.batch_mixture import BatchMixture, rounded

_MOST_NODES, _MOST_CENTRES = 24, 40
_WIDEST_SPREAD, _WIDEST_EFFECT, _LEAST_CONCENTRATION = 8.0, 6.0, 0.5


class Sketch(NamedTuple):
    """Each data set by a normal approximation, which only places components and picks a sample."""

    chi_square: np.ndarray  # against the null, with about one degree of freedom
    variance: np.ndarray  # of the effect
    freedom: np.ndarray  # of the variation among the groups
    trials: np.ndarray  # of a group
    log_odds: np.ndarray


def _ladder(start: float, stop: float, step: float, most: int = _MOST_NODES) -> np.ndarray:
    """From `start` to `stop` or beyond, by factors of e^step or as few more as `most` allows."""
    length = math.log(stop / start)
    step = math.copysign(max(step, abs(length) / (most - 1)), length)
    return rounded(start * np.exp(step * np.arange(math.ceil(length / step - 1e-9) + 1)), 2)


def _variance_step(sketch: Sketch) -> float:
    """In a variance's log: at most two of its standard errors, in the larger data sets."""
    return min(2 * math.sqrt(2 / max(np.quantile(sketch.freedom, 0.9), 1)), 1.1)


def _centres(sketch: Sketch) -> np.ndarray:
    low, high = math.floor(sketch.log_odds.min() - 0.5), math.ceil(sketch.log_odds.max() + 0.5)
    return np.arange(low, high + 1.0)[:_MOST_CENTRES]


def _spreads(sketch: Sketch, widest: float) -> np.ndarray:
    """0; two that stand for all below the least that shows, which raises a large data set's
    chi-square by three of its sds; and a ladder from there."""
    freedom = np.maximum(sketch.freedom, 1)
    squares = 3 * np.sqrt(2 / freedom) * sketch.variance * (freedom + 1)
    step = _variance_step(sketch) / 2
    least = min(math.sqrt(np.quantile(squares, 0.25)), 1.0)
    ladder = _ladder(least * math.exp(step / 2), widest, step)
    return np.hstack([0, rounded(least * np.array([0.25, 0.75]), 2), ladder])


class Question(ABC):
    """A null and an alternative.

    Attributes:
        labels: By which their shares are named.
        tolerance: Of their log evidence.
    """

    labels: ClassVar[tuple[str, str]] = ("none", "effect")
    tolerance: ClassVar[float] = 1e-3

    def is_empty(self, table: Table) -> np.ndarray:
        """Whether a data set lacks the trials to say anything."""
        return table.total() == 0

    @abstractmethod
    def sketch(self, table: Table) -> Sketch: ...

    @abstractmethod
    def components(self, sketch: Sketch) -> dict[str, np.ndarray]:
        """The fields of a `BatchMixture` for such data sets, but its weights."""

    @abstractmethod
    def evaluate(self, table: Table, request: Request) -> Outputs:
        """`log_bayes_factor`, `error`, and the posterior or the `parts`."""

    @abstractmethod
    def accepts(self, prior: BatchMixture) -> bool: ...


@dataclass(frozen=True)
class Variation(Question):
    """Do the groups' rates vary? The prior's first row is the null's, with a spread of 0."""

    labels = ("pooled", "hierarchical")
    tolerance = 1e-6

    def sketch(self, table: Table) -> Sketch:
        peak = Peak.of(table)
        excess = np.maximum(np.sqrt(2 * peak.deviance) - np.sqrt(2 * peak.freedom), 0)
        trials = table.total(table.trials) / (peak.freedom + 1)
        return Sketch(excess**2, peak.variance, peak.freedom, trials, peak.log_odds)

    def components(self, sketch: Sketch) -> dict[str, np.ndarray]:
        return {"log_odds": _centres(sketch), "spreads": _spreads(sketch, _WIDEST_SPREAD)}

    def accepts(self, prior: BatchMixture) -> bool:
        is_split = len(prior.spreads) > 1 and prior.weights[0].any() and prior.weights[1:].any()
        return bool(
            is_split and prior.log_odds.size and not (prior.effects.size or prior.spreads[0])
        )

    def evaluate(self, table: Table, request: Request) -> Outputs:
        totals = Table(table.total(table.successes), table.total(table.failures), table.total() > 0)
        totals = totals.map(lambda column: 1.0 * column[:, None])
        options = request.tolerance, request.parts
        null = one_arm(totals, request.prior.rows(slice(1)), *options)
        varying = one_arm(table, request.prior.rows(slice(1, None)), *options)
        log_factor = varying["log_evidence"] - null["log_evidence"]
        outputs = {
            "log_bayes_factor": log_factor,
            "error": np.maximum(null["error"], varying["error"]),
        }
        if request.parts == ("weights",):
            parts = null["weights"] * expit(-log_factor), varying["weights"] * expit(log_factor)
            return outputs | {"weights": np.concatenate(parts)}
        if request.parts == ("moments",):
            log_odds = log_factor + logit(request.share)
            null["moments"][0] *= expit(-log_odds)
            varying["moments"][0] *= expit(log_odds)
            return outputs | {"moments": np.hstack([null["moments"], varying["moments"]])}
        pooled = null["log_evidence"] + table.total(log_choose(table.successes, table.failures))
        logs = np.array([pooled, pooled + log_factor])
        return outputs | {
            "log_evidence": logs,
            "mean": varying["rate"],
            "spread": varying["spread"],
        }


@dataclass(frozen=True)
class _BetaBinomial(Question):
    """Groups whose `concentration` is given, or else learnt where there are replicates."""

    concentration: float | None

    def _components(self, sketch: Sketch) -> dict[str, np.ndarray]:
        concentrations = np.array([self.concentration or np.inf])
        if self.concentration is None and has_replicates(sketch):
            most = 4 * max(np.quantile(sketch.trials, 0.9), 2)
            concentrations = np.append(
                _ladder(_LEAST_CONCENTRATION, most, _variance_step(sketch)), np.inf
            )
        return {"concentrations": concentrations, "effects": effects(sketch)}


def has_replicates(sketch: Sketch) -> bool:
    """In so many data sets that their variation is not told from the effects alone."""
    return bool((sketch.freedom > 0).mean() >= 0.1)


def effects(sketch: Sketch) -> np.ndarray:
    """Down to about a standard error, below which an effect cannot be told from none."""
    least = np.sqrt(np.quantile(sketch.variance, 0.25))
    return _ladder(_WIDEST_EFFECT, min(least, 1.0), math.log(1.5))[::-1]


def usual_shifts(concentrations: int) -> np.ndarray:
    """Weights that add up to about 1, most of it on arms that are alike."""
    near = 0.5 ** abs(np.arange(1 - concentrations, concentrations)) / 4
    return np.append(near, np.full(concentrations, 0.25 / concentrations))


def _sketch(between: np.ndarray, variance: np.ndarray, peak: Peak, groups: np.ndarray) -> Sketch:
    inflation = np.maximum((peak.deviance + 2) / (peak.freedom + 2), 1)
    trials = (peak.successes + peak.failures) / np.maximum(groups, 1)
    return Sketch(between / inflation, variance * inflation, peak.freedom, trials, peak.log_odds)


@dataclass(frozen=True)
class TwoArms(_BetaBinomial):
    """Do two arms differ? A table's further column is 1 for the first arm's groups."""

    @staticmethod
    def arms(table: Table) -> list[Table]:
        (is_treated,) = table.columns
        arms = []
        for arm in (Table(*table[:3]).where(is_treated == side) for side in (1, 0)):
            used = np.append(True, arm.weight[:, 1:].any(axis=0))
            arms.append(arm.map(partial(np.compress, used, axis=1)))
        return arms

    def is_empty(self, table: Table) -> np.ndarray:
        return ~((table.total(table.columns[0]) > 0) & (table.total(1 - table.columns[0]) > 0))

    def sketch(self, table: Table) -> Sketch:
        one, other = map(Peak.of, self.arms(table))
        both = one.beside(other)
        gain = (
            one.highest_log_likelihood + other.highest_log_likelihood - both.highest_log_likelihood
        )
        return _sketch(2 * gain, one.variance + other.variance, both, table.total())

    def components(self, sketch: Sketch) -> dict[str, np.ndarray]:
        own = self._components(sketch)
        shifts = usual_shifts(len(own["concentrations"]))
        centres = _centres(sketch)
        return own | {"log_odds": centres, "tilts": np.ones(len(centres)), "shift_weights": shifts}

    def accepts(self, prior: BatchMixture) -> bool:
        return bool(prior.log_odds.size and prior.shift_weights.any() and prior.effects.size)

    def evaluate(self, table: Table, request: Request) -> Outputs:
        first, second = self.arms(table)
        return between_arms(first, second, request)


@dataclass(frozen=True)
class Against(_BetaBinomial):
    """Does the rate differ from this one?"""

    rate: float

    def sketch(self, table: Table) -> Sketch:
        peak = Peak.of(table)
        null = peak.successes * math.log(self.rate) + peak.failures * math.log1p(-self.rate)
        return _sketch(2 * (peak.highest_log_likelihood - null), peak.variance, peak, table.total())

    def components(self, sketch: Sketch) -> dict[str, np.ndarray]:
        return self._components(sketch)

    def accepts(self, prior: BatchMixture) -> bool:
        return bool(not prior.log_odds.size and prior.concentrations.size and prior.effects.size)

    def evaluate(self, table: Table, request: Request) -> Outputs:
        return against_rate(table, self.rate, request)


@dataclass(frozen=True)
class Pairs(Question):
    """Do two arms differ within their shared groups? A table is laid out as for `effect`."""

    def sketch(self, table: Table) -> Sketch:
        ratios, precisions = peak_of_pairs(table)
        precision, freedom = table.total(precisions) + 1e-9, np.maximum(table.total() - 1, 0)
        between = table.total(precisions * ratios) ** 2 / precision
        within = table.total(precisions * ratios**2) - between
        inflation = np.maximum((within + 2) / (freedom + 2), 1)
        return Sketch(between / inflation, 1 / precision, freedom, freedom, 0 * freedom)

    def components(self, sketch: Sketch) -> dict[str, np.ndarray]:
        spreads = _spreads(sketch, _WIDEST_EFFECT) if has_replicates(sketch) else np.zeros(1)
        return {"spreads": spreads, "effects": effects(sketch)}

    def accepts(self, prior: BatchMixture) -> bool:
        return bool(not prior.log_odds.size and prior.spreads.size and prior.effects.size)

    def evaluate(self, table: Table, request: Request) -> Outputs:
        return within_pairs(table, request)
