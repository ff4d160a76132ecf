"""Empirical Bayes: the priors, and the models' shares, that make a batch most probable."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from jbb.arguments import generator_of
from jbb.data.tables import Table
from jbb.learning import shares as mixture
from jbb.learning.gradients import Evaluation, evaluate
from jbb.learning.hyperparameters import Hyperparameters
from jbb.learning.lbfgs import Ascent, Iterate
from jbb.learning.optax_steps import follow
from jbb.models.base import Model
from jbb.numerics.arrays import EPSILON

_FIRST_SAMPLE = 4096
# What may be left to gain, in log evidence for each data set.
_TOLERANCE, _FIRST_ORDER_TOLERANCE, _MINIBATCH_TOLERANCE = 1e-9, 1e-7, 1e-3


class Fit(NamedTuple):
    """What lies behind the objective's value at a point."""

    models: dict[str, Model]
    shares: np.ndarray
    evaluations: list[Evaluation]


@dataclass(frozen=True)
class SummedEvidence:
    """The log evidence of a batch under a mixture of models, as a function of their priors.

    The shares are maximised out at every point, which leaves the gradient in the priors as it is.

    Attributes:
        tables: The data sets, in tables of any widths.
        weights: Of the Dirichlet prior on the shares.
        shares: If given, they are held.
    """

    parameters: Hyperparameters
    tables: Sequence[Table]
    weights: np.ndarray
    shares: np.ndarray | None = None
    evaluate: Callable[[Model, Table], Evaluation] = evaluate
    digits: int = 17

    def __len__(self) -> int:
        return sum(len(table.weight) for table in self.tables)

    def sample(self, size: int, generator: np.random.Generator) -> "SummedEvidence":
        chosen = np.sort(generator.choice(len(self), size, replace=False))
        starts = np.cumsum([0, *(len(table.weight) for table in self.tables)])
        parts = np.split(chosen, np.searchsorted(chosen, starts[1:-1]))
        tables = zip(self.tables, parts, starts, strict=False)
        return replace(self, tables=[t.take(part - at) for t, part, at in tables if len(part)])

    def __call__(self, place: np.ndarray) -> Iterate:
        models = self.parameters.models_at(place, self.digits)
        found = [
            Evaluation.joined([self.evaluate(model, table) for table in self.tables])
            for model in models.values()
        ]
        logs = np.array([one.log_evidence for one in found])
        learnt = self.shares is None and len(found) > 1
        shares = np.full(len(found), 1 / len(found)) if self.shares is None else self.shares
        if not np.isfinite(logs.max(axis=0)).all():
            nothing = np.zeros((len(place),) * 2)
            return Iterate(place, -np.inf, np.nan * place, nothing, 0.0, Fit(models, shares, found))
        if learnt:
            shares = mixture.best_shares(logs, self.weights)
        chances, mixed = mixture.probabilities(logs, shares)
        jacobian = self.parameters.numbers(place)[1]
        scores = sum(
            np.einsum(
                "pf,fb->pb",
                jacobian @ self.parameters.selection(label),
                np.where(chance > 0, one.gradient, 0) * chance,
            )
            for label, one, chance in zip(models, found, chances, strict=True)
        )
        value, information = mixed.sum(), np.einsum("pb,qb->pq", scores, scores)
        if learnt:
            value += self.weights @ np.log(shares)
            # What the shares can make up for is no information on the priors.
            across = np.einsum("pb,kb->pk", scores, chances)
            own = np.einsum("kb,lb->kl", chances, chances) + np.diag(self.weights + 1e-9)
            information -= across @ np.linalg.solve(own, across.T)
        errors = np.minimum([one.error for one in found], 1e-3)
        noise = np.nansum(chances * errors) + 8 * EPSILON * np.abs(mixed).sum()
        gradient = np.sum(scores, axis=1)
        return Iterate(place, value, gradient, information, noise, Fit(models, shares, found))


class Search:
    """A run of an optimiser. Iterating gives each step's point, with the whole batch's last."""

    def __init__(
        self,
        objective: SummedEvidence,
        optimizer: Any,
        steps: int | None,
        batch_size: int | None,
        seed: int,
    ) -> None:
        self.objective, self.optimizer = objective, optimizer
        self.batch_size = batch_size if batch_size and batch_size < len(objective) else None
        plain = optimizer is None and self.batch_size is None
        self.steps = steps or (200 if plain else 500)
        self.generator = generator_of(seed)
        tolerance = _MINIBATCH_TOLERANCE if self.batch_size else _FIRST_ORDER_TOLERANCE
        self.ascent = _ascent_of(objective, len(objective) * (_TOLERANCE if plain else tolerance))
        self._points = self._lbfgs if plain or not objective.parameters.names else self._followed

    def __iter__(self) -> Iterator[Iterate]:
        return self._points()

    def _lbfgs(self) -> Iterator[Iterate]:
        start = self.objective.parameters.start
        if len(self.objective) > 4 * _FIRST_SAMPLE and len(start):
            # The long way from the first guess is walked on a sample, as far as its noise allows.
            sample = self.objective.sample(_FIRST_SAMPLE, self.generator)
            start = roughly(sample, start, 0.1).place
        return islice(self.ascent.lbfgs(start), self.steps + 1)

    def _followed(self) -> Iterator[Iterate]:
        import optax

        whole, size = self.objective, self.batch_size or len(self.objective)
        optimizer = self.optimizer or optax.adam(
            optax.cosine_decay_schedule(0.3, self.steps), b2=0.9
        )
        points = follow(
            self.ascent,
            optimizer,
            whole.parameters.start,
            lambda _: whole.sample(size, self.generator) if self.batch_size else whole,
            size,
        )
        for step, point in enumerate(points):
            arrived = not self.batch_size and self.ascent.gain(point) <= self.ascent.tolerance
            if arrived or step == self.steps or not np.isfinite(point.value):
                break
            yield point._replace(value=point.value * len(whole) / size)
        point = whole(point.place) if self.batch_size else point
        yield self.ascent.settle(point) if np.isfinite(point.value) else point


def _ascent_of(objective: SummedEvidence, tolerance: float) -> Ascent:
    box = objective.parameters
    return Ascent(objective, box.start, box.lower, box.upper, tolerance)


def roughly(
    objective: SummedEvidence,
    start: np.ndarray,
    tolerance: float,
    curvature: np.ndarray | None = None,
) -> Iterate:
    """The first point of L-BFGS that is within about `tolerance` of the maximum."""
    points = _ascent_of(objective, tolerance).lbfgs(start, leaps=False, curvature=curvature)
    return deque(islice(points, 60), maxlen=1)[0]
