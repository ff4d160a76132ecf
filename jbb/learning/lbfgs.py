"""optax's L-BFGS, driven from the host, on a sum over data sets and within bounds."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jbb.numerics.arrays import Array
from jbb.runtime.kernels import Kernel

_MEMORY = 8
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


@Kernel
def _quasi_newton(places: Array, gradients: Array) -> dict[str, Array]:
    """The L-BFGS direction after these points. Replaying them lets the coordinates change."""
    import optax

    lbfgs = optax.scale_by_lbfgs(_MEMORY)

    def update(state: Any, point: tuple[Array, Array]) -> tuple[Any, Array]:
        return lbfgs.update(-point[1], state, point[0])[::-1]

    return {"direction": -jax.lax.scan(update, lbfgs.init(places[0]), (places, gradients))[1][-1]}


class Ascent:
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

    def _whitening(self, point: Iterate) -> tuple[np.ndarray, np.ndarray]:
        """Matrices for gradients and for places, in whose coordinates the curvature is about 1."""
        free = ~self.at_bound(point)
        sizes, axes = np.linalg.eigh(point.information * np.outer(free, free))
        # The 1 keeps steps short where the data say next to nothing.
        root = np.sqrt(np.maximum(sizes, 0) + 1)
        return free[:, None] * axes / root, free[:, None] * axes * root

    def gain(self, point: Iterate) -> float:
        """An estimate of how far the value is below the maximum."""
        return 0.5 * float(np.sum((point.gradient @ self._whitening(point)[0]) ** 2))

    def _direction(self, history: list[Iterate]) -> np.ndarray:
        for_gradients, for_places = self._whitening(point := history[-1])
        direction = point.gradient @ for_gradients
        if len(history) > 1:
            recent = (history[:1] * _MEMORY + history)[-_MEMORY - 1 :]
            found = _quasi_newton(
                np.array([p.place for p in recent]) @ for_places,
                np.array([p.gradient for p in recent]) @ for_gradients,
            )
            if (turned := np.asarray(found["direction"])) @ direction > 0:
                direction = turned
        return for_gradients @ direction

    def _search(self, point: Iterate, direction: np.ndarray) -> Iterate | None:
        """A point on the line that meets Wolfe's conditions, as far as the noise lets one tell."""
        longest = _LONGEST_STEP / np.abs(direction).max()
        length, best = min(1.0, longest), None
        for _ in range(12):
            trial = self.objective(
                np.clip(point.place + length * direction, self.lower, self.upper)
            )
            step = trial.place - point.place
            before, after = point.gradient @ step, trial.gradient @ step
            rise = trial.value - point.value
            if abs(rise) <= point.noise:
                rise = (before + after) / 2
            if rise > 1e-4 * abs(before) and np.isfinite(trial.gradient).all():
                if after < 0.7 * before or length >= longest:
                    return trial
                best, length = trial, min(4 * length, longest)
            elif best is not None:
                break
            else:
                parabola = before / (2 * (before - rise)) if rise < before else 0.1
                length = longest = length * min(max(parabola, 0.01), 0.5)
        return best

    def _flat(self, point: Iterate) -> np.ndarray:
        """The coordinates that may be near a limit of their family, such as a scale of 0."""
        information = np.diag(point.information)
        flat = (information < 4) | (np.abs(point.gradient) > 0.4 * information)
        return np.flatnonzero(flat & ~self.at_bound(point))

    def _moved(self, point: Iterate, axis: int, shift: float) -> Iterate:
        place = point.place.copy()
        place[axis] += shift
        return self.objective(np.clip(place, self.lower, self.upper))

    def _leap(self, point: Iterate, tried: dict[int, float]) -> Iterate | None:
        """A long step in one coordinate. Near a limit the objective levels off as e^-x, where
        Newton's steps never grow."""
        for axis in self._flat(point):
            if abs(point.place[axis] - tried.get(axis, np.inf)) > 0.5:
                tried[axis], slope = point.place[axis], point.gradient[axis]
                trial = self._moved(point, axis, np.copysign(_LEAP, slope))
                after = trial.gradient[axis]
                stranded = after * slope < 0 and abs(after) < abs(slope)  # beyond the peak
                if trial.value > point.value + point.noise and not stranded:
                    return trial
        return None

    def _pin(self, point: Iterate) -> Iterate | None:
        """After convergence: the point with one more coordinate at its bound, if no worse."""
        travel = point.place - self.origin
        for axis in self._flat(point):
            if abs(travel[axis]) > 0.1:
                trial = self._moved(point, axis, np.copysign(np.inf, travel[axis]))
                if trial.value >= point.value - point.noise:
                    self.pinned[axis] = True
                    return trial
        return None

    def lbfgs(
        self, start: np.ndarray, *, leaps: bool = True, curvature: np.ndarray | None = None
    ) -> Iterator[Iterate]:
        """The start, and each point that L-BFGS moves to until it converges or is stuck.

        A `curvature` that is known at the start guides the first step.
        """
        history = [self.objective(start)]
        tried: dict[int, float] = {}
        while True:
            yield (point := history[-1])
            if not np.isfinite([point.value, *point.gradient]).all():
                return
            gain = self.gain(point)
            self.converged = gain <= self.tolerance
            jump = None
            if leaps and gain < 8 and (self.converged or len(history) > 1):
                jump = self._leap(point, tried)
            if leaps and self.converged and not jump:
                jump = self._pin(point)
            if jump:
                history, self.converged = [jump], False
                continue
            if self.converged:
                return
            known = history if curvature is None else [point._replace(information=curvature)]
            found, curvature = self._search(point, self._direction(known)), None
            if found is None and len(history) > 1:
                history = [point]
                found = self._search(point, self._direction(history))
            if found is None:
                self.converged = gain <= point.noise
                return
            curved = (found.place - point.place) @ (point.gradient - found.gradient) > 0
            kept = history[-_MEMORY:] if curved else []
            history = [*(old._replace(details=None) for old in kept), found]

    def settle(self, point: Iterate) -> Iterate:
        """After another optimiser: with each coordinate at its bound where its optimum lies."""
        self.converged = self.gain(point) <= self.tolerance
        while self.converged and (pinned := self._pin(point)):
            point = pinned
        return point
