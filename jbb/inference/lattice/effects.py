"""The posterior of a log odds ratio, from its likelihood at a data set's nodes."""

from functools import cache, cached_property

import numpy as np

from jbb.inference.lattice.windows import Outputs, Windows
from jbb.priors.batch_mixture import BatchMixture

_FINER = 4
_STENCIL = 6


@cache
def _interpolation(size: int, stencil: int) -> np.ndarray:
    """Lagrange's, from so many nodes to the finer ones, by the nearest of them."""
    fine = np.arange(_FINER * (size - 1) + 1) / _FINER
    nearest = (fine.astype(int) - stencil // 2 + 1).clip(0, size - stencil)[:, None]
    gaps, weights = fine[:, None] - nearest - np.arange(stencil), np.zeros((len(fine), size))
    for node in range(stencil):
        others = np.delete(np.arange(stencil), node)
        own = (gaps[:, others] / (node - others)).prod(axis=1, keepdims=True)
        np.put_along_axis(weights, nearest + node, own, axis=1)
    return weights.astype(np.float32)


class EffectPrior:
    """The prior of an effect that is not 0, for some data sets.

    Its narrow components need finer nodes than the likelihood, whose log is nearly a parabola and
    is interpolated.
    """

    def __init__(self, prior: BatchMixture, windows: Windows) -> None:
        kinds, self.kind = windows.distinct()
        self.prior, size = prior, _FINER * (windows.size - 1) + 1
        self.fine = Windows(kinds.level + 4, _FINER * kinds.first, size)
        masses = prior.effect_masses(self.fine.nodes, self.fine.step[:, None])
        self.masses = np.maximum(masses.T, 1e-20).astype(np.float32, order="C")

    @cached_property
    def beyond(self) -> np.ndarray:
        ends = self.fine.nodes[:, [0, -1]].T
        return self.prior.effect_below(ends * np.array([[1], [-1]]))

    @cached_property
    def components(self) -> np.ndarray:
        return self.prior.effect_components(self.fine.nodes, self.fine.step[:, None])


class EffectPosterior:
    """Given that the effect is not 0. Arrays are nodes by data sets, in single precision."""

    def __init__(self, prior: EffectPrior, members: slice, likelihood: np.ndarray) -> None:
        self._prior, self._kind, self._size = prior, prior.kind[members], len(likelihood)
        self.fine, top = prior.fine.take(self._kind), likelihood.max(axis=0)
        logs = np.log(np.maximum(likelihood / top, 1e-16), dtype=np.float32)
        self._likelihood = np.exp(_interpolation(self._size, _STENCIL) @ logs)
        self.masses = self._likelihood * prior.masses.take(self._kind, axis=1)
        self._total = self.masses.sum(axis=0)
        self.masses /= self._total
        self.log_evidence = np.log(self._total, dtype=float) + np.log(top, dtype=float)

    @property
    def coarse(self) -> np.ndarray:
        """The masses, shared out among the likelihood's own nodes."""
        return _interpolation(self._size, 2).T @ self.masses

    @property
    def beyond(self) -> np.ndarray:
        """Two rows: at most how much lies below and above the nodes, if the likelihood falls."""
        return self._likelihood[[0, -1]] * self._prior.beyond[:, self._kind] / self._total

    def parts(self) -> np.ndarray:
        """Each component's evidence over the mixture's."""
        each = self._likelihood.T[:, None] @ self._prior.components[self._kind]
        return each[:, 0].T / self._total

    def summary(self, null: np.ndarray, level: float) -> Outputs:
        """Beside a point mass `null` at 0. The `wrong_sign` is that of an effect that is not 0."""
        index = np.arange(self.fine.size, dtype=np.float32)
        mean = (index @ self.masses + self.fine.first) * self.fine.step
        # By the trapezoid rule, half of a node's mass lies on each side of it.
        side = np.where(mean > 0, -1, 1).astype(np.float32)
        opposite = (index[:, None] + self.fine.first.astype(np.float32)) * side + np.float32(0.5)
        wrong = np.einsum("fb,fb->b", opposite.clip(0, 1, out=opposite), self.masses).astype(float)
        below, effect = np.where(mean > 0, wrong, 1 - wrong), 1 - null
        bounds = np.zeros((2, len(null)))
        for bound, chance in zip(bounds, ((1 - level) / 2, (1 + level) / 2), strict=True):
            is_above = chance > effect * below + null
            own = np.flatnonzero(is_above | (chance < effect * below))
            bound[own] = self._quantiles(own, (chance - null * is_above)[own] / effect[own])
        return {"log_odds_ratio": effect * mean, "interval": bounds, "wrong_sign": wrong}

    def _quantiles(self, members: np.ndarray, chances: np.ndarray) -> np.ndarray:
        masses, columns = self.masses[:, members], np.arange(len(members))
        cumulative = masses.cumsum(axis=0) - masses / 2
        upper = (cumulative < chances).sum(axis=0).clip(1, len(masses) - 1)
        start, end = cumulative[upper - 1, columns], cumulative[upper, columns]
        short = ((end - chances) / (end - start + 1e-30)).clip(0, 1)
        return (self.fine.first[members] + upper - short) * self.fine.step[members]
