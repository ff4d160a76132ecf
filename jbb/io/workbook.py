"""Tables in Excel workbooks."""

import io
import re
import warnings
import zipfile
from contextlib import closing
from typing import Any

from jbb.errors import InputError
from jbb.io.columns import Columns
from jbb.io.header import distinct, find_header
from jbb.io.table import TextTable, text_batch
from jbb.limits import MOST_EXPANSION, MOST_SHEET_CELLS, MOST_WORKBOOK_BYTES
from jbb.text.wording import listed

# The text of each cell that has any, by row and column: one stray cell makes a sheet look huge.
Sheet = dict[int, dict[int, str]]

_SHEET_ROWS = 1 << 20  # Excel's own limit
_HARMLESS_BYTES = 4 << 20
_TOO_LARGE = "; save the table as CSV or Parquet"


def open_workbook(content: bytes, columns: Columns) -> TextTable:
    try:
        import openpyxl
    except ImportError:
        raise InputError(
            "reading Excel files needs openpyxl: install jbb's `excel` extra, or save as CSV"
        ) from None
    try:
        _check_size(content)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            with closing(book):
                titles = [sheet.title for sheet in book.worksheets]
                sheets = {t: _filled(book[t]) for t in titles if columns.sheet in (None, t)}
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(f"cannot be read as an Excel workbook: {error}") from None
    if not sheets:
        raise InputError(f"there is no sheet {columns.sheet!r}, only {listed(titles)}")
    tables = [t for t, rows in sheets.items() if sum(len(row) > 1 for row in rows.values()) > 1]
    if len(tables) > 1:
        raise InputError(f"the sheets {listed(tables)} hold tables; pick one with --sheet")
    title = (tables or list(sheets))[0]
    sheet = sheets[title]
    used = sorted({column for row in sheet.values() for column in row})
    _check_cells(len(sheet) * len(used))
    # With the row above each, so that an empty row still parts a title from the header.
    numbers = sorted({*sheet, *(number - 1 for number in sheet)})
    rows = [[sheet.get(number, {}).get(column, "") for column in used] for number in numbers]
    header, names = find_header(rows, columns)
    body = text_batch(rows[header + 1 :], distinct(names))
    return TextTable(
        sample=body,
        batches=lambda wanted: iter([(body.select(wanted), 1.0)]),
        place=lambda row: f"row {numbers[header + 1 + row]}",
        notes=[f"sheet {title!r}"] * (len(titles) > 1)
        + [f"header on row {numbers[header]}"] * (numbers[header] > 1),
    )


def _check_size(content: bytes) -> None:
    """By the sizes that the archive declares, beyond which `zipfile` unpacks nothing."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = archive.infolist()
    if sum(part.file_size for part in parts) > MOST_WORKBOOK_BYTES:
        raise InputError(
            f"it unpacks to more than the limit of {MOST_WORKBOOK_BYTES:,} bytes{_TOO_LARGE}"
        )
    dense = [part for part in parts if part.file_size > MOST_EXPANSION * part.compress_size]
    if sum(part.file_size for part in dense) > _HARMLESS_BYTES:
        raise InputError(
            f"it unpacks to more than the limit of {MOST_EXPANSION} times its size{_TOO_LARGE}"
        )


def _check_cells(count: int) -> None:
    if count > MOST_SHEET_CELLS:
        raise InputError(
            f"a sheet has more cells than the limit of {MOST_SHEET_CELLS:,}{_TOO_LARGE}"
        )


def _filled(worksheet: Any) -> Sheet:
    worksheet.reset_dimensions()  # or every row would be as wide as the widest
    sheet, seen = {}, 0
    for number, row in enumerate(worksheet.rows, 1):
        if number > _SHEET_ROWS:
            raise InputError(f"a sheet has more rows than the limit of {_SHEET_ROWS:,}{_TOO_LARGE}")
        if row:
            _check_cells(seen := seen + len(row))
            texts = {cell.column: _text(cell) for cell in row if cell.value is not None}
            if filled := {column: text for column, text in texts.items() if text}:
                sheet[number] = filled
    return sheet


def _text(cell: Any) -> str:
    """A cell as the sheet shows it, but never rounded."""
    value = cell.value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value).strip().removesuffix(" 00:00:00")
    if "%" in re.sub(r'".*?"|\\.', "", cell.number_format):
        return f"{100 * value:.15g}%"
    padded = re.fullmatch("0+", cell.number_format)
    return f"{value:.15g}".zfill(len(cell.number_format) if padded else 0)
