"""An effect within groups as a risk ratio, a difference or a lift."""

import numpy as np
from scipy.special import expit, logit

from jbb.analysis.contrast import gap_moments
from jbb.analysis.fit import fit
from jbb.data.counts import Counts
from jbb.data.paired import PairedCounts
from jbb.distributions.contrasts import Gap, Pair
from jbb.distributions.derived import Increasing, Student
from jbb.distributions.scalar import BetaDistribution, Distribution
from jbb.models.hierarchical import Hierarchical
from jbb.numerics.arrays import Array
from jbb.numerics.hypergeometric import log_cross_ratio


def typical_rate(data: PairedCounts) -> Array:
    """Of the reference arm: the median of its mean under the hierarchical model."""
    arm = Counts(data.cells[2], failures=data.cells[3], frequency=data.frequency)
    return fit(Hierarchical(), arm).overall_rate.median


def at_baseline(log_ratio: Distribution, baseline: Array, as_ratio: bool) -> Distribution:
    """The treated rate over a baseline, or less it, where the odds ratio applies to that rate."""
    scale, shift = (baseline, 0.0) if as_ratio else (1.0, baseline)
    return Increasing(
        log_ratio,
        lambda log: (expit(logit(baseline) + log) - shift) / scale,
        lambda value: logit(np.clip(value * scale + shift, 0, 1)) - logit(baseline),
    )


def _rates(data: PairedCounts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By arm, the groups' rates and trials; and the frequency of those that both arms have."""
    a, b, c, d = 1.0 * data.cells
    trials = np.array([a + b, c + d])
    return np.array([a, c]) / trials.clip(1), trials.clip(1), data.frequency * trials.all(axis=0)


def _averages(
    rates: np.ndarray, trials: np.ndarray, frequency: Array, size: Array
) -> list[BetaDistribution]:
    """Each arm's rate, averaged with weights in proportion to `size`. It is the Beta of as many
    trials as would give that average its sampling variance."""
    weight = size / np.maximum((frequency * size).sum(axis=-1, keepdims=True), 1)
    mean = (frequency * weight * rates).sum(axis=-1)
    centre = mean.clip(1e-15, 1 - 1e-15)
    smoothed = (rates * trials + centre[..., None]) / (trials + 1)
    variance = (frequency * weight**2 * smoothed * (1 - smoothed) / trials).sum(axis=-1)
    count = np.where(variance > 0, centre * (1 - centre) / (variance + 1e-300), 0)
    return [*map(BetaDistribution, count * mean + 0.5, count * (1 - mean) + 0.5, strict=True)]


def in_these_groups(data: PairedCounts) -> dict[str, Distribution]:
    """The arms' rates if each had had all the trials of every group."""
    averages = _averages(*_rates(data), data.trials)
    pair, moments = Pair(*averages), gap_moments([None, None], averages)
    lift = Increasing(Gap(pair, 1, *moments[:, 1]), lambda x: x - 1, lambda x: x + 1)
    return {"weighted_difference": Gap(pair, 0, *moments[:, 0]), "weighted_lift": lift}


def in_groups_like_these(data: PairedCounts) -> Distribution:
    """The mean of the groups' differences, with the error that choosing other groups would bring
    (Miller 2024, "Adding error bars to evals"). It is never below that of the trials alone."""
    rates, trials, frequency = _rates(data)
    count, gaps = np.maximum(frequency.sum(axis=-1), 1), rates[0] - rates[1]
    mean, freedom = (frequency * gaps).sum(axis=-1) / count, np.maximum(count - 1, 1)
    variance = (frequency * (gaps - mean[..., None]) ** 2).sum(axis=-1) / (freedom * count)
    # Single trials show no variance within a group; a lone difference is the least there could be.
    within = (frequency * rates * (1 - rates) / trials).sum(axis=(0, -1)) / count**2
    least = 1 / (count * trials.mean(axis=(0, -1))) ** 2
    return Student(mean, np.sqrt(np.maximum(variance, np.maximum(within, least))), freedom)


def _corrected(data: PairedCounts) -> np.ndarray:
    """With a half added to the cells of a table that has a 0, as journals draw it."""
    return data.cells + 0.5 * (data.cells == 0).any(axis=0)


def raw_log_ratios(data: PairedCounts) -> np.ndarray:
    return log_cross_ratio(_corrected(data))


def woolf_variances(data: PairedCounts) -> np.ndarray:
    return np.where(data.informative, (1 / _corrected(data)).sum(axis=0), np.inf)


def i_squared(spread: Distribution, data: PairedCounts) -> Distribution:
    """The share of a typical group's variance that is heterogeneity (Higgins and Thompson 2002)."""
    precision = 1 / woolf_variances(data)
    count, total, squares = (
        (data.frequency * own).sum(axis=-1) for own in (data.informative, precision, precision**2)
    )
    with np.errstate(all="ignore"):
        typical = (count - 1) * total / (total**2 - squares)
    return Increasing(
        spread,
        lambda tau: tau**2 / (tau**2 + typical),
        lambda share: np.sqrt(typical * share.clip(0, 1) / (1 - share.clip(0, 1))),
    )
