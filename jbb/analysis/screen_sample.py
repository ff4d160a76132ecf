"""The data sets from which a screen learns its prior."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jbb.data.tables import Table
from jbb.io.gather import DataSets
from jbb.io.parts import Parts
from jbb.learning.questions import Question

_WHOLE = 20_000  # a batch of up to so many is its own sample
_ORDINARY, _EXTREME = 10_000, 5_000
_SURE = 24.0  # a chi-square beyond which no data set is preferred to another

type Arrange = Callable[[DataSets], DataSets]


class Sample(NamedTuple):
    """Data sets, and for how many of the batch each stands."""

    tables: list[Table]
    frequency: np.ndarray


def _chi_squares(sets: DataSets, question: Question) -> np.ndarray:
    """NaN where there is nothing to learn from."""
    values = np.full(len(sets), np.nan)
    for members, table in sets.counts.tables(sets.good):
        own = question.sketch(table).chi_square
        values[members] = np.where(question.is_empty(table), np.nan, own)
    return values


def sample_of(parts: Parts, arrange: Arrange, question: Question) -> Sample:
    """Some data sets at random, and more of the extreme ones: how rare an effect is shows in the
    tail of the whole batch. That is priority sampling (Duffield, Lund and Thorup 2007), with each
    data set's Bayes factor, roughly, as its weight. The keys alone decide who is drawn."""
    count = sum(parts.map(lambda part: int(part.good.sum())))
    ordinary = 1.0 if count <= _WHOLE else _ORDINARY / count

    def candidates(part: DataSets) -> tuple[DataSets, np.ndarray, np.ndarray]:
        sets = arrange(part)
        weights, chances = np.exp(np.minimum(_chi_squares(sets, question), _SURE) / 2), sets.chances
        priorities = np.where(np.isnan(weights), np.inf, chances / weights)
        is_first = priorities <= _smallest(priorities, _EXTREME + 1)
        kept = np.flatnonzero(((chances <= ordinary) | is_first) & ~np.isnan(weights))
        return sets.take(kept), weights[kept], chances[kept]

    found, *numbers = zip(*parts.map(candidates), strict=True)
    weights, chances = map(np.concatenate, numbers)
    drawn = np.maximum(_smallest(chances / weights, _EXTREME + 1) * weights, ordinary).clip(max=1)
    kept = np.flatnonzero((chances / weights < drawn / weights) | (drawn == 1))
    kept = kept[np.argsort(chances[kept])]
    sets = DataSets.joined(found).take(kept)
    tables, order = [], [np.empty(0, int)]
    for members, table in sets.counts.tables(sets.good):
        # In halves, for two cores; by their rates, so that each half's windows are alike.
        by_rate = np.argsort(question.sketch(table).log_odds, kind="stable")
        for half in np.array_split(by_rate, 1 + (len(members) > 500)):
            tables.append(table.take(half))
            order.append(members[half])
    return Sample(tables, 1 / drawn[kept][np.concatenate(order)])


def _smallest(values: np.ndarray, rank: int) -> float:
    return np.partition(values, rank - 1)[rank - 1] if len(values) >= rank else np.inf
