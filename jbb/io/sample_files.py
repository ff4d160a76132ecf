"""One file a sample: which files are the samples, and their rows as one table."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from jbb.errors import InputError
from jbb.io import cells
from jbb.io.columns import Columns, is_known
from jbb.io.streams import File, naming
from jbb.io.table import SAMPLE_ROWS, Batches, TextTable
from jbb.text.wording import listed


def of_one_kind(files: list[File]) -> list[File]:
    """Of a folder's files, those with its most common ending."""

    def ending(file: File) -> str:
        return Path(re.sub(r"\.(gz|bz2|zst)$", "", file.name.lower())).suffix

    kinds = Counter(map(ending, files)).most_common(2)
    if len(kinds) > 1 and kinds[0][1] == kinds[1][1]:
        raise InputError(
            f"it holds as many {kinds[0][0]!r} files as {kinds[1][0]!r} files; name those to read, "
            "or give --samples with a sheet that lists them"
        )
    return [file for file in files if ending(file) == kinds[0][0]]


def by_own_names(files: list[File]) -> dict[str, File]:
    """Each under its path, without the folders and the endings that all share."""
    parts = [re.split(r"(?<=[/\\])|(?=\.[^\W\d])", file.name) for file in files]
    start = len(_shared(parts))
    end = len(_shared([own[start + 1 :][::-1] for own in parts]))
    names = ["".join(own[start : len(own) - end]).rstrip("/\\") for own in parts]
    return dict(zip(names, files, strict=True))


def _shared(lists: list[list[str]]) -> list[str]:
    shared = []
    for first, *others in zip(*lists, strict=False):
        if any(other != first for other in others):
            break
        shared.append(first)
    return shared


def by_listed_names(files: list[File], names: list[str]) -> dict[str, list[File]]:
    """Each file under the longest name with which it, or a folder above it, starts."""
    matched: dict[str, list[File]] = {name: [] for name in names}
    for file in files:
        parts = Path(file.name).parts
        for depth in range(1, len(parts) + 1):
            tail = "/".join(parts[-depth:])
            starts = (tail[: cut.start()] for cut in re.finditer(r"[\W_]|$", tail))
            if own := [start for start in starts if start in matched]:
                matched[own[-1]].append(file)
                break
    return matched


def stacked(
    files: Mapping[str, File],
    opened: Callable[[File], TextTable],
    columns: Columns,
) -> TextTable:
    """The files' rows, one after another, with a column that names each row's sample."""
    tables = {}
    for label, file in files.items():
        with naming(file.name):
            tables[label] = opened(file)
    first, *_ = tables.values()
    common = [name for name in first.names if all(name in own.names for own in tables.values())]
    others = [*dict.fromkeys(n for own in tables.values() for n in own.names if n not in common)]
    for name in others:
        if is_known(name, columns) or not common:
            has, lacks = (
                next(files[label].name for label, own in tables.items() if (name in own.names) == x)
                for x in (True, False)
            )
            raise InputError(f"{has} has a column {name!r}, and {lacks} has none")
    if len({table.usual_decimal for table in tables.values()}) > 1 and columns.decimal is None:
        raise InputError("just some of the files have semicolons; give --decimal")
    column = "file" if "sample" in map(str.casefold, common) else "sample"
    mixed = {n for n in common if len({own.sample[n].type for own in tables.values()}) > 1}

    def labelled(batch: pa.RecordBatch, label: str, wanted: list[str]) -> pa.RecordBatch:
        own = {n: cells.as_text(batch[n]) if n in mixed else batch[n] for n in batch.schema.names}
        arrays = [pa.repeat(label, len(batch)) if n == column else own[n] for n in wanted]
        return pa.record_batch(arrays, names=wanted)

    def each(wanted: list[str]) -> Iterator[tuple[str, pa.RecordBatch, float]]:
        for done, (label, table) in enumerate(tables.items()):
            with naming(files[label].name):
                for batch, share in table.batches([n for n in wanted if n != column] or common):
                    yield label, batch, (done + (share or 0)) / len(tables)
            whole.notes.extend(note for note in table.notes if note not in whole.notes)

    def batches(wanted: list[str]) -> Batches:
        return ((labelled(batch, label, wanted), share) for label, batch, share in each(wanted))

    def place(row: int) -> str:
        done: Counter[str] = Counter()
        for label, batch, _ in each(common):
            if row < len(batch):
                break
            row, done[label] = row - len(batch), done[label] + len(batch)
        return f"{files[label].name}, {tables[label].place(done[label] + row)}"

    rows = max(SAMPLE_ROWS // len(tables), 20)
    heads = [labelled(own.sample[:rows], label, [*common, column]) for label, own in tables.items()]
    whole = replace(
        first,
        sample=pa.concat_batches(heads),
        batches=batches,
        place=place,
        notes=[f"{len(files):,} files, named in {column!r} ({listed([*files], 3)})"],
        sections=list,
        rows=None,
        file_column=column,
        hides_percent=any(table.hides_percent for table in tables.values()),
    )
    if others:
        whole.note(f"passed over {listed(others)}, which not all files have")
    return whole
