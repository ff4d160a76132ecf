"""How results show themselves in a terminal and in a notebook."""

import html
import math
import shutil
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from jbb.text.wording import printable

# A paragraph, a heading, or a table whose cells are already text.
type Block = str | pd.DataFrame
MOST_ROWS = 40


class Heading(str):
    """A paragraph that titles what follows."""


class Verbatim(str):
    """A line to be copied, which is never wrapped."""


def number(value: float, digits: int = 4) -> str:
    """To significant digits, with a dash for what is not defined."""
    if math.isnan(value):
        return "-"
    if 10**digits <= abs(value) < 1e9:
        return f"{value:,.0f}"
    if 0.99 < value < 1:
        # Near 1 it is the distance from 1 that matters.
        return f"{value:.{min(digits - 2 - math.floor(math.log10(1 - value)), 12)}f}"
    return f"{value:#.{digits}g}".rstrip(".") if value else "0"


def decimals(places: int) -> Callable[[float], str]:
    return lambda value: "-" if math.isnan(value) else f"{round(value, places) + 0.0:.{places}f}"


def probability(value: float) -> str:
    return "<0.001" if value < 0.0005 else ">0.999" if value > 0.9995 else decimals(3)(value)


def factor(logarithm: float) -> str:
    """A Bayes factor from its logarithm, which may be beyond any float."""
    if not math.isfinite(logarithm):
        return "-" if math.isnan(logarithm) else "0" if logarithm < 0 else "inf"
    if -7 < logarithm < 11:
        return f"{math.exp(logarithm):#.3g}" if logarithm < 0 else number(math.exp(logarithm), 3)
    exponent = math.floor(logarithm / math.log(10) + 0.002)
    return f"{math.exp(logarithm - exponent * math.log(10)):.1f}e{exponent:+d}"


def odds(logarithm: float) -> str:
    """A Bayes factor as prose has it, without the digits that no prior could bear."""
    if logarithm > math.log(1e6):
        return "over a million to 1"
    size = math.exp(logarithm)
    return f"{factor(logarithm) if size < 100 else f'{float(f"{size:.2g}"):,.0f}'} to 1"


def percents(*shares: float) -> list[str]:
    """A hundred times an estimate and its interval's ends, alike in their decimals: two digits of
    the interval's width, or of a lone number."""
    finite = [100 * share for share in shares if math.isfinite(share)]
    size = max(finite, default=0) - min(finite, default=0) or max(map(abs, finite), default=0)
    places = (
        max(1 - math.floor(math.log10(size / 2.5 if len(shares) > 1 else size)), 0) if size else 0
    )
    places -= len(shares) > 1 and places > 1 and size * 10**places > 100
    return [f"{round(100 * share, min(places, 12)) + 0.0:,.{min(places, 12)}f}" for share in shares]


def odds_ratios(*logs: float) -> list[str]:
    """From their logs; with two digits of the largest distance from 1, or between them."""
    size = max(map(abs, logs))
    if 0 < (apart := max(logs) - min(logs)) < 0.03 and 0.03 < size < 4:
        size = apart
    places = min(1 - math.floor(math.log10(size)), 15) if 0 < size < math.inf else 0
    return [f"{math.exp(log):.{places}f}" if places > 2 else factor(log) for log in logs]


def formatted(
    frame: pd.DataFrame, columns: Mapping[str, tuple[str, Callable[[Any], str]]]
) -> pd.DataFrame:
    """The columns that the frame has, each under a title and through its formatter."""
    shown = {
        title: frame[c].map(show).to_numpy() for c, (title, show) in columns.items() if c in frame
    }
    return pd.DataFrame(shown, index=frame.index)


def abridged(
    frame: pd.DataFrame, show: Callable[[pd.DataFrame], pd.DataFrame], advice: str
) -> list[Block]:
    """A table of any length as its first rows, and a line on how to get the rest."""
    if len(frame) <= 2 * MOST_ROWS:
        return [show(frame)]
    return [show(frame.iloc[:MOST_ROWS]), f"... and {len(frame) - MOST_ROWS:,} more; {advice}."]


def _text_table(frame: pd.DataFrame) -> str:
    flat = frame.reset_index(
        names=[name or "" for name in frame.index.names], allow_duplicates=True
    )
    rows = [list(map(printable, row)) for row in (flat.columns, *flat.itertuples(index=False))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    labels = frame.index.nlevels
    return "\n".join(
        "  ".join(
            cell.ljust(width) if place < labels else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def as_text(blocks: list[Block]) -> str:
    width = min(shutil.get_terminal_size((88, 24)).columns, 88)

    def one(block: Block) -> str:
        if isinstance(block, pd.DataFrame):
            return _text_table(block)
        if isinstance(block, Verbatim):
            return printable(block)
        text = textwrap.fill(
            printable(block), width, break_long_words=False, break_on_hyphens=False
        )
        return f"{text}\n{'=' * min(len(text), width)}" if isinstance(block, Heading) else text

    return "\n\n".join(map(one, blocks))


def as_html(blocks: list[Block]) -> str:
    def one(block: Block) -> str:
        if isinstance(block, pd.DataFrame):
            return block.to_html(border=0, escape=True)
        tag = "h4" if isinstance(block, Heading) else "pre" if isinstance(block, Verbatim) else "p"
        return f"<{tag}>{html.escape(block)}</{tag}>"

    return "\n".join(map(one, blocks))
