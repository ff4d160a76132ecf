"""Tables in JSON and JSON Lines, a record a row."""

import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import batched, islice
from typing import Any

import pyarrow as pa

from jbb.errors import InputError
from jbb.io.columns import Columns
from jbb.io.streams import Opener
from jbb.io.table import SAMPLE_ROWS, Batches, TextTable, check_width
from jbb.limits import MOST_UNPACKED
from jbb.text.wording import listed

type Record = dict[str, Any]

_LONGEST_LABEL = 200
# After a byte-order mark, or a line that then gets its message: an object, or a list of any.
_START = re.compile(rb'(\xef\xbb\xbf)?((#|//|```).*\n)?\s*((\[\s*)?\{\s*["}]|\[\s*(\[|\]\s*$))')
_PIECE_RECORDS = 5_000
_TRUTH = {True: "true", False: "false", None: ""}
# Numbers stay as they were typed, as in any other text.
_decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode


def is_json(head: bytes) -> bool:
    return bool(_START.match(head))


def _decoded(text: str, first_line: int = 1) -> Any:
    try:
        return _decode(text)
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, character {error.colno}"
        raise InputError(f"{place}: this is not valid JSON ({error.msg})") from None
    except RecursionError:
        raise InputError("the JSON is nested too deeply") from None


def _bounded(read: Callable[[int], str]) -> str:
    if len(text := read(MOST_UNPACKED + 1)) > MOST_UNPACKED:
        raise InputError(
            f"a JSON value is longer than the limit of {MOST_UNPACKED:,} characters; save the "
            "records as JSON Lines"
        )
    return text


def _lines(open_text: Opener) -> Iterator[tuple[int, str]]:
    with io.TextIOWrapper(open_text(), "utf-8-sig") as text:
        lines = enumerate(iter(lambda: _bounded(text.readline), ""), 1)
        yield from ((number, line.rstrip()) for number, line in lines if not line.isspace())


def _listed_records(document: Any, key: str | None) -> tuple[list[Any], list[str]]:
    """The records of a whole document, and what to say of where they were."""
    if isinstance(document, list):
        return document, []
    lists = {name: value for name, value in document.items() if value and isinstance(value, list)}
    tables = [name for name, value in lists.items() if isinstance(value[0], dict)]
    if key is not None and key not in tables:
        raise InputError(
            f"--sheet: no list of records is named {key!r}; there are {listed(tables)}"
        )
    if key is None and len(tables) > 1:
        raise InputError(f"{listed(tables)} each hold records; pick one with --sheet")
    if tables:
        return lists[key or tables[0]], [f"records from {key or tables[0]!r}"]
    if len(lists) == len(document) and len({*map(len, lists.values())}) == 1:  # a list a column
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)], []
    if any(isinstance(value, dict) for value in document.values()):
        raise InputError(
            "the JSON holds no list of records; save one, as pandas does with orient='records'"
        )
    return [document], []


def _fields(record: Record, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in record.items():
        if isinstance(value, dict) and len(above) < 8:
            yield from _fields(value, (*above, key))
        else:
            yield (*above, key), value


def _paths(records: list[Record], columns: Columns) -> tuple[dict[str, tuple[str, ...]], list[str]]:
    """Each column's keys, and the fields that are passed over unless an option names them."""
    is_short: dict[tuple[str, ...], bool] = {}
    for path, value in (field for record in records for field in _fields(record)):
        short = len(value) <= _LONGEST_LABEL if isinstance(value, str) else value in (True, False)
        is_short[path] = is_short.get(path, len(path) == 1) and (short or value is None)
    paths = {
        name: path
        for path, short in is_short.items()
        if columns.mentions(name := ".".join(path).strip()) or short
    }
    used = {path[0] for path in paths.values()}
    return paths, [*dict.fromkeys(path[0] for path in is_short if path[0] not in used)]


def _column(records: list[Record], path: tuple[str, ...]) -> pa.Array:
    values: list[Any] = records
    for key in path:
        values = [value.get(key) if type(value) is dict else None for value in values]
    with suppress(pa.ArrowException):  # truth values, or lists
        return pa.array(values, pa.string()).fill_null("")
    texts = (str(v) if isinstance(v, str | list | dict) else _TRUTH[v] for v in values)
    return pa.array(texts, pa.string())


def open_records(open_text: Opener, columns: Columns) -> TextTable:
    first_lines = [line for _, line in islice(_lines(open_text), 2)]
    is_by_line = False
    with suppress(InputError):
        is_by_line = len(first_lines) > 1 and isinstance(_decoded(first_lines[0]), dict)
    del first_lines

    @cache
    def whole() -> tuple[list[Any], list[str]]:
        with io.TextIOWrapper(open_text(), "utf-8-sig") as text:
            return _listed_records(_decoded(_bounded(text.read)), columns.sheet)

    def numbered() -> Iterator[tuple[int, Record]]:
        by_line = ((number, _decoded(line, number)) for number, line in _lines(open_text))
        for number, record in by_line if is_by_line else enumerate(whole()[0], 1):
            if not isinstance(record, dict):
                raise InputError(
                    f'{unit} {number} is not an object like {{"task": 1, "passed": 0}}'
                )
            yield number, record

    def piece(records: list[Record], wanted: list[str]) -> pa.RecordBatch:
        return pa.record_batch([_column(records, paths[name]) for name in wanted], names=wanted)

    def batches(wanted: list[str]) -> Batches:
        for some in batched(numbered(), _PIECE_RECORDS, strict=False):
            yield piece([record for _, record in some], wanted), None

    unit = "line" if is_by_line else "record"
    first = [record for _, record in islice(numbered(), SAMPLE_ROWS)]
    paths, passed = _paths(first, columns)
    check_width(len(paths))
    if passed and not paths:
        raise InputError(f"every field is nested; name one like {f'{passed[0]}.value'!r}")
    notes = [f"passed over long or nested {listed(passed)}"] * bool(passed)
    return TextTable(
        sample=piece(first, [*paths]),
        batches=batches,
        place=lambda row: f"{unit} {next(islice(numbered(), row, None))[0]}",
        notes=notes if is_by_line else [*whole()[1], *notes],
    )
