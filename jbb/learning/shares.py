"""A batch as a mixture of models: their shares, and the false discovery rates that follow.

Log evidences are arrays of models by data sets. Sums avoid BLAS, whose rounding follows the number
of threads.
"""

import numpy as np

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


def best_shares(
    log_evidence: np.ndarray, weights: np.ndarray, tolerance: float = 1e-6
) -> np.ndarray:
    """The shares that maximise the mixture's log evidence plus the sum of weight x log share.

    That is their posterior mode in log odds under a Dirichlet(weights) prior, at which each share
    is (weight + expected number of data sets) / total. The problem is concave. It is solved by a
    primal-dual Newton method, since EM takes thousands of steps where the models are alike.
    """
    if len(weights) == 1:
        return np.ones(1)
    relative, _ = _relative(log_evidence)
    total = relative.shape[1] + weights.sum()
    shares, dual = np.full(len(weights), 1 / len(weights)), np.full(len(weights), total)
    for _ in range(200):
        scores = relative / np.einsum("k,kb->b", shares, relative)
        slope = scores.sum(axis=1) - total
        if np.all(np.abs(slope * shares + weights) <= 1e-12 * total * shares + tolerance * weights):
            break
        barrier = weights + 0.02 * np.mean(np.maximum(shares * dual - weights, 0))
        curvature = np.einsum("kb,lb->kl", scores, scores) + np.diag(dual / shares + 1e-13 * total)
        step = np.linalg.solve(curvature, slope + barrier / shares)
        dual_step = (barrier - dual * step) / shares - dual
        # A share that a few data sets depend on would take many steps to come back from near 0.
        length = 0.9 / max(0.9, *(-step / shares), *(-dual_step / dual))
        shares, dual = shares + length * step, dual + length * dual_step
    return shares / shares.sum()


def running_mean(values: np.ndarray) -> np.ndarray:
    return np.cumsum(values) / np.arange(1, len(values) + 1)


def q_values(local_fdr: np.ndarray) -> np.ndarray:
    """For each data set, the mean local false discovery rate of all whose own is no higher."""
    order = np.argsort(local_fdr)
    ranked = local_fdr[order]
    means = running_mean(ranked)
    # Equal data sets are discovered together, so all take the mean at the last of them.
    means[:-1][ranked[:-1] == ranked[1:]] = np.inf
    ranked[order] = np.minimum.accumulate(means[::-1])[::-1]
    return ranked
