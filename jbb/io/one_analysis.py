"""The rows of one analysis as `Counts`."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbb.data.counts import Counts
from jbb.errors import InputError
from jbb.io import cells
from jbb.io.columns import USUAL_NAMES, Columns, find_column, is_sex_split, plain, words
from jbb.io.covariates import read_covariate
from jbb.io.footnotes import is_note
from jbb.io.grouping import are_files_arms, groups_of_one_analysis, with_shared_groups
from jbb.io.labels import Labels, are_distinct, check_spelling, combinations, without_run_numbers
from jbb.io.layout import Layout, find_layout
from jbb.io.measure import Measured, absent_arms
from jbb.io.nouns import nouns_of
from jbb.io.table import TextTable
from jbb.io.totals import totals_among
from jbb.limits import MOST_GROUPS
from jbb.text.wording import listed, plural

MANY_SETS = "; if the table holds many data sets, use `jbb screen --by`"


class NoCounts(InputError):
    """The rows hold means, beside columns of counts that are empty or 0."""


def counts_in(
    batch: pa.RecordBatch, positions: np.ndarray, table: TextTable, columns: Columns
) -> Counts:
    """From the rows of a table that are at these positions."""
    entries = _Entries(batch, positions, table, columns)
    entries.leave_out_totals()
    entries.find_labels()
    return entries.as_counts()


class _Entries:
    """An entry is a row or, where arms have columns of their own, one arm of a row.

    Attributes:
        rows: Each entry's row.
        known: Each covariate's column.
        remarks: What `.reading` says last.
    """

    def __init__(
        self, batch: pa.RecordBatch, positions: np.ndarray, table: TextTable, columns: Columns
    ) -> None:
        self.batch, self.table, self.names = batch, table, batch.schema.names
        self.place: Callable[[int], str] = lambda at: table.place(int(positions[at % len(batch)]))
        self.labels_of = cache(lambda *names: Labels.of(_joined(batch, names)))
        self.columns = columns = self._with_files_as_arms(columns)
        self.layout, self.known = layout, _ = _with_covariates(batch, columns)
        # Twice the limit leaves room for rows of totals; `Counts` holds the groups to it exactly.
        if not layout.has("outcome") and len(batch) * len(layout.parts) > 2 * MOST_GROUPS:
            raise InputError(f"there are more groups than the limit of {MOST_GROUPS:,}{MANY_SETS}")
        self.parts = [
            Measured(batch, roles, layout, table, columns.decimal)
            for roles in layout.parts.values()
        ]
        self.counts: dict[str, np.ndarray] = {
            role: np.concatenate([part.counts[role] for part in self.parts])
            for role in ("successes", "trials", "frequency")
            if role in self.parts[0].counts
        }
        self.rows = np.tile(np.arange(len(batch)), len(self.parts))
        self.arms = self.labels_of(layout.arm) if layout.arm else None
        if len(self.parts) > 1:
            self.arms = Labels(pa.array([*layout.parts]), np.arange(len(self.rows)) // len(batch))
        self.remarks: list[str] = []
        if not np.nansum(self.counts["successes"]):
            self._refuse_means()

    def _with_files_as_arms(self, columns: Columns) -> Columns:
        files = self.table.file_column
        if not files or files not in self.names:
            return columns
        if columns.arm is not None or columns.mentions(files):
            return columns
        layout, _ = _with_covariates(self.batch.drop_columns(files), columns)
        are_arms = are_files_arms(files, self.names, self.labels_of, layout)
        return replace(columns, arm=files) if are_arms else columns

    def _refuse_means(self) -> None:
        for name in self.layout.passed_over(self.names, []):
            is_spread = {"sd", "se", "variance"} & {word.casefold() for word in words(name)}
            if is_spread and np.nansum(
                cells.read_counts(self.batch[name], self.table.usual_decimal)
            ):
                raise NoCounts(
                    f"these rows have {name!r} and no events: they are means, not counts"
                )

    def leave_out_totals(self) -> None:
        """And the arms that a row lacks; what is left must be counts."""
        layout, counts, rows, arms = self.layout, self.counts, self.rows, len(self.parts)
        absent = absent_arms(self.batch, layout).ravel()
        for role in ("successes", "trials"):
            counts[role][absent] = 0  # so that totals add up
        choice = "keep" if self.table.keys else self.columns.totals
        if layout.has("outcome") and np.isnan(counts["successes"]).any():
            choice = choice or "drop"  # a total that is no outcome cannot be a trial
        totals = totals_among(self.batch, layout, counts, rows, self.arms, choice, self.place)
        kept = np.ones(len(rows), bool)
        kept[list(totals)] = False
        if not kept.any():
            raise InputError("there are no rows but totals")
        # Of two arms, beside which may stand a column of totals, a blank one is more likely a slip.
        absent &= kept & (kept.reshape(arms, -1).any(axis=1).sum() > 2)
        kept &= ~absent
        _refuse_faults(self.batch, self.parts, kept.reshape(arms, -1), self.place)
        for arm, gaps in zip(layout.parts, absent.reshape(arms, -1).sum(axis=1), strict=True):
            if gaps:
                self.remarks.append(f"left out the arm {arm!r} in {plural(gaps, 'row')} without it")
        if mark := _thousands_mark(self.table, layout, self.columns):
            self.remarks.append(f"{mark!r} separates thousands")
        if totals:
            where = plural(len({int(rows[entry]) for entry in totals}), "row")
            self.remarks.append(
                f"left out totals in {where} ({listed(sorted({*totals.values()}))})"
            )
        self.counts = {role: column[kept] for role, column in counts.items()}
        self.rows, self.arms = rows[kept], self.arms.take(kept) if self.arms else None

    def find_labels(self) -> None:
        columns, covariates = self.columns, [*self.known.values()]
        ordinary = np.flatnonzero(np.bincount(self.rows))

        def labels_of(name: str) -> Labels:
            return self.labels_of(name).take(ordinary)

        free = [name for name in self.names if name not in covariates]
        self.layout = layout = with_shared_groups(free, labels_of, self.layout, columns)
        self.arms = self.labels_of(layout.arm).take(self.rows) if layout.arm else self.arms
        names = groups_of_one_analysis(
            self.names, labels_of, len(ordinary), layout, columns, covariates
        )
        groups = self.labels_of(*names).take(self.rows) if names else None
        dividing = {"arm": self.arms} | ({"group": groups} if layout.has("outcome") else {})
        for role, labels in dividing.items():
            if labels and (name := getattr(layout, role)):
                self._refuse_blank(labels, name, f"the {role} is missing")
                if getattr(columns, role) is None:
                    check_spelling(labels, name, role)
        if groups and groups.blank.all():
            names, groups = [], None
        if groups and layout.arm and columns.group is None:
            cause = "the group is missing, so its arms cannot be matched; fill in every row's label"
            self._refuse_blank(groups, names[0], cause)
        is_wide = layout.has("outcome") and len(self.parts) > 1
        if groups and is_wide and (merged := without_run_numbers(groups)):
            first = merged.text[0]
            self.remarks.append(f"labels like {first!r} and {f'{first}.1'!r} are runs of one group")
            groups = merged
        self.groups, self.group_names = groups, names
        self.others = layout.passed_over(free, [*names, layout.arm])

    def _refuse_blank(self, labels: Labels, name: str, cause: str) -> None:
        if labels.blank.any():
            place = self.place(int(self.rows[labels.blank.argmax()]))
            raise InputError(f"{place}, column {name!r}: {cause}")

    def _added_up(self, present: list[Labels]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The counts of single trials that have the same labels, and the first entry of each."""
        layout, groups = self.layout, self.groups
        # Trials that just share their covariates are no group, with a rate of its own to vary.
        if are_single := bool(self.known) and not groups:
            present = [
                *present,
                Labels.of(pa.array(self.counts["successes"] > 0).cast(pa.string())),
            ]
        codes = combinations(present, len(self.rows))
        counts = {role: np.bincount(codes, column) for role, column in self.counts.items()}
        unused = not {*self.others} <= {*layout.spare}  # a column of numbers, perhaps the trials
        if groups and groups.distinct < len(codes):
            # A row an arm is usual for a task or a patient. A study's rows are more likely counts.
            is_study = plain(self.group_names[0]) in {*USUAL_NAMES["group"]} - {"task", "sample"}
            unused &= is_study
        outcome = layout.parts.get(None, {}).get("outcome")
        is_doubtful = unused and outcome and self.columns.outcome is None and not self.known
        if is_doubtful and len(counts["trials"]) == len(codes) > 1:
            raise InputError(
                f"no group has a second row{' in an arm' * bool(self.arms)}. If {outcome!r} counts "
                "successes, give --trials with the column of trials; if a row is one trial, give "
                f"--outcome {outcome!r}"
            )
        if are_single:
            counts["frequency"] = counts["trials"]
            counts |= {role: np.minimum(counts[role], 1) for role in ("successes", "trials")}
        # Codes are numbered as they appear, so their running maximum rises at each new one.
        return counts, np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))

    def as_counts(self) -> Counts:
        layout, counts, rows = self.layout, self.counts, self.rows
        groups, arms = self.groups, self.arms
        covariates = {
            asked: read_covariate(
                name,
                self.batch[name].take(rows),
                self.columns.decimal,
                self.table.usual_decimal,
                lambda entry: self.place(int(rows[entry])),
            )
            for asked, name in self.known.items()
        }
        present = [labels for labels in (groups, arms) if labels]
        present += [self.labels_of(name).take(rows) for name in self.known.values()]
        notes = [f"pooled over {listed(layout.pooled)}"] * bool(layout.pooled)
        passed = [f"passed over {listed(self.others)}"] * bool(self.others)
        if layout.has("outcome") and (groups or len(self.parts) == 1):
            counts, first = self._added_up(present)
            groups, arms = (labels.take(first) if labels else None for labels in (groups, arms))
            covariates = {name: column[first] for name, column in covariates.items()}
            notes += passed
        elif groups and not are_distinct(present, len(rows)):
            notes += ["labels repeat, and each row is a group of its own", *passed]
        elif len(self.parts) == 1 or any(map(is_sex_split, self.others)):
            notes += passed * (not groups or layout.has("fraction"))
        if not groups and len(self.parts) > 1 and "frequency" not in counts:
            # The arms of one row are the same group, which only a label can say.
            groups = Labels(pa.array(np.arange(1, len(self.batch) + 1)).cast(pa.string()), rows)
        data = Counts(
            counts["successes"],
            counts["trials"],
            frequency=counts.get("frequency"),
            groups=groups.text if groups else None,
            arms=arms.text if arms else None,
            covariates=covariates,
            nouns=nouns_of(layout, self.group_names).replaced(self.columns.nouns),
        )
        data.reading = "; ".join([self._echo(), *self.table.notes, *notes, *self.remarks])
        return data

    def _echo(self) -> str:
        sources = {
            "groups": " and ".join(map(repr, self.group_names)),
            "arms": self.layout.arm and repr(self.layout.arm),
            "covariates": listed([*self.known.values()]),
        }
        said = (f"{role} from {names}" for role, names in sources.items() if names)
        return ", ".join([self.layout.describe(), *said])


def _with_covariates(batch: pa.RecordBatch, columns: Columns) -> tuple[Layout, dict[str, str]]:
    """The layout, and each covariate's column. Those have no other role unless the counts need one,
    as in log(n). "trials" need be no column, and "group" and "arm" may be the labels."""
    names = batch.schema.names
    asked = [n for n in columns.covariates if n in names or n not in ("trials", "group", "arm")]
    known = {name: find_column(name, names, None) for name in asked}
    try:
        layout = find_layout(batch, columns, [*known.values()])
    except InputError:
        counting = {n for role in ("successes", "trials", "failures") for n in USUAL_NAMES[role]}
        layout = find_layout(
            batch, columns, [n for n in known.values() if plain(n) not in counting]
        )
    return layout, known


def _joined(batch: pa.RecordBatch, names: tuple[str, ...]) -> pa.Array:
    if len(names) == 1:
        return batch[names[0]]
    return pc.binary_join_element_wise(*(cells.as_text(batch[name]) for name in names), " ")


def _refuse_faults(
    batch: pa.RecordBatch, parts: list[Measured], kept: np.ndarray, place: Callable[[int], str]
) -> None:
    faults = [
        (rows, fault)
        for part, keep in zip(parts, kept, strict=True)
        for fault in part.faults
        if len(rows := fault.rows[keep[fault.rows]])
    ]
    if faults:
        rows, fault = min(faults, key=lambda pair: pair[0][0])
        row = int(rows[0])
        filled = [
            text for c in batch.columns if (text := cells.as_text(c[row : row + 1])[0].as_py())
        ]
        if len(filled) == 1 < batch.num_columns and is_note(filled, fits=True):
            raise InputError(
                f"{place(row)} holds {filled[0][:40]!r} and no counts; if it is a footnote or a "
                "heading, delete it"
            )
        more = f" (and {len(rows) - 1:,} more like it)" if len(rows) > 1 else ""
        raise InputError(f"{place(row)}, column {fault.column!r}: {fault.cause(row)}{more}")


def _thousands_mark(table: TextTable, layout: Layout, columns: Columns) -> str | None:
    """The mark that was taken, unasked, to separate thousands in the first rows."""
    mark = "," if table.usual_decimal == "." else "."
    roles = [(role, name) for part in layout.parts.values() for role, name in part.items()]
    used = columns.decimal is None and any(
        cells.matches(cells.as_text(table.sample[name]), rf"\d[{mark}]\d{{3}}\b").any()
        for role, name in roles
        if role not in ("proportion", "percent")
    )
    return mark if used else None
