"""What the reader needs from a table, wherever it is kept."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa

SAMPLE_ROWS = 2_000
PIECE_ROWS = 1 << 20

# Some rows, with the share of the table read so far where that is known.
Batches = Iterator[tuple[pa.RecordBatch, float | None]]


@dataclass(frozen=True)
class Table:
    """An open table.

    Attributes:
        sample: The first rows, with every column; the layout is recognised from them.
        batches: Goes through all rows of the named columns.
        place: Names a row, given its position among those that `batches` yields.
        usual_decimal: The decimal mark that files of this kind tend to have.
        notes: What the echo should say about the file.
        sections: The table cut into stretches that other processes can read for themselves, each
            like `batches`; none where that cannot be done.
    """

    sample: pa.RecordBatch
    batches: Callable[[list[str]], Batches]
    place: Callable[[int], str] = lambda row: f"row {row + 1}"
    usual_decimal: str = "."
    notes: list[str] = field(default_factory=list)
    sections: Callable[[], list[Callable[[list[str]], Batches]]] = list


def plain_types(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Categories and string views as ordinary values, which every Arrow function takes."""
    arrays = []
    for array in batch.columns:
        kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
        arrays.append(array.cast(pa.large_string() if pa.types.is_string_view(kind) else kind))
    return pa.record_batch(arrays, names=batch.schema.names)


def text_batch(rows: list[list[str]], names: list[str]) -> pa.RecordBatch:
    arrays = [pa.array([row[i] for row in rows], pa.string()) for i in range(len(names))]
    return pa.record_batch(arrays, names=names)
