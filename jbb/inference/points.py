"""A posterior as weighted points, and the engines that give them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol

import numpy as np

from jbb.inference.accuracy import Evidence
from jbb.inference.problem import Problem
from jbb.numerics import special
from jbb.numerics.arrays import Array
from jbb.priors.supports import Value


@dataclass(frozen=True, eq=False)
class Points:
    """The posteriors of a problem's data sets, which run along the last axis of every array.

    The arrays broadcast against each other; one that lacks some first axes is constant along them.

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

    def weights_for(self, array: Array) -> np.ndarray:
        """The weights, summed over the first axes that `array` does not have."""
        return self.weights.sum(axis=tuple(range(self.weights.ndim - max(np.ndim(array), 1))))

    def mean(self, array: Array) -> np.ndarray:
        return special.times(self.weights_for(array), array).reshape(-1, self.problem.size).sum(0)

    def log_mean(self, tilt: Any, data_set: int) -> float:
        """log E[exp tilt(model, values)], for a factor that may matter most beyond the points."""
        return np.log(self.mean(np.exp(tilt(self.problem.model, self.values))))[data_set]

    def sharpened(self) -> "Points":
        """With more points, where these would blur a quantile."""
        return self

    def along(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For a quantity's coordinate: values, their weights, and the gaps between them."""
        raise NotImplementedError

    def thinned(self, x: np.ndarray, sd: np.ndarray) -> tuple["Points", np.ndarray, np.ndarray]:
        """As few points as a mixture needs whose components have these centres and sds; and at
        those, the gaps between the centres and the sds."""
        raise NotImplementedError

    def draw(self, count: int, generator: np.random.Generator) -> dict[str, np.ndarray]:
        """Independent draws of the coordinates, each (count, data sets)."""
        raise NotImplementedError


class Engine(Protocol):
    """A way to integrate any problem."""

    def points(self, problem: Problem, *, fine: bool) -> list[Points]:
        """For consecutive blocks of the data sets; the last may end in repeats. Quantiles need
        `fine` points, and means do not."""

    def evidence(self, problem: Problem) -> Evidence:
        """Each data set's. An engine may have a quicker way than by its points."""
        return joined_evidence(self.points(problem, fine=False), problem.size)


def joined_evidence(blocks: Sequence[Points], size: int) -> Evidence:
    columns = zip(*(block.evidence for block in blocks), strict=True)
    return Evidence(*(np.concatenate(column)[:size] for column in columns))
