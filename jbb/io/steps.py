"""A table that is made from another piece by piece, and whose messages name the other's rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from jbb.errors import InputError
from jbb.io.table import SAMPLE_ROWS, Batches, TextTable


class BadRow(Exception):
    """Its arguments are a row's position in its piece, and what the message says after that."""


class Step(ABC):
    """Picks, checks or reshapes the rows of a table."""

    @abstractmethod
    def needs(self, wanted: list[str]) -> list[str]:
        """The old columns from which these new ones are made."""

    @abstractmethod
    def rows(
        self, batch: pa.RecordBatch, wanted: list[str]
    ) -> tuple[pa.RecordBatch, np.ndarray | None]:
        """The new rows, and the old row that each comes from unless that is its own position."""

    def finish(self, table: TextTable) -> None:  # noqa: B027
        """After the last row: refuse, or add notes."""

    def _batches(
        self, old: Callable[[list[str]], Batches], place: Callable[[int], str], wanted: list[str]
    ) -> Batches:
        done = 0
        for batch, share in old([*dict.fromkeys(self.needs(wanted))]):
            try:
                new, _ = self.rows(batch, wanted)
            except BadRow as bad:
                raise InputError(f"{place(done + bad.args[0])}{bad.args[1]}") from None
            done += len(batch)
            if len(new):
                yield new, share

    def applied(self, table: TextTable, names: list[str]) -> TextTable:
        """The new table, whose columns are `names`."""

        def batches(wanted: list[str]) -> Batches:
            yield from self._batches(table.batches, table.place, wanted)
            self.finish(table)

        def place(row: int) -> str:
            done = 0
            for batch, _ in table.batches(table.names):
                new, origins = self.rows(batch, names)
                if row < len(new):
                    break
                row, done = row - len(new), done + len(batch)
            return table.place(done + (row if origins is None else int(origins[row])))

        def sections() -> list[Callable[[list[str]], Batches]]:
            return [partial(self._batches, old, lambda _: "a row") for old in table.sections()]

        sample = None
        with suppress(BadRow):  # which the pass below places
            sample, _ = self.rows(table.sample, names)
        if not sample:
            sample = next((batch[:SAMPLE_ROWS] for batch, _ in batches(names)), None)
        if not sample:
            raise InputError("no row is left")
        return replace(
            table, sample=sample, batches=batches, place=place, sections=sections, rows=None
        )
