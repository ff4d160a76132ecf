"""A batch on the routes. Each is tried on the data sets that the one before could not settle."""

import math
from functools import partial
from typing import Any

import numpy as np

from jbb.data.tables import Table
from jbb.inference.quadrature.integrand import Extras, target
from jbb.inference.quadrature.routes import Batch, integrate_block
from jbb.inference.quadrature.sizes import ROUTES, Route
from jbb.models.hints.base import Hints
from jbb.runtime.blocks import blocks_per_call, map_blocks
from jbb.runtime.kernels import Kernel
from jbb.runtime.threads import CORES, map_threads


@Kernel
def _integrate(hints: Hints, blocks: Any, *, route: Route, extras: Extras | None) -> dict:
    return map_blocks(partial(integrate_block, route=route, extras=extras), hints, *blocks)


def integrate_by_routes(
    hints: Hints, table: Table, extras: Extras | None, fewest: float
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The kernels' outputs for every data set, and the positions of those that no route settled.
    A fast route needs `fewest` takers to be used."""
    batch = Batch.of(hints, table)
    results: dict[str, np.ndarray] = {}
    pending, aim = np.ones(len(batch.used), bool), target(batch.summary.trials)

    def take(route: Route) -> None:
        takers, lanes = np.flatnonzero(pending & batch.accepted_by(route)), batch.lanes(route)
        # Shared nodes need more takers, since each kind of data set fills a block of its own.
        if len(takers) < max(0 if route.adapt else fewest * (4 if route.shared else 1), 1):
            return
        queue = batch.queue(route, takers, True)
        capacity = blocks_per_call(lanes * math.prod(route.sizes_for(len(hints.nesting))))

        def call(blocks: np.ndarray) -> None:
            count, members = len(blocks), takers[queue.members(np.resize(blocks, capacity), lanes)]
            given = batch.gathered(route, members), np.arange(capacity) < count
            members, outputs = members[:count], _integrate(hints, given, route=route, extras=extras)
            for name, output in outputs.items():
                blank = np.empty((*output.shape[1:-1], len(pending)))
                results.setdefault(name, blank)[..., members] = np.moveaxis(output[:count], 0, -2)
            pending[members] = ~(outputs["error"][:count] <= aim[members])

        # As many calls for each core, even where one would hold all the blocks.
        calls = min(CORES * math.ceil(queue.count / capacity / CORES), queue.count)
        map_threads(call, np.array_split(np.arange(queue.count), calls))

    for route in filter(batch.suits, ROUTES):
        take(route)
    return results, np.flatnonzero(pending)
