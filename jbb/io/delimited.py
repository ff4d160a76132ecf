"""Tables in text, with commas, semicolons or tabs."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import pyarrow as pa
import pyarrow.csv

from jbb.errors import InputError
from jbb.io.columns import Columns
from jbb.io.header import distinct, find_header
from jbb.io.table import SAMPLE_ROWS, Batches, Table, text_batch

_HEAD_BYTES = 1 << 20
_BLOCK_BYTES = 4 << 20
_NOT_TEXT = "is not UTF-8 text; save the table as CSV in UTF-8, as .xlsx or as Parquet"


def open_delimited(
    open_bytes: Callable[[], pa.NativeFile], gzipped: bool, columns: Columns
) -> Table:
    """Python's parser finds the header and names lines; Arrow's, far faster, reads the rows."""

    def unpacked(raw: pa.NativeFile) -> pa.NativeFile:
        return pa.CompressedInputStream(raw, "gzip") if gzipped else raw

    with unpacked(open_bytes()) as stream:
        head = stream.read(_HEAD_BYTES)
    raw_lines = head.splitlines(keepends=True)
    if len(head) == _HEAD_BYTES and len(raw_lines) > 1:
        raw_lines.pop()  # it may be cut short
    lines = [_decoded(line, number) for number, line in enumerate(raw_lines[:SAMPLE_ROWS], 1)]
    delimiter = max("\t;,", key=lambda mark: _regularity(lines, mark))
    records = list(_records(lines, delimiter))
    rows = [[cell.strip() for cell in cells] for _, _, cells in records]
    header, names = find_header(rows, columns)
    header_line, lines_above_body, _ = records[header]
    if "\0" in "".join(names):
        raise InputError(f"the file {_NOT_TEXT}")
    if len(lines) == len(raw_lines) < SAMPLE_ROWS and "".join(records[-1][2]).endswith("\n"):
        raise InputError(f"line {records[-1][0]}: a quotation mark is never closed")
    body = [row for row in rows[header + 1 :] if any(row)]
    names = distinct(_fitted(names, body))

    def body_records() -> Iterator[tuple[int, list[str]]]:
        with unpacked(open_bytes()) as stream:
            text = io.TextIOWrapper(stream, "utf-8-sig", errors="replace", newline="")
            for line, _, cells in _records(text, delimiter):
                if line > lines_above_body:
                    yield line, cells

    def place(row: int) -> str:
        numbers = (line for line, cells in body_records() if len(cells) == len(names))
        return f"line {next(islice(numbers, row, None), header_line + row + 1)}"

    def explain_failure(error: Exception) -> str:
        for line, cells in body_records():
            text = "".join(cells)
            if "\ufffd" in text:
                return f"line {line} {_NOT_TEXT}"
            if len(cells) != len(names) and text.strip():
                return (
                    f"line {line} has {len(cells)} cell{'s' * (len(cells) > 1)} where the header "
                    f"has {len(names)}: {delimiter.join(cells)[:60]!r}"
                )
        return f"the file cannot be read as a table: {error}"

    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.replace(delimiter, "").strip() else "skip"

    def batches(wanted: list[str]) -> Batches:
        raw = open_bytes()
        with unpacked(raw) as stream:
            stream.read(sum(map(len, raw_lines[:lines_above_body])))
            try:
                for batch in pyarrow.csv.open_csv(
                    stream,
                    pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES),
                    pyarrow.csv.ParseOptions(
                        delimiter=delimiter,
                        newlines_in_values=b'"' in head,
                        invalid_row_handler=skip_if_blank,
                    ),
                    pyarrow.csv.ConvertOptions(
                        include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())
                    ),
                ):
                    yield batch, None
            except pa.ArrowInvalid as error:
                raise InputError(explain_failure(error)) from None

    sample = [row for row in body if len(row) == len(names)]
    if body and not sample:
        raise InputError(explain_failure(ValueError("its rows differ in length")))
    return Table(
        sample=text_batch(sample, names),
        batches=batches,
        place=place,
        usual_decimal="," if delimiter == ";" else ".",
        notes=[f"header on line {header_line}"] if any(map(any, rows[:header])) else [],
    )


def _decoded(line: bytes, number: int) -> str:
    try:
        return line.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"line {number} {_NOT_TEXT}") from None


def _records(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, int, list[str]]]:
    """Each record's first line, last line and cells."""
    reader = csv.reader(lines, delimiter=delimiter)
    first = 1
    try:
        for cells in reader:
            yield first, reader.line_num, cells
            first = reader.line_num + 1
    except csv.Error:
        raise InputError(f"line {first}: a cell never ends; is a quotation mark open?") from None


def _regularity(lines: list[str], delimiter: str) -> int:
    """How many of the first lines this delimiter splits into the same number of cells."""
    widths = Counter(len(cells) for _, _, cells in _records(lines[:200], delimiter))
    # A header may be a cell short; but one that does not split counts against the delimiter.
    return max((n + widths[w - 1] * (w > 2) for w, n in widths.items() if w > 1), default=0)


def _fitted(names: list[str], body: list[list[str]]) -> list[str]:
    """The header, made as wide as the rows where the difference has one explanation."""
    if not body:
        return names
    width = Counter(map(len, body)).most_common(1)[0][0]
    if not any(names[width:]) and not any(any(row[len(names) :]) for row in body):
        return (names + [""] * width)[:width]  # separators at the ends of lines
    # R leaves its row names, which never repeat, out of the header.
    if all(len(row) == len(names) + 1 for row in body) and len({r[0] for r in body}) == len(body):
        return ["", *names]
    return names
