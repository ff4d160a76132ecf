"""A piecewise Gauss rule that also gives the integral up to each of its own nodes.

A probability such as P(A > B) then needs densities only. This is Gauss collocation, so although a
running integral has order 6, an integral of products of them keeps the rule's order of 12.
"""

import numpy as np
from numpy.polynomial import legendre

_ORDER = 6
_POINTS, _WEIGHTS = legendre.leggauss(_ORDER)
_BASIS = np.linalg.inv(legendre.legvander(_POINTS, _ORDER - 1))
# From the nodes' masses in a piece to the mass before each node, and in the whole piece.
_BEFORE = legendre.legval(_POINTS, legendre.legint(_BASIS, lbnd=-1)).T / _WEIGHTS


class RunningRule:
    """For sorted knots along the last axis. Values at the `nodes` have a further first axis."""

    def __init__(self, knots: np.ndarray) -> None:
        half = 0.5 * (knots[..., 1:] - knots[..., :-1])
        self.nodes = knots[..., :-1] + np.multiply.outer(_POINTS + 1, half)
        self.weights = np.multiply.outer(_WEIGHTS, half)


def total(masses: np.ndarray) -> np.ndarray:
    """The integral, from values times weights."""
    return masses.sum(axis=0).sum(axis=-1)


def mass_below(masses: np.ndarray) -> np.ndarray:
    """The integral from the first knot to each node."""
    pieces = masses.sum(axis=0)
    within = (_BEFORE @ masses.reshape(_ORDER, -1)).reshape(masses.shape)
    return within + (pieces.cumsum(axis=-1) - pieces)


def mass_above(masses: np.ndarray) -> np.ndarray:
    """The integral from each node to the last knot."""
    return mass_below(masses[::-1, ..., ::-1])[::-1, ..., ::-1]
