"""Newton's method for many small maximisations at once."""

from collections.abc import Callable

import numpy as np

# From points (B, d) to their values (B,), gradients (B, d) and Hessians (B, d, d).
Derivatives = Callable[[np.ndarray], tuple[np.ndarray, ...]]


def maximise(
    derivatives: Derivatives, start: np.ndarray, noise: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Local maxima near `start`: the points, their values and their Hessians.

    `noise` is the rounding error of the values; a step that loses less than that is still taken.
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
        going = (along * slope).sum(axis=1) > 1e-16 + 1e-6 * noise
        if not going.any():
            break
        proposal = point + np.einsum("bij,bj->bi", axes, along) * going[:, None]
        found = derivatives(proposal)
        better = going & (found[0] >= value - noise - 1e-14)
        point, value, gradient, hessian = (
            np.where(better.reshape(-1, *[1] * (new.ndim - 1)), new, old)
            for new, old in zip((proposal, *found), (point, value, gradient, hessian), strict=True)
        )
        radius = np.where(better, np.minimum(2 * radius, 8), np.abs(along).max(axis=1) / 4)
    return point, value, hessian
