"""Writing tables: whole or not at all, and safe to open in a spreadsheet."""

import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
lazy from pyarrow import csv, parquet

from jbb.errors import InputError
from jbb.io.cells import matches

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^-(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def safe_for_spreadsheets(frame: pd.DataFrame) -> pd.DataFrame:
    """With an apostrophe before any text, in a cell or a column's name, that could be a formula."""
    frame = frame.copy(deep=False)
    for position, (_, column) in enumerate(frame.items()):
        if column.dtype.kind in "OU" and (safe := _safe_text(column)):
            frame.isetitem(position, column.astype(object).map(lambda x, s=safe: s.get(x, x)))
    return frame.rename(columns=_safe_text(frame.columns))


def _safe_text(values: Any) -> dict[str, str]:
    texts = pa.array([x for x in values.unique().tolist() if isinstance(x, str)], pa.large_string())
    risky = texts.filter(matches(texts, _FORMULA) & ~matches(texts, _NUMBER))
    return {text: f"'{text}" for text in risky.to_pylist()}


def to_csv(frame: pd.DataFrame) -> str:
    """The index is written if it has a name."""
    flat = frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame
    return safe_for_spreadsheets(flat).to_csv(index=False, lineterminator="\n")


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


def table_format(path: Path) -> str:
    for suffix in (".csv", ".csv.gz", ".parquet"):
        if path.name.lower().endswith(suffix):
            return suffix
    raise InputError(f"cannot write {path}: end the name in .csv, .csv.gz or .parquet")


def write_table(path: Path, suffix: str, frame: pd.DataFrame, metadata: Mapping[str, str]) -> None:
    """In the format that `suffix` names. CSV has no room for the metadata."""
    frame = frame if suffix == ".parquet" else safe_for_spreadsheets(frame)
    table = pa.Table.from_pandas(frame, preserve_index=False)
    with pa.output_stream(str(path), compression="gzip" if suffix == ".csv.gz" else None) as stream:
        if suffix == ".parquet":
            # Trying a dictionary on floats, which rarely repeat, is most of the time of writing.
            labels = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
            table = table.replace_schema_metadata(table.schema.metadata | metadata)
            parquet.write_table(table, stream, use_dictionary=labels)
        else:
            csv.write_csv(table, stream)


def stored_screen(path: str) -> pd.DataFrame | None:
    """The result that `jbb screen` wrote to this Parquet file, if it is one."""
    if not (file := Path(path).expanduser()).is_file():
        return None
    try:
        saved = (parquet.read_schema(file).metadata or {}).get(b"jbb")
    except OSError, pa.ArrowException:
        return None
    if saved is None:
        return None
    frame = pd.read_parquet(file)
    # Format 1 had one question, and its keys were the columns before the first evidence.
    keys = [*takewhile(lambda name: not name.startswith("log_evidence_"), frame.columns)]
    frame.attrs = {"question": "variation", "keys": keys} | json.loads(saved)
    return frame
