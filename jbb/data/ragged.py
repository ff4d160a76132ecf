"""Data sets of unequal sizes, end to end, and the few padded shapes that they go into."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from jbb.data.tables import Table

_WIDTHS = 16 * 2 ** np.arange(28)
_MOST_CELLS = 1 << 21


@dataclass(frozen=True)
class Ragged:
    """The counts of many data sets.

    Attributes:
        sizes: The number of entries in each data set.
        counts: The successes, the trials and perhaps the frequency of every entry, in any types.
        columns: Whatever else is known of every entry.
    """

    sizes: np.ndarray
    counts: tuple[np.ndarray, ...]
    columns: tuple[np.ndarray, ...] = ()

    @classmethod
    def joined(cls, parts: Sequence[Ragged]) -> Ragged:
        def each(arrays: Iterable[tuple[np.ndarray, ...]]) -> tuple[np.ndarray, ...]:
            return tuple(map(np.concatenate, zip(*arrays, strict=True)))

        sizes = np.concatenate([part.sizes for part in parts])
        return cls(sizes, each(p.counts for p in parts), each(p.columns for p in parts))

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    @property
    def owners(self) -> np.ndarray:
        """Each entry's data set."""
        return np.repeat(np.arange(len(self)), self.sizes)

    def take(self, data_sets: np.ndarray) -> Ragged:
        sizes = self.sizes[data_sets]
        shift = self.starts[data_sets] - (np.cumsum(sizes) - sizes)
        entries = np.repeat(shift, sizes) + np.arange(sizes.sum())
        counts, columns = (tuple(c[entries] for c in own) for own in (self.counts, self.columns))
        return Ragged(sizes, counts, columns)

    def tables(self, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, Table]]:
        """The data sets that a mask picks, as tables of bounded size, each with its members."""
        shape, starts = np.searchsorted(_WIDTHS, self.sizes), self.starts
        for index in np.flatnonzero(np.bincount(shape[wanted])):
            alike = np.flatnonzero(wanted & (shape == index))
            width = max(self.sizes[alike].max(), 1)
            for members in np.array_split(
                alike, min(len(alike) * width // _MOST_CELLS + 1, len(alike))
            ):
                used = np.arange(width) < self.sizes[members, None]
                entries = starts[members, None] + np.arange(width)
                y, n, *frequency = (_padded(column, entries, used) for column in self.counts)
                columns = tuple(_padded(column, entries, used) for column in self.columns)
                weight = (n > 0) * (frequency[0] if frequency else 1.0)
                yield members, Table(y, n - y, weight, columns)


def _padded(column: np.ndarray, entries: np.ndarray, used: np.ndarray) -> np.ndarray:
    return np.multiply(column.take(entries, mode="clip"), used, dtype=float)
