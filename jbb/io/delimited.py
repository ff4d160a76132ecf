"""Tables in text, with commas, semicolons or tabs."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import AnyStr

import pyarrow as pa
import pyarrow.csv

from jbb.errors import InputError
from jbb.io.columns import Columns
from jbb.io.header import distinct, find_header
from jbb.io.table import SAMPLE_ROWS, Batches, TextTable, check_width, text_batch
from jbb.limits import MOST_EXPANSION, MOST_LINE
from jbb.text.wording import plural

_HEAD_BYTES = 3 * MOST_LINE  # a header and a row, however long
_BLOCK_BYTES = 4 << 20
_SLOW_CELLS = 200_000
_PROBED_BYTES = 8 << 20  # of a gzip file; the limits on rows bound the rest
_HARMLESS_BYTES = 128 << 20  # unpacked; a small table of sorted trials may shrink a thousandfold
_UNDECODED = re.compile("[\udc80-\udcff]")
_NOT_TEXT = "is not UTF-8 text; save the table as CSV in UTF-8, as .xlsx or as Parquet"


def open_delimited(
    open_bytes: Callable[[], pa.NativeFile], gzipped: bool, columns: Columns
) -> TextTable:
    """Python's parser finds the header and names lines; Arrow's, far faster, reads the rows."""

    def unpacked(raw: pa.NativeFile) -> pa.NativeFile:
        return pa.CompressedInputStream(raw, "gzip") if gzipped else raw

    if gzipped:
        _check_expansion(open_bytes())
    with unpacked(open_bytes()) as stream:
        head = stream.read(_HEAD_BYTES)
    if re.match(rb'\s*(\[\s*)?\{\s*"', head):
        raise InputError("JSON is not read; load it with pandas, or save the table as CSV")
    raw_lines = head.splitlines(keepends=True)
    if len(head) == _HEAD_BYTES and len(raw_lines[-1]) <= MOST_LINE:
        raw_lines.pop()  # it may be cut short
    raw_lines = list(_bounded(raw_lines[:SAMPLE_ROWS]))
    lines = [_decoded(line, number) for number, line in enumerate(raw_lines, 1)]
    delimiter = max("\t;,", key=lambda mark: _regularity(lines, mark))
    records = list(_records(lines, delimiter))
    rows = [[cell.strip() for cell in cells] for _, _, cells in records]
    check_width(max(map(len, rows), default=0))
    header, names = find_header(rows, columns)
    header_line, lines_above_body, _ = records[header]
    if "\0" in "".join(names):
        raise InputError(f"the file {_NOT_TEXT}")
    body = [row for row in rows[header + 1 :] if any(row)]
    names = distinct(_fitted(names, body))

    def numbered_rows() -> Iterator[tuple[int, list[str]]]:
        with unpacked(open_bytes()) as stream:
            text = io.TextIOWrapper(stream, "utf-8-sig", errors="surrogateescape", newline="")
            bounded = _bounded(iter(partial(text.readline, MOST_LINE + 1), ""))
            # The empty line at the end is a record, unless an open quotation swallows it.
            for line, _, cells in _records(chain(bounded, [""]), delimiter):
                if line > lines_above_body and _is_row(cells, line, len(names)):
                    yield line, cells
        if cells:
            raise InputError(f"line {line}: a quotation mark is never closed")

    def place(row: int) -> str:
        return f"line {next(islice(numbered_rows(), row, None))[0]}"

    def fast_batches(wanted: list[str]) -> Batches:
        included = list(dict.fromkeys([*wanted, names[-1]]))
        raw = open_bytes()
        size = raw.size()
        with unpacked(raw) as stream:
            stream.read(sum(map(len, raw_lines[:lines_above_body])))
            reader = pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES),
                pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=b'"' in head),
                pyarrow.csv.ConvertOptions(
                    include_columns=included, column_types=dict.fromkeys(included, pa.string())
                ),
            )
            for blocks, batch in enumerate(reader, 1):
                if len(batch) and {"\n", "\r"} & set(batch[names[-1]][-1].as_py()):
                    raise pa.ArrowInvalid("an open quotation may have swallowed rows")
                yield (
                    batch.select(wanted),
                    None if gzipped else min(1, blocks * _BLOCK_BYTES / size),
                )

    def batches(wanted: list[str]) -> Batches:
        done = 0
        try:
            for batch, share in fast_batches(wanted):
                done += len(batch)
                yield batch, share
        except pa.ArrowInvalid:  # a bad line, which Arrow cannot name, or just a line of spaces
            rest = (cells for _, cells in islice(numbered_rows(), done, None))
            while some := list(islice(rest, _SLOW_CELLS // len(names))):
                yield text_batch(some, names).select(wanted), None

    sample = [row for row in body if len(row) == len(names)]
    if body and not sample:
        sample = [cells for _, cells in islice(numbered_rows(), SAMPLE_ROWS)]
    return TextTable(
        sample=text_batch(sample, names),
        batches=batches,
        place=place,
        usual_decimal="," if delimiter == ";" else ".",
        notes=[f"header on line {header_line}"] if any(map(any, rows[:header])) else [],
    )


def _check_expansion(raw: pa.NativeFile) -> None:
    size = 0
    with pa.CompressedInputStream(raw, "gzip") as stream:
        while raw.tell() < _PROBED_BYTES and (more := stream.read_buffer(_BLOCK_BYTES).size):
            size += more
            if size > max(_HARMLESS_BYTES, MOST_EXPANSION * raw.tell()):
                raise InputError(
                    f"it unpacks to more than the limit of {MOST_EXPANSION} times its size; count "
                    "equal rows in a column named 'frequency', or unpack it first"
                )


def _bounded[AnyStr: (bytes, str)](lines: Iterable[AnyStr]) -> Iterator[AnyStr]:
    for number, line in enumerate(lines, 1):
        if len(line) > MOST_LINE:
            raise InputError(f"line {number} is longer than the limit of {MOST_LINE:,} characters")
        yield line


def _is_row(cells: list[str], line: int, width: int) -> bool:
    """False for a blank line, which has too few or too many cells to be a row."""
    text = "".join(cells)
    if _UNDECODED.search(text):
        raise InputError(f"line {line} {_NOT_TEXT}")
    if len(cells) != width and text.strip():
        raise InputError(
            f"line {line} has {plural(len(cells), 'cell')} where the header has {width}; it starts "
            f"with {cells[0][:40]!r}" + ". If it is a footnote, delete it" * (len(cells) < width)
        )
    return len(cells) == width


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
        raise InputError(
            f"line {first}: a cell is longer than the limit of {csv.field_size_limit():,} "
            "characters, or a quotation mark is never closed"
        ) from None


def _regularity(lines: list[str], delimiter: str) -> int:
    """How many of the first lines this delimiter splits into the same number of cells."""
    widths: Counter[int] = Counter()
    with suppress(InputError):  # under the wrong delimiter, a wide line is one overlong cell
        widths.update(len(cells) for _, _, cells in _records(lines[:200], delimiter))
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
