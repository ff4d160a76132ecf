"""Where a density of one variable lies, from few evaluations and without losing a mode."""

from collections.abc import Callable

import numpy as np

from jbb.numerics import rule
from jbb.numerics.rule import DEPTH, FLOOR, Window

_ROUNDS = 16
_THIRDS = np.array([[1 / 3], [2 / 3]])


class Bracket(Window):
    least_nodes = 0


def _peaks(heights: np.ndarray) -> np.ndarray:
    inner = heights[1:-1]
    return 1 + np.flatnonzero((inner > heights[:-2]) & (inner >= heights[2:]))


def _further_points(x: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Beyond an end that still has mass, and in the steep intervals that may hold some."""
    deficit, rise = heights.max() - heights, np.abs(np.diff(heights))
    nearest = np.minimum(deficit[:-1], deficit[1:])
    steep = (nearest < DEPTH) & (rise > 4 + 2 * nearest)
    peaks = _peaks(heights)
    # Between its nodes a narrow peak may be far higher than at them.
    hidden = rise[peaks - 1] + rise[peaks]
    peaks = peaks[(hidden > 6) & (deficit[peaks] - hidden < DEPTH)]
    steep[peaks - 1] = steep[peaks] = True
    ends = [
        x[end] + (x[end] - x[inner]) * np.array([1, 3, 7])
        for end, inner in ((0, 1), (-1, -2))
        if deficit[end] < DEPTH
    ]
    return np.concatenate([(x[:-1] + _THIRDS * np.diff(x))[:, steep].ravel(), *ends])


def bracket_modes(log_density: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> Window:
    """A window that holds the mass, and says how many nodes in it resolve every mode.

    The sorted first points `x` must be close enough for each mode to show as a local maximum.
    """
    heights = np.maximum(log_density(x), FLOOR)
    for _ in range(_ROUNDS):
        if not len(more := _further_points(x, heights)):
            break
        x, order = np.unique(np.concatenate([x, more]), return_index=True)
        heights = np.concatenate([heights, np.maximum(log_density(more), FLOOR)])[order]
    steps = np.gradient(x)
    window, peaks = rule.refit(x, steps, heights + np.log(steps)), _peaks(heights)
    peaks = peaks[heights[peaks] > heights.max() - DEPTH]
    if len(peaks) < 2:
        return window
    slopes = np.diff(heights) / np.diff(x)
    sds = np.sqrt(steps[peaks] / (slopes[peaks - 1] - slopes[peaks]))
    start = max(min(window.start, (x[peaks] - 4 * sds).min()), window.lower)
    stop = min(max(window.stop, (x[peaks] + 4 * sds).max()), window.upper)
    window = Bracket(window.lower, start, stop, window.upper)
    nodes, steps = rule.place(window, 101)
    window.least_nodes = min(
        int(100 * (np.interp(x[peaks], nodes, steps) / (0.6 * sds)).max()), 2**15
    )
    return window
