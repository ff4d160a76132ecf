"""The search for the maximum of a sum over data sets, within bounds, by SciPy's L-BFGS-B."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.optimize import minimize

_MOST_STEPS_A_RUN = 12  # before the curvature is estimated anew
_LEAP = 4.0
_LONGEST_STEP = 3.0  # in any one coordinate, which is a log or a logit


class Iterate(NamedTuple):
    """The objective at one place."""

    place: np.ndarray
    value: float
    gradient: np.ndarray
    # The sum of the outer products of the data sets' gradients, which estimates the curvature.
    information: np.ndarray
    noise: float  # how far `value` may be off
    details: Any = None


Objective = Callable[[np.ndarray], Iterate]
Report = Callable[[Iterate], None]


class Maximiser:
    """A search for a maximum.

    Attributes:
        origin: The first guess, which shows the way that a coordinate has been going.
        tolerance: It has converged when no more than this is left to gain.
        pinned: The coordinates whose optimum has been found to lie at a bound.
    """

    def __init__(
        self,
        objective: Objective,
        origin: np.ndarray,
        lower: np.ndarray,
        upper: np.ndarray,
        tolerance: float,
    ) -> None:
        self.origin = origin
        self.objective, self.lower, self.upper, self.tolerance = objective, lower, upper, tolerance
        self.pinned = np.zeros(len(lower), bool)
        self.converged = False

    def at_bound(self, point: Iterate) -> np.ndarray:
        bound = np.where(point.gradient > 0, self.upper, self.lower)
        return self.pinned | (point.place == bound)

    def _axes(self, point: Iterate) -> tuple[np.ndarray, np.ndarray]:
        """Directions that keep off the bounds, and the roots of the curvatures along them."""
        free = ~self.at_bound(point)
        sizes, axes = np.linalg.eigh(point.information * np.outer(free, free))
        # The 1 keeps steps short where the data say next to nothing.
        return free[:, None] * axes, np.sqrt(np.maximum(sizes, 0) + 1)

    def gain(self, point: Iterate) -> float:
        """An estimate of how far the value is below the maximum."""
        axes, roots = self._axes(point)
        return 0.5 * float(np.sum((point.gradient @ axes / roots) ** 2))

    def _moved(self, point: Iterate, shift: np.ndarray) -> Iterate:
        return self.objective(np.clip(point.place + shift, self.lower, self.upper))

    def _run(self, first: Iterate, steps: int, report: Report) -> tuple[Iterate, int]:
        """L-BFGS-B near `first`, in coordinates where the curvature there is 1. It ends at a bound,
        or at the edge of that neighbourhood. Returns the last point, and the steps taken."""
        axes, roots = self._axes(first)
        accepted = trial = first
        level, trial_level, taken = 0.0, 0.0, 0

        def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal trial, trial_level
            trial = self._moved(first, axes @ (x / roots)) if x.any() else first
            rise = trial.value - accepted.value
            if not np.isfinite([rise, *trial.gradient]).all():
                return 1e10, 0 * x
            if abs(rise) <= accepted.noise:  # the gradients tell it better
                rise = (trial.gradient + accepted.gradient) @ (trial.place - accepted.place) / 2
            trial_level = level + rise
            return -trial_level, -(trial.gradient * ~self.at_bound(trial)) @ axes / roots

        def accept(x: np.ndarray) -> None:
            nonlocal accepted, level, taken
            accepted, level, taken = trial, trial_level, taken + 1
            report(accepted)
            at_edge = (np.abs(x) > 0.999 * _LONGEST_STEP * roots).any()
            at_edge |= (self.at_bound(accepted) != self.at_bound(first)).any()
            if at_edge or self.gain(accepted) <= self.tolerance:
                raise StopIteration

        box = _LONGEST_STEP * np.outer(roots, [-1, 1])
        options = {"maxiter": min(steps, _MOST_STEPS_A_RUN), "ftol": 0, "gtol": 0, "maxls": 8}
        minimize(
            loss,
            0 * roots,
            jac=True,
            method="L-BFGS-B",
            bounds=box,
            callback=accept,
            options=options,
        )
        return accepted, taken

    def _jump(self, point: Iterate) -> Iterate | None:
        """Near a limit of a family, such as a scale of 0, the objective levels off as e^-x and
        looks converged. So such a coordinate tries a long step, and then its bound."""
        information, unit = np.diag(point.information), np.eye(len(point.place))
        is_flat = (information < 4) | (np.abs(point.gradient) > 0.4 * information)
        for axis in np.flatnonzero(is_flat & ~self.at_bound(point)):
            slope, travel = point.gradient[axis], point.place[axis] - self.origin[axis]
            trial = self._moved(point, unit[axis] * np.copysign(_LEAP, slope))
            if trial.value > point.value + point.noise:
                return trial
            if abs(travel) > 0.1:
                trial = self._moved(point, unit[axis] * np.copysign(1e3, travel))
                if trial.value >= point.value - point.noise:
                    self.pinned[axis] = True
                    return trial
        return None

    def lbfgs(self, point: Iterate, steps: int, report: Report, *, jumps: bool = True) -> Iterate:
        """Until it converges or is stuck, reporting each point that it moves to."""
        while np.isfinite([point.value, *point.gradient]).all():
            self.converged = self.gain(point) <= self.tolerance
            if self.converged and jumps and (jump := self._jump(point)):
                report(point := jump)
                continue
            if self.converged or steps <= 0:
                break
            point, taken = self._run(point, steps, report)
            steps -= taken
            if not taken:
                self.converged = self.gain(point) <= point.noise
                break
        return point
