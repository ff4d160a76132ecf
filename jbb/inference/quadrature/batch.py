"""The routes for many data sets. Each is tried on those that the one before could not settle.

On a route, the nodes that a data set gets depend on its own counts alone.
"""

import math
from collections.abc import Iterator
from functools import partial
from operator import call
from typing import Any

import numpy as np

from jbb.data.tables import Table
from jbb.data.tallies import SMALL_BASES, SmallTallies, SmallZeros
from jbb.inference.quadrature.integrand import Extras, Integrand, target
from jbb.inference.quadrature.sizes import ROUTES, Route
from jbb.models.hints.base import Hints, Summary
from jbb.numerics.arrays import Array
from jbb.numerics.quadrature import ErrorChecks
from jbb.runtime.blocks import blocks_per_call, map_blocks
from jbb.runtime.kernels import CORES, Kernel, map_threads


def _cells(summary: Summary) -> tuple[np.ndarray, Summary]:
    """A key that similar data sets share, and the summary that stands for all with that key."""
    sure = np.maximum(summary.successes + summary.failures, 1)
    size, groups = np.rint(np.log2(sure)), np.rint(np.log2(np.maximum(summary.groups, 1)))
    doubt = np.ceil(2 * np.log2(1 + summary.zero_failures / sure))
    trials, high = 2**size, summary.successes > summary.failures
    # On the arcsine scale the pooled posterior has the same width at every rate.
    step = 1.0 / np.sqrt(trials)
    place = np.floor(np.arcsin(np.sqrt(np.minimum(*summary[:2]) / sure)) / step)
    rarer = trials * np.sin((place + 0.5) * step) ** 2 * (place > 0)
    successes = np.where(high, trials - rarer, rarer)
    failures = (trials - successes) * (summary.failures > 0)
    doubtful = trials * (2 ** (doubt / 2) - 1)
    key = (((size * 32 + groups) * 32 + doubt) * 4 + 2 * high + (failures > 0)) * 128 + place
    summary = Summary(successes, failures, 2**groups, 0 * key, doubtful, np.ones_like(key))
    return key.astype(np.int32), summary


def _blocks(key: np.ndarray, lanes: int, shared: bool) -> np.ndarray:
    """Positions sorted by key into rows of `lanes`; where shared, a row holds one key only.

    Short rows repeat their last entry.
    """
    order = np.argsort(key, kind="stable")
    starts = np.flatnonzero(np.diff(key[order], prepend=-1)) if shared else np.zeros(1, int)
    ends = np.append(starts[1:], len(key))
    rows = -((starts - ends) // lanes)
    within = np.arange(rows.sum()) - np.repeat(np.cumsum(rows) - rows, rows)
    places = (np.repeat(starts, rows) + lanes * within)[:, None] + np.arange(lanes)
    return order[np.minimum(places, np.repeat(ends, rows)[:, None] - 1)]


@Kernel
def _integrate(hints: Hints, blocks: Any, *, route: Route, extras: Extras | None) -> dict:
    def one_block(hints: Hints, block: Any) -> dict[str, Array]:
        parts, summary, shared = block
        if route.shared:
            zeros = (SmallZeros.of(part, route.shared) for part in parts[1:])
            parts = (SmallTallies.of(parts[0], route.shared), *zeros)
        integrand = Integrand(hints, parts, summary).prepared()
        *outer, inner = route.sizes_for(len(hints.nesting))
        checks = ErrorChecks.SPECTRUM if route.shared else ErrorChecks.LOCAL
        checks = ErrorChecks.ALL if route.adapt else checks
        integral = integrand.integrate((*outer, round(inner * hints.roughness)), checks, shared)
        interpolation = SMALL_BASES[route.shared][1] * summary.trials if route.shared else 0.0
        error = integrand.errors(integral, interpolation).sum(axis=0)
        further = extras(Integrand(hints, parts, summary), integral) if extras else {}
        return {"log_evidence": integral.log_value, "error": error} | further

    return map_blocks(one_block, hints, *blocks)


class _Batch:
    """Data sets under one model, and what is known of their integrals so far."""

    def __init__(self, hints: Hints, table: Table, extras: Extras | None) -> None:
        self.hints, self.table, self.extras = hints, table, extras
        self.summary = hints.summarise(table)
        self.parts = [part.packed() for part in hints.split(table)]
        looped = self.parts[:1] if hints.counts_each else self.parts
        self.used = np.max([np.count_nonzero(part.weight, axis=1) for part in looped], axis=0)
        self.looped = len(looped)
        self.pending = np.ones(len(self.used), bool)
        self.results: dict[str, np.ndarray] = {}

    def accepted_by(self, route: Route) -> np.ndarray:
        accepted = self.pending & (self.used <= route.width)
        if route.shared and accepted.any():
            accepted &= self.hints.separable and self.looped == 1
            accepted &= self.summary.trials <= 64 * max(route.width, 32)
            accepted &= self.table.total(self.table.trials > route.shared) == 0
        if not route.adapt:
            # Very many groups hide a peak between fixed nodes, and very many events outrun them.
            events, groups = np.minimum(*self.summary[:2]), self.summary.groups
            least, most = (limit * groups for limit in route.events)
            accepted &= (groups <= 128) & (least <= events) & (events <= most)
        return accepted

    def calls(self, route: Route, fewest: float) -> Iterator[partial[None]]:
        sizes, members = (
            route.sizes_for(len(self.hints.nesting)),
            np.flatnonzero(self.accepted_by(route)),
        )
        # Shared nodes need more takers, since each kind of data set fills a block of its own.
        too_few = len(members) < fewest * (4 if route.shared else 1) and not route.adapt
        if not sizes or not len(members) or too_few:
            return
        key, cells, lanes = self.used[members].astype(np.int16), None, route.lanes
        if route.shared:
            key, cells = _cells(Summary(*(field[members] for field in self.summary)))
            # Each zero group adds a pass over the nodes, so that padding a block costs more.
            zeros = sum(part.width for part in self.parts[1:])
            lanes = min(lanes, 16 if zeros > 8 else 64 if zeros else lanes)
        blocks = _blocks(key, lanes, bool(route.shared))
        capacity = blocks_per_call(lanes * math.prod(sizes))
        # At least a call for each core, even where one would hold all the blocks.
        for rows in np.array_split(
            blocks, max(-(-len(blocks) // capacity), min(len(blocks), CORES))
        ):
            count, rows = len(rows), np.resize(rows, (capacity, lanes))
            shared = cells and Summary(*(field[rows[:, :1]] for field in cells))
            yield partial(self.run, route, members[rows], count, shared)

    def run(self, route: Route, members: np.ndarray, count: int, shared: Summary | None) -> None:
        def gather(place: int, part: Table) -> Table:
            if place >= self.looped:
                return part.take(members)
            return part.take((members, slice(route.width))).resized(route.width)

        parts = tuple(gather(*each) for each in enumerate(self.parts))
        summary = Summary(*(field[members] for field in self.summary))
        blocks = ((parts, summary, shared), np.arange(len(members)) < count)
        outputs = _integrate(self.hints, blocks, route=route, extras=self.extras)
        self.record(members[:count], {n: np.moveaxis(x[:count], 0, -2) for n, x in outputs.items()})

    def record(self, members: np.ndarray, outputs: dict[str, Array]) -> None:
        for name, output in outputs.items():
            blank = np.empty((*output.shape[: -members.ndim], len(self.pending)))
            self.results.setdefault(name, blank)[..., members] = output
        self.pending[members] = ~(outputs["error"] <= target(self.summary.trials[members]))


def integrate_by_routes(
    hints: Hints, table: Table, extras: Extras | None, fewest: float
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The kernels' outputs for every data set, and the positions of those that no route settled.
    A fast route needs `fewest` takers to be used."""
    batch = _Batch(hints, table, extras)
    for route in ROUTES:
        if batch.pending.any():
            map_threads(call, batch.calls(route, fewest))
    return batch.results, np.flatnonzero(batch.pending)
