"""The log likelihood of many data sets at their nodes, from tables with a row for each count."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
lazy from scipy.sparse import csr_array

from jbb.data.paired import cells_of
from jbb.data.tables import Table
from jbb.inference.lattice.windows import Windows
from jbb.models.hierarchical import Hierarchical
from jbb.numerics.hypergeometric import log_probability
from jbb.priors.batch_mixture import BatchMixture, normal_density
from jbb.priors.supports import Value

# From some data sets to an array of data sets by dispersions by nodes.
type LogLikelihood = Callable[[slice], np.ndarray]

_HIERARCHICAL = Hierarchical()
_VALUES_A_PASS = 2**14
_MOST_VALUES = 2**23  # in one table


def _numbered(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different keys, and each one's place among them."""
    if keys.max(initial=0) > 8 * len(keys):
        return np.unique(keys, return_inverse=True)
    is_used = np.bincount(keys) > 0
    return np.flatnonzero(is_used), (is_used.cumsum() - 1)[keys]


def _overlapping(windows: Windows, count: np.ndarray) -> tuple[np.ndarray, ...]:
    """The nodes and counts of some rows, each pair just once; and where each row starts in them."""
    order = np.lexsort([windows.first, count, windows.level])
    level, first, count = windows.level[order], windows.first[order], count[order]
    is_apart = np.append(True, (np.diff(level) != 0) | (np.diff(count) != 0))
    added = np.where(is_apart, windows.size, np.diff(first, prepend=0).clip(max=windows.size))
    starts = np.empty(len(order), int)
    starts[order] = added.cumsum() - windows.size
    multiples = np.arange(added.sum()) + np.repeat(first - starts[order], added)
    return multiples * np.repeat(2.0 ** (-level / 2), added), np.repeat(count, added), starts


class _Sums:
    """For each data set, the weighted sum of its groups' rows of a table."""

    def __init__(self, table: Table) -> None:
        self.used = table.weight > 0
        self.sizes = self.used.sum(axis=1)
        self._weights, self._starts = table.weight[self.used], np.append(0, self.sizes.cumsum())

    def __call__(self, rows: np.ndarray, place: np.ndarray, members: slice) -> np.ndarray:
        starts = self._starts[members.start : members.stop + 1]
        own, shape = slice(starts[0], starts[-1]), (len(starts) - 1, len(rows))
        matrix = csr_array((self._weights[own], place[own], starts - starts[0]), shape)
        return (matrix @ rows.reshape(len(rows), -1)).reshape(-1, *rows.shape[1:])


def _in_parts(
    whole: Callable[[Table, Windows], LogLikelihood], table: Table, windows: Windows
) -> LogLikelihood:
    """For counts too varied to share a table: each block gets its own, or each half its groups."""

    def at(members: slice) -> np.ndarray:
        own, half = table.take(members), table.width // 2
        is_all = len(own.weight) == len(table.weight)
        parts = [own.take(np.s_[:, :half]), own.take(np.s_[:, half:])] if is_all else [own]
        first, *rest = (whole(p, windows.take(members))(slice(0, len(own.weight))) for p in parts)
        return sum(rest, first)

    return at


def beta_binomial(
    table: Table, windows: Windows, prior: BatchMixture, origin: float = 0.0
) -> LogLikelihood:
    """Without the binomial coefficients, at the log odds origin + nodes."""
    kinds, kind = windows.distinct()
    sums, values_each = _Sums(table), len(prior.dispersions) * windows.size
    kind = np.repeat(kind, sums.sizes)
    counts = [
        c[sums.used].astype(np.int64) for c in (table.successes, table.failures, table.trials)
    ]
    base = int(counts[2].max(initial=0)) + 1
    numbered = [_numbered(kind * base + count) for count in counts]
    if len(numbered[2][0]) * values_each > _MOST_VALUES:
        return _in_parts(partial(beta_binomial, prior=prior, origin=origin), table, windows)
    name = "spread" if prior.spreads.size else "concentration"
    dispersion = Value.real(np.minimum(prior.dispersions, 1e200)[:, None])

    def term_at(term: int, nodes: np.ndarray, count: np.ndarray) -> np.ndarray:
        values = {"mean": Value.of_log_odds(origin + nodes), name: dispersion}
        return _HIERARCHICAL.likelihood(values)[term](count.astype(float)).T

    def rows_of(term: int, keys: np.ndarray) -> np.ndarray:
        own, count = np.divmod(keys if len(keys) else np.zeros(1, int), base)
        if (term, name) == (2, "concentration"):  # the same at every rate
            return term_at(term, np.zeros(1), count)[..., None]
        nodes, counts, starts = _overlapping(kinds.take(own), count)
        passes = (slice(at, at + step) for at in range(0, len(nodes), step))
        values = np.concatenate([term_at(term, nodes[some], counts[some]) for some in passes])
        return np.ascontiguousarray(sliding_window_view(values, windows.size, axis=0)[starts])

    step = max(_VALUES_A_PASS // len(prior.dispersions), 1)
    tables = [(rows_of(term, keys), place) for term, (keys, place) in enumerate(numbered)]

    def at(members: slice) -> np.ndarray:
        logs, *others = (sums(rows, place, members) for rows, place in tables)
        for other in others:
            logs += other
        return logs

    return at


def conditional(table: Table, windows: Windows, prior: BatchMixture) -> LogLikelihood:
    """Of pairs given their margins, as in `effect`: each one's log odds ratio is normal around the
    node, with each of the prior's spreads. The windows must hold every pair's own likelihood."""
    sums, size = _Sums(table), windows.size
    cells = cells_of(table.successes, table.failures, *table.columns)

    def smoothing(step: float) -> np.ndarray:
        """Nodes by spreads and nodes. What falls beyond an end goes to it, since a likelihood is
        flat there or nil."""
        reach = size + int(6 * prior.spreads.max() / step)
        masses = normal_density(np.arange(-reach, reach + 1), prior.spreads[:, None] / step + 1e-9)
        masses /= masses.sum(axis=1, keepdims=True)
        gaps = reach + np.subtract.outer(np.arange(size), np.arange(size))
        weights, below = masses[:, gaps], masses.cumsum(axis=1)[:, gaps[0]]
        weights[:, 0], weights[:, -1] = below, below[:, ::-1]
        return np.moveaxis(weights, 0, 1).reshape(size, -1)

    smoothed = lru_cache(2)(smoothing)

    def at(members: slice) -> np.ndarray:
        own = windows.take(members)
        owner, tables = np.nonzero(sums.used[members])[0], cells[:, members][:, sums.used[members]]
        logs = log_probability(np.repeat(tables, size, axis=1), own.nodes[owner].ravel())
        likelihood = np.exp(logs.reshape(-1, size).clip(min=-600))
        rows = np.empty((len(owner), len(prior.spreads), size))
        for step in np.unique(own.step):
            pairs = own.step[owner] == step
            rows[pairs] = np.log(likelihood[pairs] @ smoothed(step)).reshape(-1, *rows.shape[1:])
        return _Sums(table.take(members))(rows, np.arange(len(owner)), slice(0, len(own.level)))

    return at
