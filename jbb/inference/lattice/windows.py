"""Each data set's nodes, which are a run of the multiples of one of a few steps.

A mixture prior has features of its own everywhere, so the nodes are evenly spaced. Data sets with
the same run share the likelihood of each count, and the prior's density.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jbb.data.tables import Table
from jbb.priors.batch_mixture import WIDTH

type Outputs = dict[str, np.ndarray]

_SIZES = np.array([12, 16, 20, 24, 32, 40, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024])
_AFFORDABLE = 96  # nodes on each of two axes
_VALUES_A_CHUNK = 2**21  # data sets times nodes, which share one table of likelihoods


class Windows(NamedTuple):
    """The nodes (first + 0, 1, ..., size - 1) x step of some data sets."""

    level: np.ndarray
    first: np.ndarray
    size: int

    @property
    def step(self) -> np.ndarray:
        return 2.0 ** (-self.level / 2)

    @property
    def nodes(self) -> np.ndarray:
        return (self.first[:, None] + np.arange(self.size)) * self.step[:, None]

    def take(self, members: np.ndarray | slice) -> Windows:
        return Windows(self.level[members], self.first[members], self.size)

    def distinct(self) -> tuple[Windows, np.ndarray]:
        """The different windows, and each data set's place among them."""
        _, members, kind = np.unique(self.first * 128 + self.level, True, True)
        return self.take(members), kind


class Peak(NamedTuple):
    """Roughly where the counts put the log odds."""

    successes: np.ndarray
    failures: np.ndarray
    deviance: np.ndarray  # of the groups about their pooled rate
    freedom: np.ndarray

    @classmethod
    def of(cls, table: Table) -> Peak:
        y, f = table.total(table.successes), table.total(table.failures)
        apart = table.total(_log_likelihood(table.successes, table.failures))
        deviance = np.maximum(2 * (apart - _log_likelihood(y, f)), 0)
        return cls(y, f, deviance, np.maximum(table.total() - 1, 0))

    def beside(self, other: Peak) -> Peak:
        """Of two arms together, with the variation within them."""
        return Peak(*map(np.add, self, other, strict=True))

    def without_variation(self) -> Peak:
        return self._replace(deviance=0 * self.deviance, freedom=0 * self.freedom)

    @property
    def log_odds(self) -> np.ndarray:
        return np.log((self.successes + 0.5) / (self.failures + 0.5))

    @property
    def variance(self) -> np.ndarray:
        """If the counts are binomial."""
        return 1 / (self.successes + 0.5) + 1 / (self.failures + 0.5)

    @property
    def inflation(self) -> np.ndarray:
        """The likely factor on that variance."""
        return np.maximum(self.deviance / np.maximum(self.freedom, 1), 1)

    @property
    def highest_log_likelihood(self) -> np.ndarray:
        return _log_likelihood(self.successes, self.failures)

    @property
    def least_inflation(self) -> np.ndarray:
        """Below which the deviance is beyond all chance."""
        return np.maximum(self.deviance / (1.5 * self.freedom + 6 * self.freedom**0.5 + 25), 1)

    def narrowest(self, inflation: np.ndarray | None = None) -> np.ndarray:
        """The least sd of the posterior under any component."""
        variance = self.variance * (self.least_inflation if inflation is None else inflation)
        return (1 / variance + WIDTH**-2) ** -0.5

    def span(self, depth: float, within: Sequence[float], inflation: np.ndarray) -> np.ndarray:
        """Two rows: about where the density has fallen by e^depth, or else the prior ends.
        Its factors bear on the time alone, since windows grow as they must."""
        # Few groups leave their variation in doubt, and so the tails heavy.
        inflation = inflation * (1 + (self.freedom > 0) * depth / (2 * self.freedom + 4))
        normal = np.sqrt(2 * depth * inflation * self.variance)
        below, above = (
            np.hypot(normal, 0.7 * depth * inflation / (count + 1e-3))
            for count in (self.successes, self.failures)
        )
        centre = self.log_odds
        lowest, highest = np.minimum(within[0], centre - 3), np.maximum(within[1], centre + 3)
        return np.array([np.maximum(centre - below, lowest), np.minimum(centre + above, highest)])


def _log_likelihood(successes: np.ndarray, failures: np.ndarray) -> np.ndarray:
    trials = successes + failures
    first, second, both = (x * np.log(np.maximum(x, 1)) for x in (successes, failures, trials))
    return first + second - both


def tails(masses: np.ndarray) -> np.ndarray:
    """Two rows: the shares of the masses, which are nodes by data sets, that lie below and above
    the nodes, if they go on falling as they do at the ends."""
    ends, inner = masses[[0, -1]], masses[[1, -2]]
    ratio = np.minimum(ends / (inner + np.finfo(masses.dtype).tiny), 1 - 1 / len(masses))
    return ends / (1 - ratio) / masses.sum(axis=0)


def blocks(count: int, values_each: int) -> Iterator[slice]:
    """Of data sets whose working arrays stay in the processor's cache."""
    size = max(2**17 // values_each, 8)
    return (slice(start, start + size) for start in range(0, count, size))


def joined(parts: Sequence[Outputs]) -> Outputs:
    return {name: np.concatenate([part[name] for part in parts], -1) for name in parts[0]}


def integrated(
    function: Callable[[np.ndarray, list[Windows]], Outputs],
    spans: np.ndarray,
    narrowest: np.ndarray,
    tolerance: float,
) -> Outputs:
    """Each data set's outputs and their `error`, on windows that grow until their tails are small.

    The trapezoid rule's error for a normal density is 2 exp(-2 (pi sd / step)^2), which sets the
    step beforehand. On two axes, very large counts could not afford that step, which serves a
    component that is seldom probable. Theirs shrinks until the Bayes factor stands still.

    Args:
        function: From some data sets and their windows on each axis to outputs, which have the data
            sets along their last axis. One is `tails`, shaped like the spans.
        spans: (axes, 2, data sets): where to start.
    """
    count, spans = len(narrowest), spans.copy()
    sure = np.ceil(-2 * np.log2(np.pi * narrowest * np.sqrt(2 / np.log(4 / tolerance))))
    sure = sure.astype(int).clip(1, 100)
    tried = np.minimum(sure, _finest(spans, _AFFORDABLE)) if len(spans) > 1 else sure.copy()
    pending, results, before = np.arange(count), {"error": np.empty(count)}, np.full(count, np.inf)
    while len(pending):
        finest = _finest(spans[..., pending], int(_SIZES[-1]))
        level = np.minimum(tried[pending], finest)
        step = 2.0 ** (-level / 2)
        extent = np.ptp(spans[..., pending], axis=1).max(axis=0)
        size = _SIZES[np.searchsorted(_SIZES, extent / step + 1)]
        # On every second multiple, so that more data sets share a window.
        first = (
            np.rint((spans[..., pending].mean(axis=1) / step - (size - 1) / 2) / 2).astype(int) * 2
        )
        for own in _chunks(size, np.lexsort([*first, level])):
            windows = [Windows(level[own], axis[own], int(size[own[0]])) for axis in first]
            for name, output in function(pending[own], windows).items():
                if name not in results:
                    results[name] = np.empty((*output.shape[:-1], count), output.dtype)
                results[name][..., pending[own]] = output
        beyond = results["tails"][..., pending]
        aliasing = 2 * np.exp(-2 * (np.pi * narrowest[pending] / step) ** 2)
        if len(spans) > 1:
            now = results["log_bayes_factor"][pending]
            # A probability moves by at most a quarter of the change in its log odds.
            aliasing, before[pending] = np.minimum(aliasing, abs(now - before[pending]) / 4), now
        results["error"][pending] = error = beyond.sum(axis=(0, 1)) + aliasing
        is_long = beyond > tolerance / (4 * len(spans))
        is_coarse = (aliasing > tolerance) & (level < sure[pending])
        ends = np.stack([first, first + size - 1], axis=1) * step
        longer = ends + np.array([[-0.4], [0.4]]) * size * step
        spans[..., pending] = np.where(is_long, longer, spans[..., pending])
        tried[pending] += is_coarse
        can_gain = (is_long.any(axis=(0, 1)) | is_coarse) & (level < finest)
        pending = pending[(error > tolerance) & can_gain]
    del results["tails"]
    return results


def _finest(spans: np.ndarray, size: int) -> np.ndarray:
    """The last level at which so many nodes cover the spans."""
    return np.floor(2 * np.log2((size - 2) / np.ptp(spans, axis=1).max(axis=0))).astype(int)


def _chunks(size: np.ndarray, order: np.ndarray) -> Iterator[np.ndarray]:
    for own in np.unique(size):
        members = order[size[order] == own]
        yield from np.array_split(members, len(members) * own // _VALUES_A_CHUNK + 1)
