"""A screen's prior and its share of nulls, by maximum penalised likelihood (Stephens 2017).

The components are fixed, so that each set of weights has one maximum. Those of the rates and their
variation are fitted together, and in turn with those of the effect.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from jbb.data.tables import Table
from jbb.inference.lattice.contrasts import Request
from jbb.inference.lattice.windows import Outputs, joined
from jbb.learning.questions import Question, Sketch, usual_shifts
from jbb.learning.shares import best_weights
from jbb.priors.batch_mixture import BatchMixture, rounded
from jbb.runtime.threads import map_threads

_TOLERANCE = 1e-2  # of a data set's log evidence, and of the weights' log posterior
_PARTS = 10_000  # in which weights are printed
_ROUNDS, _EM_STEPS = 3, 25
# The priors on the weights, in data sets. experiments/screens.py shows what they give.
NULLS = 9.0  # as in Stephens (2017)
_MISFIT = 0.01
_TOWARDS_INDEPENDENCE = 20.0  # of a rate and its variation
_TOWARDS_ONE_SHARE = 3.0  # effects, at each component of the log odds


class Learnt(NamedTuple):
    prior: BatchMixture
    share: float  # of the alternative


def null_weight(count: float, misfit: float = 0.0) -> float:
    """The null's data sets in the Dirichlet prior on the shares, beside 1 for all the rest.

    The smallest effects look like none, and chance moves about sqrt(count) data sets between them.
    A weight that grows as fast settles that for the null. A share `misfit` of the batch does the
    same for what the shapes of an effect's components move.
    """
    return NULLS + np.sqrt(count) / 2 + misfit * count


def _smoothing(expected: np.ndarray) -> np.ndarray:
    """The Dirichlet prior of dispersions by log odds: the product of their margins."""
    rows, columns = (m + 1 / m.size for m in (expected.sum(axis=1), expected.sum(axis=0)))
    product = np.outer(rows / rows.sum(), columns / columns.sum())
    return _TOWARDS_INDEPENDENCE * product + 1 / expected.size


def _expected(parts: np.ndarray, weights: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """EM's first step: how many data sets come from each component."""
    flat = parts.reshape(weights.size, -1)
    mixed = weights.ravel().astype(flat.dtype) @ flat
    return weights * (flat @ (frequency / mixed).astype(flat.dtype)).reshape(weights.shape)


def _of_variation(parts: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """The weights where the first row is the null's. Small spreads look so like it that EM only
    finds the margins, and Newton's method the rest. The next two rows are one component, so that
    the share of spreads too small to show follows that of those which just do."""
    parts = np.concatenate([parts[:1], parts[1:3].mean(axis=0, keepdims=True), parts[3:]])
    weights = np.full(parts.shape[:2], 1.0)
    for _ in range(_EM_STEPS):
        weights = (expected := _expected(parts, weights, frequency)) + _smoothing(expected)
    prior = _smoothing(weights)
    prior[0] += null_weight(frequency.sum()) * prior[0] / prior[0].sum()
    flat = parts.reshape(prior.size, -1)
    weights = best_weights(flat, prior.ravel(), frequency, _TOLERANCE).reshape(prior.shape)
    return np.vstack([weights[:1], weights[[1, 1]] / 2, weights[2:]])


def _beside_effects(parts: np.ndarray, learnt: Learnt, frequency: np.ndarray) -> Learnt:
    """New weights and tilts, and the share that goes with them.

    Args:
        parts: Each component's, times the posterior probability of no effect and of one.
    """
    prior, share = learnt
    parts = parts / np.array([1 - share, share], parts.dtype)[:, None, None, None]
    sides = [own.weights + 1 for own in (prior, prior.given_effect)]
    weights = np.array([(1 - share) * sides[0] / sides[0].sum(), share * sides[1] / sides[1].sum()])
    for _ in range(_EM_STEPS):
        expected = _expected(parts, weights, frequency)
        both = expected.sum(axis=0) + _smoothing(expected.sum(axis=0))
        nulls, effects = expected.sum(axis=1)
        share = (effects.sum() + 1) / (frequency.sum() + null_weight(frequency.sum(), _MISFIT) + 1)
        chances = (effects + _TOWARDS_ONE_SHARE) / (effects + nulls + _TOWARDS_ONE_SHARE / share)
        weights = np.array([both * (1 - chances), both * chances])
    tilts = rounded(chances / (1 - chances) * (1 - share) / share, 2)
    prior = replace(prior, weights=_printed(weights[0]), tilts=tilts[: len(prior.tilts)])
    return Learnt(prior, share)


def _of_effects(outputs: Outputs, learnt: Learnt, frequency: np.ndarray) -> Learnt:
    log_factor, count = outputs["log_bayes_factor"], len(learnt.prior.effects)
    parts = np.vstack([expit(-log_factor), expit(log_factor) * outputs["effect_weights"]])
    prior = np.append(null_weight(frequency.sum(), _MISFIT), np.full(count, 1 / count))
    weights = best_weights(parts, prior, frequency, _TOLERANCE)[1:]
    return Learnt(replace(learnt.prior, effect_weights=_printed(weights)), weights.sum())


def _of_shifts(parts: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    prior = usual_shifts(count := (len(parts) + 1) // 3)
    prior[count - 1] += NULLS  # no shift
    return _printed(best_weights(parts, prior, frequency, _TOLERANCE))


def _printed(weights: np.ndarray) -> np.ndarray:
    return np.rint(rounded(weights / weights.sum() * _PARTS, 2))


def best_share(log_bayes_factor: np.ndarray, frequency: np.ndarray) -> float:
    """Of the alternative, under a prior that is known."""
    sides, prior = expit([-log_bayes_factor, log_bayes_factor]), [null_weight(frequency.sum()), 1]
    return _printed_share(best_weights(sides, np.array(prior), frequency)[1])


def evaluated(question: Question, tables: Sequence[Table], request: Request) -> Outputs:
    return joined(map_threads(lambda table: question.evaluate(table, request), tables))


def learn(question: Question, tables: Sequence[Table], frequency: np.ndarray) -> Learnt:
    """From data sets that each stand for `frequency` of the batch."""
    sketches = zip(*map(question.sketch, tables), strict=True)
    prior = BatchMixture(**question.components(Sketch(*map(np.concatenate, sketches))))
    even = np.ones((len(prior.dispersions), max(len(prior.log_odds), 1)))
    learnt = Learnt(replace(prior, weights=even, effect_weights=np.ones(len(prior.effects))), 0.1)

    def parts(*names: str) -> Outputs:
        return evaluated(question, tables, Request(*learnt, _TOLERANCE, parts=names))

    if not prior.effects.size:
        weights = _of_variation(parts("weights")["weights"], frequency)
        rows = np.vstack([_printed(weights[:1]), _printed(weights[1:])])
        return Learnt(replace(prior, weights=rows), _printed_share(weights[1:].sum()))
    for _ in range(_ROUNDS if even.size > 1 else 0):
        outputs = parts("weights", "effect_weights")
        prior, share = _beside_effects(outputs["weights"], learnt, frequency)
        if prior.shift_weights.size:
            prior = replace(prior, shift_weights=_of_shifts(outputs["shift_weights"], frequency))
        learnt = Learnt(_of_effects(outputs, Learnt(prior, share), frequency).prior, share)
    prior, share = _of_effects(parts("effect_weights"), learnt, frequency)
    return Learnt(prior, _printed_share(share))


def _printed_share(share: float) -> float:
    """Three digits of the smaller of it and its complement."""
    return float(rounded(share, 3) if share < 0.5 else round(1 - rounded(1 - share, 3), 12))
