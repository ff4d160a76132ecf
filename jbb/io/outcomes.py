"""Outcomes in any words, of which `--success` names the successes."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbb.errors import InputError
from jbb.io import cells
from jbb.io.columns import USUAL_NAMES, Columns, find_columns, plain
from jbb.io.labels import Labels
from jbb.io.steps import Step
from jbb.io.table import TextTable
from jbb.text.wording import listed

_SHOWN = 100


def _comparable(text: pa.Array) -> pa.Array:
    return cells.without_zero_decimals(pc.utf8_lower(cells.as_text(text)))


class Recoded(Step):
    """1 for the values that were named, and 0 for all others that are not missing."""

    def __init__(self, success: str, outcomes: list[str]) -> None:
        self.named = [success, *(part.strip() for part in success.split(",") if "," in success)]
        self._outcomes, self._wanted = outcomes, _comparable(pa.array(self.named))
        self._successes: set[str] = set()
        self._failures: set[str] = set()

    def needs(self, wanted: list[str]) -> list[str]:
        return wanted

    def position(self, text: pa.Array) -> pa.Array:
        return pc.index_in(_comparable(text), self._wanted)

    def _recoded(self, column: pa.Array) -> pa.Array:
        labels = Labels.of(column)
        position = self.position(labels.names)
        hit = cells.to_numpy(position.is_valid())
        # "None" is a usual outcome, as of a response.
        missing = cells.is_missing(labels.names) & ~cells.matches(labels.names, "^(?i:none)$")
        missing &= ~hit
        self._successes.update(self.named[i] for i in position.drop_null().to_pylist())
        if len(self._failures) < _SHOWN:
            self._failures.update(labels.names.filter(~hit & ~missing)[:_SHOWN].to_pylist())
        return pa.array(np.where(missing, "", np.where(hit, "1", "0"))).take(labels.codes)

    def rows(self, batch: pa.RecordBatch, wanted: list[str]) -> tuple[pa.RecordBatch, None]:
        arrays = [self._recoded(batch[n]) if n in self._outcomes else batch[n] for n in wanted]
        return pa.record_batch(arrays, names=wanted), None

    def finish(self, table: TextTable) -> None:
        whole, *parts = self.named
        absent = [value for value in parts or [whole] if value not in self._successes]
        failures = listed(sorted(self._failures), 5)
        if absent and whole not in self._successes:
            raise InputError(f"--success: no outcome is {absent[0]!r}; the others are {failures}")
        said = f"a success is {listed(sorted(self._successes))}"
        table.note(said + f", and a failure {failures}" * bool(failures))


def recoded(table: TextTable, columns: Columns, success: str) -> tuple[TextTable, Columns]:
    """The table with outcomes of 0 and 1, and the options that name their columns."""
    if columns.outcome == "*":
        raise InputError("with --success, name the columns of outcomes, as in --outcome a,b")
    if columns.outcome:
        outcomes = [*find_columns(columns.outcome, table.names, "outcome").values()]
    else:
        position = Recoded(success, []).position
        free = [name for name in table.names if name not in columns.named().values()]
        holding = [name for name in free if position(table.sample[name]).drop_null()]
        usual = [name for name in holding or free if plain(name) in USUAL_NAMES["outcome"]]
        if len(outcomes := usual or holding) != 1:
            misspelt = "; --successes names a column of counts" * (success in table.names)
            raise InputError(
                f"--success {success!r} names a value of the outcome, so give --outcome with its "
                f"column, one of {listed(outcomes or free)}{misspelt}"
            )
        columns = replace(columns, outcome=outcomes[0])
    return Recoded(success, outcomes).applied(table, table.names), columns
