"""Quadrature as an engine: which route each data set takes."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from scipy.special import softmax

from jbb.data.tables import Table
from jbb.inference.accuracy import Evidence, fixed_evidence, with_rounding
from jbb.inference.points import Blocks, Engine, Points
from jbb.inference.problem import Problem
from jbb.inference.quadrature.adaptive import integrate_adaptively
from jbb.inference.quadrature.batch import integrate_by_routes
from jbb.inference.quadrature.device import integrate_on_devices
from jbb.inference.quadrature.grid import Grid
from jbb.inference.quadrature.integrand import Extras, tilt_for
from jbb.inference.quadrature.shared import Sharing, one_by_one
from jbb.inference.quadrature.sizes import COARSE, FINE, MOST_NODES
from jbb.models.hints.base import Hints, hints_for
from jbb.numerics.arrays import Array, on_accelerator
from jbb.numerics.quadrature import Integral
from jbb.numerics.rule import FLOOR
from jbb.numerics.special import log_sum_exp
from jbb.priors.beta_mixture import BetaMixture
from jbb.runtime.kernels import repays
from jbb.runtime.threads import map_threads

# Fewer data sets than these get no fast route to themselves, whose compiling would not repay.
_FEWEST_IN_A_BATCH, _FEWEST_FOR_ROUTES = 64, 500
_MEMBER_COST = 2.5e-4  # on NumPy, about the seconds for a data set of a batch
# The most kernels that an evidence needs; and a search for priors, with its usual passes.
_ONE_PASS, _SEARCH = {"kernels": 12}, {"kernels": 6, "passes": 12}


@dataclass(frozen=True)
class Quadrature(Engine):
    """Nested trapezoid rules.

    Attributes:
        as_batch: Whether a few data sets take the same routes as they would among millions.
    """

    as_batch: bool = False

    def points(self, problem: Problem, *, fine: bool, tilt: Any = None) -> list[Blocks]:
        hints, members = hints_for(problem.model.pinned()), np.arange(problem.size)
        if not hints.nesting and problem.size > 1 and tilt is None:
            evidence = fixed_evidence(problem)
            return [iter([(members, Grid.on(problem, evidence, Integral(evidence.log_evidence)))])]
        exact = self.evidence(problem) if tilt is None and problem.model.mixture_parts() else None

        def alone(one: np.ndarray) -> Points:
            own = itemgetter(one)
            grid = Grid.of(problem.take(one), FINE if fine else COARSE, tilt_for(tilt, own))
            return _resolving_components(grid, exact.map(own)) if exact else grid

        def blocks(job: Blocks) -> Blocks:
            for own, grid in job:
                kept = np.full(len(own), grid is not None)
                if grid and exact:
                    kept = _agree(grid.evidence, exact.map(itemgetter(own)))
                if kept.any():
                    yield own[kept], grid if kept.all() else grid.take(kept)
                yield from ((one, alone(one)) for one in own[~kept, None])

        return [*map(blocks, Sharing(hints, problem.table, fine, tilt).jobs(members))]

    def evidence(self, problem: Problem) -> Evidence:
        outputs = self.integrate(problem)
        return with_rounding(problem, outputs["log_evidence"], outputs["error"])

    def integrate(self, problem: Problem, extras: Extras | None = None) -> dict[str, np.ndarray]:
        """Each data set's `log_evidence`, its `error`, and any extras."""
        if parts := problem.model.mixture_parts():
            return _mixed(
                [(w, self.integrate(problem.with_model(own), extras)) for w, own in parts]
            )
        hints, count = hints_for(problem.model.pinned()), problem.size
        work, job = (jax.tree.structure(hints), extras), _SEARCH if extras else _ONE_PASS
        is_batch = self.as_batch or count >= _FEWEST_IN_A_BATCH
        compiled = is_batch and repays(work, count * _MEMBER_COST, **job)
        integrate: Any = integrate_on_devices if on_accelerator() else integrate_by_routes
        integrate = integrate if compiled else partial(integrate_by_routes, compiled=False)
        # Every further kernel compiles for seconds, so a handful of data sets do not get their own.
        fewest = math.inf if count < _FEWEST_FOR_ROUTES else min(max(count // 100, 50), 2000)
        fewest = 0 if self.as_batch else fewest
        results: dict[str, np.ndarray] = {"log_evidence": np.empty(count), "error": np.empty(count)}

        def record(members: Array, outputs: dict[str, np.ndarray]) -> None:
            for name, output in outputs.items():
                blank = np.empty((*output.shape[:-1], count))
                results.setdefault(name, blank)[..., members] = output

        @np.errstate(all="ignore")
        def on_numpy(sharing: Sharing, job: Blocks) -> None:
            for members, grid in job:
                if grid:
                    further = extras(sharing.integrand(members), grid) if extras else {}
                    record(members, further | {"log_evidence": grid.evidence.log_evidence})
                    record(members, {"error": grid.evidence.error})
                else:
                    table = problem.table.take(members)
                    record(members, integrate_adaptively(sharing.hints, table, COARSE, extras))

        def jobs(share: tuple[np.ndarray, Hints]) -> list[tuple[Sharing, Blocks]]:
            members, own = share
            if (compiled or self.as_batch) and not own.costly:
                table = problem.table if len(members) == count else problem.table.take(members)
                outputs, left = integrate(own, table, extras, fewest)
                record(members, outputs)
                members = members[left]
            sharing = Sharing(own, problem.table)
            each = one_by_one(members) if self.as_batch else sharing.jobs(members)
            return [(sharing, job) for job in each]

        shares = [share for share in _shares(hints, problem.table, fewest) if len(share[0])]
        map_threads(lambda job: on_numpy(*job), chain(*map_threads(jobs, shares)))
        return results


def _agree(one: Evidence, other: Evidence) -> np.ndarray:
    return ~(abs(one.log_evidence - other.log_evidence) > one.error + other.error)


def _resolving_components(grid: Grid, exact: Evidence) -> Grid:
    """A narrow component of a mixture prior can lie unseen between the nodes. So they multiply
    along its axis until the evidence is that of the components, integrated one by one."""
    priors = grid.problem.model.free_scalars
    mixed = [isinstance(priors[name], BetaMixture) for name in grid.coordinates]
    while not _agree(grid.evidence, exact).all():
        larger = np.array(grid.sizes) * np.where(mixed, 4, 1)
        if larger.prod() > MOST_NODES // 2:
            gap = abs(grid.evidence.log_evidence - exact.log_evidence)
            return replace(grid, evidence=Evidence(exact.log_evidence, gap, np.zeros(1, bool)))
        grid = Grid.of(grid.problem, tuple(larger.tolist()))
    return grid


def _shares(hints: Hints, table: Table, fewest: float) -> list[tuple[np.ndarray, Hints]]:
    """The data sets that each shortcut gets, and last those that are left."""
    shares, left = [], np.ones(len(table.weight), bool)
    offered = hints.shortcuts(table)
    everyone = offered[-1][0].sum() if offered else 0
    for served, shortcut in offered:
        members = np.flatnonzero(served & left)
        if len(members) >= fewest or served.sum() == everyone:
            shares.append((members, shortcut))
            left[members] = False
    return [*shares, (left.nonzero()[0], hints)]


def _mixed(parts: list[tuple[Array, dict[str, np.ndarray]]]) -> dict[str, np.ndarray]:
    """The outputs under a mixture of priors, from each component's log weight and outputs."""
    logs = np.array([weight + outputs["log_evidence"] for weight, outputs in parts])
    shares = softmax(np.maximum(logs, FLOOR), axis=0)
    means: dict[str, Array] = {
        name: sum(share * outputs[name] for share, (_, outputs) in zip(shares, parts, strict=True))
        for name in parts[0][1].keys() - {"log_evidence"}
    }
    return means | {"log_evidence": log_sum_exp(logs, axis=0)}
