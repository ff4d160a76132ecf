"""Rows of totals, which are not groups."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbb.errors import InputError
from jbb.io import cells
from jbb.io.labels import Labels, combinations
from jbb.io.layout import Layout
from jbb.io.table import SAMPLE_ROWS

TOTAL = r"(?i)^\W*((grand|sub)\W?)?(totals?|sum|overall|gesamt|summe)\W*(\(.*\))?$"
# These may be real labels (ALL is a leukaemia, and there is total hip replacement): sums decide.
_PERHAPS_TOTAL = r"(?i)^(all|both|combined|pooled)\b|\b(sub)?totals?\b"


def _find_totals(
    counts: dict[str, np.ndarray],
    labels: list[pa.Array],
    sections: Callable[[], list[np.ndarray]],
    unlabelled: list[int],
    choice: str | None,
    place: Callable[[int], str],
) -> dict[int, str]:
    """The position and label of each row of totals.

    Args:
        counts: The columns that a row of totals adds up.
        labels: Columns in which such a row may be labelled.
        sections: Gives each row's arm and other labels as numbers; a total may cover one of them.
        unlabelled: The rows that could be totals that lack their labels.
        choice: "drop" or "keep" to decide by the label alone.
        place: Names a row in a message.
    """
    if choice == "keep":
        return {}
    sure, perhaps = _labelled(labels, TOTAL), _labelled(labels, _PERHAPS_TOTAL)
    bare = dict.fromkeys(unlabelled, "")
    # Words that many rows share describe the groups; and each check is a pass over the table.
    # A single column may add up by chance.
    candidates = bare | (perhaps if len(perhaps) <= 100 and len(counts) > 1 else {}) | sure
    ordinary = np.ones(len(labels[0]), bool)
    ordinary[list(sure)] = False
    parts = ordinary.copy()
    parts[list(candidates)] = False
    found = {}
    for row, label in sorted(candidates.items()):
        if row in sure and choice == "drop":
            found[row] = label
            continue
        others = ordinary & (np.arange(len(ordinary)) != row)
        if any(
            _adds_up(counts, row, rows, sections(), row in sure, bool(label))
            for rows in (parts, others)
        ):
            if not label and choice is None:
                raise InputError(
                    f"{place(row)} has no label and is the sum of the other rows; give --totals "
                    "drop to leave it out, or --totals keep to count it as a group"
                )
            found[row] = label
        elif row in sure:
            raise InputError(
                f"{place(row)} is labelled {label!r} but is not the sum of the other rows; correct "
                "it, or give --totals drop to leave it out or --totals keep to count it as a group"
            )
    return found


def _labelled(labels: list[pa.Array], pattern: str) -> dict[int, str]:
    return {
        int(row): column[row].as_py() for column in labels for row in rows_matching(column, pattern)
    }


def rows_matching(labels: pa.Array, pattern: str) -> np.ndarray:
    """Where labels repeat, each different one is matched once."""
    if 2 * len(labels[:SAMPLE_ROWS].unique()) > SAMPLE_ROWS:
        return np.flatnonzero(cells.matches(cells.as_text(labels), pattern))
    encoded = labels.dictionary_encode(null_encoding="encode")
    found = cells.matches(cells.as_text(encoded.dictionary), pattern)
    return np.flatnonzero(found[cells.to_numpy(encoded.indices)] if found.any() else [])


def _adds_up(
    counts: dict[str, np.ndarray],
    row: int,
    parts: np.ndarray,
    sections: list[np.ndarray],
    sure: bool,
    by_position: bool,
) -> bool:
    """Whether a row is the sum of all parts, of a section, or of the run just above it."""
    above = np.zeros_like(parts)
    if by_position:
        above[:row] = np.logical_and.accumulate(parts[:row][::-1])[::-1]
    stated = [column for column in counts.values() if not np.isnan(column[row])]
    return bool(stated) and any(
        # A bad cell among the parts has a message of its own to come.
        rows.sum() >= (1 if sure else 2)
        and all(c[rows].sum() == c[row] or (sure and np.isnan(c[rows]).any()) for c in stated)
        for rows in (parts, above, *(parts & (section == section[row]) for section in sections))
    )


def totals_among(
    batch: pa.RecordBatch,
    layout: Layout,
    counts: dict[str, np.ndarray],
    rows: np.ndarray,
    arms: Labels | None,
    choice: str | None,
    place: Callable[[int], str],
) -> dict[int, str]:
    """The position and label of each total among entries that come from these `rows`."""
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
    return _find_totals(counts, texts, sections, unlabelled.tolist(), choice, place)
