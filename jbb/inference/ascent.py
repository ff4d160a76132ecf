"""optax's optimisers, driven from the host, on a sum over data sets and within bounds."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbb.numerics.arrays import Array
from jbb.numerics.kernels import Kernel

_MEMORY = 8
_LONGEST_STEP = 3.0  # in any one coordinate, which is a log or a logit


class Point(NamedTuple):
    """The objective at one place."""

    place: np.ndarray
    value: float
    gradient: np.ndarray
    # The sum of the outer products of the data sets' gradients, which estimates the curvature.
    information: np.ndarray
    noise: float  # how far `value` may be off
    details: Any = None


Objective = Callable[[np.ndarray], Point]


@Kernel
def _quasi_newton(places: Array, gradients: Array) -> dict[str, Array]:
    """The L-BFGS direction after these points. Replaying them lets the coordinates change."""
    import optax

    lbfgs = optax.scale_by_lbfgs(_MEMORY)

    def update(state: Any, point: tuple[Array, Array]) -> tuple[Any, Array]:
        return lbfgs.update(-point[1], state, point[0])[::-1]

    return {"direction": -jax.lax.scan(update, lbfgs.init(places[0]), (places, gradients))[1][-1]}


def _as_loss(objective: Objective, lower: Array, upper: Array, size: int) -> Callable:
    """The objective as a function that JAX can differentiate, though not compile."""

    def value_and_gradient(place: Array) -> tuple[Array, Array]:
        with jax.disable_jit(False):
            point = objective(np.clip(np.asarray(place), lower, upper))
        return jnp.asarray(-point.value / size), jnp.asarray(-point.gradient / size)

    def jvp(places: Array, tangents: Array) -> tuple[Array, Array]:
        value, gradient = value_and_gradient(places[0])
        return value, gradient @ tangents[0]

    loss = jax.custom_jvp(lambda place: value_and_gradient(place)[0])
    loss.defjvp(jvp)
    return loss


class _NeedsLoss(Exception):
    """An optimiser has asked for the loss at a point of its own, as a line search does."""


class _Stepper:
    """An optax optimiser and its state: compiled if it can be, and otherwise run step by step."""

    def __init__(self, optimizer: Any, start: np.ndarray) -> None:
        import optax

        def refuse(*_: Any, **__: Any) -> None:
            raise _NeedsLoss

        self._optimizer = optax.with_extra_args_support(optimizer)
        self._compiled: Any = jax.jit(partial(self._update, refuse))
        with jax.enable_x64():
            self._state = self._optimizer.init(jnp.asarray(start))

    def _update(self, loss: Callable, state: Any, *point: Array) -> tuple[Array, Any]:
        place, value, slope = map(jnp.asarray, point)
        return self._optimizer.update(slope, state, place, value=value, grad=slope, value_fn=loss)

    def update(self, place: Array, value: float, slope: Array, loss: Callable) -> np.ndarray:
        with jax.enable_x64():
            if self._compiled:
                try:
                    update, self._state = self._compiled(self._state, place, value, slope)
                    return np.asarray(update)
                except _NeedsLoss:
                    self._compiled = None
            # Without jit, the loops of a line search run on the host, where the objective is.
            with jax.disable_jit():
                update, self._state = self._update(loss, self._state, place, value, slope)
        return np.asarray(update)


class Ascent:
    """A search for a maximum.

    Attributes:
        tolerance: It has converged when no more than this is left to gain.
        pinned: The coordinates whose optimum has been found to lie at a bound.
    """

    def __init__(
        self, objective: Objective, lower: np.ndarray, upper: np.ndarray, tolerance: float
    ) -> None:
        self.objective, self.lower, self.upper, self.tolerance = objective, lower, upper, tolerance
        self.pinned = np.zeros(len(lower), bool)
        self.converged = False

    def at_bound(self, point: Point) -> np.ndarray:
        bound = np.where(point.gradient > 0, self.upper, self.lower)
        return self.pinned | (point.place == bound)

    def _whitening(self, point: Point) -> tuple[np.ndarray, np.ndarray]:
        """Matrices for gradients and for places, in whose coordinates the curvature is about 1."""
        free = ~self.at_bound(point)
        sizes, axes = np.linalg.eigh(point.information * np.outer(free, free))
        # The 1 keeps steps short where the data say next to nothing.
        root = np.sqrt(np.maximum(sizes, 0) + 1)
        return free[:, None] * axes / root, free[:, None] * axes * root

    def gain(self, point: Point) -> float:
        """An estimate of how far the value is below the maximum."""
        return 0.5 * float(np.sum((point.gradient @ self._whitening(point)[0]) ** 2))

    def _direction(self, history: list[Point]) -> np.ndarray:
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

    def _search(self, point: Point, direction: np.ndarray) -> Point | None:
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

    def _leap(self, point: Point, tried: dict[int, float]) -> Point | None:
        """The point with one more coordinate at its bound, if that is where its optimum lies.

        Towards a limit of a family the objective levels off as e^-x, so no search would arrive.
        As a parabola in e^-x, it peaks at the limit if the leap there gains half the slope.
        """
        flat = (np.diag(point.information) < 4) & ~self.at_bound(point) & (point.gradient != 0)
        for axis in np.flatnonzero(flat):
            if abs(point.place[axis] - tried.get(axis, np.inf)) < 0.5:
                continue
            tried[axis], place, slope = point.place[axis], point.place.copy(), point.gradient[axis]
            place[axis] = (self.upper if slope > 0 else self.lower)[axis]
            trial = self.objective(place)
            if trial.value - point.value >= 0.49 * abs(slope) - point.noise:
                self.pinned[axis] = True
                return trial
        return None

    def lbfgs(
        self, start: np.ndarray, *, leaps: bool = True, curvature: np.ndarray | None = None
    ) -> Iterator[Point]:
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
            if leaps and gain < 0.5 and len(history) > 1 and (leap := self._leap(point, tried)):
                history = [leap]
                continue
            self.converged = gain <= self.tolerance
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

    def settle(self, point: Point) -> Point:
        """After another optimiser: with each coordinate at its bound where its optimum lies."""
        tried: dict[int, float] = {}
        while self.gain(point) < 0.5 and (leap := self._leap(point, tried)):
            point = leap
        self.converged = self.gain(point) <= self.tolerance
        return point

    def follow(
        self, optimizer: Any, start: np.ndarray, objective_at: Callable[[int], Objective], size: int
    ) -> Iterator[Point]:
        """The points of any optax optimiser, which sees the loss for each of `size` data sets."""
        stepper, place = _Stepper(optimizer, start), start
        for step in count():
            objective = objective_at(step)
            yield (point := objective(place))
            loss = _as_loss(objective, self.lower, self.upper, size)
            update = stepper.update(place, -point.value / size, -point.gradient / size, loss)
            place = np.clip(place + update, self.lower, self.upper)
            if not np.isfinite(place).all():
                return
