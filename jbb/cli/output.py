"""Results go to standard output, and what was read to standard error beside JSON and CSV."""

import json
import math
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from jbb.cli.options import Format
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
        print(as_text([reading, *blocks()] if reading else blocks()))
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


def emit_by_arm(
    output: Format,
    results: Mapping[str | None, Any],
    reading: str | None,
    reasons: Mapping[str | None, str],
    blocks: Callable[[Any], list[Block]] = lambda result: result.blocks(),
    records: Callable[[Any], pd.DataFrame] = lambda result: result.records(),
    remarks: Callable[[Any], list[str]] = lambda result: result.notes,
) -> None:
    """Each arm's result under its heading, or with its name in an `arm` column.

    `reasons` say why an arm got another model than the usual one. `remarks` are what its blocks
    warn of and its records have no room for.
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

    emit(output, all_blocks, all_records, reading)
    for arm, result in results.items() if output is not Format.table else ():
        for remark in (*why(arm), *remarks(result)):
            print(as_text([f"Note{f' on {arm}' * (arm is not None)}: {remark}"]), file=sys.stderr)


def save_plot(path: Path | None, results: Mapping[str | None, Any]) -> None:
    """Draw each result in a panel of one figure."""
    if path is not None:
        save(path, results)
