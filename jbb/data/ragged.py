"""Data sets of unequal sizes, end to end, and the few padded shapes that they go into."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from jbb.data.tables import Table

_WIDTHS = 16 * 2 ** np.arange(28)
_MOST_CELLS = 1 << 20


@dataclass(frozen=True)
class Ragged:
    """The counts of many data sets.

    Attributes:
        sizes: The number of entries in each data set.
        counts: The successes, the trials and perhaps the frequency of every entry, in any types.
    """

    sizes: np.ndarray
    counts: tuple[np.ndarray, ...]

    @classmethod
    def joined(cls, parts: Sequence[Ragged]) -> Ragged:
        columns = zip(*(part.counts for part in parts), strict=True)
        return cls(np.concatenate([p.sizes for p in parts]), tuple(map(np.concatenate, columns)))

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    def take(self, data_sets: np.ndarray) -> Ragged:
        sizes = self.sizes[data_sets]
        shift = self.starts[data_sets] - (np.cumsum(sizes) - sizes)
        entries = np.repeat(shift, sizes) + np.arange(sizes.sum())
        return Ragged(sizes, tuple(column[entries] for column in self.counts))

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
                y, n, *frequency = (
                    np.multiply(column.take(entries, mode="clip"), used, dtype=float)
                    for column in self.counts
                )
                yield members, Table(y, n - y, (n > 0) * (frequency[0] if frequency else 1.0))
