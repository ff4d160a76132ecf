"""Methylation calls without a header: Bismark's coverage files, and bedMethyl."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbb.errors import InputError
from jbb.io import cells
from jbb.io.steps import BadRow, Step
from jbb.io.table import TextTable

SITE = "site"
_PLACE = r"[^\s,;]+\t\d+\t\d+\t"
_PERCENT = r"(?:[\d.e+-]+|nan|NaN|NA)"
_BISMARK = re.compile(rf"{_PLACE}{_PERCENT}\t\d+\t\d+\s*")
_BED = re.compile(rf"{_PLACE}\S+\t\d+\t[-+.]\t\d+\t\d+\t[\d,]+\t\d+\s{_PERCENT}(\s\d+)*\s*")
_SLACK = 1.0  # of a percentage, which MethylDackel rounds down to a whole one


def is_methylation(line: str) -> bool:
    return bool(_BISMARK.fullmatch(line) or _BED.fullmatch(line))


def column_types(width: int) -> dict[str, pa.DataType]:
    """By the columns' numbers, from 1."""
    whole, percent = (["2", "5", "6"], "4") if width == 6 else (["2", "10", "12", "13"], "11")
    types: dict[str, pa.DataType] = dict.fromkeys(whole, pa.int64())
    return types | ({percent: pa.float64()} if width != 11 else {})  # there its digits matter


def _numbers(column: pa.Array, kind: pa.DataType, name: str) -> np.ndarray:
    numbers = cells.read_counts(column, ".")
    if kind == pa.float64() or numbers.dtype == np.int64:
        return numbers
    if (unread := ~(numbers % 1 == 0)).any():
        row = int(unread.argmax())
        raise BadRow(row, f", column {name}: {str(column[row])[:40]!r} is not a whole number")
    return numbers.astype(np.int64)


@dataclass(frozen=True)
class Calls(Step):
    """Where one program puts its counts, by the columns' numbers.

    Attributes:
        methylated: None where only the percentage gives them.
        coverage: The columns that add up to it.
    """

    program: str
    percent: str
    methylated: str | None
    coverage: tuple[str, ...]

    @property
    def keys(self) -> tuple[str, ...]:
        return ("chromosome", "start", *["modification"] * (self.percent != "4"))

    @property
    def counted(self) -> list[str]:
        return [*dict.fromkeys([*self.coverage, *filter(None, [self.methylated])])]

    def needs(self, wanted: list[str]) -> list[str]:
        return ["1", "2", "4", self.percent, *self.counted]

    def counts(self, batch: pa.RecordBatch) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The counts, and by how much each row's own percentage is off."""
        read = {name: _numbers(batch[name], pa.int64(), name) for name in self.counted}
        first, *others = (read[name] for name in self.coverage)
        coverage = sum(others, first)
        if self.methylated is None:
            return {"percent": batch[self.percent], "coverage": coverage}, np.zeros(len(batch))
        percent = _numbers(batch[self.percent], pa.float64(), self.percent)
        with np.errstate(all="ignore"):
            off = abs(100.0 * read[self.methylated] / coverage - percent)
        off[coverage == 0] = 0
        return {"methylated": read[self.methylated], "coverage": coverage}, off

    def rows(self, batch: pa.RecordBatch, wanted: list[str]) -> tuple[pa.RecordBatch, None]:
        counts, off = self.counts(batch)
        if (wrong := ~(off < _SLACK)).any():
            row = int(wrong.argmax())
            raise BadRow(
                row,
                f": {counts['methylated'][row]} of {counts['coverage'][row]} reads is not the "
                f"{batch[self.percent][row]!s:.20}% that the row states; if this is not "
                f"{self.program}, name its columns with --columns",
            )
        columns = counts | {"chromosome": batch["1"], "modification": batch["4"]}
        columns["start"] = _numbers(batch["2"], pa.int64(), "2")
        if SITE in wanted:
            columns[SITE] = pc.binary_join_element_wise(batch["1"], cells.as_text(batch["2"]), ":")
        return pa.record_batch([columns[name] for name in wanted], names=wanted), None


def _candidates(width: int) -> list[Calls]:
    """The likeliest first."""
    if width == 6:
        return [Calls("Bismark coverage", "4", "5", ("5", "6"))]
    if width == 11:
        return [Calls("bedMethyl", "11", None, ("10",))]
    modkit = [Calls("modkit's bedMethyl", "11", "12", ("10",))]
    sums = [("12", "13")] * (width >= 13) + [("12", "13", "16")] * (width >= 16)
    modbam2bed = [Calls("modbam2bed's bedMethyl", "11", "13", own) for own in sums]
    return modkit + modbam2bed if width >= 18 else modbam2bed + modkit


def as_methylation(table: TextTable, width: int) -> TextTable:
    """From a table whose columns are named by their numbers. The programs differ in where they put
    the count, so the one is taken whose percentages agree best with the rows' own."""

    def misfit(calls: Calls) -> tuple[int, float]:
        try:
            off = calls.counts(table.sample)[1]
        except BadRow:
            return len(table.sample), 0
        return int((~(off < _SLACK)).sum()), round(float(np.fmin(off, _SLACK).max()), 1)

    if len(table.sample) == 0:
        raise InputError("there are no rows")
    calls = min(_candidates(width), key=misfit)
    names = [SITE, *calls.keys, "methylated" if calls.methylated else "percent", "coverage"]
    table.note(f"read as {calls.program}")
    return replace(calls.applied(table, names), keys=calls.keys)
