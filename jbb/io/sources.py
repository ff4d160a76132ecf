"""Opening paths, a stream or a data frame as one table, with the rows that the options pick."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from jbb.errors import InputError
from jbb.io.columns import SKIPPED, Columns
from jbb.io.delimited import open_delimited
from jbb.io.folders import files_in
from jbb.io.frames import open_frame
from jbb.io.outcomes import recoded
from jbb.io.parquet import open_parquet
from jbb.io.records import is_json, open_records
from jbb.io.sample_files import by_own_names, of_one_kind, stacked
from jbb.io.sample_sheet import Sheet, with_sheet
from jbb.io.streams import HEAD_BYTES, File, is_workbook, members, naming, open_archive
from jbb.io.table import TextTable
from jbb.io.where import picked
from jbb.io.workbook import open_workbook
from jbb.text.wording import listed

_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_NAMED_ALREADY = "--columns is for text or a sheet without a header; these columns have names"


def open_table(
    source: Any, columns: Columns, keys: Sequence[str] = ()
) -> tuple[TextTable, Columns]:
    """The table, and the options by which its columns are then to be found.

    Args:
        keys: Further columns that will be needed, even if they are long or nested.
    """
    sheet = None
    if columns.samples is not None:
        with naming(columns.samples):
            sheet = Sheet(_checked(_open(columns.samples, Columns(), None)))
    table = _checked(
        _open(source, replace(columns, covariates=[*columns.covariates, *keys]), sheet)
    )
    if SKIPPED in columns.names:
        kept = [name for name in table.names if name.split(" (")[0] != SKIPPED]
        table = replace(table, sample=table.sample.select(kept))
    if sheet:
        table, columns = with_sheet(table, sheet, columns)
    if columns.where:
        table = picked(table, columns.where, columns.decimal)
    if columns.success is not None:
        table, columns = recoded(table, columns, columns.success)
    return table, columns


def _checked(table: TextTable) -> TextTable:
    if not table.sample.num_columns:
        raise InputError("the table is empty")
    if not table.sample.num_rows:
        raise InputError(f"there are no rows below the header {listed(table.names)}")
    return table


def _open(source: Any, columns: Columns, sheet: Sheet | None) -> TextTable:
    if isinstance(source, list | tuple) and all(isinstance(s, str | os.PathLike) for s in source):
        if len(source) == 1:
            with naming(source[0]):
                return _open(source[0], columns, sheet)
        return _open_several([*map(_file_at, source)], columns, sheet, None)
    if isinstance(source, str) and source == "-":
        source = getattr(sys.stdin, "buffer", sys.stdin)
    if isinstance(source, str | os.PathLike):
        if source != "" and (folder := Path(source).expanduser()).is_dir():
            return _open_several(files_in(folder), columns, sheet, folder)
        return _open_file(_file_at(source, named=False), columns, sheet)
    if hasattr(type(source), "read"):
        content = source.read()
        content = content.encode() if isinstance(content, str) else content
        return _open_file(File("", content), columns, sheet)
    if columns.names:
        raise InputError(_NAMED_ALREADY)
    return open_frame(source)


def _file_at(source: str | os.PathLike[str], named: bool = True) -> File:
    with naming(source if named else None):
        if source == "":  # Path would take it for the current folder
            raise FileNotFoundError
        with (path := Path(source).expanduser()).open("rb") as file:
            # A pipe can be read only once.
            return File(str(path), None if path.is_file() else file.read())


def _open_several(
    files: list[File], columns: Columns, sheet: Sheet | None, folder: Path | None
) -> TextTable:
    """All that were named; of a folder's, the parts of one Parquet table or one kind of file."""
    if isinstance(columns.samples, str | os.PathLike):
        itself = Path(columns.samples).expanduser().resolve()
        files = [file for file in files if Path(file.name).resolve() != itself]
    if not files:
        raise InputError("there is no file to read")
    if len({Path(file.name).resolve() for file in files}) < len(files) and not folder:
        raise InputError("a file is named twice, so its rows would count twice")
    parts = [file for file in files if file.is_parquet] if folder else []
    if parts and not (sheet and sheet.names_any(parts)):
        used, table, why = parts, open_parquet(parts, folder), "are not Parquet"
    else:
        why = "the sheet lacks" if sheet else "are of another kind"
        samples = sheet.files(files) if sheet else {}
        used = [*samples.values()] or (of_one_kind(files) if folder else files)
        opened = partial(_open_file, columns=columns)
        if len(used) == 1 and not sheet:
            with naming(used[0].name):
                table = opened(used[0])
        else:
            table = stacked(samples or by_own_names(used), opened, columns)
    names = {file.name for file in used}
    if others := [os.path.relpath(f.name, folder) for f in files if f.name not in names]:
        table.note(f"left out files that {why} ({listed(others, 3)})")
    return table


def _open_file(file: File, columns: Columns, sheet: Sheet | None = None) -> TextTable:
    if file.signature.startswith((_ZIP, _OLD_EXCEL)):
        content = file.read()
        archive = open_archive(content) if content.startswith(_ZIP) else None
        if archive is None or is_workbook(archive):
            return _checked(open_workbook(content, archive, columns))
        inside = [
            own
            for own in members(archive)
            if not own.signature.startswith(_ZIP) or _is_workbook(own)
        ]
        if len(inside) == 1:
            return _open_file(inside[0], columns)
        return _open_several(inside, columns, sheet, Path())
    if file.signature.startswith(b"PAR1"):
        if columns.names:
            raise InputError(_NAMED_ALREADY)
        return open_parquet([file])
    open_text = file.as_text()
    with open_text() as stream:
        head = stream.read(HEAD_BYTES)
    if not is_json(head):
        with file.raw() as raw:
            return _checked(
                open_delimited(open_text, head, None if file.codec else raw.size(), columns)
            )
    if columns.names:
        raise InputError(_NAMED_ALREADY)
    return _checked(open_records(open_text, columns))


def _is_workbook(file: File) -> bool:
    """An archive within an archive is read only if it is a workbook."""
    return is_workbook(open_archive(file.read()))
