"""A second opinion on a screen's false discovery rate, from a model that assumes less.

Two misfits let false discoveries through. Where the rates have longer tails than one Beta, an
outlying rate reads as variation. Where the spreads are larger than their prior expects, too many
data sets are taken to vary. The second model mixes in wider priors on the pooled rate, and bands
of the prior on the spread; both come from the same pass as the evidence.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import brentq

from jbb.data.tables import Table
from jbb.learning.gradients import Evaluation
from jbb.learning.screening import null_of, screened, share_weights, spread_model_of
from jbb.learning.shares import best_shares, probabilities, running_mean
from jbb.models.base import Model
from jbb.models.hints.base import hints_for
from jbb.models.pooled import JEFFREYS
from jbb.numerics import special
from jbb.priors.base import format_number
from jbb.priors.families import Beta

LEVEL = 0.05  # the false discovery rate that is checked
_LEEWAY = 1.1
# The gain in log evidence that counts as a misfit: far more than chance gives a few components.
_SIGNIFICANT = 6.0
_FAINTEST_BAND = 1e-4  # a band with less of the prior lies beyond where the nodes are accurate


def wider(prior: Beta) -> list[Beta]:
    """Ever wider priors with the same mean, down to about the width of the default."""
    size = float(prior.alpha * prior.beta / (prior.alpha + prior.beta))
    count = min(max(int(np.log2(4 * size) / 1.5), 0), 4)
    factors = np.geomspace(1, 0.25 / size, count + 1)
    return [
        Beta(*(float(format_number(shape * factor, 6)) for shape in (prior.alpha, prior.beta)))
        for factor in factors[1:]
    ]


@dataclass(frozen=True)
class SecondOpinion:
    """The second model: a mixture of the screen's models, the bands, and the wider pooled ones.

    Attributes:
        bands: The prior probability of each band of the spread.
        rates: The further priors on the pooled rate.
        weights: Of all components, in that order.
    """

    models: Mapping[str, Model]
    bands: np.ndarray
    rates: list[Beta]
    weights: np.ndarray

    @classmethod
    def of(
        cls, models: Mapping[str, Model], tables: Sequence[Table], evaluations: Sequence[Evaluation]
    ) -> SecondOpinion:
        """Fitted to a sample; `evaluations` holds each model's evaluation of all its tables."""
        listed = list(models.values())
        null = listed[null_of(models)]
        nothing = tables[0].take([0]).where(False)
        bands = screened(listed[spread_model_of(models)], nothing).moments[2:, 0]
        rate = None if null.rates_differ else hints_for(null).conjugate_prior
        rates = [*wider(rate), JEFFREYS] if isinstance(rate, Beta) else []
        opinion = cls(models, bands, rates, np.empty(0))
        logs = opinion._components(tables, evaluations)
        logs = logs[:, np.isfinite(logs.max(axis=0))]
        size, own = logs.shape[1], len(models)
        # Small spreads look like none; a weight that grows with the noise settles that for none.
        prior = np.full(len(logs), 0.01)
        prior[:own], prior[null_of(models)] = 1.0, 10 + np.sqrt(size) / 2
        plain = best_shares(logs[:own], share_weights(models))
        full = best_shares(logs, prior)
        gain = np.sum(probabilities(logs, full)[1] - probabilities(logs[:own], plain)[1])
        weights = full if gain > _SIGNIFICANT else np.append(plain, np.zeros(len(logs) - own))
        if rates:  # for outliers too rare to be in the sample
            weights[-1] = max(weights[-1], 0.1 / (size + 10))
        return replace(opinion, weights=weights)

    def _components(self, tables: Sequence[Table], evaluations: Sequence[Evaluation]) -> np.ndarray:
        null, spread = null_of(self.models), evaluations[spread_model_of(self.models)]
        rows = [one.log_evidence for one in evaluations]
        with np.errstate(divide="ignore", invalid="ignore"):
            for share, prior in zip(spread.moments[2:], self.bands, strict=False):
                row = spread.log_evidence + np.log(share / prior)
                rows.append(np.where((prior > _FAINTEST_BAND) & np.isfinite(row), row, -np.inf))
        if self.rates:
            totals = np.hstack([[t.total(t.successes), t.total(t.failures)] for t in tables])
            priors = [list(self.models.values())[null].rate, *self.rates]
            own, *others = (special.log_beta_ratio(p.alpha, p.beta, *totals) for p in priors)
            rows += [rows[null] - own + other for other in others]
        return np.array(rows)

    @property
    def outliers(self) -> float:
        """The share of the batch that calls for a wider prior on the rate."""
        return float(self.weights[len(self.weights) - len(self.rates) :].sum())

    def log_bayes_factor(
        self, tables: Sequence[Table], evaluations: Sequence[Evaluation]
    ) -> np.ndarray:
        """For anything but one rate, against one rate."""
        logs, places = self._components(tables, evaluations), np.arange(len(self.weights))
        is_null = (places == null_of(self.models)) | (places >= len(places) - len(self.rates))
        varying, null = (
            probabilities(logs[side], self.weights[side] / self.weights[side].sum())[1]
            for side in (~is_null & (self.weights > 0), is_null & (self.weights > 0))
        )
        with np.errstate(invalid="ignore"):
            return np.clip(
                np.nan_to_num(varying, nan=-1e300) - np.nan_to_num(null, nan=-1e300), -700, 700
            )


class Shares(NamedTuple):
    used: np.ndarray
    best: np.ndarray  # those that fit best
    false_rate: float | None  # the second opinion on the best ones, where it has overruled them
    discoveries: int


def checked_against_misfit(
    log_evidence: np.ndarray, second: np.ndarray, candidate: np.ndarray, weights: np.ndarray
) -> Shares:
    """The best shares, moved towards the null model as far as the second opinion demands.

    Args:
        second: The second model's log Bayes factors.
        candidate: Which data sets may count as discoveries.
        weights: Of the Dirichlet prior; the null model's is the largest.
    """
    shares, null = best_shares(log_evidence, weights), int(np.argmax(weights))
    local = probabilities(log_evidence, shares)[0][null, candidate]
    order = np.argsort(local)
    count = int(np.sum(running_mean(local[order]) <= LEVEL))
    if not count:
        return Shares(shares, shares, None, 0)
    chosen = np.flatnonzero(candidate)[order[:count]]
    sides = np.stack([np.zeros_like(second), second])
    split = best_shares(sides, np.array([weights[null], weights.sum() - weights[null]]))
    actual = running_mean(probabilities(sides[:, chosen], split)[0][0])
    if actual[-1] <= _LEEWAY * LEVEL:
        return Shares(shares, shares, None, count)
    allowed = int(np.flatnonzero(np.append(True, actual <= LEVEL))[-1])
    first_refused = log_evidence[:, chosen[: allowed + 1]]

    def moved(log_factor: float) -> np.ndarray:
        lowered = shares * np.where(np.arange(len(shares)) == null, 1, np.exp(log_factor))
        return lowered / lowered.sum()

    def excess(log_factor: float) -> float:
        return probabilities(first_refused, moved(log_factor))[0][null].mean() - 1.001 * LEVEL

    log_factor = brentq(excess, -600, 0, xtol=1e-6) if excess(-600) > 0 else -600
    return Shares(moved(log_factor), shares, float(actual[-1]), allowed)
