"""The parts of a long table on Dask's workers.

Every part is the result of a task, never data sent to a worker, so Dask can make it again when a
worker dies.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from typing import Any

from jbb.errors import InputError
from jbb.io.columns import Columns
from jbb.io.frames import open_frame
from jbb.io.gather import BUCKETS, DataSets, KeyedRows
from jbb.io.long import LongReader
from jbb.io.sources import open_table
from jbb.io.streams import naming
from jbb.io.table import SAMPLE_ROWS

try:
    import dask
    import distributed
except ImportError:
    raise InputError("a cluster needs Dask: install jbb with its `dask` extra") from None

_CONNECTION_SECONDS = 10


def _read(reader: LongReader, section: Any) -> list[KeyedRows]:
    """From a section of a Parquet file, or a partition of a frame."""
    with naming(None):
        if not callable(section):
            if not len(section):
                return []
            section = open_frame(section).batches
        return [piece for batch, _ in section(reader.wanted) for piece in reader.pieces(batch)]


def _split(rows: list[KeyedRows], parts: int) -> list[list[KeyedRows]]:
    dealt = [piece.dealt() for piece in rows]
    # Copies, since a slice would take all of its table along to another worker.
    return [[piece.part(index, parts).copied() for piece in dealt] for index in range(parts)]


def _gather(*pieces: list[KeyedRows]) -> DataSets:
    return DataSets.of(one for piece in pieces for one in piece)


def _first_rows(frame: Any, client: Any) -> Any:
    for partition in frame.partitions:
        head = partition.head(SAMPLE_ROWS, compute=False)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Insufficient elements")
            if len(rows := head.compute(scheduler=client)):
                break
    return rows


class ClusterParts:
    """Without a client, Dask's own threads do the work in this process."""

    def __init__(self, source: Any, by: Sequence[str], columns: Columns, client: Any) -> None:
        self._client = client
        is_frame = hasattr(source, "partitions") and hasattr(source, "columns")
        if is_frame and (columns.where or columns.success or columns.samples is not None):
            raise InputError("pick, recode and join a Dask frame's rows with its own methods")
        with naming(source):
            rows = _first_rows(source, client) if is_frame else source
            table, columns = open_table(rows, columns, by)
            reader = LongReader(table, by, columns)
            if sections := source.to_delayed() if is_frame else table.sections():
                shared = dask.delayed(reader, traverse=False)
                read = [dask.delayed(_read)(shared, section) for section in sections]
            else:  # Text cannot be entered in the middle, so it is read here.
                pieces = (p for b, _ in reader.batches(table) for p in reader.pieces(b))
                read = [dask.delayed([piece], traverse=False) for piece in pieces]
        self.reading = reader.reading(table)
        threads = sum(client.nthreads().values()) if client else 1
        count = min(max(len(read) // 2, 2 * threads, 2), BUCKETS)
        split = [dask.delayed(_split, nout=count)(rows, count) for rows in read]
        parts = [dask.delayed(_gather)(*(s[index] for s in split)) for index in range(count)]
        self._parts = dask.persist(*parts, scheduler=client)

    def map[T](
        self, function: Callable[[DataSets], T], advance: Callable[[float], None] | None = None
    ) -> list[T]:
        tasks = [dask.delayed(function)(part) for part in self._parts]
        if self._client is None:
            return list(dask.compute(*tasks))
        futures = self._client.compute(tasks)
        for _ in distributed.as_completed(futures, loop=self._client.loop) if advance else ():
            advance(1 / len(futures))  # type: ignore[misc]
        return self._client.gather(futures)


def _connect(scheduler: Any, stack: ExitStack) -> Any:
    if isinstance(scheduler, distributed.Client):
        return scheduler
    if scheduler is None:
        try:
            return distributed.default_client()
        except ValueError:
            return None
    try:
        if not scheduler:  # Dask would start a cluster of its own
            raise ValueError("the address is empty")
        client = distributed.Client(scheduler, timeout=_CONNECTION_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler!r}: {error}") from None
    return stack.enter_context(client)


@contextmanager
def cluster_parts(
    source: Any, by: Sequence[str], columns: Columns, scheduler: Any
) -> Iterator[ClusterParts]:
    """`scheduler` is an address, a cluster, a client, or None for whatever Dask would use."""
    with ExitStack() as stack:
        client = _connect(scheduler, stack)
        if client and not client.nthreads():
            warnings.warn("the Dask scheduler has no workers yet; waiting for one", stacklevel=4)
        try:
            yield ClusterParts(source, by, columns, client)
        except (
            distributed.KilledWorker,
            distributed.comm.CommClosedError,
            CancelledError,
        ) as error:
            raise InputError(f"the Dask cluster could not finish: {error}") from None
