"""The quadrature's nodes as weighted points."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jbb.inference.accuracy import Evidence, with_rounding
from jbb.inference.points import Points
from jbb.inference.problem import Problem
from jbb.inference.quadrature.adaptive import integrate_adaptively
from jbb.inference.quadrature.integrand import Integrand
from jbb.inference.quadrature.sizes import Sizes
from jbb.models.hints.base import hints_for
from jbb.numerics.arrays import Array
from jbb.numerics.quadrature import Integral

MOST_BLUR = 4e-6  # in a probability
_FEW_GROUPS, _FEWEST_OUTER = 8, 44


def _keep(_: Integrand, integral: Integral) -> dict[str, Any]:
    return {"nodes": integral.nodes, "steps": integral.steps, "log_shares": integral.log_shares}


def blurs(grid: Points) -> np.ndarray:
    """For each axis and data set, how far a mixture's kernel moves a distribution function: by its
    eighth difference over 384. Among many lines, some stand for the rest."""
    rows = []
    for nodes in grid.coordinates.values():
        lines = grid.weights_for(nodes).reshape(len(nodes), -1, grid.problem.size)
        step = 1 if grid.problem.size == 1 else min(lines.shape[1] // 12 + 1, 7)
        each = np.abs(np.diff(lines[:, ::step], 7, axis=0)).max(axis=0) / 384
        rows.append(step * each.sum(axis=0))
    return np.reshape(rows, (-1, grid.problem.size))


class Grid(Points):
    """Its arrays have an axis for each free parameter, innermost first."""

    integral: Integral

    @classmethod
    def of(cls, problem: Problem, sizes: Sizes | tuple[int, ...], tilt: Any = None) -> Grid:
        """For one data set."""
        hints = hints_for(problem.model.pinned())
        outputs = integrate_adaptively(hints, problem.table, sizes, _keep, tilt)
        evidence = with_rounding(problem, outputs.pop("log_evidence"), outputs.pop("error"))
        return cls.on(problem, evidence, Integral(evidence.log_evidence, **outputs))

    @classmethod
    def on(cls, problem: Problem, evidence: Evidence, integral: Integral) -> Grid:
        coordinates = dict(zip(hints_for(problem.model).nesting, integral.nodes, strict=False))
        weights = np.exp(sum(integral.log_shares, np.zeros(problem.size)))
        weights /= weights.reshape(-1, problem.size).sum(axis=0)
        return cls(problem, coordinates, weights, evidence, integral)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(len, self.integral.nodes))

    def each(self) -> list[Points]:
        """Several data sets have one grid only where there is no free parameter."""
        if self.problem.size == 1:
            return [self]
        return [replace(self, problem=one, weights=np.ones(1)) for one in self.problem.each()]

    def sharpened(self) -> Grid:
        factors = [1 if b < MOST_BLUR else 2 if b < 3e-4 else 4 for b in blurs(self).max(axis=1)]
        # Three axes can afford more on the outermost alone.
        factors = factors if len(factors) < 3 else [factors[0], 1, 1]
        sizes = tuple(size * factor for size, factor in zip(self.sizes, factors, strict=True))
        return self if sizes == self.sizes else Grid.of(self.problem, sizes)

    def gaps(self, x: np.ndarray, strides: Sequence[Array] = (1, 1, 1)) -> np.ndarray:
        """Over all the axes, if only every so many of their nodes are kept.

        An inner axis's variance does not bridge an outer one's gaps: x may pile up at a sharp edge.
        """
        squared = np.zeros(x.shape)
        for axis in range(x.ndim - 1)[::-1]:
            own, nodes = -2 - axis, self.integral.nodes[axis]
            squared += ((strides[axis] * np.gradient(x, axis=own)) ** 2).mean(-1, keepdims=True)
            # Unless all lines have the same nodes, only their means can be compared.
            if np.ptp(nodes.reshape(len(nodes), -1), axis=1).any():
                x = (np.exp(self.integral.log_shares[axis]) * x).sum(own, keepdims=True)
        return np.sqrt(squared)

    def _stride(self, log_shares: np.ndarray) -> int:
        """The longest at which every choice of an axis's nodes has the same sum."""
        masses = self.weights_for(log_shares)
        for stride in (4, 3, 2):
            sums = np.array([stride * masses[first::stride].sum(0) for first in range(stride)])
            missed = np.abs(sums - masses.sum(axis=0)).reshape(stride, -1, self.problem.size)
            if missed.sum(axis=1).max() < 3e-7:
                return stride
        return 1

    def thinned(self, x: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own, groups = x.ndim - 2, self.problem.table.total().min()
        # `own` is the innermost axis along which the centres move. With a few groups, the outer
        # ones are wide, so their components change slowly only over many nodes.
        strides: list[Array] = [self._stride(level) for level in self.integral.log_shares]
        for axis in range(own) if groups <= _FEW_GROUPS else ():
            strides[axis] = min(strides[axis], max(self.sizes[axis] // _FEWEST_OUTER, 1))
        if own >= 0:
            strides[own] = 1
        gaps = self.gaps(x, strides)
        if own >= 0:
            # Along it each line has a stride of its own, longer where the components are wide.
            shares = np.exp(self.integral.log_shares[own])
            width = np.sqrt(self._line_means((x - self._line_means(x)) ** 2))
            # With many groups a line is all but normal, and its rule errs by exp(-2 pi^2 / step^2).
            step = 0.9 if groups > 6 * _FEW_GROUPS else 0.6
            widest = np.clip(0.7 * sd, 0.2 * width, step * np.minimum(width, np.sqrt(width)))
            # In a long tail the gaps grow, and the widest that still has mass decides.
            matters = shares > 1e-4 * shares.max(axis=0)
            longest = np.where(matters, widest / (gaps + 1e-300), len(x)).min(axis=0)
            strides[own] = longest.min(axis=-1, keepdims=True).clip(1, 8) // 1
            gaps = gaps * strides[own]
        factor = np.ones(1)
        for stride, nodes in zip(strides, self.integral.nodes, strict=True):
            place = np.arange(len(nodes)).reshape(-1, *[1] * (nodes.ndim - 1))
            factor = factor * stride * (place % stride == 0)
        return factor, gaps

    def _line_means(self, x: np.ndarray) -> np.ndarray:
        return (np.exp(self.integral.log_shares[x.ndim - 2]) * x).sum(axis=0)

    def draw(self, count: int, generator: np.random.Generator) -> dict[str, np.ndarray]:
        """A node by its weight, then a place in its cell."""
        integral, drawn, shape = self.integral, {}, (count, self.problem.size)
        index: tuple[np.ndarray, ...] = (np.broadcast_to(np.arange(shape[1]), shape),)
        offsets: list[np.ndarray] = []
        for depth, name in enumerate(self.coordinates):
            shares = np.exp(integral.log_shares[depth])
            # Spreading each node over its cell adds variance, which this takes out beforehand.
            shares[1:-1] = np.maximum(shares[1:-1] - np.diff(shares, 2, axis=0) / 24, 0)
            cumulative = np.cumsum(shares, axis=0) / (shares.sum(axis=0) + 1e-300)
            lines = np.moveaxis(cumulative, 0, -1).reshape(-1, len(shares))
            line = np.ravel_multi_index(index, shares.shape[1:])
            stacked = (lines + 2 * np.arange(len(lines))[:, None]).ravel()
            node = np.searchsorted(stacked, 2 * line + generator.random(shape)) - line * len(shares)
            index = (np.minimum(node, len(shares) - 1), *index)
            x, jitter = integral.nodes[depth], generator.random(shape) - 0.5
            drawn[name] = x[index] + jitter * integral.steps[depth][index]
            # Within their own cells the outer draws moved, and this axis's centre moves along.
            for offset in offsets[::-1]:
                x = self._line_means(x)
                drawn[name] += offset * np.gradient(x, axis=0)[index[-x.ndim :]]
            offsets.append(jitter)
        return drawn


class SharedGrid(Points):
    """Data sets at the nodes of some scouts, whose `Grid` is the `integral`."""

    integral: Grid

    values = property(lambda self: self.integral.values)  # type: ignore[assignment]
    quantities = property(lambda self: self.integral.quantities)  # type: ignore[assignment]
    nodes = property(lambda self: self.integral.integral.nodes)
    memo = property(lambda self: self.integral.memo)  # type: ignore[assignment]

    def take(self, kept: np.ndarray) -> SharedGrid:
        places = np.arange(self.problem.size)[kept]
        weights, evidence = self.weights.take(places, -1), self.evidence.map(lambda x: x[places])
        return replace(self, problem=self.problem.take(kept), weights=weights, evidence=evidence)

    def each(self) -> list[Points]:
        return [self.take(np.array([place])) for place in range(self.problem.size)]

    def gaps(self, x: np.ndarray) -> np.ndarray:
        return self.integral.gaps(x)

    def thinned(self, x: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.integral.thinned(x, sd)
