"""The quadrature's nodes as weighted points."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jbb.inference.accuracy import Evidence, with_rounding
from jbb.inference.points import Points
from jbb.inference.problem import Problem
from jbb.inference.quadrature.adaptive import arrange, integrate_adaptively
from jbb.inference.quadrature.integrand import Integrand, first_sizes
from jbb.inference.quadrature.sizes import COARSE, COSTLY
from jbb.models.hints.base import hints_for
from jbb.numerics import special
from jbb.numerics.quadrature import Integral

_FEW_GROUPS = 8


def _keep(_: Integrand, integral: Integral) -> dict[str, Any]:
    return {"nodes": integral.nodes, "steps": integral.steps, "log_shares": integral.log_shares}


class Grid(Points):
    """Its arrays have an axis for each free parameter, innermost first."""

    integral: Integral

    @classmethod
    def of(cls, problem: Problem, sizes: tuple[int, ...], tilt: Any = None) -> "Grid":
        hints = hints_for(problem.model.pinned())
        integrand = arrange(hints, problem.table)._replace(tilt=tilt)
        outputs = integrate_adaptively(integrand, sizes, _keep, compiled=False)
        evidence = with_rounding(problem, outputs.pop("log_evidence"), outputs.pop("error"))
        return cls._on(problem, evidence, Integral(evidence.log_evidence, **outputs))

    @classmethod
    def _on(cls, problem: Problem, evidence: Evidence, integral: Integral) -> "Grid":
        coordinates = dict(zip(hints_for(problem.model).nesting, integral.nodes, strict=True))
        weights = np.exp(sum(integral.log_shares, np.zeros(problem.size)))
        weights /= weights.reshape(-1, problem.size).sum(axis=0)
        return cls(problem, coordinates, weights, evidence, integral)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(len, self.integral.nodes))

    def log_mean(self, tilt: Any, data_set: int) -> float:
        """The tilted integrand gets nodes of its own."""
        hints = hints_for(self.problem.model)
        sizes = first_sizes(hints, COSTLY if hints.costly else COARSE)
        tilted = Grid.of(self.problem.take([data_set]), sizes, tilt)
        return tilted.evidence.log_evidence[0] - self.evidence.log_evidence[data_set]

    def sharpened(self) -> "Grid":
        sizes: list[int] = []
        for log_shares in self.integral.log_shares:
            # A mixture's kernel moves a distribution function by its eighth difference over 384.
            blurs = np.abs(np.diff(self.weights_for(log_shares), 7, axis=0)).max(axis=0) / 384
            blur = blurs.reshape(-1, self.problem.size).sum(axis=0).max()
            factor = 1 if blur < 4e-6 else 2 if blur < 3e-4 else 4
            # Three axes can afford more on the outermost alone.
            sizes.append(len(log_shares) * (1 if len(self.sizes) > 2 and sizes else factor))
        return self if tuple(sizes) == self.sizes else Grid.of(self.problem, tuple(sizes))

    def _gaps(self, x: np.ndarray) -> np.ndarray:
        """For each node, the gap in x to its neighbours, over all the axes.

        An inner axis's variance does not bridge an outer one's gaps: x may pile up at a sharp edge.
        """
        squared = np.zeros(x.shape)
        for log_shares in self.integral.log_shares[: x.ndim - 1][::-1]:
            squared += np.gradient(x, axis=0) ** 2
            x = (np.exp(log_shares) * x).sum(axis=0)
        return np.sqrt(squared)

    def along(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        weights = self.weights_for(x)
        return x + 0 * weights, weights, self._gaps(x + 0 * weights)

    def _stride(self, log_shares: np.ndarray) -> int:
        """The longest at which every choice of an axis's nodes has the same sum."""
        masses = self.weights_for(log_shares)
        for stride in (4, 3, 2):
            sums = np.array([stride * masses[first::stride].sum(0) for first in range(stride)])
            missed = np.abs(sums - masses.sum(axis=0)).reshape(stride, -1, self.problem.size)
            if missed.sum(axis=1).max() < 3e-7:
                return stride
        return 1

    def thinned(self, x: np.ndarray, sd: np.ndarray) -> tuple[Points, np.ndarray, np.ndarray]:
        own = x.ndim - 2  # the innermost axis along which the centres move
        # With a few groups, the outer axes are too wide for their components to change slowly.
        first = 0 if self.problem.table.total().min() > _FEW_GROUPS else own
        strides = [
            self._stride(level) if first <= axis != own else 1
            for axis, level in enumerate(self.integral.log_shares)
        ]

        def strided(array: np.ndarray) -> np.ndarray:
            return array[tuple(slice(0, None, k) for k in strides[: array.ndim - 1][::-1])]

        kept, x, sd = jax.tree.map(strided, (self.integral, x, sd))
        log_shares = tuple(s - special.log_sum_exp(s, axis=0) for s in kept.log_shares)
        grid = Grid._on(self.problem, self.evidence, kept._replace(log_shares=log_shares))
        gaps = grid._gaps(x)
        if own < 0:
            return grid, gaps, sd
        # Along that axis each line has a stride of its own, longer where the components are wide.
        shares = np.exp(log_shares[own])
        width = np.sqrt((shares * (x - (shares * x).sum(axis=0)) ** 2).sum(axis=0))
        # With many groups a line is all but normal, and its rule errs by exp(-2 pi^2 / step^2).
        step = 0.9 if self.problem.table.total().min() > 6 * _FEW_GROUPS else 0.6
        widest = np.clip(0.7 * sd, 0.2 * width, step * np.minimum(width, np.sqrt(width)))
        # In a long tail the gaps grow, and the widest that still has mass decides.
        matters = shares > 1e-4 * shares.max(axis=0)
        stride = np.where(matters, widest / (gaps + 1e-300), len(x)).min(axis=0).clip(1, 8) // 1
        is_kept = np.arange(len(x)).reshape(-1, *[1] * stride.ndim) % stride == 0
        weights = grid.weights * stride * is_kept
        weights /= weights.reshape(-1, self.problem.size).sum(axis=0)
        return replace(grid, weights=weights), gaps * stride, sd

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
