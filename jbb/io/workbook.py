"""Tables in Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from typing import Any

lazy import python_calamine as calamine

from jbb.errors import InputError
from jbb.io.columns import Columns
from jbb.io.footnotes import without_footnotes
from jbb.io.header import distinct, find_header
from jbb.io.table import TextTable, text_batch
from jbb.limits import MOST_SHEET_CELLS
from jbb.text.wording import listed

# The text of each cell that has any, by row and column: one stray cell makes a sheet look huge.
type Sheet = dict[int, dict[int, str]]

_PERCENT_STYLE = rb'numFmtId="(9|10)"|formatCode="[^"]*%|value-type="percentage"'


def open_workbook(content: bytes, archive: zipfile.ZipFile | None, columns: Columns) -> TextTable:
    try:
        with calamine.load_workbook(io.BytesIO(content)) as book:
            kind = calamine.SheetTypeEnum.WorkSheet
            titles = [sheet.name for sheet in book.sheets_metadata if sheet.typ == kind]
            sheets = {t: _filled(book, t) for t in titles if columns.sheet in (None, t)}
    except calamine.CalamineError as error:
        raise InputError(f"cannot be read as a workbook: {error}") from None
    if not sheets:
        raise InputError(f"there is no sheet {columns.sheet!r}, only {listed(titles)}")
    tables = [t for t, rows in sheets.items() if sum(len(row) > 1 for row in rows.values()) > 1]
    if len(tables) > 1:
        raise InputError(f"the sheets {listed(tables)} hold tables; pick one with --sheet")
    title = (tables or list(sheets))[0]
    sheet = sheets[title]
    used = sorted({column for row in sheet.values() for column in row})
    # With the row above each, so that an empty row still parts a title from the header.
    numbers = sorted({*sheet, *(number - 1 for number in sheet)})
    rows = [[sheet.get(number, {}).get(column, "") for column in used] for number in numbers]
    header, names = find_header(rows, columns)
    body = text_batch(rows[header + 1 :], distinct(names))
    has_title = not columns.names and numbers[header] > 1
    table = TextTable(
        sample=body,
        batches=lambda wanted: iter([(body.select(wanted), 1.0)]),
        place=lambda row: f"row {numbers[header + 1 + row]}",
        notes=[f"sheet {title!r}"] * (len(titles) > 1)
        + [f"header on row {numbers[header]}"] * has_title,
        hides_percent=archive is None or _has_percent_style(archive),
    )
    return without_footnotes(table)


def _has_percent_style(archive: zipfile.ZipFile) -> bool:
    """calamine gives a cell's value, but not how it is shown."""
    parts = {"xl/styles.xml", "content.xml"} & {*archive.namelist()}
    return not parts or any(re.search(_PERCENT_STYLE, archive.read(part)) for part in parts)


def _filled(book: Any, title: str) -> Sheet:
    sheet = book.get_sheet_by_name(title, load_merged_cells=False)
    if sheet.height * sheet.width > MOST_SHEET_CELLS:
        raise InputError(
            f"a sheet has more cells than the limit of {MOST_SHEET_CELLS:,}; clear any stray cell "
            "far from the table, or save it as CSV or Parquet"
        )
    rows = enumerate(sheet.iter_rows(preserve_errors=True) if sheet.height else (), 1)
    texts = (
        (number, {column: text for column, cell in enumerate(row) if (text := _text(cell))})
        for number, row in rows
        if row.count("") < len(row)
    )
    return {number: row for number, row in texts if row}


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"
    return str(getattr(cell, "value", cell)).strip().removesuffix(" 00:00:00")
