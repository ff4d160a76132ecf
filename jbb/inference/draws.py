"""Points that were drawn, by importance sampling or by NUTS."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, softmax

from jbb.inference.points import Points
from jbb.numerics import special
from jbb.numerics.arrays import Array, xp

REPLICATES = 16  # independent and equal parts of an importance sample
SCORES = np.linspace(-4.5, 4.5, 75)
_MOST_IN_A_MIXTURE = 2**14


class Replicates(NamedTuple):
    log_weights: Array  # (draws, data sets), a replicate at a time

    def reweighted(self, log_factor: Array) -> tuple[Array, Array]:
        """The error is four standard errors, which 16 replicates exceed once in a thousand times.
        Twice the largest share is added, for a long tail of which little has been seen."""
        logs = self.log_weights + log_factor
        log_mean = special.log_sum_exp(logs, axis=0)
        shares = xp.exp(logs - log_mean)
        each = REPLICATES * shares.reshape(REPLICATES, -1, shares.shape[1]).sum(axis=1)
        return log_mean, 4 * each.std(axis=0, ddof=1) / REPLICATES**0.5 + 2 * shares.max(axis=0)


class Draws(Points):
    """Its arrays are (draws, data sets)."""

    is_sampled = True

    def quantiles(self, coordinate: Callable[[Points], Array], chances: np.ndarray) -> np.ndarray:
        x, weights = np.broadcast_arrays(coordinate(self), self.weights)
        return np.quantile(x, chances, axis=0, weights=weights, method="inverted_cdf")

    def along(self, coordinate: Callable[[Points], Array]) -> tuple[np.ndarray, np.ndarray]:
        """The draws' quantiles at even normal scores, which are the nodes of a trapezoid rule."""
        nodes = self.quantiles(coordinate, ndtr(SCORES))
        return nodes, softmax(-0.5 * SCORES**2)[:, None] + 0 * nodes

    def gaps(self, x: np.ndarray) -> np.ndarray:
        # A median, so that a valley between two modes does not widen the kernels beside it.
        steps = np.pad(np.diff(x, axis=0), ((3, 3), (0, 0)), "reflect")
        gaps = np.median(np.lib.stride_tricks.sliding_window_view(steps, 6, axis=0), axis=-1)
        return np.maximum(1.3 * gaps, 1e-3 * np.median(gaps, axis=0))

    def thinned(self, x: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Whole replicates, each of which is balanced.
        kept = np.arange(len(self.weights))[:, None] < _MOST_IN_A_MIXTURE
        gaps = np.median(
            np.diff(Draws.quantiles(self, lambda _: x, ndtr(np.linspace(-2, 2, 17))), axis=0),
            axis=0,
        )
        return 1.0 * kept, gaps + 0 * sd
