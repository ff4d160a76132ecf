"""The keys that tell data sets apart: hashed, numbered and sorted, a whole column at a time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbb.errors import InputError
from jbb.io import cells
from jbb.io.table import plain_type


def _mixed(words: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: every bit of a word moves every bit of the result."""
    words = (words ^ (words >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> 27)) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> 31)


def _text_hashes(text: pa.Array) -> np.ndarray:
    text = text.cast(pa.large_binary()).fill_null(b"")
    ends = np.frombuffer(text.buffers()[1], np.int64)[text.offset : text.offset + len(text) + 1]
    content = (text.buffers()[2] or pa.py_buffer(b""))[ends[0] : ends[-1]].to_pybytes() + bytes(8)
    # The eight bytes from every position, so that a step hashes a word of every label.
    words = np.ndarray(len(content) - 7, "<u8", content, strides=(1,))
    places, left = ends[:-1] - ends[0], np.diff(ends)
    hashes, rows = left.astype(np.uint64), np.arange(len(text))
    while len(rows):
        spare = (8 * np.maximum(8 - left, 0)).astype(np.uint64)
        hashes[rows] = _mixed(_mixed(hashes[rows]) ^ (words[places] << spare))
        longer = left > 8
        rows, places, left = rows[longer], places[longer] + 8, left[longer] - 8
    return hashes


def hashes(keys: pa.Table, *, as_text: bool = False) -> np.ndarray:
    """The same in every process. With `as_text`, also the same for 7 as for "7"."""
    total = np.zeros(len(keys), np.uint64)
    for column in (column.combine_chunks() for column in keys.columns):
        if pa.types.is_integer(column.type) and not as_text:
            words = cells.to_numpy(column.fill_null(0)).astype(np.uint64)
        elif pa.types.is_dictionary(column.type):
            known = pa.concat_arrays([column.dictionary, pa.nulls(1, column.dictionary.type)])
            words = _text_hashes(known)[cells.to_numpy(column.indices.fill_null(-1))]
        else:
            words = _text_hashes(column if cells.is_text(column) else cells.as_text(column))
        total = _mixed(total + words + np.uint64(0x9E3779B97F4A7C15))
    return total


def usable(column: pa.Array, name: str) -> pa.Array:
    """A column of keys in which a missing one is null, however the table spelt it."""
    kind = column.type
    if pa.types.is_nested(kind):
        raise InputError(f"--by: column {name!r} holds lists or records, not labels")
    if pa.types.is_floating(kind):
        # Adding 0 makes one key of 0.0 and -0.0.
        return pc.if_else(pc.is_nan(column), None, pc.add(column, pa.scalar(0, kind)))
    if cells.is_text(column) and pc.any(blank := pc.equal(pc.binary_length(column), 0)).as_py():
        return pc.if_else(blank, None, column)
    return column


def numbered(keys: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """A number from 0 up for each row, equal where the keys are; and a row for each number."""
    row_bits = len(keys).bit_length()
    room = 2 ** (63 - row_bits)

    def encoded(column: pa.Array, most: int) -> tuple[np.ndarray, int]:
        """As numbers from 0 up, and how many those may be."""
        if pa.types.is_signed_integer(column.type) and len(column) > column.null_count == 0:
            numbers = cells.to_numpy(column).astype(np.int64, copy=False)
            if (span := int(numbers.max()) - int(least := numbers.min()) + 1) <= most:
                return numbers - least, span
        column = column.dictionary_encode()
        count = len(column.dictionary)
        return cells.to_numpy(column.indices.fill_null(count)).astype(np.int64), count + 1

    codes, count = np.zeros(len(keys), np.int64), 1
    for column in keys.columns:
        own, size = encoded(column.combine_chunks(), room // count)
        codes, count = codes * size + own, count * size
        if count > room:
            codes, count = encoded(pa.array(codes), 0)
    # Sorting each row's number below its key is several times as fast as hashing many keys.
    packed = codes << row_bits | np.arange(len(keys))
    packed.sort()
    rows, is_new = packed & (2**row_bits - 1), np.diff(packed >> row_bits, prepend=-1) > 0
    codes[rows] = is_new.cumsum() - 1
    return codes, rows[is_new]


def decoded(keys: pa.Table) -> pa.Table:
    columns = [column.cast(plain_type(column.type)) for column in keys.columns]
    return pa.table(columns, names=keys.column_names)


def in_order(keys: pa.Table) -> np.ndarray:
    """The positions that sort the keys. Text that is all digits goes as numbers would."""
    columns = []
    for column in keys.columns:
        if cells.is_text(column) and pc.all(pc.ascii_is_decimal(column)).as_py():
            columns.append(pc.binary_length(column))
        columns.append(column)
    table = pa.table(columns, names=list(map(str, range(len(columns))))).combine_chunks()
    order = pc.sort_indices(table, [(name, "ascending") for name in table.column_names])
    return cells.to_numpy(order).view(np.int64)
