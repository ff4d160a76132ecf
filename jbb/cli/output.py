"""Results go to standard output, and what was read to standard error beside JSON and CSV."""

import json
import math
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from jbb.cli.options import Analyses, Format
from jbb.data.counts import Counts
from jbb.errors import InputError
from jbb.io.write import to_csv
from jbb.text.display import Block, Heading, as_text
lazy from jbb.report.plots import save


def _plain(cell: Any) -> Any:
    """JSON has no infinity and no NaN."""
    return None if pd.isna(cell) or (isinstance(cell, float) and not math.isfinite(cell)) else cell


def emit(
    output: Format,
    blocks: Callable[[], list[Block]],
    records: Callable[[], pd.DataFrame],
    reading: str | None = None,
) -> None:
    if output is Format.table:
        print(as_text([*blocks(), f"Read as {reading}."] if reading else blocks()))
        return
    frame = records().reset_index(drop=True)
    if reading:
        print(as_text([reading]), file=sys.stderr)
    if output is Format.csv:
        # A file's encoding must not follow the locale of whoever wrote it.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
        print(to_csv(frame), end="")
    else:
        rows = [{k: _plain(v) for k, v in row.items()} for row in frame.to_dict("records")]
        print(json.dumps(rows, indent=1))


class Answer(NamedTuple):
    """What a command has to say of one analysis. Only what is printed is computed.

    Attributes:
        remarks: What the blocks warn of, and the records have no room for.
        panels: The results to draw, by title.
    """

    blocks: Callable[[], list[Block]]
    records: Callable[[], pd.DataFrame]
    remarks: Callable[[], list[str]]
    panels: Mapping[str | None, Any]


def by_arm(
    results: Mapping[str | None, Any],
    reasons: Mapping[str | None, str],
    blocks: Callable[[Any], list[Block]] = lambda result: result.blocks(),
    records: Callable[[Any], pd.DataFrame] = lambda result: result.records(),
    remarks: Callable[[Any], list[str]] = lambda result: result.notes,
) -> Answer:
    """Each arm's result under its heading, or with its name in an `arm` column.

    `reasons` say why an arm got another model than the usual one.
    """

    def why(arm: str | None) -> list[str]:
        return [reasons[arm]] if reasons.get(arm) else []

    def all_blocks() -> list[Block]:
        return [
            block
            for arm, result in results.items()
            for block in (*[Heading(f"Arm: {arm}")] * (arm is not None), *why(arm), *blocks(result))
        ]

    def all_records() -> pd.DataFrame:
        frame = pd.concat([records(result).assign(arm=arm) for arm, result in results.items()])
        return frame[["arm", *frame.columns.drop("arm")]]

    def all_remarks() -> list[str]:
        return [
            f"Note{f' on {arm}' * (arm is not None)}: {remark}"
            for arm, result in results.items()
            for remark in (*why(arm), *remarks(result))
        ]

    return Answer(all_blocks, all_records, all_remarks, results)


def show(answer: Answer, reading: str | None, output: Format, plot: Path | None) -> None:
    save_plot(plot, answer.panels)
    emit(output, answer.blocks, answer.records, reading)
    for remark in answer.remarks() if output is not Format.table else ():
        print(as_text([remark]), file=sys.stderr)


def show_each(
    analyses: Analyses, answer: Callable[[Counts], Answer], output: Format, plot: Path | None
) -> None:
    """Each analysis under its heading, or with its keys in the first columns. One that cannot be
    answered says why, and the others go on."""
    if not analyses.keys:
        show(answer(analyses.only), analyses.only.reading, output, plot)
        return
    answers, refusals = {}, {}
    titles = {
        key: "; ".join(map(": ".join, zip(analyses.keys, key, strict=False)))
        for key in analyses.each
    }
    for key, data in analyses.each.items():
        try:
            answers[key] = answer(data)
        except InputError as error:
            refusals[key] = f"{titles[key]} has no result: {error}"
    if not answers:
        raise InputError(next(iter(refusals.values())))
    readings = Counter(data.reading for data in analyses.each.values())
    usual = readings.most_common(1)[0][0]

    def own_reading(key: tuple[str, ...]) -> list[str]:
        return [str(reading)] if (reading := analyses.each[key].reading) != usual else []

    def blocks() -> list[Block]:
        parts = ([Heading(titles[k]), *own_reading(k), *own.blocks()] for k, own in answers.items())
        return [*chain(*parts), *refusals.values()]

    def records() -> pd.DataFrame:
        frames = {key: own.records() for key, own in answers.items()}
        taken = {name for frame in frames.values() for name in frame}
        names = [f"by_{name}" if name in taken else name for name in analyses.keys]
        whole = pd.concat(frames).reset_index(level=[*range(len(next(iter(frames))))])
        return whole.rename(columns={f"level_{i}": name for i, name in enumerate(names)})

    def remarks() -> list[str]:
        said = [
            f"{titles[key]}. {remark}"
            for key, own in answers.items()
            for remark in (*own_reading(key), *own.remarks())
        ]
        return [*said, *refusals.values()]

    panels: dict[str | None, Any] = {
        ", ".join([*key, *filter(None, [title])]): result
        for key, own in answers.items()
        for title, result in own.panels.items()
    }
    show(Answer(blocks, records, remarks, panels), usual, output, plot)


def save_plot(path: Path | None, results: Mapping[str | None, Any]) -> None:
    """Draw each result in a panel of one figure."""
    if path is not None:
        save(path, results)
