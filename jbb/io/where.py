"""The rows that `--where` picks."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbb.errors import InputError
from jbb.io import cells
from jbb.io.columns import find_column
from jbb.io.labels import Labels
from jbb.io.steps import BadRow, Step
from jbb.io.table import TextTable
from jbb.text.wording import listed

_SIGN = re.compile(r"==|!=|<=|>=|=|<|>")
_ORDERS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_ISO_DATE = r"^\d{4}-\d\d-\d\d"
_SHOWN = 12


class Condition(NamedTuple):
    column: str
    sign: str
    value: str

    @classmethod
    def parsed(cls, text: str, names: list[str]) -> Condition:
        """A column's name may hold a sign itself, as "age<65" does."""
        readings = [
            cls(text[: m.start()].strip(), m[0].replace("==", "="), text[m.end() :].strip())
            for m in _SIGN.finditer(text)
        ]
        if not readings:
            raise InputError(f"--where takes COLUMN=VALUE, or != < <= > >=, not {text!r}")
        known = {name.casefold() for name in names}
        own = next((r for r in readings[::-1] if r.column.casefold() in known), readings[0])
        return own._replace(column=find_column(own.column, names, "where"))

    @property
    def choices(self) -> list[str]:
        """The value as a whole, and then each part between its commas."""
        return [self.value, *(part.strip() for part in self.value.split(",") if "," in self.value)]


def _ordered(text: pa.Array, bound: str, decimal: str) -> tuple[np.ndarray, float]:
    """The cells and the bound as numbers. Those of a date are its digits."""
    both = pa.concat_arrays([text, pa.array([bound])])
    if re.fullmatch(_ISO_DATE, bound):
        days = pc.replace_substring(pc.utf8_slice_codeunits(both, 0, 10), "-", "")
        both = pc.if_else(cells.matches(both, _ISO_DATE), days, "")
    numbers = cells.read_counts(both, decimal)
    typed = cells.read_counts(both[-1:], ".")[0]
    if np.isnan(typed) and np.isnan(typed := numbers[-1]):
        raise InputError(f"--where: {bound!r} is no number, and no date like 2026-03-10")
    return numbers[:-1], typed


class Where(Step):
    """All conditions must hold, but of several `=` on one column just one."""

    def __init__(self, texts: Sequence[str], names: list[str], decimal: str) -> None:
        self._conditions = [Condition.parsed(text, names) for text in texts]
        self._decimal = decimal
        self._found: dict[str, set[str]] = {c.column: set() for c in self._conditions}
        self._examples: dict[str, dict[str, None]] = {name: {} for name in self._found}

    def needs(self, wanted: list[str]) -> list[str]:
        return [*wanted, *self._found]

    def _equal(self, condition: Condition, values: pa.Array) -> np.ndarray:
        choices = cells.without_zero_decimals(pa.array(condition.choices))
        position = pc.index_in(cells.without_zero_decimals(values), choices)
        self._found[condition.column].update(
            condition.choices[i] for i in position.drop_null().unique().to_pylist()
        )
        return cells.to_numpy(position.is_valid())

    def _holds(self, name: str, column: pa.Array) -> np.ndarray:
        labels, own = Labels.of(column), [c for c in self._conditions if c.column == name]
        if len(self._examples[name]) < _SHOWN:
            self._examples[name] |= dict.fromkeys(labels.names[:_SHOWN].to_pylist())
        wanted = [self._equal(c, labels.names) for c in own if c.sign == "="]
        holds = np.any(wanted, axis=0) if wanted else np.ones(len(labels.names), bool)
        for condition in own:
            if condition.sign == "!=":
                holds &= ~self._equal(condition, labels.names)
            elif order := _ORDERS.get(condition.sign):
                mark = self._decimal if cells.is_text(column) else "."
                numbers, bound = _ordered(labels.names, condition.value, mark)
                if (unread := np.isnan(numbers) & ~cells.is_missing(labels.names)).any():
                    row = int(unread[labels.codes].argmax())
                    cause = f"{labels.text[row][:40]!r} cannot be compared with {condition.value}"
                    raise BadRow(row, f", column {name!r}: {cause}")
                holds &= order(numbers, bound)
        return holds[labels.codes]

    def rows(self, batch: pa.RecordBatch, wanted: list[str]) -> tuple[pa.RecordBatch, np.ndarray]:
        kept = np.all([self._holds(name, batch[name]) for name in self._found], axis=0)
        return batch.select(wanted).filter(kept), np.flatnonzero(kept)

    def finish(self, table: TextTable) -> None:
        """A value that no row has is a slip, which would silently keep or lose rows."""
        for condition in self._conditions:
            whole, *parts = condition.choices
            found = self._found[condition.column]
            absent = [value for value in parts or [whole] if value not in found]
            if condition.sign not in _ORDERS and absent and whole not in found:
                raise InputError(
                    f"--where: no row has {absent[0]!r} in column {condition.column!r}, whose "
                    f"first values are {listed([*self._examples[condition.column]][:_SHOWN])}"
                )


def picked(table: TextTable, conditions: Sequence[str], decimal: str | None) -> TextTable:
    table.note(f"rows where {' and '.join(conditions)}")
    return Where(conditions, table.names, decimal or table.usual_decimal).applied(
        table, table.names
    )
