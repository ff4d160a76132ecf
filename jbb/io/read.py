"""Counts from a file or a data frame."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbb.data.counts import Counts
from jbb.errors import InputError
from jbb.io import cells
from jbb.io.columns import (
    ARM_OR_GROUP_NAMES,
    USUAL_NAMES,
    Columns,
    find_column,
    is_sex_split,
    plain,
)
from jbb.io.covariates import read_covariate
from jbb.io.labels import (
    Labels,
    are_distinct,
    check_spelling,
    combinations,
    group_columns,
    shared_column,
)
from jbb.io.layout import Layout, find_layout
from jbb.io.measure import Measured, without_blank_rows
from jbb.io.sources import naming, open_table
from jbb.io.splits import is_suspect, pool_option, splitting_columns
from jbb.io.table import TextTable
from jbb.io.totals import TOTAL, find_totals, rows_matching
from jbb.limits import MOST_CELLS, MOST_GROUPS, MOST_ROWS
from jbb.text.wording import listed, plural

_MANY_SETS = "; if the table holds many data sets, use `jbb screen --by`"


def read(
    source: Any,
    columns: Columns | None = None,
    *,
    successes: str | None = None,
    trials: str | int | None = None,
    failures: str | None = None,
    frequency: str | None = None,
    group: str | None = None,
    arm: str | None = None,
    outcome: str | None = None,
    proportion: str | None = None,
    percent: str | None = None,
    pool: str | None = None,
    decimal: str | None = None,
    totals: str | None = None,
    sheet: str | None = None,
    covariates: Sequence[str] | None = None,
) -> Counts:
    """The counts in a table, with their labels; `.reading` says how the table was understood.

    Args:
        source: The path of a CSV (gzipped too), Excel or Parquet file or of a folder of Parquet
            files; "-" for standard input; an open file; or a pandas or Polars data frame.
        columns: All options at once. The keywords, described in `Columns`, override it.

    Raises:
        InputError: Naming the line, the column and the cause, or the option that is needed.

    >>> from io import StringIO
    >>> read(StringIO("Study;Events;Total\\nA;20;23\\nB;10;16\\n"))
    Counts: 2 groups, 30 successes in 39 trials
    """
    given = {k: v for k, v in locals().items() if v is not None and k not in ("source", "columns")}
    columns = replace(columns or Columns(), **given)
    with naming(source):
        return _read(open_table(source, columns), columns)


def _read(table: TextTable, columns: Columns) -> Counts:
    batch, positions = _all_rows(table)
    layout, known = _with_covariates(batch, columns)
    # Twice the limit leaves room for rows of totals; `Counts` holds the groups to it exactly.
    if not layout.has("outcome") and len(batch) * len(layout.parts) > 2 * MOST_GROUPS:
        raise InputError(f"there are more groups than the limit of {MOST_GROUPS:,}{_MANY_SETS}")

    def place(entry: int) -> str:
        row = entry % len(batch)
        return table.place(row if positions is None else int(positions[row]))

    # From here on an entry is a row, or, where arms have their own columns, one arm of a row.
    parts = [Measured(batch, r, layout, table, columns.decimal) for r in layout.parts.values()]
    counts: dict[str, np.ndarray] = {
        role: np.concatenate([part.counts[role] for part in parts])
        for role in ("successes", "trials", "frequency")
        if role in parts[0].counts
    }
    rows = np.tile(np.arange(len(batch)), len(parts))
    labels_of = cache(lambda *names: Labels.of(_joined(batch, names)))
    arms = labels_of(layout.arm) if layout.arm else None
    if len(parts) > 1:
        arms = Labels(pa.array(list(layout.parts)), np.arange(len(rows)) // len(batch))
    absent = _absent(batch, layout)
    for role in ("successes", "trials"):
        counts[role][absent] = 0  # so that totals add up
    left_out = _totals(batch, layout, counts, rows, arms, columns.totals, place)
    kept = np.ones(len(rows), bool)
    kept[list(left_out)] = False
    if not kept.any():
        raise InputError("there are no rows but totals")
    # Of two arms, beside which may stand a column of totals, a blank one is more likely a slip.
    absent &= kept & (kept.reshape(len(parts), -1).any(axis=1).sum() > 2)
    kept &= ~absent
    _refuse_faults(batch, parts, kept.reshape(len(parts), -1), place)

    counts = {role: column[kept] for role, column in counts.items()}
    ordinary = np.flatnonzero(kept.reshape(len(parts), -1).any(axis=0))

    def ordinary_labels(name: str) -> Labels:
        return labels_of(name).take(ordinary)

    free = [name for name in batch.schema.names if name not in known.values()]
    layout = _with_shared_groups(free, ordinary_labels, layout, columns)
    arms = labels_of(layout.arm) if layout.arm else arms
    names = _groups_of_one_analysis(
        batch.schema.names, ordinary_labels, len(ordinary), layout, columns, [*known.values()]
    )
    groups = labels_of(*names).take(rows[kept]) if names else None
    arms = arms.take(kept) if arms else None
    dividing = {"arm": arms} | ({"group": groups} if layout.has("outcome") else {})
    for role, labels in dividing.items():
        if labels and (name := getattr(layout, role)):
            if labels.blank.any():
                entry = int(np.flatnonzero(kept)[labels.blank.argmax()])
                raise InputError(f"{place(entry)}, column {name!r}: the {role} is missing")
            if getattr(columns, role) is None:
                check_spelling(labels, name, role)

    if groups and groups.blank.all():
        names, groups = [], None
    if groups and layout.arm and columns.group is None and groups.blank.any():
        raise InputError(
            f"{place(int(np.flatnonzero(kept)[groups.blank.argmax()]))}, column {names[0]!r}: the "
            "group is missing, so its arms cannot be matched; fill in every row's label"
        )
    echo = layout.describe()
    echo += f", groups from {' and '.join(map(repr, names))}" if names else ""
    echo += f", arms from {layout.arm!r}" if layout.arm else ""
    echo += f", covariates from {listed([*known.values()])}" if known else ""
    notes, source = [echo, *table.notes], rows[kept]
    covariates = {
        asked: read_covariate(
            name,
            batch[name].take(source),
            columns.decimal,
            table.usual_decimal,
            lambda i: place(int(source[i])),
        )
        for asked, name in known.items()
    }
    others = layout.passed_over(free, [*names, layout.arm])
    passed = [f"passed over {listed(others)}"] if others else []
    notes += [f"pooled over {listed(layout.pooled)}"] if layout.pooled else []
    present = [labels for labels in (groups, arms) if labels]
    present += [labels_of(name).take(source) for name in known.values()]
    if layout.has("outcome"):
        # Trials that just share their covariates are no group, with a rate of its own to vary.
        if are_single := bool(known) and not groups:
            present.append(Labels.of(pa.array(counts["successes"] > 0).cast(pa.string())))
        codes = combinations(present, int(kept.sum()))
        counts = {role: np.bincount(codes, column) for role, column in counts.items()}
        unused = len(batch.columns) > len(layout.count_columns) + len(present)
        if groups and groups.distinct < len(codes):
            # A row an arm is usual for a task or a patient. A study's rows are more likely counts.
            is_study = plain(names[0]) in set(USUAL_NAMES["group"]) - {"task", "sample"}
            unused = is_study and not set(others) <= set(layout.spare)
        if (
            unused
            and columns.outcome is None
            and not known
            and len(counts["trials"]) == len(codes) > 1
        ):
            outcome = layout.parts[None]["outcome"]
            raise InputError(
                f"no group has a second row{' in an arm' if arms else ''}. If {outcome!r} counts "
                "successes, give --trials with the column of trials; if a row is one trial, give "
                f"--outcome {outcome!r}"
            )
        if are_single:
            counts["frequency"] = counts["trials"]
            counts |= {role: np.minimum(counts[role], 1) for role in ("successes", "trials")}
        notes += passed
        # Codes are numbered as they appear, so their running maximum rises at each new one.
        first = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        groups, arms = (labels.take(first) if labels else None for labels in (groups, arms))
        covariates = {name: column[first] for name, column in covariates.items()}
    elif groups and not are_distinct(present, len(groups.codes)):
        notes += ["labels repeat, and each row is a group of its own", *passed]
    elif (len(parts) == 1 or any(map(is_sex_split, others))) and (
        not groups or layout.has("fraction")
    ):
        notes += passed
    if not groups and len(parts) > 1 and "frequency" not in counts:
        # The arms of one row are the same group, which only a label can say.
        groups = Labels(pa.array(np.arange(1, len(batch) + 1)).cast(pa.string()), rows[kept])
    for arm, gaps in zip(layout.parts, absent.reshape(len(parts), -1).sum(axis=1), strict=True):
        notes += (
            [f"left out the arm {arm!r} in {plural(int(gaps), 'row')} without it"] if gaps else []
        )
    if mark := _thousands_mark(table, layout, columns):
        notes.append(f"{mark!r} separates thousands")
    if left_out:
        totals = plural(len({int(rows[entry]) for entry in left_out}), "row")
        notes.append(f"left out totals in {totals} ({listed(sorted(set(left_out.values())))})")
    data = Counts(
        counts["successes"],
        counts["trials"],
        frequency=counts.get("frequency"),
        groups=groups.text if groups else None,
        arms=arms.text if arms else None,
        covariates=covariates,
    )
    data.reading = "; ".join(notes)
    return data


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


def _absent(batch: pa.RecordBatch, layout: Layout) -> np.ndarray:
    """For each entry, whether it is an arm, of three or more, that its row does not have."""
    if len(layout.parts) < 3:
        return np.zeros(len(batch) * len(layout.parts), bool)
    own = [
        [n for role, n in roles.items() if role != "frequency"] for roles in layout.parts.values()
    ]
    missing = np.array([np.all([cells.is_missing(batch[n]) for n in arm], axis=0) for arm in own])
    return (missing & ~missing.all(axis=0)).ravel()


def _with_shared_groups(
    names: list[str], labels_of: Callable[[str], Labels], layout: Layout, columns: Columns
) -> Layout:
    """The layout of single trials, with groups from a column that the arms share if it had none."""
    arm = None if layout.group else layout.arm
    # Variants were taken for the groups only for want of others.
    if layout.group and plain(layout.group) in ARM_OR_GROUP_NAMES and not layout.arm:
        arm = layout.group if columns.arm is None else None
    if not arm or not layout.has("outcome") or columns.group is not None:
        return layout
    group = shared_column(layout.passed_over(names, [arm]), labels_of, arm)
    return replace(layout, group=group, arm=arm) if group else layout


def _groups_of_one_analysis(
    names: list[str],
    labels_of: Callable[[str], Labels],
    rows: int,
    layout: Layout,
    columns: Columns,
    covariates: list[str],
) -> list[str]:
    """The columns that label the groups; refuses a table that holds several analyses."""
    groups = group_columns(names, labels_of, layout, columns)
    used = [*groups, *([layout.arm] if layout.arm else [])]
    pooled = [name for name in layout.pooled if name in names and name not in used]
    if others := layout.passed_over(names, used + covariates):
        units = combinations([labels_of(name) for name in used + pooled + covariates], rows)
        if splits := splitting_columns(others, labels_of, units, bool(groups), layout, columns):
            own = labels_of(splits[0])
            values = sorted(own.names.take(np.unique(own.codes)).to_pylist())
            pool = pool_option(splits, layout)
            otherwise = f"only if they belong in one data set, give {pool}"
            # With arms already, --arm or a screen would mix those arms.
            if not layout.arm and len(layout.parts) == 1:
                advice = (
                    f"Give --arm {splits[0]!r} to keep them apart, or for many data sets use "
                    f"`jbb screen --by {shlex.quote(splits[0])}`; {otherwise}"
                )
            elif is_suspect(splits[0], columns):
                advice = f"Give each a table of its own; {otherwise}"
            else:
                advice = (
                    f"Give {pool} if they are strata of one data set, with no trial in two of "
                    "them; if not, give each a table of its own"
                )
            raise InputError(
                f"column {splits[0]!r} tells apart rows that may be different analyses, models or "
                f"arms ({listed(values, 3)}). {advice}"
                + ". It can also be a term of the formula"
                * bool(covariates)
            )
    # Pooled rows keep labels of their own, by which their arms are matched.
    stay_apart = pooled and not layout.has("outcome") and columns.group != ""
    if stay_apart and not are_distinct([labels_of(name) for name in used], rows):
        return groups + pooled
    return groups


def _all_rows(table: TextTable) -> tuple[pa.RecordBatch, np.ndarray | None]:
    names = table.sample.schema.names
    most = min(MOST_ROWS, MOST_CELLS // len(names))
    advice = f" for {len(names):,} columns" * (most < MOST_ROWS) + _MANY_SETS
    pieces = [pa.table(batch) for batch, _ in table.limited(names, most, advice)]
    whole = pa.concat_tables(pieces, promote_options="permissive")
    arrays = [column.combine_chunks() for column in whole.columns]
    batch, positions = without_blank_rows(pa.record_batch(arrays, names=whole.column_names))
    if not len(batch):
        raise InputError("every row is empty")
    return batch, positions


def _joined(batch: pa.RecordBatch, names: tuple[str, ...]) -> pa.Array:
    if len(names) == 1:
        return batch[names[0]]
    return pc.binary_join_element_wise(*(cells.as_text(batch[name]) for name in names), " ")


def _totals(
    batch: pa.RecordBatch,
    layout: Layout,
    counts: dict[str, np.ndarray],
    rows: np.ndarray,
    arms: Labels | None,
    choice: str | None,
    place: Callable[[int], str],
) -> dict[int, str]:
    name = layout.group or next(iter(layout.spare), None)
    label = cells.as_text(batch[name]) if name else pa.repeat("", len(batch))
    blank = cells.is_blank(label)
    texts = [label]
    if not layout.group:  # any column of text may turn out to label the rows
        matching = {name: len(rows_matching(batch[name], TOTAL)) for name in layout.spare[1:10]}
        texts += [cells.as_text(batch[n]) for n in matching if 0 < 2 * matching[n] < len(batch)]
    if blank.any():  # "Total" may then stand in any column, even among the counts
        texts += [
            pc.if_else(blank, cells.as_text(c), "") for c in batch.columns if cells.is_text(c)
        ]
    if len(rows) > len(batch):
        texts = [text.take(rows) for text in texts]
    texts += [arms.names.take(arms.codes)] if arms else []

    @cache
    def sections() -> list[np.ndarray]:
        names = filter(None, [layout.group, *layout.spare[:10]])
        own = [Labels.of(batch[name]).take(rows) for name in names]
        within = [combinations([labels, arms], len(rows)) for labels in own] if arms else []
        return [labels.codes for labels in (*own, arms) if labels] + within

    unlabelled = np.flatnonzero(blank[rows] & (counts["trials"] > 0))
    if blank.all():
        # In a table without labels, a last row may be the sum of a few others by chance.
        by_chance = (
            len(batch) < 4 or layout.has("outcome") or layout.has("frequency") or layout.trials
        )
        unlabelled = unlabelled[(rows[unlabelled] == len(batch) - 1) & (not by_chance)]
    # Each costs a pass over the table, and a total is among the largest.
    unlabelled = unlabelled[np.argsort(counts["trials"][unlabelled])[-20:]]
    if "frequency" in counts:
        counts = {"frequency": counts["frequency"]}
    elif layout.trials is not None:
        counts = {"successes": counts["successes"]}
    return find_totals(counts, texts, sections, unlabelled.tolist(), choice, place)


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
        if len(filled) == 1 < batch.num_columns and any(map(str.isalpha, filled[0])):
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
