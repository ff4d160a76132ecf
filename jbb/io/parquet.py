"""Tables in a Parquet file, or in a folder of them."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
lazy import pyarrow.parquet as pq

from jbb.errors import InputError
from jbb.io.table import SAMPLE_ROWS, Batches, TextTable, check_width, plain_type, plain_types
from jbb.text.wording import listed

# A path or a buffer, and the values that its folders' names give to columns.
File = tuple[Any, dict[str, str | None]]

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# These formats keep the files of deleted rows, and only their logs say which files count.
_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}
_PIECE_CELLS = 1 << 24


def open_folder(folder: Path, piece_rows: int) -> TextTable:
    files: list[File] = []
    others = []
    for path in sorted(_visible_files(folder)):
        with path.open("rb") as file:
            is_parquet = file.read(4) == b"PAR1"
        # A part that is damaged must be an error, not a file of another kind.
        if is_parquet or {".parquet", ".parq", ".pq"} & {s.lower() for s in path.suffixes[-1:]}:
            # Folders named like site=007 hold a column's value.
            pairs = [p.partition("=") for p in path.relative_to(folder).parts[:-1] if "=" in p]
            values = {unquote(k): None if v == _HIVE_NULL else unquote(v) for k, _, v in pairs}
            files.append((str(path), values))
        else:
            others.append(str(path.relative_to(folder)))
    if not files:
        raise InputError("the folder holds no Parquet file")
    notes = [f"left out files that are not Parquet ({listed(others, 3)})"] if others else []
    return replace(open_parquet(files, piece_rows), notes=notes)


def _visible_files(folder: Path) -> Iterator[Path]:
    """As `pyarrow.dataset` finds them: through links, and without names that start with . or _."""

    def fail(error: OSError) -> None:
        raise error

    seen: dict[Path, str] = {}
    for root, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        if (first := seen.setdefault(Path(root).resolve(), root)) != root:
            raise InputError(f"{root} and {first} are one folder, whose rows would count twice")
        for pattern, kind in _LOGS.items():
            if any(Path(root).glob(pattern)):
                raise InputError(
                    f"this is {kind} table, whose files may hold rows that were deleted; load it "
                    "with that format's library, and pass the data frame or save it as Parquet"
                )
        folders[:] = [name for name in folders if not name.startswith((".", "_"))]
        paths = (Path(root, name) for name in names if not name.startswith((".", "_")))
        # A broken link is kept, to be reported; a pipe would never open.
        yield from (path for path in paths if path.is_file() or not path.exists())


def open_parquet(files: list[File], piece_rows: int) -> TextTable:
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
        step = max(piece_rows * len(groups) // max(size, 1), 1)
        for start in groups[::step] if size and isinstance(file, str) else ():
            sections.append(((str(Path(file).resolve()), constants), groups[start : start + step]))
    if not rows:
        raise InputError("the table has no rows")
    check_width(len(kinds))
    types = {name: _common_type(own) for name, own in kinds.items()}
    sample, _ = next(_pieces(files, types, list(types), SAMPLE_ROWS))
    return TextTable(
        sample,
        partial(_pieces, files, types, rows=piece_rows),
        sections=lambda: [
            partial(_pieces, [file], types, rows=piece_rows, row_groups=groups)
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
    files: list[File],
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
