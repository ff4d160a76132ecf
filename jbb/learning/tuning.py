"""Empirical Bayes: the priors, and the models' shares, that make a batch most probable."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
lazy import optax

from jbb.data.tables import Table
from jbb.learning.gradients import Evaluation, evaluate
from jbb.learning.hyperparameters import Hyperparameters
from jbb.learning.optax_steps import follow
from jbb.learning.search import Iterate, Maximiser, Report
from jbb.learning.shares import best_shares, probabilities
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

    def __len__(self) -> int:
        return sum(len(table.weight) for table in self.tables)

    def sample(self, size: int, generator: np.random.Generator) -> SummedEvidence:
        chosen = np.sort(generator.choice(len(self), size, replace=False))
        starts = np.cumsum([0, *(len(table.weight) for table in self.tables)])
        parts = np.split(chosen, np.searchsorted(chosen, starts[1:-1]))
        tables = zip(self.tables, parts, starts, strict=False)
        return replace(self, tables=[t.take(part - at) for t, part, at in tables if len(part)])

    def __call__(self, place: np.ndarray) -> Iterate:
        models = self.parameters.models_at(place)
        evaluations = [
            Evaluation.joined([evaluate(model, table) for table in self.tables])
            for model in models.values()
        ]
        logs = np.array([one.log_evidence for one in evaluations])
        learnt = self.shares is None and len(evaluations) > 1
        shares = (
            np.full(len(evaluations), 1 / len(evaluations)) if self.shares is None else self.shares
        )
        if not np.isfinite(logs.max(axis=0)).all():
            nothing = np.zeros((len(place),) * 2)
            return Iterate(
                place, -np.inf, np.nan * place, nothing, 0.0, Fit(models, shares, evaluations)
            )
        if learnt:
            shares = best_shares(logs, self.weights)
        chances, mixed = probabilities(logs, shares)
        jacobian = self.parameters.numbers(place)[1]
        scores = sum(
            np.einsum(
                "pf,fb->pb",
                jacobian @ self.parameters.selection(label),
                np.where(chance > 0, one.gradient, 0) * chance,
            )
            for label, one, chance in zip(models, evaluations, chances, strict=True)
        )
        value, information = mixed.sum(), np.einsum("pb,qb->pq", scores, scores)
        if learnt:
            value += self.weights @ np.log(shares)
            # What the shares can make up for is no information on the priors.
            across = np.einsum("pb,kb->pk", scores, chances)
            own = np.einsum("kb,lb->kl", chances, chances) + np.diag(self.weights + 1e-9)
            information -= across @ np.linalg.solve(own, across.T)
        errors = np.minimum([one.error for one in evaluations], 1e-3)
        noise = np.nansum(chances * errors) + 8 * EPSILON * np.abs(mixed).sum()
        gradient = np.sum(scores, axis=1)
        return Iterate(place, value, gradient, information, noise, Fit(models, shares, evaluations))


class Search:
    """A run of an optimiser."""

    def __init__(
        self,
        objective: SummedEvidence,
        optimizer: Any,
        steps: int | None,
        batch_size: int | None,
        generator: np.random.Generator,
    ) -> None:
        self.objective, self.optimizer = objective, optimizer
        self.batch_size = batch_size if batch_size and batch_size < len(objective) else None
        plain = optimizer is None and self.batch_size is None
        self.steps = steps or (200 if plain else 500)
        self.generator = generator
        tolerance = _MINIBATCH_TOLERANCE if self.batch_size else _FIRST_ORDER_TOLERANCE
        self.maximiser = _maximiser_of(
            objective, len(objective) * (_TOLERANCE if plain else tolerance)
        )
        self._by_lbfgs = plain or not objective.parameters.names

    def run(self, report: Report) -> Iterate:
        """Reports each step's point, and returns the last, which is that of the whole batch."""
        start, steps = self.objective.parameters.start, self.steps
        if not self._by_lbfgs:
            point, steps = self._followed(report), 0
        else:
            if len(self.objective) > 4 * _FIRST_SAMPLE and len(start):
                # The first steps are taken on a sample, as far as its noise allows.
                start = _roughly(
                    self.objective.sample(_FIRST_SAMPLE, self.generator), start, 0.1
                ).place
            point = self.objective(start)
        report(point)
        return self.maximiser.lbfgs(point, steps, report)

    def _followed(self, report: Report) -> Iterate:
        whole, size = self.objective, self.batch_size or len(self.objective)
        optimizer = self.optimizer or optax.adam(
            optax.cosine_decay_schedule(0.3, self.steps), b2=0.9
        )
        points = follow(
            self.maximiser,
            optimizer,
            whole.parameters.start,
            lambda _: whole.sample(size, self.generator) if self.batch_size else whole,
            size,
        )
        for step, point in enumerate(points):
            arrived = not self.batch_size and self.maximiser.gain(point) <= self.maximiser.tolerance
            if arrived or step == self.steps or not np.isfinite(point.value):
                break
            report(point._replace(value=point.value * len(whole) / size))
        return whole(point.place) if self.batch_size else point


def _maximiser_of(objective: SummedEvidence, tolerance: float) -> Maximiser:
    box = objective.parameters
    return Maximiser(objective, box.start, box.lower, box.upper, tolerance)


def _roughly(objective: SummedEvidence, start: np.ndarray, tolerance: float) -> Iterate:
    """The first point of L-BFGS that is within about `tolerance` of the maximum."""
    maximiser = _maximiser_of(objective, tolerance)
    return maximiser.lbfgs(objective(start), 60, lambda _: None, jumps=False)
