"""A batch on the routes, with the queues on the device: for accelerators, and for traced code."""

import logging
import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbb.data.tables import Table
from jbb.inference.quadrature.integrand import Extras, target
from jbb.inference.quadrature.routes import Batch, integrate_block
from jbb.inference.quadrature.sizes import ROUTES, Route
from jbb.models.hints.base import Hints
from jbb.numerics.arrays import Array, on_accelerator, pad, padded_size
from jbb.runtime.blocks import room
from jbb.runtime.kernels import Kernel
from jbb.runtime.threads import map_threads

# Generously, a kernel's working arrays for a node, and a batch's for a group.
_BYTES_A_NODE, _BYTES_A_GROUP = 160, 160


class Progress(NamedTuple):
    """What is known of a batch so far."""

    outputs: dict[str, Array]
    pending: Array
    work: Array = 0  # the nodes that were needed, and those computed, which include padding


def take_route(
    batch: Batch,
    progress: Progress,
    allowed: Array,
    route: Route,
    extras: Extras | None,
    expected: int,
) -> Progress:
    """The route on the pending data sets that are `allowed`, of which about so many are expected.

    A CPU takes one block at a time. An accelerator takes as many as its memory holds, unless that
    would leave much of the last step empty.
    """
    step, nodes = 1, math.prod(route.sizes_for(len(batch.hints.nesting)))
    if on_accelerator():
        route = route._replace(lanes=min(max(expected // 2**13, 8), route.lanes))
        at_once = min(max(expected // 64, min(expected, 64)), room(_BYTES_A_NODE * nodes))
        step = max(at_once // route.lanes, 1)
    taken = progress.pending & allowed & batch.accepted_by(route)
    queue = batch.queue(route, slice(None), taken)
    block = jax.jit(partial(integrate_block, route=route, extras=extras))

    def integrate(index: Array) -> tuple[Array, dict[str, Array]]:
        if step == 1:
            members = queue.members(index, route.lanes)
            return members, block(batch.hints, batch.gathered(route, members))
        members = queue.members(step * index + jnp.arange(step), route.lanes)
        return members, jax.vmap(block, (None, 0), -2)(batch.hints, batch.gathered(route, members))

    def record(index: Array, outputs: dict[str, Array]) -> dict[str, Array]:
        members, own = integrate(index)
        return {name: outputs[name].at[..., members].set(own[name]) for name in own}

    members, shapes = jax.eval_shape(integrate, queue.count)
    outputs = progress.outputs or {
        name: jnp.full((*own.shape[: -members.ndim], len(taken)), np.nan)
        for name, own in shapes.items()
    }
    steps = -(-queue.count // step)
    outputs = jax.lax.fori_loop(0, steps, record, outputs)
    settled = taken & (outputs["error"] <= target(batch.summary.trials))
    work = progress.work + nodes * jnp.stack([taken.sum(), steps * members.size])
    return Progress(outputs, progress.pending & ~settled, work)


def _takers(batch: Batch, pending: Array) -> Array:
    return jnp.stack([(pending & batch.accepted_by(route)).sum() for route in batch.suited(ROUTES)])


@Kernel
def _start(hints: Hints, table: Table, count: Array) -> tuple[Batch, Progress, Array]:
    batch, pending = Batch.of(hints, table), jnp.arange(len(table.weight)) < count
    return batch, Progress({}, pending, jnp.zeros(2, int)), _takers(batch, pending)


@Kernel
def _advance(
    batch: Batch, progress: Progress, *, route: Route, extras: Extras | None, expected: int
) -> tuple[Progress, Array]:
    progress = take_route(batch, progress, True, route, extras, expected)
    return progress, _takers(batch, progress.pending)


def on_one_device(hints: Hints, table: Table, extras: Extras | None, fewest: float) -> Progress:
    """The counts go to the device once, and the results come back once. Between the routes the
    host reads just how many data sets each would take."""
    count = len(table.weight)
    size, width = padded_size(count, 1024, 4), padded_size(table.width, 8, 2)
    with jax.enable_x64():
        table = jax.device_put(table).resized(width).map(lambda column: pad(column, size))
    batch, progress, takers = _start.on_device(hints, table, count)
    for place, route in enumerate(batch.suited(ROUTES)):
        if route.is_worth(own := int(np.asarray(takers)[place]), fewest):
            options = {"extras": extras, "expected": padded_size(own, 512, 8)}
            route = route._replace(width=min(route.width, width)) if route.adapt else route
            progress, takers = _advance.on_device(batch, progress, route=route, **options)
    outputs, pending, work = jax.device_get(progress)
    logging.getLogger("jbb").debug("%d nodes were needed, and %d computed", *work)
    return Progress({name: x[..., :count] for name, x in outputs.items()}, pending[:count], work)


def integrate_on_devices(
    hints: Hints, table: Table, extras: Extras | None, fewest: float
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """As `integrate_by_routes`, in equal parts on all the local devices."""
    devices, count = jax.local_devices(), len(table.weight)
    rounds = math.ceil(count / len(devices) / room(_BYTES_A_GROUP * 2 * table.width))
    size = math.ceil(count / len(devices) / rounds)

    def on(place: int) -> list[Progress]:
        firsts = range(place * rounds * size, min((place + 1) * rounds * size, count), size)
        with jax.default_device(devices[place]):
            parts = (table.take(slice(first, first + size)) for first in firsts)
            return [on_one_device(hints, part, extras, fewest) for part in parts]

    parts = [part for each in map_threads(on, range(len(devices))) for part in each]
    known = next((part.outputs for part in parts if part.outputs), {})

    def column(part: Progress, name: str) -> np.ndarray:
        return part.outputs.get(name, np.empty((*known[name].shape[:-1], len(part.pending))))

    outputs = {name: np.concatenate([column(part, name) for part in parts], -1) for name in known}
    return outputs, np.flatnonzero(np.concatenate([part.pending for part in parts]))
