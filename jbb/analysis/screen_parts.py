"""A screen's passes: over a sample, to learn the prior, and then over every part of the table."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbb.data.tables import Table
from jbb.io.gather import DataSets
from jbb.io.parts import Parts
from jbb.learning.gradients import Evaluation
from jbb.learning.misfit import SecondOpinion, checked_against_misfit
from jbb.learning.screening import (
    learn_rate,
    screened,
    share_weights,
    spread_model_of,
    with_estimates,
    with_rate_prior,
)
from jbb.models.base import Model
from jbb.models.pooled import JEFFREYS
from jbb.runtime.progress import progress_bar
from jbb.text.notes import uninformative
from jbb.text.screen import NO_MODEL_FITS, NOT_CONVERGED, STATUSES

_SAMPLE = 50_000  # data sets to learn from
_FEWEST_TO_LEARN_FROM = 20

# The keys of some data sets, and their columns that do not depend on the shares.
Results = tuple[pa.Table, pa.Table]


class Plan(NamedTuple):
    """What every part is screened with."""

    models: dict[str, Model]
    opinion: SecondOpinion | None = None
    learnt: bool = False
    notes: tuple[str, ...] = ()


class _Known(NamedTuple):
    """Some data sets under a plan's models, and the second opinion's log Bayes factors for them."""

    evaluations: Sequence[Evaluation]
    second: np.ndarray

    def part(self, span: slice) -> _Known:
        evaluations = [Evaluation(*(array[..., span] for array in one)) for one in self.evaluations]
        return _Known(evaluations, self.second[span])


def _evaluate(models: Mapping[str, Model], tables: Sequence[Table]) -> list[Evaluation]:
    return [Evaluation.joined([screened(m, table) for table in tables]) for m in models.values()]


def _know(plan: Plan, table: Table) -> _Known:
    evaluations, opinion = _evaluate(plan.models, [table]), plan.opinion
    if opinion is None:
        return _Known(evaluations, np.zeros(len(table.weight)))
    own = evaluations if opinion.models == plan.models else _evaluate(opinion.models, [table])
    return _Known(evaluations, opinion.log_bayes_factor([table], own))


def _results(
    sets: DataSets,
    plan: Plan,
    tables: Iterable[tuple[np.ndarray, Table]] | None = None,
    known: _Known | None = None,
) -> Results:
    """`known` spans the `tables`, where those have been evaluated already."""
    names = [
        *(f"log_evidence_{label}" for label in plan.models),
        "mean",
        "spread",
        "error",
        "opinion",
    ]
    numbers = np.full((len(names), len(sets)), np.nan)
    status, done = np.zeros(len(sets), np.int8), 0
    described = spread_model_of(plan.models)
    for members, table in sets.counts.tables(sets.good) if tables is None else tables:
        span, done = slice(done, done + len(members)), done + len(members)
        evaluations, second = known.part(span) if known else _know(plan, table)
        logs = np.array([one.log_evidence for one in evaluations])
        moments = np.where(np.isfinite(logs[described]), evaluations[described].moments[:2], np.nan)
        error = np.max([one.error for one in evaluations], axis=0)
        numbers[:, members] = np.vstack([logs, moments, error, second])
        status[members] = np.select(
            [
                np.isneginf(logs).all(axis=0),
                ~np.all([one.converged for one in evaluations], axis=0),
            ],
            [STATUSES.index(NO_MODEL_FITS), STATUSES.index(NOT_CONVERGED)],
            uninformative(table, plan.models.values()),
        )
    statuses = pc.coalesce(sets.problems, pa.array(STATUSES).take(status))
    return sets.keys, pa.table([*numbers, statuses], names=[*names, "status"])


def _widened(
    plan: Plan, opinion: SecondOpinion, tables: Sequence[Table], known: _Known
) -> tuple[Plan, _Known]:
    """Where outlying rates cost discoveries: with the wider prior that wins most of them back."""
    candidate = np.concatenate([uninformative(table) == 0 for table in tables])

    def merit(evaluations: Sequence[Evaluation]) -> tuple[int, bool]:
        logs = np.array([one.log_evidence for one in evaluations])
        shares = checked_against_misfit(logs, known.second, candidate, share_weights(plan.models))
        return shares.discoveries, shares.false_rate is None

    best = merit(known.evaluations)
    if best[1] or opinion.outliers * len(candidate) < 0.5:
        return plan, known
    note = (
        "The rates have longer tails than the best-fitting Beta, under which outlying rates would "
        "have counted as variation. A wider Beta with the same mean is used."
    )
    for prior in opinion.rates[:-1]:
        evaluations = _evaluate(models := with_rate_prior(plan.models, prior), tables)
        if (own := merit(evaluations)) > best:
            best, plan = own, plan._replace(models=models, notes=(note,))
            known = known._replace(evaluations=evaluations)
    return plan, known


def _learn(
    models: dict[str, Model], tables: Sequence[Table], shares: np.ndarray | None, learn: bool
) -> tuple[Plan, _Known]:
    size = sum(len(table.weight) for table in tables)
    plan = Plan(models)
    if learn and size >= _FEWEST_TO_LEARN_FROM:
        models, _, evaluations = learn_rate(with_rate_prior(models, JEFFREYS), tables, shares)
        plan = Plan(models, learnt=True)
    else:
        evaluations = _evaluate(models, tables)
        note = f"A prior on the rate is learnt only from {_FEWEST_TO_LEARN_FROM} data sets or more."
        plan, place = Plan(models, notes=(note,) * learn), spread_model_of(models)
        if learn:
            evaluations[place] = with_estimates(
                [*models.values()][place], tables, evaluations[place]
            )
    if shares is not None:
        return plan, _Known(evaluations, np.zeros(size))
    opinion = SecondOpinion.of(models, tables, evaluations)
    plan, known = (
        plan._replace(opinion=opinion),
        _Known(evaluations, opinion.log_bayes_factor(tables, evaluations)),
    )
    return _widened(plan, opinion, tables, known) if plan.learnt else (plan, known)


def screen_parts(
    parts: Parts, models: dict[str, Model], shares: np.ndarray | None, learn: bool, progress: bool
) -> tuple[Plan, list[Results]]:
    plan = Plan(models)
    good = sum(parts.map(lambda part: int(part.good.sum()))) if learn or shares is None else 0
    if good:
        with progress_bar("Learning", None, shown=progress):
            whole = good <= _SAMPLE
            chosen = parts.map(lambda part: part if whole else part.sample(_SAMPLE / good))
            sample = DataSets.joined(chosen).shuffled()
            tables = list(sample.counts.tables(sample.good))
            plan, known = _learn(models, [table for _, table in tables], shares, learn)
        if whole:
            return plan, [_results(sample, plan, tables, known)]
    with progress_bar("Screening", 1, shown=progress) as advance:
        return plan, parts.map(partial(_results, plan=plan), advance)
