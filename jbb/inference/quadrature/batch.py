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

_LANES_ON_NUMPY = 32  # with fewer, the interpreter takes longer than the arithmetic


@Kernel
def _integrate(
    hints: Hints, blocks: Any, count: int, *, route: Route, extras: Extras | None
) -> dict:
    return map_blocks(partial(integrate_block, route=route, extras=extras), hints, blocks, count)


def integrate_by_routes(
    hints: Hints, table: Table, extras: Extras | None, fewest: float, *, compiled: bool = True
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The kernels' outputs for every data set, and the positions of those that no route settled.
    A fast route needs `fewest` takers to be used."""
    batch = Batch.of(hints, table)
    results: dict[str, np.ndarray] = {}
    pending, aim = np.ones(len(batch.used), bool), target(batch.summary.trials)

    def record(members: np.ndarray, outputs: dict[str, np.ndarray]) -> None:
        for name, output in outputs.items():
            blank = np.empty((*output.shape[: -members.ndim], len(pending)))
            results.setdefault(name, blank)[..., members] = output
        pending[members] = ~(outputs["error"] <= aim[members])

    def take(route: Route) -> None:
        takers = np.flatnonzero(pending & batch.accepted_by(route))
        if not route.is_worth(len(takers), fewest):
            return
        lanes = route.lanes if compiled or route.adapt else max(route.lanes, _LANES_ON_NUMPY)
        queue = batch.queue(route._replace(lanes=lanes), takers, True)

        @np.errstate(all="ignore")
        def on_numpy(block: np.ndarray) -> None:
            members = np.unique(takers[queue.members(block, lanes)])
            given = batch.gathered(route, members)
            record(members, integrate_block(hints, given, route=route, extras=extras))

        def call(blocks: np.ndarray) -> None:
            members = takers[queue.members(np.resize(blocks, BLOCKS_A_CALL), lanes)]
            given, count = batch.gathered(route, members), len(blocks)
            outputs = _integrate(hints, given, count, route=route, extras=extras)
            record(members[:count], {n: np.moveaxis(x[:count], 0, -2) for n, x in outputs.items()})

        # As many calls for each core, even where one would hold all the blocks.
        calls = min(CORES * math.ceil(queue.count / BLOCKS_A_CALL / CORES), queue.count)
        every = np.arange(queue.count)
        map_threads(*((call, np.array_split(every, calls)) if compiled else (on_numpy, every)))

    for route in batch.suited(ROUTES):
        take(route)
    return results, np.flatnonzero(pending)
