"""Which data sets of a batch a route takes, in which blocks, and the integral of one block.

On a route, the nodes that a data set gets depend on its own counts alone.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jbb.data.tables import Table
from jbb.data.tallies import tallied
from jbb.inference.quadrature.integrand import Extras, Integrand
from jbb.inference.quadrature.sizes import BASES, Route
from jbb.models.hints.base import Hints, Summary
from jbb.numerics.arrays import Array, in_jax, running_maximum, xp
from jbb.numerics.quadrature import ErrorChecks


def cells(summary: Summary) -> tuple[Array, Summary]:
    """A key that similar data sets share, and the summary that stands for all with that key."""
    sure = xp.maximum(summary.successes + summary.failures, 1)
    size, groups = xp.rint(xp.log2(sure)), xp.rint(xp.log2(xp.maximum(summary.groups, 1)))
    doubt = xp.ceil(2 * xp.log2(1 + summary.zero_failures / sure))
    trials, high = xp.exp2(size), summary.successes > summary.failures
    # On the arcsine scale the pooled posterior has the same width at every rate.
    step = 1.0 / xp.sqrt(trials)
    place = xp.floor(xp.arcsin(xp.sqrt(xp.minimum(*summary[:2]) / sure)) / step)
    rarer = trials * xp.sin((place + 0.5) * step) ** 2 * (place > 0)
    successes = xp.where(high, trials - rarer, rarer)
    failures = (trials - successes) * (summary.failures > 0)
    doubtful = trials * (xp.exp2(doubt / 2) - 1)
    key = (((size * 32 + groups) * 32 + doubt) * 4 + 2 * high + (failures > 0)) * 128 + place
    return key, Summary(successes, failures, xp.exp2(groups), 0 * key, doubtful, 0 * key + 1)


class Queue(NamedTuple):
    """Data sets in the order of their keys, each with the number of its block."""

    order: Array
    block: Array
    count: Array  # of the blocks

    @classmethod
    def of(cls, key: Array, taken: Array, lanes: int, *, one_key_each: bool) -> Queue:
        place = (jnp if in_jax(key) else np).arange(len(key))
        # Sorting plain numbers is several times as fast as finding their order.
        both = xp.sort(xp.where(taken, key, 2**30).astype(np.int64) << 32 | place)
        key, order = both >> 32, both & (2**32 - 1)
        starts = running_maximum(place * (xp.diff(key, prepend=-1) > 0)) if one_key_each else 0
        opens = ((place - starts) % lanes == 0) & (key < 2**30)
        return cls(order, xp.where(key < 2**30, opens.cumsum() - 1, len(key)), opens.sum())

    def members(self, blocks: Array, lanes: int) -> Array:
        """A row for each of these blocks. Short rows repeat their last entry, and blocks beyond
        the last repeat that one."""
        blocks = xp.minimum(blocks, self.count - 1)[..., None]
        first, end = (xp.searchsorted(self.block, blocks + k) for k in (0, 1))
        return self.order[xp.minimum(first + np.arange(lanes), end - 1)]


class Batch(NamedTuple):
    """Data sets under one model, with what the routes ask of them."""

    hints: Hints
    parts: tuple[Table, ...]
    summary: Summary
    used: Array  # the most groups in a part that is looped over
    oversized: Array  # how many of the `BASES` a group's trials exceed

    @classmethod
    def of(cls, hints: Hints, table: Table) -> Batch:
        parts = tuple(part.packed() for part in hints.split(table))
        looped = parts[:1] if hints.counts_each else parts
        used = xp.stack([part.total(1 / (part.weight + (part.weight == 0))) for part in looped])
        trials = table.trials
        oversized = sum(table.total(trials > basis.largest) > 0 for basis in BASES)
        return cls(hints, parts, hints.summarise(table), xp.rint(used.max(axis=0)), oversized)

    def suited(self, routes: Iterable[Route]) -> list[Route]:
        """Those that serve this model. Each zero group adds a pass over shared nodes, so that
        padding a block costs more, and blocks are smaller."""
        is_tallied = self.hints.separable and (self.hints.counts_each or len(self.parts) == 1)
        zeros = sum(part.width for part in self.parts[1:])
        lanes = 16 if zeros > 8 else 64 if zeros else 128
        return [
            route._replace(lanes=min(route.lanes, lanes))
            for route in routes
            if route.sizes_for(len(self.hints.nesting)) and (is_tallied or not route.shared)
        ]

    def accepted_by(self, route: Route) -> Array:
        accepted = self.used <= route.width
        if route.shared:
            accepted &= self.summary.trials <= 64 * max(route.width, 32)
            accepted &= self.oversized <= BASES.index(route.shared)
        if not route.adapt:
            # Very many groups hide a peak between fixed nodes, and very many events outrun them.
            events, groups = xp.minimum(*self.summary[:2]), self.summary.groups
            least, most = (limit * groups for limit in route.events)
            accepted &= (groups <= 128) & (least <= events) & (events <= most)
        return accepted

    def queue(self, route: Route, members: Any, taken: Array) -> Queue:
        """Of positions within `members`."""
        key = self.used[members].clip(0, 2**20)
        if route.shared:
            key = cells(Summary(*(field[members] for field in self.summary)))[0]
        return Queue.of(key, taken, route.lanes, one_key_each=bool(route.shared))

    def gathered(self, route: Route, members: Array) -> tuple[tuple[Table, ...], Summary]:
        """What `integrate_block` takes, for each row of `members`."""

        def gather(place: int, part: Table) -> Table:
            if place and self.hints.counts_each:
                return part.take(members)
            return part.take((members, slice(route.width))).resized(route.width)

        parts = tuple(gather(*each) for each in enumerate(self.parts))
        return parts, Summary(*(field[members] for field in self.summary))


def integrate_block(
    hints: Hints, block: tuple[Any, Summary], *, route: Route, extras: Extras | None
) -> dict[str, Array]:
    """The `log_evidence`, its `error` and any extras."""
    (parts, summary), shared = block, None
    if route.shared:
        parts = tallied(parts, route.shared)
        shared = cells(Summary(*(field[:1] for field in summary)))[1]
    integrand = Integrand(hints, parts, summary).prepared()
    *outer, inner = route.sizes_for(len(hints.nesting))
    checks = ErrorChecks.SPECTRUM if route.shared else ErrorChecks.LOCAL
    checks = ErrorChecks.ALL if route.adapt else checks
    integral = integrand.integrate((*outer, round(inner * hints.roughness)), checks, shared)
    interpolation = route.shared.error * summary.trials if route.shared else 0.0
    error = integrand.errors(integral, interpolation).sum(axis=0)
    further = extras(Integrand(hints, parts, summary), integral) if extras else {}
    return {"log_evidence": integral.log_value, "error": error} | further
