"""A batch as a mixture of models: their shares, and the false discovery rates that follow.

Log evidences are arrays of models by data sets. Sums avoid BLAS, whose rounding follows the number
of threads.
"""

import numpy as np
from scipy.special import softmax

from jbb.numerics.arrays import EPSILON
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


def best_shares(log_evidence: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The shares that maximise the mixture's log evidence plus the sum of weight x log share.

    That is their posterior mode in log odds under a Dirichlet(weights) prior, at which each share
    is (weight + expected number of data sets) / total. Newton's method finds it, since EM takes
    thousands of steps where the models are alike. A Lagrange term makes the shares add up to 1.
    """
    relative, _ = _relative(log_evidence)
    total = relative.shape[1] + weights.sum()

    def derivatives(point: np.ndarray) -> tuple[np.ndarray, ...]:
        shares = np.exp(point[0])
        mixed = np.einsum("k,kb->b", shares, relative)
        scores = relative / mixed
        surplus = shares * (scores.sum(axis=1) - total)
        hessian = np.diag(surplus) - np.einsum("kb,lb->kl", scores, scores) * np.outer(
            shares, shares
        )
        value = np.log(mixed).sum() + weights @ point[0] - total * shares.sum()
        return np.array([value]), (surplus + weights)[None], hessian[None]

    start = np.full((1, len(weights)), -np.log(len(weights)))
    return softmax(maximise(derivatives, start, 100 * EPSILON * total)[0][0])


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
