"""Notes below a table, which are left out and mentioned."""

import re
from dataclasses import replace

import pyarrow as pa

from jbb.io import cells
from jbb.io.header import has_values
from jbb.io.table import Batches, TextTable
from jbb.text.wording import listed, plural

_MOST = 100
_MARKED = re.compile(r"(?i)[*†‡§¶#¹²³⁴ᵃᵇᶜ]|(foot)?notes?\b|sources?\b|abbreviations?\b")
_PROSE = re.compile(r"\S\s+\S+\s+\S|:\s|=")


def is_note(row: list[str], *, fits: bool) -> bool:
    """Whether some cells are a sentence, perhaps cut up at its commas.

    Args:
        fits: Whether they are as many as the table's columns.
    """
    filled = [cell.strip() for cell in row if cell.strip()]
    if not filled or not any(map(str.isalpha, filled[0])):
        return False
    if _MARKED.match(filled[0]) and not (fits and has_values(filled[1:])):
        return True
    is_whole = len(filled) == 1 or not (fits or has_values(filled))
    return is_whole and bool(_PROSE.search(" ".join(filled)))


def _split(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, list[str]]:
    """The rows above the notes, and those notes. Below an empty row, any lone words are one."""
    columns = (cells.as_text(column[-_MOST:]).to_pylist() for column in batch.columns)
    rows = [[*row] for row in zip(*columns, strict=True)]
    start = len(rows)
    for index, row in reversed([*enumerate(rows)]):
        filled = [*filter(None, row)]
        if not filled or is_note(row, fits=True):
            start = index
        elif len(filled) > 1 or has_values(filled):
            break
    notes = [" ".join(filter(None, row)) for row in rows[start:] if any(row)]
    return batch[: len(batch) - len(rows) + start] if notes else batch, notes


def without_footnotes(table: TextTable) -> TextTable:
    def batches(wanted: list[str]) -> Batches:
        pieces = table.batches(wanted)
        if (last := next(pieces, None)) is None:
            return
        for piece in pieces:
            yield last
            last = piece
        rows, notes = _split(last[0]) if len(wanted) > 1 else (last[0], [])
        if notes:
            table.note(f"left out {plural(len(notes), 'footnote')} ({listed(notes, 2)})")
        yield rows, last[1]

    if len(table.names) < 2:
        return table
    return replace(table, sample=_split(table.sample)[0] or table.sample, batches=batches)
