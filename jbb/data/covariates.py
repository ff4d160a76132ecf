"""What is known of each group beside its counts."""

from collections.abc import Mapping
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from jbb.data.reference_arm import in_natural_order, reference_arm
from jbb.errors import InputError
from jbb.numerics.arrays import Array
from jbb.runtime import digest
from jbb.text.wording import plural


def as_level(cell: Any) -> str | None:
    """A factor's cell as text, in which 2.0 is "2"; None if it is missing."""
    if cell is None or str(cell) in ("", "nan", "NaT", "<NA>"):
        return None
    return f"{cell:.15g}" if isinstance(cell, float | np.floating) else str(cell)


def as_column(given: Any) -> np.ndarray:
    """Floats, or a factor's levels as objects."""
    cells = np.asarray(given.to_list() if hasattr(given, "to_list") else given, object).ravel()
    is_factor = hasattr(given, "cat") and str(given.dtype) == "category"
    present = [cell for cell in cells if as_level(cell) is not None]
    if is_factor or not all(isinstance(c, Real) and not isinstance(c, bool) for c in present):
        return np.array([*map(as_level, cells)], object)
    return np.array([np.nan if as_level(cell) is None else cell for cell in cells], float)


class Covariates(dict[str, np.ndarray]):
    """Columns by name, each with an entry for every group. They are not to be changed.

    Attributes:
        weights: For how many groups with trials each entry stands.
        references: For the factors that came with an order of their levels, the first.
    """

    def __init__(
        self, columns: Mapping[str, np.ndarray], weights: Array, references: Mapping[str, Any]
    ) -> None:
        super().__init__(columns)
        self.weights, self.references = np.asarray(weights, float), dict(references)

    @classmethod
    def of(cls, given: Mapping[Any, Any], weights: Array) -> Covariates:
        columns, references = {}, {}
        for name, cells in given.items():
            is_numeric = getattr(getattr(cells, "dtype", None), "kind", "O") in "iuf"
            plain = is_numeric and isinstance(cells.dtype, np.dtype)
            column = np.array(cells, float).ravel() if plain else as_column(cells)
            if len(column) != len(weights):
                raise InputError(
                    f"the covariate {name!r} has {plural(len(column), 'value')} for "
                    f"{plural(len(weights), 'group')}"
                )
            if str(getattr(cells, "dtype", "")) == "category":
                references[str(name)] = as_level(next(iter(cells.dtype.categories), None))
            column.flags.writeable = False
            columns[str(name)] = column
        return cls(columns, weights, references)

    def take(self, index: Array) -> Covariates:
        columns = {name: column[index] for name, column in self.items()}
        return Covariates(columns, self.weights[index], self.references)

    @cached_property
    def _digest(self) -> str:
        return digest.of_values([dict(self), self.weights, self.references])

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Covariates) and self._digest == other._digest

    def __ne__(self, other: object) -> bool:
        return not self == other


def agreed(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Missing where the two differ."""
    return np.where(one == other, one, None if one.dtype == object else np.nan)  # type: ignore[arg-type]


def levels_of(cells: np.ndarray, reference: str | None) -> list[str]:
    """With the reference first. Unless given, it is one whose name marks it, or the first."""

    def order(level: str) -> tuple[float, Any]:
        try:
            return float(level), ()
        except ValueError:
            return np.inf, in_natural_order(level)

    levels = sorted(set(cells), key=order)
    if reference not in levels and len(levels) > 1:
        marked, _, is_marked = reference_arm(levels, None)
        reference = marked if is_marked else None
    return sorted(levels, key=lambda level: level != reference)
