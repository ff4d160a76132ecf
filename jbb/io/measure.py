"""The counts of each row, and what is wrong with them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from jbb.data.counts import explain, faults
from jbb.errors import InputError
from jbb.io import cells
from jbb.io.layout import DATES_ADVICE, Layout
from jbb.io.pairs import Roles
from jbb.io.table import TextTable


@dataclass(frozen=True)
class Fault:
    """Rows that break one rule, the column as the file spells it, and a row's cause."""

    rows: np.ndarray
    column: str
    cause: Callable[[int], str]


class Measured:
    """The counts in some rows of a table.

    Attributes:
        counts: successes, trials and perhaps failures and frequency; NaN where unreadable.
        faults: Where a row has several, the first is the one to report.
    """

    def __init__(
        self,
        batch: pa.RecordBatch,
        roles: Roles,
        layout: Layout,
        table: TextTable,
        decimal: str | None,
    ) -> None:
        self._batch, self._roles, self._table, self._decimal = batch, roles, table, decimal
        self.faults: list[Fault] = []
        self.counts: dict[str, np.ndarray] = {
            role: self._read_counts(roles[role], batch[roles[role]])
            for role in ("successes", "trials", "failures", "frequency")
            if role in roles
        }
        if layout.trials is not None:
            self.counts["trials"] = np.full(len(batch), float(layout.trials))
        with np.errstate(invalid="ignore", over="ignore"):  # infinite cells are faults below
            self._derive()
            own = next(iter(roles.values()))
            for role, broken, cause in faults(self.counts):
                self._note(broken, roles.get(role, own), partial(self._explain, cause))
            if "trials" not in self.counts:
                self.counts["trials"] = self.counts["successes"] + self.counts["failures"]

    def _derive(self) -> None:
        roles, counts = self._roles, self.counts
        if name := roles.get("fraction"):
            top, bottom = cells.split_fractions(self._batch[name])
            self._unread(cells.is_blank(top), name, self._batch[name], "a count like 20/23")
            counts["successes"] = self._read_counts(name, top)
            counts["trials"] = self._read_counts(name, bottom)
        elif name := roles.get("outcome"):
            outcomes = cells.read_outcomes(self._batch[name])
            self._unread(np.isnan(outcomes), name, self._batch[name], "0/1, yes/no or true/false")
            counts["trials"] = counts.pop("frequency", np.ones(len(outcomes)))
            counts["successes"] = np.where(outcomes == 0, 0, outcomes * counts["trials"])
            if "frequency" in roles:
                self._check(counts["trials"], roles["frequency"])
        elif name := roles.get("proportion") or roles.get("percent"):
            self._check(counts["trials"], roles.get("trials", name))
            counts["successes"] = self._from_shares(
                name, "percent" in roles and self._is_percent(name)
            )
        elif "successes" not in counts:
            self._check(counts["trials"], roles.get("trials", roles["failures"]))
            self._check(counts["failures"], roles["failures"])
            cause = partial(self._explain, "{failures} failures in only {trials} trials")
            self._note(counts["failures"] > counts["trials"], roles["failures"], cause)
            counts["successes"] = counts["trials"] - counts["failures"]

    def _is_percent(self, name: str) -> bool:
        """A sheet holds a cell that it shows as 25% as 0.25. Then only the counts can tell."""
        shares = cells.read_shares(self._batch[name], False)[0]
        if not self._table.hides_percent or not 0 < np.nanmax(shares, initial=0) <= 1:
            return True
        as_percent, as_shares = (
            (least <= most)[shares > 0].all()
            for _, least, most in (self._fitting(name, p) for p in (True, False))
        )
        if as_percent and as_shares:
            raise InputError(
                f"column {name!r} holds values like {np.nanmax(shares):g}. If the sheet shows that "
                f"as {100 * np.nanmax(shares):g}%, give --proportion {name!r}; if not, "
                "save it as CSV"
            )
        return bool(as_percent)

    def _fitting(self, name: str, percent: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The shares, and the least and the greatest count that round to each."""
        column, trials = self._batch[name], self.counts["trials"]
        shares, steps = cells.read_shares(column, percent)
        finest = min(
            steps.min(initial=1), cells.read_shares(self._table.sample[name], percent)[1].min()
        )
        if self._table.hides_percent and not percent:
            finest = min(finest, 0.01)  # 0.1 may show as 10%
        precision = 2e-7 if column.type == pa.float32() else 1e-14
        return shares, *cells.counts_from_shares(shares, steps, trials, finest, precision)

    def _from_shares(self, name: str, percent: bool) -> np.ndarray:
        column, trials = self._batch[name], self.counts["trials"]
        shares, least, most = self._fitting(name, percent)

        def cause(row: int) -> str:
            cell = str(column[row]).strip()
            if not 0 <= shares[row] <= 1:
                limit = "100" if percent or "%" in cell else "1; for percentages give --percent"
                return f"{cell} is not between 0 and {limit}"
            if least[row] > most[row]:
                return f"no count out of {trials[row]:,.0f} trials rounds to {cell}"
            return (
                f"{cell} of {trials[row]:,.0f} trials could be any count from {least[row]:,.0f} "
                f"to {most[row]:,.0f}; give the counts, or more digits"
            )

        # With no trials there is no share, and nothing for it to fix.
        self._unread(np.isnan(shares) & (trials != 0), name, column, "a number")
        fixed = (least == most) & (shares >= 0) & (shares <= 1)
        self._note(~fixed & (trials != 0), name, cause)
        return np.where(trials == 0, 0, np.where(fixed, least, np.nan))

    def _read_counts(self, name: str, column: pa.Array) -> np.ndarray:
        counts = cells.read_counts(column, self._decimal, self._table.usual_decimal)
        if counts.dtype.kind == "f":
            self._unread(np.isnan(counts), name, column, "a number")
        return counts

    def _unread(self, broken: np.ndarray, name: str, column: pa.Array, expected: str) -> None:
        def cause(row: int) -> str:
            cell = cells.as_text(column.slice(row, 1))[0].as_py()
            if cell.lower() in cells.MISSING:
                return "the value is missing" + (f" ({cell!r})" if cell else "")
            if expected == "a number" and re.fullmatch(r"[+-]?\d{1,3}[.,]\d{3}", cell):
                other = "," if "." in cell else "."
                return (
                    f"{cell} could have a thousands separator or a decimal mark; give "
                    f"--decimal {other!r} for the first, --decimal {cell[-4]!r} for the second"
                )
            if cells.matches(pa.array([cell]), cells.DATE)[0] and "/" in expected:
                return f"{cell!r} is a date, not {expected}. {DATES_ADVICE}"
            is_word = "yes" in expected and cell.isalpha()
            advice = "; if that is an outcome too, name the successes with --success" * is_word
            return f"{cell[:40]!r} is not {expected}{advice}"

        self._note(broken, name, cause)

    def _check(self, counts: np.ndarray, name: str) -> None:
        """Check a column before others are derived from it, so that the fault is its own."""
        alone = {"successes": counts}
        for _, broken, cause in faults(alone):
            self._note(broken, name, partial(self._explain, cause, counts=alone))

    def _explain(self, cause: str, row: int, counts: dict[str, np.ndarray] | None = None) -> str:
        return explain(cause, counts or self.counts, (row,))

    def _note(self, broken: np.ndarray, name: str, cause: Callable[[int], str]) -> None:
        if broken.any():
            self.faults.append(Fault(np.flatnonzero(broken), name, cause))


def absent_arms(batch: pa.RecordBatch, layout: Layout) -> np.ndarray:
    """For each arm and row, whether it is an arm, of three or more, that the row does not have."""
    if len(layout.parts) < 3:
        return np.zeros((len(layout.parts), len(batch)), bool)
    own = [
        [n for role, n in roles.items() if role != "frequency"] for roles in layout.parts.values()
    ]
    missing = np.array([np.all([cells.is_missing(batch[n]) for n in arm], axis=0) for arm in own])
    return missing & ~missing.all(axis=0)


def without_blank_rows(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, np.ndarray | None]:
    """The rows that hold anything, and their positions if any were left out."""
    blank = np.ones(len(batch), bool)
    for column in batch.columns:
        blank &= cells.is_blank(column)
        if not blank.any():
            return batch, None
    return batch.filter(~blank), np.flatnonzero(~blank)
