"""Any of optax's optimisers, on an objective that is computed on the host."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
lazy import optax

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


def follow(
    maximiser: Maximiser,
    optimizer: Any,
    start: np.ndarray,
    objective_at: Callable[[int], Objective],
    size: int,
) -> Iterator[Iterate]:
    """The points of any optax optimiser, which sees the loss for each of `size` data sets."""
    optimizer, place = optax.with_extra_args_support(optimizer), start
    with jax.enable_x64():
        state = optimizer.init(jnp.asarray(start))
    for step in count():
        objective = objective_at(step)
        yield (point := objective(place))
        loss = _as_loss(objective, maximiser.lower, maximiser.upper, size)
        # Without jit, the loops of a line search run on the host, where the objective is.
        with jax.enable_x64(), jax.disable_jit():
            x, value, slope = map(jnp.asarray, (place, -point.value / size, -point.gradient / size))
            update, state = optimizer.update(
                slope, state, x, value=value, grad=slope, value_fn=loss
            )
        place = np.clip(place + np.asarray(update), maximiser.lower, maximiser.upper)
        if not np.isfinite(place).all():
            return
