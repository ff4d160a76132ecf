"""A posterior as weighted points, and the engines that give them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol

import numpy as np

from jbb.distributions.shared_mixture import single_precision
from jbb.inference.accuracy import Evidence
from jbb.inference.problem import Problem
from jbb.numerics import special
from jbb.numerics.arrays import Array
from jbb.priors.supports import Value
from jbb.runtime.threads import map_threads


@dataclass(frozen=True, eq=False)
class Points:
    """The posteriors of a problem's data sets, which run along the last axis of every array.

    The arrays broadcast against each other; one that lacks some first axes is constant along them.
    The data sets share their coordinates and differ in their weights, except in NUTS's draws.

    Attributes:
        coordinates: For each of the model's `free_scalars`.
        weights: With a sum of 1 for each data set.
        integral: Whatever has `reweighted(log_factor)`, which gives the log mean of a factor at the
            points and that mean's relative error.
    """

    problem: Problem
    coordinates: dict[str, np.ndarray]
    weights: np.ndarray
    evidence: Evidence
    integral: Any

    is_sampled: ClassVar[bool] = False

    @cached_property
    def values(self) -> dict[str, Value]:
        return self.problem.model.values_at(self.coordinates)

    @cached_property
    def quantities(self) -> dict[str, Value]:
        return self.problem.model.quantities(self.values)

    @cached_property
    def memo(self) -> dict[Any, Any]:
        """For what depends on the coordinates alone, and so serves any data sets that have them."""
        return {}

    @cached_property
    def rough_weights(self) -> np.ndarray:
        return single_precision(self.weights)

    @cached_property
    def _sums(self) -> list[np.ndarray]:
        return [self.weights]

    def weights_for(self, array: Array) -> np.ndarray:
        """The weights, summed over the first axes that `array` does not have."""
        missing = self.weights.ndim - max(np.ndim(array), 1)
        while len(self._sums) <= missing:
            self._sums.append(self._sums[-1].sum(axis=0))
        return self._sums[missing]

    def mean(self, array: Array) -> np.ndarray:
        weights = self.weights_for(array)
        if np.shape(array)[-1:] == (1,) and np.isfinite(array).all():
            shared = np.broadcast_to(array, (*weights.shape[:-1], 1))
            return shared.ravel() @ weights.reshape(-1, self.problem.size)
        return special.times(weights, array).reshape(-1, self.problem.size).sum(axis=0)

    def sharpened(self) -> Points:
        """With more points, where these would blur a quantile."""
        return self

    def along(self, coordinate: Callable[[Points], Array]) -> tuple[np.ndarray, np.ndarray]:
        """For a quantity's coordinate: values, and their weights."""
        return (x := coordinate(self)), self.weights_for(x)

    def gaps(self, x: np.ndarray) -> np.ndarray:
        """Between each of the values that `along` gives and its neighbours."""
        raise NotImplementedError

    def for_mixtures(self, share: float) -> Points:
        """As many as a mixture needs, of whose variance this share lies between its components."""
        return self

    def thinned(self, x: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a mixture whose components have these centres and sds: a factor on each point's
        weight, which is 0 for those that it does not need, and the gaps between the others."""
        raise NotImplementedError

    def draw(self, count: int, generator: np.random.Generator) -> dict[str, np.ndarray]:
        """Draws of the coordinates, each (count, data sets)."""
        flat = self.weights.reshape(-1, self.problem.size)
        # Evenly spaced in probability, which adds the least noise to that of the points themselves.
        chances = generator.permutation((np.arange(count) + generator.random()) / count)
        chosen = np.array([np.searchsorted(own[:-1], chances) for own in flat.cumsum(axis=0).T]).T
        return {
            name: np.take_along_axis(
                np.broadcast_to(x, self.weights.shape).reshape(flat.shape), chosen, 0
            )
            for name, x in self.coordinates.items()
        }

    def each(self) -> list[Points]:
        """Each data set's."""
        return [self]


# Some data sets' positions in a problem, with their points; each is computed when it is reached.
Blocks = Iterator[tuple[np.ndarray, Any]]


class Engine(Protocol):
    """A way to integrate any problem."""

    def points(self, problem: Problem, *, fine: bool) -> list[Blocks]:
        """Jobs that can run side by side, and together give each data set's points once. Quantiles
        need `fine` points, and means do not."""

    def evidence(self, problem: Problem) -> Evidence:
        """Each data set's. An engine may have a quicker way than by its points."""
        return evidence_by(self.points(problem, fine=False))


def run[T](jobs: list[Blocks], function: Callable[[Any], T]) -> list[tuple[np.ndarray, T]]:
    """A function of each block's points, which are then let go."""
    each = map_threads(lambda job: [(members, function(own)) for members, own in job], jobs)
    return [block for job in each for block in job]


def order_of(blocks: list[tuple[np.ndarray, Any]]) -> np.ndarray:
    """Where each data set is among the blocks' results, end to end."""
    return np.argsort(np.concatenate([members for members, _ in blocks]))


def joined[T](blocks: list[tuple[np.ndarray, T]]) -> T:
    """From each block's arrays, or tuples or dicts of them, with the data sets first."""
    order, results = order_of(blocks), [result for _, result in blocks]

    def join(parts: Sequence[Any]) -> Any:
        if isinstance(parts[0], dict):
            return {name: join([part[name] for part in parts]) for name in parts[0]}
        if isinstance(parts[0], tuple):
            return type(parts[0])(*map(join, zip(*parts, strict=True)))
        return np.concatenate(parts)[order]

    return join(results)


def evidence_by(jobs: list[Blocks]) -> Evidence:
    return joined(run(jobs, lambda points: points.evidence))
