"""Opening a path, a stream or a data frame as a table."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from jbb.errors import InputError
from jbb.io.columns import Columns
from jbb.io.delimited import open_delimited
from jbb.io.header import distinct
from jbb.io.parquet import open_folder, open_parquet
from jbb.io.table import PIECE_ROWS, SAMPLE_ROWS, Batches, TextTable, check_width, plain_types
from jbb.io.workbook import open_workbook
from jbb.text.wording import listed


@contextmanager
def naming(source: Any) -> Iterator[None]:
    """Turn whatever goes wrong in reading into one InputError that names the source."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    prefix = "" if not name else "standard input: " if name == "-" else f"{name}: "
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}{error}") from None
    except FileNotFoundError:
        raise InputError(f"{prefix}there is no such file") from None
    except (OSError, UnicodeError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{prefix}cannot be read: {cause}") from None


def open_table(source: Any, columns: Columns) -> TextTable:
    table = _open(source, columns)
    if not table.sample.num_columns:
        raise InputError("the table is empty")
    if not table.sample.num_rows:
        raise InputError(f"there are no rows below the header {listed(table.sample.schema.names)}")
    return table


def _open(source: Any, columns: Columns) -> TextTable:
    if isinstance(source, str) and source == "-":
        source = getattr(sys.stdin, "buffer", sys.stdin)
    if isinstance(source, str | os.PathLike):
        if source == "":  # Path would take it for the current folder
            raise FileNotFoundError
        path = Path(source).expanduser()
        if path.is_dir():
            return open_folder(path, PIECE_ROWS)
        with path.open("rb") as file:
            # A pipe can be read only once.
            return _open_file(str(path) if path.is_file() else file.read(), columns)
    if hasattr(type(source), "read"):
        content = source.read()
        return _open_file(content.encode() if isinstance(content, str) else content, columns)
    return _open_frame(source)


def _open_file(file: str | bytes, columns: Columns) -> TextTable:
    def open_bytes() -> pa.NativeFile:
        return pa.OSFile(file) if isinstance(file, str) else pa.BufferReader(file)

    with open_bytes() as stream:
        signature = stream.read(4)
    if signature == b"PK\x03\x04":
        with open_bytes() as stream:
            return open_workbook(stream.read(), columns)
    if signature == b"PAR1":
        return open_parquet(
            [(file if isinstance(file, str) else pa.py_buffer(file), {})], PIECE_ROWS
        )
    return open_delimited(open_bytes, signature.startswith(b"\x1f\x8b"), columns)


def _open_frame(frame: Any) -> TextTable:
    library = type(frame).__module__.partition(".")[0]
    if library == "polars" and hasattr(frame, "lazy"):
        frame = frame.lazy().collect().to_arrow()
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        if any(frame.index.names) or frame.index.dtype.kind == "O":
            frame = frame.reset_index(allow_duplicates=True)
        labels = [" ".join(map(str, c)) if isinstance(c, tuple) else str(c) for c in frame.columns]

        def column(position: int, start: int, rows: int) -> pa.Array:
            return _from_pandas(frame.iloc[start : start + rows, position])

    elif isinstance(frame, pa.Table):
        labels = frame.column_names

        def column(position: int, start: int, rows: int) -> pa.Array:
            return frame.column(position).slice(start, rows).combine_chunks()

    else:
        raise InputError(
            f"cannot read a {type(frame).__name__}; give a path, an open file, or a pandas or "
            "Polars data frame"
        )
    check_width(len(labels))
    names = distinct([label.strip() for label in labels])
    positions = {name: position for position, name in enumerate(names)}

    def piece(wanted: list[str], start: int, rows: int) -> pa.RecordBatch:
        arrays = [column(positions[name], start, rows) for name in wanted]
        return plain_types(pa.record_batch(arrays, names=wanted))

    def batches(wanted: list[str]) -> Batches:
        for start in range(0, len(frame), PIECE_ROWS):
            yield piece(wanted, start, PIECE_ROWS), min(1, (start + PIECE_ROWS) / len(frame))

    return TextTable(piece(names, 0, SAMPLE_ROWS), batches, rows=len(frame))


def _from_pandas(series: Any) -> pa.Array:
    try:
        array = pa.array(series, from_pandas=True)
        native = not isinstance(getattr(array.type, "value_type", array.type), pa.ExtensionType)
    except pa.ArrowException, OverflowError:  # cells of several types
        native = False
    if not native:  # intervals and periods too, which only pandas can spell
        text = series.astype(object).map(str, na_action="ignore")
        array = pa.array(text, pa.string(), from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
