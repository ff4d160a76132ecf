"""The shape that all labelled results share."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, dataclass_transform

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from jbb.errors import InputError
from jbb.numerics.arrays import Array
from jbb.text.display import Block, Heading, as_html, as_text


@dataclass_transform(frozen_default=True, eq_default=False)
class Result:
    """An immutable result, which prints as paragraphs and tables.

    Subclasses are frozen dataclasses. Each has these four, as fields or as properties:

    Attributes:
        table: Its main table.
        findings: The answer in words, a paragraph each; none for a batch.
        notes: Warnings about the data or the priors.
        converged: Whether all its numbers reached their accuracy; for a batch, an array.
    """

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, repr=False, eq=False)(cls)

    if TYPE_CHECKING:

        @property
        def table(self) -> pd.DataFrame: ...
        @property
        def findings(self) -> list[str]: ...
        @property
        def notes(self) -> list[str]: ...
        @property
        def converged(self) -> Any: ...

    def records(self) -> pd.DataFrame:
        """The results as one flat table, as the commands write it in CSV and JSON."""
        return self.table.reset_index()

    def plot(self, kind: str | None = None, *, ax: Any = None) -> Figure:
        """A matplotlib figure of this result, drawn on `ax` if one is given."""
        # By name, as plots are a layer above, and matplotlib is slow to import.
        return import_module("jbb.report.plots").plot(self, kind, ax=ax)

    def blocks(self) -> list[Block]:
        """All that is printed."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        return as_html(self.blocks())


class ByArm(Result, Mapping[str, Any]):
    """A result for each arm, by the arm's name."""

    results: Mapping[str, Any]

    def __getitem__(self, arm: str) -> Any:
        return self.results[arm]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    @property
    def table(self) -> pd.DataFrame:
        """The arms' tables, with the arm as a first level of the index."""
        return pd.concat({arm: result.table for arm, result in self.items()}, names=["arm"])

    @property
    def findings(self) -> list[str]:
        return [f"{arm}: {' '.join(result.findings)}" for arm, result in self.items()]

    @property
    def verdict(self) -> str:
        return "\n".join(self.findings)

    @property
    def notes(self) -> list[str]:
        return [f"{arm}: {note}" for arm, result in self.items() for note in result.notes]

    @property
    def converged(self) -> bool:
        return all(result.converged for result in self.values())

    def blocks(self) -> list[Block]:
        return [b for arm, own in self.items() for b in (Heading(f"Arm: {arm}"), *own.blocks())]


def batch_frame(
    columns: Mapping[str, Array], rows: pd.Index, shape: tuple[int, ...]
) -> pd.DataFrame:
    """From arrays (*shape, rows). A batch's flat position becomes a first level of the index."""
    if 0 in shape:
        raise InputError("the batch is empty")
    if shape:
        data_sets = range(math.prod(shape))
        rows = pd.MultiIndex.from_product([data_sets, rows], names=["data_set", rows.name])
    return pd.DataFrame({name: np.ravel(column) for name, column in columns.items()}, index=rows)


def as_columns(rows: Sequence[Mapping[str, Array]]) -> dict[str, np.ndarray]:
    """From a dict of the batch's shape for each row, to what `batch_frame` takes."""
    return {n: np.stack(np.broadcast_arrays(*(row[n] for row in rows)), axis=-1) for n in rows[0]}
