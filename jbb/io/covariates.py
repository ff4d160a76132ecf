"""A table's further columns, as numbers or as levels."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbb.errors import InputError
from jbb.io import cells
from jbb.io.labels import Labels, check_spelling


def read_covariate(
    name: str, column: pa.Array, decimal: str | None, usual: str, place: Callable[[int], str]
) -> np.ndarray:
    """Numbers if most of its cells are, so that one slip does not turn a dose into a factor."""
    labels = Labels.of(column)
    # "None" is a usual level, as of a treatment.
    missing = cells.is_missing(labels.names) & ~cells.matches(labels.names, "^(?i:none)$")
    if (rows := missing[labels.codes]).any():
        more = f" (and {rows.sum() - 1:,} more like it)" * int(rows.sum() > 1)
        raise InputError(
            f"{place(int(rows.argmax()))}, column {name!r}: the value is missing{more}"
        )
    marks = [decimal] if decimal else [usual, "," if usual == "." else "."]
    marks = marks if cells.is_text(column) else ["."]
    typed = pc.replace_substring(labels.names, "\N{MINUS SIGN}", "-")
    readings = [cells.read_counts(typed, mark)[labels.codes] for mark in marks]
    numbers = min(readings, key=lambda own: np.isnan(own).sum())
    unread = np.isnan(numbers)
    is_open_class = cells.matches(labels.names, r"^\d+\+$")[labels.codes]  # as in 0, 1, 2, 3+
    if 2 * unread.sum() >= len(unread) or (unread.any() and is_open_class[unread].all()):
        check_spelling(labels, name, None)
        return labels.text.astype(object)
    if unread.any():
        row = int(unread.argmax())
        cell = labels.names[labels.codes[row]].as_py()
        raise InputError(f"{place(row)}, column {name!r}: {cell[:40]!r} is not a number")
    return numbers.astype(float)
