"""Running one function over equal blocks of a batch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import dynamic_update_index_in_dim

from jbb.numerics.arrays import Array

BLOCKS_A_CALL = 32  # on a CPU, enough to hide the cost of a call


def map_blocks(function: Callable[[Any, Any], Any], common: Any, blocks: Any, count: Array) -> Any:
    """`function(common, block)` for the first `count` along the first axis of `blocks`. One at a
    time, which stays in the processor's cache."""
    # Jitted, so that it is traced once for its shapes and its use.
    jitted = jax.jit(function)
    shapes = jitted.eval_shape(common, jax.tree.map(lambda leaf: leaf[0], blocks))
    blank = jax.tree.map(lambda s: jnp.zeros((BLOCKS_A_CALL, *s.shape), s.dtype), shapes)

    def fill(index: Array, outputs: Any) -> Any:
        output = jitted(common, jax.tree.map(lambda leaf: leaf[index], blocks))
        return jax.tree.map(
            partial(dynamic_update_index_in_dim, index=index, axis=0), outputs, output
        )

    return jax.lax.fori_loop(0, count, fill, blank)


def room(bytes_each: int) -> int:
    """How many things of this size an eighth of the accelerator's memory holds, as a power of 2."""
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 2**33)
    return 2 ** max((memory // 8 // bytes_each).bit_length() - 1, 0)
