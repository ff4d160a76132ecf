"""Opening a path, a stream or a data frame as a table."""

import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from jbb.errors import InputError
from jbb.io.columns import Columns, listed
from jbb.io.delimited import open_delimited
from jbb.io.header import distinct, find_header
from jbb.io.table import PIECE_ROWS, SAMPLE_ROWS, Batches, Table, plain_types, text_batch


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


def open_table(source: Any, columns: Columns) -> Table:
    table = _open(source, columns)
    if not table.sample.num_columns:
        raise InputError("the table is empty")
    if not table.sample.num_rows:
        raise InputError(f"there are no rows below the header {listed(table.sample.schema.names)}")
    return table


def _open(source: Any, columns: Columns) -> Table:
    if isinstance(source, str) and source == "-":
        source = getattr(sys.stdin, "buffer", sys.stdin)
    if isinstance(source, str | os.PathLike):
        if source == "":  # Path would take it for the current folder
            raise FileNotFoundError
        path = Path(source).expanduser()
        if path.is_dir():
            return _open_folder(path)
        with path.open("rb") as file:
            # A pipe can be read only once.
            return _open_file(str(path) if path.is_file() else file.read(), columns)
    if hasattr(type(source), "read"):
        content = source.read()
        return _open_file(content.encode() if isinstance(content, str) else content, columns)
    return _open_frame(source)


def _open_file(file: str | bytes, columns: Columns) -> Table:
    def open_bytes() -> pa.NativeFile:
        return pa.OSFile(file) if isinstance(file, str) else pa.BufferReader(file)

    with open_bytes() as stream:
        signature = stream.read(4)
    if signature == b"PK\x03\x04":
        with open_bytes() as stream:
            return _open_workbook(stream.read(), columns)
    if signature == b"PAR1":
        return _open_parquet([(file if isinstance(file, str) else pa.py_buffer(file), {})])
    return open_delimited(open_bytes, signature.startswith(b"\x1f\x8b"), columns)


def _open_folder(folder: Path) -> Table:
    files = []
    for path in sorted(folder.rglob("*")):
        parts = path.relative_to(folder).parts
        hidden = any(part.startswith((".", "_")) for part in parts)
        if path.suffix.lower() in (".parquet", ".parq", ".pq") and path.is_file() and not hidden:
            # Folders named like site=007 hold a column's value.
            pairs = [part.partition("=") for part in parts[:-1] if "=" in part]
            files.append((str(path), {key: unquote(value) for key, _, value in pairs}))
    if not files:
        raise InputError("the folder holds no Parquet file")
    return _open_parquet(files)


def _parquet_pieces(
    files: list[tuple[Any, dict[str, str]]],
    wanted: list[str] | None,
    rows: int = PIECE_ROWS,
    row_groups: list[int] | None = None,
) -> Batches:
    import pyarrow.parquet as pq

    for done, (file, constants) in enumerate(files):
        with pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20) as parquet:
            stored = parquet.schema_arrow.names
            names = wanted or list(dict.fromkeys([*stored, *constants]))
            if absent := [n for n in names if n not in stored and n not in constants]:
                raise InputError(f"{file} has no column {absent[0]!r}")
            seen = 0
            for batch in parquet.iter_batches(rows, row_groups, [n for n in names if n in stored]):
                seen += len(batch)
                arrays = [
                    batch[n] if n in stored else pa.repeat(constants[n], len(batch)) for n in names
                ]
                share = (done + seen / parquet.metadata.num_rows) / len(files)
                yield plain_types(pa.record_batch(arrays, names=names)), share


def _parquet_sections(files: list[tuple[Any, dict[str, str]]]) -> list[Any]:
    """Runs of row groups, each of about one piece."""
    import pyarrow.parquet as pq

    sections = []
    for file, constants in files if isinstance(files[0][0], str) else []:
        metadata, own = pq.read_metadata(file), [(str(Path(file).resolve()), constants)]
        groups = list(range(metadata.num_row_groups))
        step = max(PIECE_ROWS * len(groups) // max(metadata.num_rows, 1), 1)
        for start in groups[::step]:
            sections.append(partial(_parquet_pieces, own, row_groups=groups[start : start + step]))
    return sections


def _open_parquet(files: list[tuple[Any, dict[str, str]]]) -> Table:
    for sample, _ in _parquet_pieces(files, None, SAMPLE_ROWS):
        batches = partial(_parquet_pieces, files, rows=PIECE_ROWS)
        return Table(sample, batches, sections=partial(_parquet_sections, files))
    raise InputError("the table has no rows")


def _open_frame(frame: Any) -> Table:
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
    names = distinct([label.strip() for label in labels])

    def piece(wanted: list[str], start: int, rows: int) -> pa.RecordBatch:
        arrays = [column(names.index(name), start, rows) for name in wanted]
        return plain_types(pa.record_batch(arrays, names=wanted))

    def batches(wanted: list[str]) -> Batches:
        for start in range(0, len(frame), PIECE_ROWS):
            yield piece(wanted, start, PIECE_ROWS), min(1, (start + PIECE_ROWS) / len(frame))

    return Table(piece(names, 0, SAMPLE_ROWS), batches)


def _from_pandas(series: Any) -> pa.Array:
    try:
        array = pa.array(series, from_pandas=True)
        native = not isinstance(getattr(array.type, "value_type", array.type), pa.ExtensionType)
    except (pa.ArrowException, OverflowError):  # cells of several types
        native = False
    if not native:  # intervals and periods too, which only pandas can spell
        text = series.astype(object).map(str, na_action="ignore")
        array = pa.array(text, pa.string(), from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _open_workbook(content: bytes, columns: Columns) -> Table:
    try:
        import openpyxl
    except ImportError:
        raise InputError(
            "reading Excel files needs openpyxl: install jbb's `excel` extra, or save as CSV"
        ) from None
    try:
        book = openpyxl.load_workbook(io.BytesIO(content), data_only=True)
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(f"cannot be read as an Excel workbook: {error}") from None
    sheets = {s.title: [list(map(_cell_text, row)) for row in s.rows] for s in book.worksheets}
    if columns.sheet is not None:
        if columns.sheet not in sheets:
            raise InputError(f"there is no sheet {columns.sheet!r}, only {listed(list(sheets))}")
        title = columns.sheet
    else:
        tables = [t for t, rows in sheets.items() if sum(sum(map(bool, r)) > 1 for r in rows) > 1]
        if len(tables) > 1:
            raise InputError(f"the sheets {listed(tables)} hold tables; pick one with --sheet")
        title = (tables or list(sheets))[0]
    header, names = find_header(sheets[title], columns)
    body = text_batch(sheets[title][header + 1 :], distinct(names))
    return Table(
        sample=body,
        batches=lambda wanted: iter([(body.select(wanted), 1.0)]),
        place=lambda row: f"row {header + row + 2}",
        notes=[f"sheet {title!r}"] * (len(sheets) > 1)
        + [f"header on row {header + 1}"] * (header > 0),
    )


def _cell_text(cell: Any) -> str:
    """A cell as the sheet shows it, but never rounded."""
    value = cell.value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value).strip().removesuffix(" 00:00:00")
    if "%" in re.sub(r'".*?"|\\.', "", cell.number_format):
        return f"{100 * value:.15g}%"
    padded = re.fullmatch("0+", cell.number_format)
    return f"{value:.15g}".zfill(len(cell.number_format) if padded else 0)
