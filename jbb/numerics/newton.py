"""Newton's method for many small maximisations at once."""

from collections.abc import Callable

import numpy as np

from jbb.numerics.arrays import Array

# From points (B, d) to their values (B,), gradients (B, d) and Hessians (B, d, d).
Derivatives = Callable[[np.ndarray], tuple[np.ndarray, ...]]


def by_differences(function: Callable[[np.ndarray], np.ndarray], noise: Array) -> Derivatives:
    """Central differences of a function from points (S, B, d) to values (S, B), which are off by
    `noise`. Each call sets the next one's steps by the curvature that it finds."""
    # A small share of a standard error: above the noise, and below the third derivative.
    share = np.reshape(np.maximum(1e-3, 30 * np.sqrt(noise)), (-1, 1))
    step: Array = 1e-3

    def derivatives(point: np.ndarray) -> tuple[np.ndarray, ...]:
        nonlocal step
        size = point.shape[1]
        unit, (rows, columns) = np.eye(size), np.triu_indices(size, 1)
        ahead = np.vstack([unit, unit[rows] + unit[columns]])
        step = np.broadcast_to(step, point.shape)
        values = function(point + np.vstack([np.zeros((1, size)), ahead, -ahead])[:, None] * step)
        above, below = np.split((values[1:] - values[0]).T, 2, axis=1)
        second = above + below
        mixed = (second[:, size:] - second[:, rows] - second[:, columns]) / 2
        hessian = second[:, :size, None] * unit
        hessian[:, rows, columns] = hessian[:, columns, rows] = mixed
        hessian /= step[:, None] * step[..., None]
        gradient = (above - below)[:, :size] / (2 * step)
        step = np.fmin(share * step / np.sqrt(np.abs(second[:, :size]) + 1e-300), 0.01)
        step = np.maximum(step, 1e-9)
        return values[0], gradient, hessian

    return derivatives


@np.errstate(all="ignore")
def maximise(
    derivatives: Derivatives, start: np.ndarray, noise: Array = 0.0, tolerance: float = 1e-16
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Local maxima near `start`: the points, their values and their Hessians.

    `noise` is the rounding error of the values; a step that loses less than that is still taken.
    None is taken that would gain less than half the `tolerance`.
    """
    point = start
    value, gradient, hessian = derivatives(point)
    radius = np.full(len(point), 2.0)
    for _ in range(100):
        usable = np.isfinite(hessian.sum(axis=(1, 2)) + gradient.sum(axis=1))
        curvature, axes = np.linalg.eigh(np.where(usable[:, None, None], hessian, 0.0))
        slope = np.einsum("bij,bi->bj", axes, np.where(usable[:, None], gradient, 0.0))
        # Taking the curvature's size makes every step an ascent, also away from a saddle.
        along = (slope / np.maximum(np.abs(curvature), 1e-12)).clip(
            -radius[:, None], radius[:, None]
        )
        going = (along * slope).sum(axis=1) > tolerance + 1e-6 * noise
        if not going.any():
            break
        proposal = point + np.einsum("bij,bj->bi", axes, along) * going[:, None]
        trial = derivatives(proposal)
        better = going & (trial[0] >= value - noise - 1e-14)
        point, value, gradient, hessian = (
            np.where(better.reshape(-1, *[1] * (new.ndim - 1)), new, old)
            for new, old in zip((proposal, *trial), (point, value, gradient, hessian), strict=True)
        )
        radius = np.where(
            better, np.minimum(2 * radius, 8), np.abs(along).max(axis=1, initial=0) / 4
        )
    return point, value, hessian
