"""Tables in pandas, Polars and Arrow."""

from typing import Any

import pyarrow as pa

from jbb.errors import InputError
from jbb.io.header import distinct
from jbb.io.table import PIECE_ROWS, SAMPLE_ROWS, Batches, TextTable, check_width, plain_types


def open_frame(frame: Any) -> TextTable:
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
