"""The data sets of a long table, held in parts in this process or on Dask's workers."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import pyarrow as pa

from jbb.io.columns import Columns
from jbb.io.gather import BUCKETS, DataSets
from jbb.io.long import read_long
from jbb.io.table import PIECE_ROWS
from jbb.runtime.progress import progress_bar
from jbb.runtime.threads import CORES, map_threads
lazy from jbb.io.cluster import cluster_parts

Advance = Callable[[float], None]
_FEWEST_ROWS = 50_000  # in a part that a core takes beside others


def release_memory() -> None:
    """Arrow's allocator keeps what is freed, where NumPy cannot use it."""
    pa.default_memory_pool().release_unused()


class Parts(Protocol):
    reading: str  # how the table was understood

    def map[T](self, function: Callable[[DataSets], T], advance: Advance | None = None) -> list[T]:
        """`function` of each part, in order. `advance` hears of each share of the work done."""


class LocalParts:
    def __init__(self, source: Any, by: Sequence[str], columns: Columns, progress: bool) -> None:
        with progress_bar("Reading", 1, shown=progress) as advance:
            held, self.reading = read_long(source, by, columns, advance)
        rows = sum(map(len, held))
        cores = min(rows // _FEWEST_ROWS + 1, CORES)
        count = min(cores * (rows // (cores * PIECE_ROWS) + 1), BUCKETS)
        if count == 1:
            self._parts = [DataSets.of(held)]
            return
        with progress_bar("Gathering", len(held) + count, shown=progress) as advance:

            def deal(_: int) -> Any:
                advance(1)
                release_memory()
                return held.pop().dealt()  # popped, so that no row is ever held twice

            def gather(index: int) -> DataSets:
                advance(1)
                return DataSets.of(piece.part(index, count) for piece in dealt)

            dealt = map_threads(deal, range(len(held)))
            self._parts = map_threads(gather, range(count))
        dealt.clear()
        release_memory()

    def map[T](self, function: Callable[[DataSets], T], advance: Advance | None = None) -> list[T]:
        def run(part: DataSets) -> T:
            result = function(part)
            if advance:
                advance(1 / len(self._parts))
            return result

        return map_threads(run, self._parts)


def key_names(by: Any) -> list[str]:
    given = by if isinstance(by, Iterable) and not isinstance(by, str) else [by]
    return [str(name) for name in given if name is not None]


def compares_arms(by: Any, columns: Columns) -> bool:
    return bool(columns.arm) and str(columns.arm).casefold() not in map(str.casefold, key_names(by))


@contextmanager
def open_parts(
    source: Any,
    by: str | Sequence[str],
    columns: Columns,
    scheduler: Any = None,
    progress: bool = False,
) -> Iterator[Parts]:
    """Read a long table. A Dask frame, or a scheduler's address or client, keeps it on workers."""
    names = key_names(by)
    if scheduler is None and not hasattr(source, "__dask_graph__"):
        parts: Parts = LocalParts(source, names, columns, progress)
        logging.getLogger("jbb").debug("the table is read and joined")
        yield parts
        return
    with cluster_parts(source, names, columns, scheduler) as parts:
        yield parts
