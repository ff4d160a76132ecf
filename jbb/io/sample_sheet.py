"""A sheet with a row for each sample, whose other columns join the counts."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbb.errors import InputError
from jbb.io import cells
from jbb.io.columns import Columns, plain, rank, words
from jbb.io.header import is_unnamed
from jbb.io.layout import find_layout
from jbb.io.measure import without_blank_rows
from jbb.io.pairs import Roles
from jbb.io.sample_files import by_listed_names
from jbb.io.steps import Step
from jbb.io.streams import File
from jbb.io.table import TextTable
from jbb.limits import MOST_GROUPS
from jbb.text.wording import listed

_FILE_NAMES = ("file", "filename", "path", "filepath")
_SAMPLE_NAMES = ("sample", "samples", "group", "library", "run")


class Sheet:
    """Its columns as text, with the likeliest to name the samples first."""

    def __init__(self, table: TextTable) -> None:
        pieces = [batch for batch, _ in table.limited(table.names, MOST_GROUPS, "")]
        rows, _ = without_blank_rows(pa.concat_batches(pieces))
        names = sorted(table.names, key=lambda name: rank(name, _SAMPLE_NAMES)[0])
        self.columns = {name: cells.as_text(rows[name]) for name in names}

    def samples(self, name: str) -> list[str]:
        labels = self.columns[name].to_pylist()
        if "" in labels:
            raise InputError(f"--samples: a row has nothing in column {name!r}")
        if len({*labels}) < len(labels):
            twice = next(label for label in labels if labels.count(label) > 1)
            raise InputError(f"--samples: {twice!r} is in column {name!r} more than once")
        return labels

    def _matched(self, files: list[File]) -> dict[str, list[File]]:
        """By a column of files' names, or else by the samples' own."""
        named = (name for name in self.columns if plain(name) in _FILE_NAMES)
        return by_listed_names(files, self.samples(next(named, next(iter(self.columns)))))

    def names_any(self, files: list[File]) -> bool:
        return any(self._matched(files).values())

    def files(self, files: list[File]) -> dict[str, File]:
        """Each sample's file."""
        name, matched = next(iter(self.columns)), self._matched(files)
        for label, own in matched.items():
            if len(own) != 1:
                cause = (
                    f"could be any of {listed([f.name for f in own], 3)}" if own else "has no file"
                )
                raise InputError(
                    f"--samples: {label!r} {cause}; give the sheet a column 'file' with each "
                    "sample's file, or correct it"
                )
        return {
            label: own for label, (own,) in zip(self.samples(name), matched.values(), strict=True)
        }


class Joined(Step):
    """The rows of the sheet's samples, with its columns."""

    def __init__(self, sheet: Sheet, key: str, column: str, names: list[str]) -> None:
        self._samples, self._column = pa.array(sheet.samples(key)), column
        self.added = {
            name: values
            for name, values in sheet.columns.items()
            if name != key and plain(name) not in _FILE_NAMES and not is_unnamed(name)
        }
        if shared := [name for name in self.added if name in names]:
            raise InputError(f"--samples: the counts have a column {shared[0]!r} too; rename one")
        self._found, self._unlisted = np.zeros(len(self._samples), bool), set[str]()

    def needs(self, wanted: list[str]) -> list[str]:
        return [self._column, *(name for name in wanted if name not in self.added)]

    def rows(
        self, batch: pa.RecordBatch, wanted: list[str]
    ) -> tuple[pa.RecordBatch, np.ndarray | None]:
        labels, kept = batch[self._column], None
        position = pc.index_in(labels, self._samples) if cells.is_text(labels) else None
        if position is None or position.null_count:
            position = pc.index_in(labels := cells.as_text(labels), self._samples)
            self._unlisted.update(labels.filter(position.is_null()).unique().to_pylist())
            kept = np.flatnonzero(cells.to_numpy(position.is_valid()))
            batch, position = batch.take(kept), position.take(kept)
        self._found[cells.to_numpy(position.unique())] = True
        arrays = [self.added[n].take(position) if n in self.added else batch[n] for n in wanted]
        return pa.record_batch(arrays, names=wanted), kept

    def finish(self, table: TextTable) -> None:
        if absent := self._samples.filter(~self._found).to_pylist():
            raise InputError(f"--samples: {listed(absent, 3)} has no row in {self._column!r}")
        if self._unlisted:
            table.note(f"left out {listed(sorted(self._unlisted), 3)}, which the sheet lacks")


class Melted(Step):
    """A row for each sample that has columns of its own, unless those are empty."""

    def __init__(self, parts: dict[str, Roles]) -> None:
        self._parts = parts
        self.roles = [role for role in [*parts.values()][0] if role != "frequency"]
        self.counted = [roles[role] for roles in parts.values() for role in self.roles]

    def needs(self, wanted: list[str]) -> list[str]:
        return [*self.counted, *(name for name in wanted if name not in ("sample", *self.roles))]

    def rows(self, batch: pa.RecordBatch, wanted: list[str]) -> tuple[pa.RecordBatch, np.ndarray]:
        pieces, origins = [], []
        for sample, roles in self._parts.items():
            own = {role: cells.as_text(batch[roles[role]]) for role in self.roles}
            present = ~np.all([cells.is_missing(column) for column in own.values()], axis=0)
            own["sample"] = pa.repeat(sample, len(batch))
            arrays = [own[name] if name in own else batch[name] for name in wanted]
            pieces.append(pa.record_batch(arrays, names=wanted).filter(present))
            origins.append(np.flatnonzero(present))
        return pa.concat_batches(pieces), np.concatenate(origins)


def _melted(
    table: TextTable, sheet: Sheet, key: str, columns: Columns
) -> tuple[TextTable, Columns]:
    def spelt(name: str) -> str:
        return " ".join(words(name)).casefold()

    layout = find_layout(table.sample, replace(columns, arm=None, group=None, pool=None))
    by_spelling = {spelt(name): name for name in sheet.samples(key)}
    parts = {by_spelling.get(spelt(arm), arm): own for arm, own in layout.parts.items() if arm}
    if not parts or len({(*own,) for own in parts.values()}) > 1:
        raise InputError(
            f"--samples: the counts have no column {key!r}, and no like columns for each sample"
        )
    step = Melted(parts)
    kept = [name for name in table.names if name not in (*step.counted, "sample", *step.roles)]
    named: dict = dict.fromkeys(["successes", "failures", "outcome"]) | {"trials": layout.trials}
    named |= {role.replace("fraction", "successes"): role for role in step.roles}
    table.note(f"a sample's counts from columns like {listed(step.counted[: len(step.roles)])}")
    return step.applied(table, [*kept, "sample", *step.roles]), replace(columns, **named)


def with_sheet(table: TextTable, sheet: Sheet, columns: Columns) -> tuple[TextTable, Columns]:
    """A sample is a file, the rows that have its name in a column, or some columns of its own."""
    key, own = next(iter(sheet.columns)), {name.casefold(): name for name in table.names}
    column = table.file_column
    if column is None and (shared := [name for name in sheet.columns if name.casefold() in own]):
        key, column = shared[0], own[shared[0].casefold()]
    elif column is None:
        (table, columns), column = _melted(table, sheet, key, columns), "sample"
    step = Joined(sheet, key, column, table.names)
    return step.applied(table, [*table.names, *step.added]), columns
