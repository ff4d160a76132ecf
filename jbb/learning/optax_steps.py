"""Any of optax's optimisers, on an objective that is computed on the host."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbb.learning.search import Iterate, Maximiser, Objective
from jbb.numerics.arrays import Array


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


def follow(
    maximiser: Maximiser,
    optimizer: Any,
    start: np.ndarray,
    objective_at: Callable[[int], Objective],
    size: int,
) -> Iterator[Iterate]:
    """The points of any optax optimiser, which sees the loss for each of `size` data sets."""
    stepper, place = _Stepper(optimizer, start), start
    for step in count():
        objective = objective_at(step)
        yield (point := objective(place))
        loss = _as_loss(objective, maximiser.lower, maximiser.upper, size)
        update = stepper.update(place, -point.value / size, -point.gradient / size, loss)
        place = np.clip(place + update, maximiser.lower, maximiser.upper)
        if not np.isfinite(place).all():
            return
