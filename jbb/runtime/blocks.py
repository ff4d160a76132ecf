"""Running one function over equal blocks of a batch, on every local device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import dynamic_update_index_in_dim
from jax.sharding import Mesh, PartitionSpec

from jbb.numerics.arrays import Array
from jbb.runtime.threads import CORES

_BYTES_A_NODE = 400  # a kernel's working arrays, generously


def blocks_per_call(nodes_a_block: int) -> int:
    """Enough blocks to hide the cost of a call; on an accelerator, what a share of memory holds."""
    devices = jax.local_devices()
    if devices[0].platform == "cpu":
        return 32 * len(devices)
    memory = (devices[0].memory_stats() or {}).get("bytes_limit", 2**32)
    # Every core may have a call under way.
    fitting = max(1, memory // max(16, 2 * CORES) // (_BYTES_A_NODE * nodes_a_block))
    return min(2 ** int(np.log2(fitting)), 1024) * len(devices)


def map_blocks(function: Callable[[Any, Any], Any], common: Any, blocks: Any, active: Array) -> Any:
    """`function(common, block)` along the first axis of `blocks`; inactive ones hold nothing."""
    devices = jax.local_devices()
    # Jitted, so that it is traced once for its shapes and its use.
    jitted = jax.jit(function)

    def on_one_device(common: Any, blocks: Any, active: Array) -> Any:
        if devices[0].platform != "cpu":
            return jax.vmap(jitted, in_axes=(None, 0))(common, blocks)
        # One block at a time stays in the processor's cache.
        shapes = jitted.eval_shape(common, jax.tree.map(lambda leaf: leaf[0], blocks))
        blank = jax.tree.map(lambda s: jnp.zeros((len(active), *s.shape), s.dtype), shapes)

        def fill(index: Array, outputs: Any) -> Any:
            output = jitted(common, jax.tree.map(lambda leaf: leaf[index], blocks))
            return jax.tree.map(
                partial(dynamic_update_index_in_dim, index=index, axis=0), outputs, output
            )

        return jax.lax.fori_loop(0, active.sum(), fill, blank)

    if len(devices) == 1:
        return on_one_device(common, blocks, active)
    split = PartitionSpec("blocks")
    return jax.shard_map(
        on_one_device,
        mesh=Mesh(np.array(devices), ("blocks",)),
        in_specs=(PartitionSpec(), split, split),
        out_specs=split,
        check_vma=False,
    )(common, blocks, active)
