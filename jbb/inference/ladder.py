"""Nested Laplace approximation: normal posteriors of the inner parameters, at rungs along the
outermost one (Rue, Martino and Chopin 2009). It places nodes and draws, and gives no result."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jbb.inference.problem import Problem
from jbb.models.hints.base import Normals, hints_for
from jbb.numerics import rule
from jbb.numerics.arrays import Array
from jbb.numerics.rule import DEPTH, FLOOR, Window
from jbb.priors.supports import HEAVY_TAILED

_RUNGS, _MOST_ROUNDS = 18, 8
_NARROW = 0.3  # a standard deviation in log odds, below which a posterior is close to normal


def _interpolated(x: Array, rungs: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Along the table's first axis; constant beyond the rungs."""
    place = np.interp(x, rungs, np.arange(len(rungs)))
    below = np.minimum(place.astype(int), max(len(rungs) - 2, 0))
    share = (place - below).reshape(*np.shape(x), *[1] * (table.ndim - 1))
    return (1 - share) * table[below] + share * table[np.minimum(below + 1, len(rungs) - 1)]


class Ladder(NamedTuple):
    """The parameters are in the order of the hints' nesting.

    Attributes:
        window: Of the outermost parameter; None if there is no scale, and so just one rung.
        normals: Whose log masses include the outermost parameter's prior density.
        stretched: For each inner parameter, whether its normal is in the sinh of its coordinate.
    """

    window: Window | None
    rungs: np.ndarray
    normals: Normals
    stretched: np.ndarray

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, problem: Problem) -> Ladder | None:
        """For one data set; None unless the hints give the normals."""
        hints, priors = hints_for(problem.model), problem.model.free_scalars
        if (scales := hints.scales) is None or not problem.table.weight.any():
            return None
        inner = hints.nesting[len(scales) :]
        stretched = np.array([priors[name].support is HEAVY_TAILED for name in inner])
        if not scales:
            return cls(None, np.zeros(1), hints.normals(problem.rows, {}), stretched)
        (name,), ladder = scales, None
        window = hints.guess(name, problem.model.values_at({}), hints.summarise(problem.table), ())
        for _ in range(_MOST_ROUNDS):
            window = Window(*(np.ravel(end)[0] for end in window))
            rungs, steps = rule.place(window, _RUNGS)
            start = ladder and _interpolated(rungs, ladder.rungs, ladder.normals.centres)
            normals = hints.normals(problem.rows, {name: rungs}, start)
            logs = np.fmax(normals.log_mass + priors[name].log_density(rungs), FLOOR)
            deficits, window = logs.max() - logs, rule.refit(rungs, steps, logs + np.log(steps))
            ladder = cls(window, rungs, normals._replace(log_mass=logs), stretched)
            if (deficits < 3).sum() >= 4 and min(deficits[[0, -1]]) > DEPTH / 2:
                break
        return ladder

    @property
    def top(self) -> int:
        return int(self.normals.log_mass.argmax())

    def at(self, outer: Array) -> tuple[np.ndarray, np.ndarray]:
        """The centres and the covariances between the rungs."""
        centres, covariances = (_interpolated(outer, self.rungs, x) for x in self.normals[1:3])
        return centres, covariances

    @property
    def mode(self) -> np.ndarray:
        centre = self.normals.centres[self.top]
        inner = np.where(self.stretched, np.arcsinh(centre), centre)
        return np.append(self.rungs[self.top], inner) if self.window else inner

    def sizes(self, usual: Sequence[int], fine: bool) -> tuple[int, ...]:
        """Of a grid."""
        sds = np.sqrt(np.diag(self.normals.covariances[self.top]))
        inner = np.where(sds < _NARROW, 48 if fine else 26, 56 if fine else 36).tolist()
        inner = [2 * size for size in inner] if len(usual) < 3 else inner
        return (*[56 if fine else 40] * bool(self.window), *inner)

    def guess(self, outer: Sequence[Array]) -> Window:
        """For the next axis of a grid."""
        if self.window and not outer:
            return self.window
        centres, covariances = self.at(outer[0] if self.window else np.zeros(1))
        roots, given = np.linalg.cholesky(covariances), outer[bool(self.window) :]
        scores: list[Array] = []
        for k in range(len(given) + 1):
            centre = centres[..., k] + sum(roots[..., k, i] * z for i, z in enumerate(scores))
            if k < len(given):
                value = np.sinh(given[k]) if self.stretched[k] else given[k]
                scores.append(((value - centre) / roots[..., k, k]).clip(-8, 8))
        # With few events the tails are exponential, or those of the prior.
        sd = roots[..., k, k]
        reach = sd * (7.4 + 12 * np.minimum(sd, 3))
        window = Window(-reach, -4.8 * sd, 4.8 * sd, reach).shifted(centre)
        return Window(*map(np.arcsinh, window)) if self.stretched[k] else window
