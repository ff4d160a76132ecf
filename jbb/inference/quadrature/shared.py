"""A batch on NumPy. Similar data sets share one grid, so that their work is matrix products.

A few scouts of a cluster place its nodes, as a single data set would. The others are integrated at
those nodes, and any whose error is too large there form new clusters.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from jbb.data.tables import Table
from jbb.inference.accuracy import with_rounding
from jbb.inference.points import Blocks, Points
from jbb.inference.problem import Problem
from jbb.inference.quadrature.clusters import Locations, clusters, scouts
from jbb.inference.quadrature.grid import MOST_BLUR, Grid, SharedGrid, blurs
from jbb.inference.quadrature.integrand import Integrand, first_sizes, target, tilt_for
from jbb.inference.quadrature.sizes import MOST_NODES, SHARED
from jbb.models.hints.base import Hints
from jbb.models.hints.layouts import Layout

_FEWEST, _MOST = 6, 2**13  # data sets in a cluster
_VALUES_A_BLOCK = 2**21  # nodes times data sets
_WIDEST, _VALUES_A_GROUP = 2**14, 16  # groups in a data set, and the work for each
_FEWEST_FINE = 58  # for quantiles: with fewer nodes, the gaps in a tail grow too fast for a kernel
_ROUNDS = 3  # of new clusters, and of more nodes for the scouts


def _excess_blur(grid: Points) -> np.ndarray:
    """The outermost parameter is not smoothed, and what derives from it has a long tail, in which
    the blur counts for less."""
    excess = blurs(grid) / MOST_BLUR
    excess[0] /= 4 if len(excess) > 1 else 1
    return excess


def one_by_one(members: np.ndarray) -> list[Blocks]:
    return [iter([(one, None)]) for one in members[:, None]]


@dataclass(frozen=True)
class Sharing:
    """A batch under these hints, which need not be the model's usual ones.

    Attributes:
        fine: Whether the nodes are for quantiles.
        tilt: As an `Integrand`'s.
    """

    hints: Hints
    table: Table
    fine: bool = False
    tilt: Any = None

    def jobs(self, members: np.ndarray, rounds: int = _ROUNDS) -> list[Blocks]:
        """Their blocks have grids, or None for a data set that must go alone."""
        can_share = self.hints.nesting and self.table.width <= _WIDEST
        if len(members) < _FEWEST or not rounds or not can_share:
            return one_by_one(members)
        # A matrix product makes the likelihood a cost of the cluster, and less of its members.
        is_product = self.hints.separable or self.hints.costly
        overhead = 300 if is_product and len(self.hints.nesting) < 3 else 10
        found = clusters(Locations(*self.hints.location(self.table.take(members))), overhead, _MOST)
        return [self._cluster(members[own], rounds) for own in found]

    def _cluster(self, members: np.ndarray, rounds: int) -> Blocks:
        left = [members]
        layout = len(members) >= _FEWEST and self.hints.layout(self.table.take(members))
        if layout and (grid := self._scouted(members, layout)):
            left, layout = [], layout.at(grid.coordinates)
            values = max(math.prod(grid.sizes), _VALUES_A_GROUP * self.table.width)
            blocks = math.ceil(len(members) * values / _VALUES_A_BLOCK)
            for block in np.array_split(members, min(blocks, len(members))):
                points, settled = self._block(block, grid, layout)
                left.append(block[~settled])
                if settled.any():
                    yield block[settled], points
        for job in self.jobs(np.concatenate(left), rounds - 1):
            yield from job

    def integrand(self, members: np.ndarray, layout: Layout | None = None) -> Integrand:
        """Of some data sets that can share their nodes."""

        def own(values: np.ndarray) -> np.ndarray:
            """One number where they are equal, which spares a pass over all the nodes."""
            return values[members] if np.ptp(values[members]) else values[members[0]]

        table = self.table.take(members)
        layout = layout or self.hints.layout(table) or Layout(self.hints)
        hints = layout.hints._replace(model=layout.hints.model.map_arrays(own))
        tilt = tilt_for(self.tilt, own)
        return Integrand(hints, layout.parts(table), hints.summarise(table), tilt).prepared()

    def _problem(self, members: np.ndarray) -> Problem:
        return Problem(self.hints.model, self.table).take(members)

    @np.errstate(all="ignore")
    def _scouted(self, members: np.ndarray, layout: Layout) -> Grid | None:
        """None where the nodes would be too many."""
        table = self.table.take(members)
        locations, summary = Locations(*self.hints.location(table)), self.hints.summarise(table)
        features = [*locations.ends, locations.sd, summary.groups, summary.zero_groups]
        chosen = members[scouts([*features, self.hints.variation(table)], 4)]
        integrand, problem = self.integrand(chosen, layout), self._problem(chosen)
        sizes = np.array(first_sizes(self.hints, SHARED), float)
        sizes[min(len(sizes), 2) - 1] *= self.hints.roughness * (1 + locations.widening) / 2
        for _ in range(_ROUNDS + self.fine):
            if sizes.prod() * len(chosen) > MOST_NODES:
                return None
            integral = integrand.integrate(np.ceil(sizes).astype(int).tolist(), united=True)
            errors = integrand.errors(integral)[:-1]
            evidence = with_rounding(problem, integral.log_value, errors.sum(axis=0))
            grid = Grid.on(problem, evidence, integral)
            sizes = np.array(grid.sizes)
            # The errors fall about as e^-nodes, and the blur as their eighth power.
            excess = np.log(3 * len(sizes) * errors / target(integrand.summary.trials)).max(axis=1)
            growth = np.where(excess > 0, 1.1 + excess / 10, 1.0)
            if self.fine:
                blur = (2 * _excess_blur(grid).max(axis=1)) ** (1 / 8)
                growth = np.fmax(growth, np.where(blur > 1, 1.05 * blur**1.3, 1.0))
                growth = np.fmax(growth, _FEWEST_FINE / sizes)
            if not (growth > 1).any():
                break
            sizes = sizes * growth.clip(1, 4)
        return grid

    @np.errstate(all="ignore")
    def _block(
        self, members: np.ndarray, scouted: Grid, layout: Layout
    ) -> tuple[SharedGrid, np.ndarray]:
        """The posteriors of those that are settled at the scouts' nodes, and which those are."""
        integrand, problem = self.integrand(members, layout), self._problem(members)
        integral, weights = integrand.integrate_at(scouted.integral)
        trials = integrand.summary.trials
        of_layout = layout.error(integrand.parts, trials, weights)
        error = integrand.errors(integral, of_layout).sum(axis=0)
        evidence = with_rounding(problem, integral.log_value, error)
        grid = SharedGrid(problem, scouted.coordinates, weights, evidence, scouted)
        settled = error <= target(trials)
        if self.fine:
            settled &= _excess_blur(grid).max(axis=0) <= 1
        return grid if settled.all() else grid.take(settled), settled
