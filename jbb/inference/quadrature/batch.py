"""A batch on the routes, on a CPU: the host queues the blocks, and each core takes some of them.

Each route is tried on the data sets that those before it could not settle.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from jbb.data.tables import Table
from jbb.inference.quadrature.integrand import Extras, target
from jbb.inference.quadrature.routes import Batch, integrate_block
from jbb.inference.quadrature.sizes import ROUTES, Route
from jbb.models.hints.base import Hints
from jbb.runtime.blocks import BLOCKS_A_CALL, map_blocks
from jbb.runtime.kernels import Kernel
from jbb.runtime.threads import CORES, map_threads


@Kernel
def _integrate(
    hints: Hints, blocks: Any, count: int, *, route: Route, extras: Extras | None
) -> dict:
    return map_blocks(partial(integrate_block, route=route, extras=extras), hints, blocks, count)


def integrate_by_routes(
    hints: Hints, table: Table, extras: Extras | None, fewest: float
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The kernels' outputs for every data set, and the positions of those that no route settled.
    A fast route needs `fewest` takers to be used."""
    batch = Batch.of(hints, table)
    results: dict[str, np.ndarray] = {}
    pending, aim = np.ones(len(batch.used), bool), target(batch.summary.trials)

    def take(route: Route) -> None:
        takers = np.flatnonzero(pending & batch.accepted_by(route))
        if not route.is_worth(len(takers), fewest):
            return
        queue = batch.queue(route, takers, True)

        def call(blocks: np.ndarray) -> None:
            members = takers[queue.members(np.resize(blocks, BLOCKS_A_CALL), route.lanes)]
            given, count = batch.gathered(route, members), len(blocks)
            outputs = _integrate(hints, given, count, route=route, extras=extras)
            members = members[:count]
            for name, output in outputs.items():
                blank = np.empty((*output.shape[1:-1], len(pending)))
                results.setdefault(name, blank)[..., members] = np.moveaxis(output[:count], 0, -2)
            pending[members] = ~(outputs["error"][:count] <= aim[members])

        # As many calls for each core, even where one would hold all the blocks.
        calls = min(CORES * math.ceil(queue.count / BLOCKS_A_CALL / CORES), queue.count)
        map_threads(call, np.array_split(np.arange(queue.count), calls))

    for route in batch.suited(ROUTES):
        take(route)
    return results, np.flatnonzero(pending)
