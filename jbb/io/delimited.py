"""Tables in text, with commas, semicolons or tabs."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from functools import partial
from itertools import chain, islice

import pyarrow as pa
import pyarrow.csv

from jbb.errors import InputError
from jbb.io.columns import Columns
from jbb.io.footnotes import is_note, without_footnotes
from jbb.io.header import distinct, find_header
from jbb.io.methylation import as_methylation, column_types, is_methylation
from jbb.io.streams import HEAD_BYTES, NOT_TEXT, Opener
from jbb.io.table import SAMPLE_ROWS, Batches, TextTable, check_width, text_batch
from jbb.limits import MOST_LINE
from jbb.runtime.threads import one_ahead
from jbb.text.wording import plural

_BLOCK_BYTES = 4 << 20
_CALLS = 200  # of methylation, by which their format is told
_SLOW_CELLS = 200_000
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_UNDECODED = re.compile("[\udc80-\udcff]")


def open_delimited(open_text: Opener, head: bytes, size: int | None, columns: Columns) -> TextTable:
    """From a file's first bytes, and its size where the share that was read can be told from it."""
    raw_lines = [m[0] for m in islice(_LINE.finditer(head), SAMPLE_ROWS)]
    if sum(map(len, raw_lines)) == HEAD_BYTES and len(raw_lines[-1]) <= MOST_LINE:
        raw_lines.pop()  # it may be cut short
    raw_lines = list(_bounded(raw_lines))
    lines = [_decoded(line, number) for number, line in enumerate(raw_lines, 1)]
    first = next((line for line in lines if not re.match(r"#|(track|browser) |\s*$", line)), "")
    if columns.names or not is_methylation(first):
        delimiter = max("\t;,", key=lambda mark: _regularity(lines, mark))
        return without_footnotes(_table(open_text, raw_lines, lines, delimiter, size, columns))

    def with_tabs() -> pa.NativeFile:
        """modkit has had spaces between its last columns."""
        return pa.TransformInputStream(open_text(), lambda some: bytes(some).replace(b" ", b"\t"))

    above, width = lines.index(first), len(first.split())
    spaces = (" ", "\t" if " " in first.strip() else " ")
    lines = ["#\n"] * above + [line.replace(*spaces) for line in lines[above:][:_CALLS]]
    numbers = Columns(names=[str(column + 1) for column in range(width)])
    opener = with_tabs if " " in first.strip() else open_text
    return as_methylation(
        _table(opener, raw_lines, lines, "\t", size, numbers, column_types(width)), width
    )


def _table(
    open_text: Opener,
    raw_lines: list[bytes],
    lines: list[str],
    delimiter: str,
    size: int | None,
    columns: Columns,
    types: Mapping[str, pa.DataType] | None = None,
) -> TextTable:
    """Python's parser finds the header and names lines; Arrow's, far faster, reads the rows.

    Args:
        types: Where a format fixes them, and so has no quotations. Other columns are text.
    """
    has_quotes, types = types is None, types or {}
    records = list(_records(lines, delimiter))
    rows = [[cell.strip() for cell in cells] for _, _, cells in records]
    check_width(max(map(len, rows), default=0))
    header, names = find_header(rows, columns)
    header_line, lines_above_body, _ = records[header] if header >= 0 else (0, 0, [])
    if "\0" in "".join(names):
        raise InputError(f"the file {NOT_TEXT}")
    body = [row for row in rows[header + 1 :] if any(row)]
    names = distinct(_fitted(names, body))

    def numbered_rows() -> Iterator[tuple[int, list[str]]]:
        with io.TextIOWrapper(open_text(), "utf-8-sig", "surrogateescape", newline="") as text:
            bounded = _bounded(iter(partial(text.readline, MOST_LINE + 1), ""))
            # The empty line at the end is a record, unless an open quotation swallows it.
            for line, _, cells in _records(chain(bounded, [""]), delimiter):
                if line > lines_above_body and (row := _as_row(cells, line, len(names), delimiter)):
                    yield line, row
        if cells:
            raise InputError(f"line {line}: a quotation mark is never closed")

    def place(row: int) -> str:
        return f"line {next(islice(numbered_rows(), row, None))[0]}"

    def fast_batches(wanted: list[str]) -> Batches:
        included = list(dict.fromkeys([*wanted, *names[-1:] * has_quotes]))
        with open_text() as stream:
            stream.read(sum(map(len, raw_lines[:lines_above_body])))
            reader = pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter,
                    quote_char='"' if has_quotes else False,
                    newlines_in_values=has_quotes,
                ),
                pyarrow.csv.ConvertOptions(
                    include_columns=included,
                    column_types={name: types.get(name, pa.string()) for name in included},
                ),
            )
            with closing(one_ahead(iter(reader))) as blocks:
                for count, batch in enumerate(blocks, 1):
                    last = batch[names[-1]][-1].as_py() if has_quotes and len(batch) else ""
                    if {"\n", "\r"} & set(last):
                        raise pa.ArrowInvalid("an open quotation may have swallowed rows")
                    share = min(1, count * _BLOCK_BYTES / size) if size else None
                    yield batch.select(wanted), share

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
    notes = [f"header on line {header_line}"] * any(map(any, rows[: max(header, 0)]))
    if columns.names:
        above = sum(any(row) and row != ["#"] for row in rows[: header + 1])
        notes = [f"left out {plural(above, 'line')} above the rows"] * bool(above)
    return TextTable(
        text_batch(sample, names), batches, place, "," if delimiter == ";" else ".", notes
    )


def _bounded[AnyStr: (bytes, str)](lines: Iterable[AnyStr]) -> Iterator[AnyStr]:
    for number, line in enumerate(lines, 1):
        if len(line) > MOST_LINE:
            raise InputError(f"line {number} is longer than the limit of {MOST_LINE:,} characters")
        yield line


def _as_row(cells: list[str], line: int, width: int, delimiter: str) -> list[str]:
    """No cells for a blank line. A footnote, which its commas may have cut up, becomes one cell."""
    text = "".join(cells)
    if _UNDECODED.search(text):
        raise InputError(f"line {line} {NOT_TEXT}")
    if len(cells) == width:
        return cells
    if is_note(cells, fits=False):
        return [delimiter.join(cells)] + [""] * (width - 1)
    if text.strip():
        raise InputError(
            f"line {line} has {plural(len(cells), 'cell')} where the table has {width}; it starts "
            f"with {cells[0][:40]!r}" + ". If it is a footnote, delete it" * (len(cells) < width)
        )
    return []


def _decoded(line: bytes, number: int) -> str:
    try:
        return line.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"line {number} {NOT_TEXT}") from None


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
