"""Tables in a Parquet file, or in a folder of them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
lazy import pyarrow.parquet as pq

from jbb.errors import InputError
from jbb.io.streams import File
from jbb.io.table import (
    PIECE_ROWS,
    SAMPLE_ROWS,
    Batches,
    TextTable,
    check_width,
    plain_type,
    plain_types,
)

# A path or a buffer, and the values that its folders' names give to columns.
type Part = tuple[Any, dict[str, str | None]]

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_PIECE_CELLS = 1 << 24


def _part(file: File, folder: Path | None) -> Part:
    """Subfolders named like site=007 hold a column's value."""
    above = Path(file.name).relative_to(folder).parts[:-1] if folder else ()
    pairs = [name.partition("=") for name in above if "=" in name]
    values = {unquote(k): None if v == _HIVE_NULL else unquote(v) for k, _, v in pairs}
    return file.name if file.content is None else pa.py_buffer(file.content), values


def open_parquet(parts: Sequence[File], folder: Path | None = None) -> TextTable:
    files = [_part(file, folder) for file in parts]
    kinds: dict[str, set[pa.DataType]] = {}
    sections, rows = [], 0
    for file, constants in files:
        with pq.ParquetFile(file) as parquet:
            own = {field.name: plain_type(field.type) for field in parquet.schema_arrow}
            size, groups = parquet.metadata.num_rows, list(range(parquet.num_row_groups))
        rows += size
        if size:
            own |= {name: pa.string() for name in constants if name not in own}
            kinds = kinds or {name: set() for name in own}  # the first part gives the columns
            for name in own.keys() & kinds.keys():
                kinds[name].add(own[name])
        step = max(PIECE_ROWS * len(groups) // max(size, 1), 1)
        for start in groups[::step] if size and isinstance(file, str) else ():
            sections.append(((str(Path(file).resolve()), constants), groups[start : start + step]))
    if not rows:
        raise InputError("the table has no rows")
    check_width(len(kinds))
    types = {name: _common_type(own) for name, own in kinds.items()}
    sample, _ = next(_pieces(files, types, list(types), SAMPLE_ROWS))
    return TextTable(
        sample,
        partial(_pieces, files, types, rows=PIECE_ROWS),
        sections=lambda: [
            partial(_pieces, [file], types, rows=PIECE_ROWS, row_groups=groups)
            for file, groups in sections
        ],
        rows=rows,
    )


def _common_type(kinds: set[pa.DataType]) -> pa.DataType:
    """Where files disagree about a column, text, which keeps 007 apart from 7."""
    try:
        schemas = [pa.schema([("column", kind)]) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()


def _pieces(
    files: list[Part],
    types: dict[str, pa.DataType],
    wanted: list[str],
    rows: int,
    row_groups: list[int] | None = None,
) -> Batches:
    rows = min(rows, _PIECE_CELLS // len(wanted))
    for done, (file, constants) in enumerate(files):
        with pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20) as parquet:
            stored, seen = set(parquet.schema_arrow.names), 0
            absent = [name for name in wanted if name not in stored and name not in constants]
            if absent and parquet.metadata.num_rows:
                raise InputError(f"{file} has no column {absent[0]!r}")
            for batch in parquet.iter_batches(rows, row_groups, [n for n in wanted if n in stored]):
                seen += len(batch)
                batch = plain_types(batch) if batch.num_columns else batch
                arrays = [
                    batch[name] if name in stored else pa.repeat(constants[name], len(batch))
                    for name in wanted
                ]
                arrays = [a.cast(types[name]) for a, name in zip(arrays, wanted, strict=True)]
                share = (done + seen / parquet.metadata.num_rows) / len(files)
                yield pa.record_batch(arrays, names=wanted), share
