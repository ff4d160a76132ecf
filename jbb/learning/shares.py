"""A batch as a mixture of models: their shares, and the false discovery rates that follow.

Log evidences are arrays of models by data sets.
"""

import numpy as np
from scipy.special import softmax

from jbb.numerics.arrays import EPSILON, Array
from jbb.numerics.newton import maximise

# Stands in for a Dirichlet weight of 0, and keeps a share just inside its bound.
NO_WEIGHT = 1e-9


def _relative(log_evidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    top = log_evidence.max(axis=0)
    relative = log_evidence - top
    return np.exp(relative, out=relative), top


def probabilities(log_evidence: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each model's posterior probability, and each data set's log evidence under the mixture."""
    with np.errstate(divide="ignore", invalid="ignore"):
        joint, top = _relative(log_evidence + np.log(shares)[:, None])
    total = joint.sum(axis=0)
    joint /= total
    return joint, top + np.log(total)


def best_weights(
    evidence: np.ndarray, prior: np.ndarray, frequency: Array = 1.0, tolerance: float = 1e-16
) -> np.ndarray:
    """The weights that maximise the mixture's log evidence plus the sum of prior x log weight.

    That is their posterior mode in log odds under a Dirichlet(prior), at which each weight is
    (prior + expected number of data sets) / total. Newton's method finds it, since EM takes
    thousands of steps where the components are alike. A Lagrange term makes them add up to 1.

    Args:
        evidence: Components by data sets; each data set's may have any factor.
        frequency: For how many data sets each stands.
    """
    frequency = np.broadcast_to(frequency, evidence.shape[1])
    total, roots = frequency.sum() + prior.sum(), np.sqrt(frequency)

    def derivatives(point: np.ndarray) -> tuple[np.ndarray, ...]:
        weights = np.exp(point[0])
        mixed = weights @ evidence
        scores = evidence * (roots / mixed)
        surplus = weights * (scores @ roots - total)
        hessian = np.diag(surplus) - scores @ scores.T * np.outer(weights, weights)
        value = np.log(mixed) @ frequency + prior @ point[0] - total * weights.sum()
        return np.array([value]), (surplus + prior)[None], hessian[None]

    start = np.full(len(prior), 1 / len(prior))
    for _ in range(20):  # of EM, whose first steps are long and cheap
        start = (start * (evidence @ (frequency / (start @ evidence))) + prior) / total
    return softmax(
        maximise(derivatives, np.log(start)[None], 100 * EPSILON * total, tolerance)[0][0]
    )


def best_shares(log_evidence: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return best_weights(_relative(log_evidence)[0], weights)


def running_mean(values: np.ndarray) -> np.ndarray:
    return np.cumsum(values) / np.arange(1, len(values) + 1)


def q_values(local_fdr: np.ndarray) -> np.ndarray:
    """For each data set, the mean local false discovery rate of all whose own is no higher."""
    order = np.argsort(local_fdr)
    ranked = local_fdr[order]
    means = running_mean(ranked)
    # Data sets that are equal but for rounding are discovered together, at the last one's mean.
    means[:-1][np.diff(ranked) <= 1e-12 * ranked[1:]] = np.inf
    ranked[order] = np.minimum.accumulate(means[::-1])[::-1]
    return ranked


def discoveries(local_fdr: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
    """The q-values of the candidates; 1 for the others, unless they have no result."""
    q = np.where(np.isnan(local_fdr), np.nan, 1.0)
    q[is_candidate] = q_values(local_fdr[is_candidate])
    return q
