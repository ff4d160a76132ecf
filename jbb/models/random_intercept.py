"""Rows of one cluster share their normal deviation, which is one integral for the cluster."""

from functools import lru_cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jbb.data.design import Design
from jbb.models.normal import CurvedGroups, positions_of
from jbb.numerics import special
from jbb.numerics.arrays import Array, in_jax, xp
from jbb.numerics.logistic import LogisticCurves


@lru_cache(16)
def rows_by_cluster(design: Design) -> np.ndarray:
    """(most rows, clusters): each cluster's rows of the design, filled up with row 0."""
    cluster: Array = design.cluster
    order = np.argsort(cluster, kind="stable")
    place = np.arange(len(order)) - np.searchsorted(cluster[order], cluster[order])
    rows = np.zeros((place.max() + 1, cluster.max() + 1), int)
    rows[place, cluster[order]] = order
    return rows


@lru_cache(16)
def clusters_by_size(design: Design) -> list[np.ndarray]:
    """The columns of `rows_by_cluster` in sets of like sizes, so that little is padding."""
    rows = rows_by_cluster(design)[:, 1:]
    sizes = np.count_nonzero(rows, axis=0)
    kinds = np.ceil(np.log2(np.maximum(sizes, 4)))
    return [rows[: sizes[kinds == k].max(), kinds == k] for k in np.unique(kinds)]


class RowCounts(NamedTuple):
    """The counts in each row of a design, by data set."""

    successes: Array
    failures: Array
    log_ways: Array

    @classmethod
    def of(cls, design: Design, row: Array, weight: Array, y: Array, f: Array) -> RowCounts:
        """From arrays that are groups by data sets, in any order."""
        each = weight * xp.stack([y, f, special.log_choose(y, f)])
        at: Array = (slice(None), row.astype(int), *np.indices(weight.shape, sparse=True)[1:])
        totals = np.zeros((3, len(design.matrix), *weight.shape[1:]))
        if in_jax(each):
            return cls(*jnp.asarray(totals).at[at].add(each))
        np.add.at(totals, at, each)
        return cls(*totals)


def curved(successes: Array, failures: Array, log_ways: Array, shifts: Array) -> CurvedGroups:
    """Clusters whose rows run along the first axis of arrays that broadcast."""
    y, f, ways, shifts = xp.broadcast_arrays(successes, failures, log_ways, shifts)
    y, f, ways, flat = (x.reshape(len(x), -1) for x in (y, f, ways, shifts))
    curves, members = LogisticCurves(y, f, flat, ways.sum(axis=0)), positions_of(shifts[0])
    return CurvedGroups(None, None, members, curves.precision[members], curves)
