"""What the reader needs from a table, wherever it is kept."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbb.errors import InputError
from jbb.limits import MOST_COLUMNS

SAMPLE_ROWS = 2_000
PIECE_ROWS = 1 << 20
_UUID = pa.binary(16)  # as Parquet stores one

# Some rows, with the share of the table read so far where that is known.
type Batches = Iterator[tuple[pa.RecordBatch, float | None]]


@dataclass(frozen=True)
class TextTable:
    """An open table.

    Attributes:
        sample: The first rows, with every column; the layout is recognised from them.
        batches: Goes through all rows of the named columns.
        place: Names a row, given its position among those that `batches` yields.
        usual_decimal: The decimal mark that files of this kind tend to have.
        notes: What the echo should say about the file. Going through the rows may add some.
        sections: The table cut into stretches that other processes can read for themselves, each
            like `batches`; none where that cannot be done.
        rows: How many rows there are, where that is known without reading them.
        keys: The columns that tell data sets apart, where the format fixes them.
        file_column: Where the rows come from several files, the column that says which.
        hides_percent: Whether a cell that shows as 25% may have been read as 0.25.
    """

    sample: pa.RecordBatch
    batches: Callable[[list[str]], Batches]
    place: Callable[[int], str] = lambda row: f"row {row + 1}"
    usual_decimal: str = "."
    notes: list[str] = field(default_factory=list)
    sections: Callable[[], list[Callable[[list[str]], Batches]]] = list
    rows: int | None = None
    keys: tuple[str, ...] = ()
    file_column: str | None = None
    hides_percent: bool = False

    @property
    def names(self) -> list[str]:
        return self.sample.schema.names

    def note(self, text: str) -> None:
        self.notes.extend({text} - {*self.notes})

    def limited(self, wanted: list[str], most: int, advice: str) -> Batches:
        """`batches`, refused as soon as there are known to be more rows than `most`."""
        done = 0
        for batch, share in self.batches(wanted):
            done += len(batch)
            if max(done, self.rows or 0) > most:
                raise InputError(f"there are more rows than the limit of {most:,}{advice}")
            yield batch, share


def check_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(f"there are {columns:,} columns, and the limit is {MOST_COLUMNS:,}")


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Categories, string views and UUIDs as ordinary values, which every Arrow function takes."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    kind = getattr(kind, "storage_type", kind)
    return pa.large_string() if pa.types.is_string_view(kind) or kind == _UUID else kind


def plain_types(batch: pa.RecordBatch) -> pa.RecordBatch:
    arrays = []
    for array in batch.columns:
        if pa.types.is_dictionary(array.type) and array.type.value_type == _UUID:
            array = array.dictionary_decode()
        array = getattr(array, "storage", array)
        arrays.append(_uuids(array) if array.type == _UUID else array.cast(plain_type(array.type)))
    return pa.record_batch(arrays, names=batch.schema.names)


def _uuids(array: pa.Array) -> pa.Array:
    """Sixteen bytes as 8-4-4-4-12 hexadecimal digits."""
    content = array.buffers()[1][16 * array.offset : 16 * (array.offset + len(array))]
    digits = np.frombuffer(content.to_pybytes().hex().encode(), np.uint8).reshape(-1, 32)
    spelt = pa.py_buffer(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1).tobytes())
    text = pa.Array.from_buffers(pa.binary(36), len(array), [None, spelt]).cast(pa.large_binary())
    return pc.if_else(array.is_valid(), text.cast(pa.large_string()), None)


def text_batch(rows: list[list[str]], names: list[str]) -> pa.RecordBatch:
    arrays = [pa.array([row[i] for row in rows], pa.string()) for i in range(len(names))]
    return pa.record_batch(arrays, names=names)
