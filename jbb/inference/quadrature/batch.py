"""The routes for many data sets. Each is tried on those that the one before could not settle.

On a route, the nodes that a data set gets depend on its own counts alone.
"""

import math
from collections.abc import Iterator
from functools import partial
from operator import call
from typing import Any, NamedTuple

import numpy as np

from jbb.data.tables import Summary, Table
from jbb.data.tallies import SMALL_BASES, SmallTallies, SmallZeros
from jbb.inference.quadrature.integrand import Integrand, report, target
from jbb.inference.quadrature.single import Extras, arrange, integrate_one
from jbb.models.base import Model
from jbb.numerics.arrays import Array
from jbb.numerics.quadrature import ErrorChecks
from jbb.runtime.blocks import blocks_per_call, map_blocks
from jbb.runtime.kernels import CORES, Kernel, map_threads


class Route(NamedTuple):
    sizes: tuple[tuple[int, ...], ...]  # for each number of dimensions that it serves
    lanes: int  # data sets in a block
    width: int  # the most groups
    shared: int = 0  # if nodes are shared, the most trials in a group
    events: tuple[float, float] = (0, 1e3)  # of the rarer outcome a group, where nodes are fixed
    retry: bool = False  # whether it takes data sets for which shared nodes have fallen short
    adapt: bool = False

    def sizes_for(self, model: Model) -> tuple[int, ...]:
        return next((sizes for sizes in self.sizes if len(sizes) == len(model.nesting)), ())


ROUTES = (
    # Similar small data sets share their nodes, and the likelihood is a matrix product.
    Route(((32, 28),), lanes=128, width=8, shared=63),
    Route(((40, 40),), lanes=64, width=8, shared=63, retry=True),
    Route(((36, 28),), lanes=32, width=32, shared=255),
    Route(((80, 36),), lanes=32, width=128, shared=255),
    # Each larger one gets the nodes that its model guesses.
    Route(((34, 22),), lanes=8, width=8),
    Route(((44, 28),), lanes=8, width=32),
    Route(((64, 28),), lanes=8, width=32, events=(1e3, 1e6)),
    # For the rest, the nodes adapt.
    Route(((96,), (56, 40), (40, 32, 40)), lanes=8, width=128, retry=True, adapt=True),
)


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
def _integrate(model: Model, blocks: Any, *, route: Route, extras: Extras | None) -> dict:
    def one_block(model: Model, block: Any) -> dict[str, Array]:
        parts, summary, shared = block
        if route.shared:
            parts = (
                SmallTallies.of(parts[0], route.shared),
                *(SmallZeros.of(part, route.shared) for part in parts[1:]),
            )
        integrand = Integrand(model, parts, summary).prepared()
        *outer, inner = route.sizes_for(model)
        checks = (
            ErrorChecks.ALL
            if route.adapt
            else ErrorChecks.SPECTRUM
            if route.shared
            else ErrorChecks.LOCAL
        )
        integral = integrand.integrate((*outer, round(inner * model.roughness)), checks, shared)
        interpolation = SMALL_BASES[route.shared][1] * summary.trials if route.shared else 0.0
        return report(integral, interpolation) | (extras(integrand, integral) if extras else {})

    return map_blocks(one_block, model, *blocks)


class _Batch:
    """Data sets under one model, and what is known of their integrals so far."""

    def __init__(self, model: Model, table: Table, extras: Extras | None) -> None:
        self.model, self.table, self.extras = model, table, extras
        self.summary = model.summarise(table)
        self.parts = [part.packed() for part in model.split(table)]
        looped = self.parts[:1] if model.counts_each else self.parts
        self.used = np.max([np.count_nonzero(part.weight, axis=1) for part in looped], axis=0)
        self.looped = len(looped)
        self.pending = np.ones(len(self.used), bool)
        self.has_shared = ~self.pending
        self.results: dict[str, np.ndarray] = {}

    def accepted_by(self, route: Route) -> np.ndarray:
        model = self.model
        if not route.sizes_for(model):
            return np.zeros_like(self.pending)
        accepted = self.pending & (self.used <= route.width) & (route.retry | ~self.has_shared)
        if route.shared and accepted.any():
            accepted &= model.separable and self.looped == 1
            accepted &= self.summary.trials <= 64 * max(route.width, 32)
            accepted &= self.table.total(self.table.trials > route.shared) == 0
        if not route.adapt:
            # Very many groups hide a peak between fixed nodes, and very many events outrun them.
            events, groups = np.minimum(*self.summary[:2]), self.summary.groups
            least, most = (limit * groups for limit in route.events)
            accepted &= (groups <= 128) & (least <= events) & (events <= most)
        return accepted

    def calls(self, route: Route, fewest: float) -> Iterator[partial[None]]:
        members = np.flatnonzero(self.accepted_by(route))
        # Shared nodes need more takers, since each kind of data set fills a block of its own.
        if not len(members) or (
            len(members) < fewest * (4 if route.shared else 1) and not route.adapt
        ):
            return
        key, cells, lanes = self.used[members].astype(np.int16), None, route.lanes
        if route.shared:
            self.has_shared[members] = True
            key, cells = _cells(Summary(*(field[members] for field in self.summary)))
            # Groups taken one by one make a lane dear, and so too the padding of a rare cell.
            one_by_one = sum(part.weight.shape[1] for part in self.parts[1:])
            lanes = min(lanes, 16 if one_by_one > 8 else 64 if one_by_one else lanes)
        blocks = _blocks(key, lanes, bool(route.shared))
        capacity = blocks_per_call(lanes * math.prod(route.sizes_for(self.model)))
        # At least a call for each core, even where one would hold all the blocks.
        for rows in np.array_split(
            blocks, max(-(-len(blocks) // capacity), min(len(blocks), CORES))
        ):
            count, rows = len(rows), np.resize(rows, (capacity, lanes))
            shared = cells and Summary(*(field[rows[:, :1]] for field in cells))
            yield partial(self.run, route, members[rows], count, shared)

    def run(self, route: Route, members: np.ndarray, count: int, shared: Summary | None) -> None:
        def gather(part: Table, width: int | None) -> Table:
            part = Table(*(column[members, :width] for column in part))
            return Table(*part.resized(width)) if width else part

        parts = tuple(
            gather(p, route.width if i < self.looped else None) for i, p in enumerate(self.parts)
        )
        summary = Summary(*(field[members] for field in self.summary))
        blocks = ((parts, summary, shared), np.arange(len(members)) < count)
        outputs = _integrate(self.model, blocks, route=route, extras=self.extras)
        self.record(
            members[:count],
            {n: np.moveaxis(np.asarray(o)[:count], 0, -2) for n, o in outputs.items()},
        )

    def run_alone(self, member: int) -> None:
        outputs = integrate_one(arrange(self.model, self.table.take([member])), self.extras)
        self.record(np.array([member]), outputs)

    def record(self, members: np.ndarray, outputs: dict[str, Array]) -> None:
        for name, output in outputs.items():
            blank = np.empty((*output.shape[: -members.ndim], len(self.pending)))
            self.results.setdefault(name, blank)[..., members] = output
        error = outputs["evidence"][1:].sum(axis=0)
        self.pending[members] = ~(error <= target(self.summary.trials[members]))


def integrate_many(
    model: Model, table: Table, extras: Extras | None, fewest: float
) -> dict[str, np.ndarray]:
    """The kernels' outputs for every data set. A fast route needs `fewest` takers to be used."""
    batch = _Batch(model, table, extras)
    for route in ROUTES:
        if batch.pending.any():
            map_threads(call, batch.calls(route, fewest))
    map_threads(batch.run_alone, np.flatnonzero(batch.pending).tolist())
    return batch.results
