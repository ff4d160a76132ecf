"""Writing tables: whole or not at all, and safe to open in a spreadsheet."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from jbb.errors import InputError
from jbb.io.cells import is_text
from jbb.io.table import plain_types

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^-(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def safe_for_spreadsheets(table: Any) -> Any:
    """A pandas frame or Arrow table with an apostrophe before any text that could be a formula."""
    if isinstance(table, pa.Table):
        arrays = [_safe_column(column) for column in table.columns]
        return pa.table(arrays, names=_safe_values(table.column_names))
    frame = table.copy()
    for position, kind in enumerate(frame.dtypes):
        if kind.kind in "OU":
            frame.isetitem(position, _safe_values(frame.iloc[:, position]))
    frame.index, frame.columns = _safe_index(frame.index), _safe_index(frame.columns)
    return frame


def _safe_column(column: Any) -> Any:
    if pa.types.is_dictionary(column.type) or pa.types.is_string_view(column.type):
        pieces = pa.table([column], names=["column"]).to_batches()
        column = pa.chunked_array([plain_types(b)[0] for b in pieces]) if pieces else column
    if not is_text(column):
        return column
    risky = pc.match_substring_regex(column, _FORMULA)
    if not pc.any(risky).as_py():
        return column
    risky = pc.and_not(risky, pc.match_substring_regex(column, _NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(column, 0, 0, "'"), column)


def _safe_values(values: Any) -> list[Any]:
    texts = pa.array([v if isinstance(v, str) else None for v in values], pa.large_string())
    safe = _safe_column(texts).to_pylist()
    return [old if new is None else new for old, new in zip(values, safe, strict=True)]


def _safe_index(index: Any) -> Any:
    if index.nlevels > 1:
        index = index.from_arrays(
            [_safe_index(index.get_level_values(i)) for i in range(index.nlevels)]
        )
        return index
    if index.dtype.kind in "OU":
        safe = dict(zip(index, _safe_values(index), strict=True))
        index = index.map(safe)
    return index.set_names(_safe_values(index.names))


def to_csv(table: Any) -> str:
    """A pandas frame or Arrow table as CSV text; a frame's index is written if it has a name."""
    frame = safe_for_spreadsheets(table)
    if isinstance(frame, pa.Table):
        frame = frame.to_pandas(integer_object_nulls=True)
    return frame.to_csv(index=any(frame.index.names), lineterminator="\n")


@contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` if the block succeeds."""
    try:
        target = Path(path).expanduser()
        if target.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
        if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
            yield target
            return
        suffix, target = target.suffix, target.resolve()
        temporary = target.with_name(f".jbb-{secrets.token_hex(6)}{suffix}")
        try:
            temporary.touch(exist_ok=False)  # fail before the work, not after it
            yield temporary
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())  # some file systems report a full disk only now
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            temporary.replace(target)
        finally:
            with suppress(OSError):
                temporary.unlink()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"cannot write {path}: {cause}") from None


class TableWriter:
    """Writes Arrow tables, one after another, to a file that appears when the block succeeds.

    Args:
        path: Ends in .csv, .csv.gz or .parquet.
        metadata: Stored in a Parquet file; CSV has no room for it. It may be added to, as
            `.metadata`, until the first table is written.
    """

    def __init__(
        self, path: str | os.PathLike[str], metadata: Mapping[str, str] | None = None
    ) -> None:
        self.path, self.metadata = path, dict(metadata or {})
        self._name = Path(path).name.lower()
        if not self._name.endswith((".csv", ".csv.gz", ".parquet")):
            raise InputError(f"cannot write {path}: end the name in .csv, .csv.gz or .parquet")
        self._writer: Any = None

    def __enter__(self) -> "TableWriter":
        with ExitStack() as stack:
            temporary = stack.enter_context(whole_file(self.path))
            packing = "gzip" if self._name.endswith(".gz") else None
            self._stream = pa.output_stream(str(temporary), compression=packing)
            stack.push(self._close)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def write(self, table: pa.Table) -> None:
        """Add rows, which have the columns of the first table."""
        if not self._name.endswith(".parquet"):
            table = safe_for_spreadsheets(table)
        if self._writer is None:
            self._schema = table.schema
            self._writer = self._open_writer()
        self._writer.write_table(table.cast(self._schema))

    def _open_writer(self) -> Any:
        if self._name.endswith(".parquet"):
            from pyarrow.parquet import ParquetWriter

            schema = self._schema.with_metadata((self._schema.metadata or {}) | self.metadata)
            # Trying a dictionary on floats, which rarely repeat, is most of the time of writing.
            labels = [field.name for field in schema if not pa.types.is_floating(field.type)]
            return ParquetWriter(self._stream, schema, use_dictionary=labels)
        from pyarrow.csv import CSVWriter

        return CSVWriter(self._stream, self._schema)

    def _close(self, failure: type[BaseException] | None, *_: Any) -> None:
        # After a failure the file is thrown away, and a second error would hide the first.
        with suppress(OSError) if failure else ExitStack(), self._stream:
            if self._writer is None and not failure:
                self.write(pa.table({}))
            if self._writer is not None:
                self._writer.close()
