"""Running NumPyro's NUTS in compiled pieces, which serve any data of the same shape."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import hmc

from jbb.data.tables import Table
from jbb.inference.laplace import log_density
from jbb.inference.transport import Standardise, Transport
from jbb.models.base import Model
from jbb.numerics.arrays import Array, padded_size
from jbb.runtime.kernels import map_threads
from jbb.runtime.progress import progress_bar

_STEPS_A_CALL = 250
_STATISTICS = {
    "diverging": "diverging",
    "acceptance_rate": "accept_prob",
    "energy": "energy",
    "n_steps": "num_steps",
}


def _potential(model: Model, rows: Array, transport: Transport | Standardise) -> Callable:
    def potential(z: Array) -> Array:
        coordinates, log_jacobian = transport.apply(model, z)
        return -(log_density(model, coordinates, Table(*rows[:, 0])) + log_jacobian)

    return potential


def _advance(
    state: Any, fresh: Array, key: Array, target: Array, arguments: tuple, *, size: int, warmup: int
) -> Any:
    """Start a chain if it is `fresh`, then take a call's worth of steps."""
    start, step = hmc(potential_fn_gen=_potential, algo="NUTS")
    place, key = jax.random.split(key)
    new = start(
        jax.random.uniform(place, (size,), minval=-1.5, maxval=1.5),
        warmup,
        step_size=0.5,
        dense_mass=size <= 4,
        target_accept_prob=target,
        trajectory_length=None,
        model_args=arguments,
        rng_key=key,
    )
    if state is None:
        return new

    def one(state: Any, _: None) -> tuple[Any, Any]:
        state = step(state, arguments)
        coordinates, _ = arguments[2].apply(arguments[0], state.z)
        statistics = {name: getattr(state, field) for name, field in _STATISTICS.items()}
        statistics |= {"lp": -state.potential_energy, "step_size": state.adapt_state.step_size}
        return state, (coordinates, statistics)

    return jax.lax.scan(
        one, jax.tree.map(partial(jnp.where, fresh), new, state), length=_STEPS_A_CALL
    )


_jitted = jax.jit(_advance, static_argnames=("size", "warmup"))


def run_chains(
    model: Model,
    table: Table,
    chains: int,
    warmup: int,
    draws: int,
    target: float,
    seed: int,
    progress: bool,
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    model = model.pinned()
    transport = (Standardise if model.rates_per_group else Transport).of(model, table)
    size = table.weight.shape[1] if model.rates_per_group else len(model.free)
    if not model.rates_per_group:
        table = table.distinct()[0]
    width = size if model.rates_per_group else padded_size(table.weight.shape[1], 8, 2)
    calls, static = -(-(warmup + draws) // _STEPS_A_CALL), {"size": size, "warmup": warmup}
    skipped, first = divmod(warmup, _STEPS_A_CALL)
    with jax.enable_x64():
        arguments = jax.device_put((model, table.resized(width), transport))
        keys = np.random.default_rng(seed).integers(2**32, size=(chains, 2), dtype=np.uint32)
        shapes = _jitted.eval_shape(None, True, keys[0], target, arguments, **static)
        blank = jax.tree.map(lambda s: np.zeros(s.shape, s.dtype), shapes)

    with progress_bar("Sampling", chains * calls, shown=progress) as advance:

        def chain(key: np.ndarray) -> Any:
            state, pieces = blank, []
            with jax.enable_x64():
                for call in range(calls):
                    # Through NumPy, which drops weak types, so that every call has one signature.
                    state, piece = jax.device_get(
                        _jitted(state, call == 0, key, target, arguments, **static)
                    )
                    if call >= skipped:
                        pieces.append(piece)
                    advance(1)
            return jax.tree.map(lambda *p: np.concatenate(p)[first : first + draws], *pieces)

        return jax.tree.map(lambda *each: np.stack(each), *map_threads(chain, keys))
