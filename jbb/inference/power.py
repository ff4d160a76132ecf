"""How often a rule names a winner, by summing over all the counts that two arms could show."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

# From both arms' successes to the posterior probability that the first arm's rate is the higher.
type Greater = Callable[[np.ndarray, np.ndarray], np.ndarray]

_KNOTS, _MOST_COUNTS, _REACH = 25, 2_000, 6.0


class Counted(NamedTuple):
    """The successes that an arm is yet to have."""

    trials: int
    mean: float
    sd: float
    cdf: Callable[[np.ndarray], np.ndarray]

    def cells(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Counts, or the middles of runs of them, and their probabilities."""
        low, high = (self.mean + np.array([-1, 1]) * (_REACH * self.sd + 8)).clip(0, self.trials)
        ends = np.unique(np.linspace(np.floor(low) - 1, np.ceil(high), most + 1).round())
        below = np.hstack([0, self.cdf(ends[1:-1]), 1])
        return (ends[:-1] + 1 + ends[1:]) / 2, np.diff(below)


def _least_above(greater: Greater, others: np.ndarray, first: Counted, chance: float) -> np.ndarray:
    """For each of the other arm's counts, the first's least at which `greater` exceeds `chance`;
    one more than its trials if none does. It rises with the count, in normal scores nearly as a
    line, so that each bracket is cut where that line says."""
    low, high = np.full(len(others), -1.0), np.full(len(others), first.trials + 1.0)
    trial, before = np.full(len(others), round(first.mean), float), None
    for step in range(200):
        score = ndtri(greater(trial, others).clip(1e-12, 1 - 1e-12)) - ndtri(chance)
        low, high = np.where(score > 0, low, trial), np.where(score > 0, trial, high)
        if (high - low <= 1).all():
            break
        with np.errstate(all="ignore"):
            slope = (score - before[1]) / (trial - before[0]) if before else 0.7 / (first.sd + 1)
            guess = np.where((slope > 0) & (step < 8), trial - score / slope, (low + high) / 2)
        before = trial, score
        trial = np.where(high - low > 1, guess.round().clip(low + 1, high - 1), trial)
    return high


def chance_to_win(
    greater: Greater, first: Counted, second: Counted, rule: float, higher: bool
) -> float:
    """That the first arm will be the `higher`, or else the lower, with probability over `rule`."""
    counts, chances = second.cells(_MOST_COUNTS)
    knots = np.unique(
        np.linspace(
            counts[0], counts[-1], 4 * _KNOTS if len(counts) <= 4 * _KNOTS else _KNOTS
        ).round()
    )
    least = _least_above(greater, knots, first, rule if higher else 1 - rule)
    below = chances @ first.cdf(np.interp(counts, knots, least).round() - 1)
    return float(np.clip(1 - below if higher else below, 0, 1))
