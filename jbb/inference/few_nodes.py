"""A few weighted nodes that stand for a whole grid, in the mean of any smooth function."""

import math
from itertools import product

import numpy as np
from numpy.polynomial.chebyshev import chebvander
lazy from scipy.optimize import nnls

from jbb.inference.points import Points


def few_nodes(
    grid: Points, most: int, *, natural: bool = False
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Coordinates and weights of at most `most` of the grid's nodes, with the grid's own means of
    as many polynomials (Caratheodory-Tchakaloff subsampling, by non-negative least squares).

    These are polynomials in the parameters' `natural` values, as a likelihood nearly is; or else in
    a bounded function of their coordinates, as a probability is bounded.
    """
    kept = grid.weights > 1e-9
    weights, nodes = grid.weights[kept], [*grid.coordinates.values()]
    if not nodes:
        return {}, weights
    x = np.array([np.broadcast_to(axis, kept.shape)[kept] for axis in nodes])
    values = (grid.quantities[name].value for name in grid.coordinates)
    own = np.array([np.broadcast_to(axis, kept.shape)[kept] for axis in values]) if natural else x
    centred = own - (own @ weights)[:, None]
    bounded = np.tanh(centred / ((40 if natural else 2) * np.sqrt(centred**2 @ weights))[:, None])
    degree = max(d for d in range(24) if math.comb(d + len(x), d) <= most)
    powers = [p for p in product(range(degree + 1), repeat=len(x)) if sum(p) <= degree]
    each = chebvander(bounded / np.abs(bounded).max(axis=1, keepdims=True), degree)
    basis = each[np.arange(len(x)), :, powers].prod(axis=1)
    # The candidates are a systematic sample, which reaches further into the tails than the weights.
    reach = np.cumsum(np.sqrt(weights))
    some = np.unique(np.searchsorted(reach, np.linspace(0, reach[-1], 8 * most)))
    chosen = nnls(basis[:, some], basis @ weights, maxiter=100 * most)[0]
    coordinates = dict(zip(grid.coordinates, x[:, some[chosen > 0]], strict=True))
    return coordinates, chosen[chosen > 0] / chosen.sum()


class FewPoints(Points):
    """Such nodes for one data set, as the components of a mixture that overlap widely."""

    @classmethod
    def of(cls, grid: Points, degree: int) -> FewPoints:
        nodes, weights = few_nodes(grid, math.comb(degree + grid.problem.dimension, degree))
        coordinates = {name: x[:, None] for name, x in nodes.items()}
        return cls(grid.problem, coordinates, weights[:, None], grid.evidence, None)

    def thinned(self, x: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(1), 0 * sd
