"""What the studies share: the style of figures and tables, and the evidence of many data sets."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jbb

# Okabe and Ito's palette, for the colour-blind. Each colour has a marker and a dash of its own.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^Dv<P>X"
DASHES = ("-", "--", "-.", ":")


def style(place: int) -> dict:
    return {
        "color": COLOURS[place % len(COLOURS)],
        "marker": MARKERS[place % len(MARKERS)],
        "linestyle": DASHES[place % len(DASHES)],
        "markersize": 5,
    }


def panels(rows: int, columns: int, height: float = 3.0, **shared) -> tuple[Figure, np.ndarray]:
    figure = Figure((10, height * rows + 0.5), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **shared)
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def title(ax, text: str) -> None:
    ax.set_title(text, loc="left", fontsize=10, weight="bold")


def save(figure: Figure, path: Path, legend_columns: int = 5) -> None:
    """With one legend for all the panels."""
    entries = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.legend(
        entries.values(), entries, loc="outside lower center", ncols=legend_columns, frameon=False
    )
    figure.savefig(path, dpi=100)


def show(frame: pd.DataFrame, number: str = "{:.3g}") -> None:
    """Print a table in Markdown."""

    def line(cells) -> str:
        texts = (number.format(cell) if isinstance(cell, float) else str(cell) for cell in cells)
        return f"| {' | '.join(texts)} |"

    rows = map(line, frame.itertuples(index=False))
    print(line(frame.columns), "|---" * frame.shape[1] + "|", *rows, "", sep="\n", flush=True)


def log_evidences(models: dict[str, jbb.Model], batch: jbb.Counts) -> pd.DataFrame:
    """A row for each data set. One at a time, since thousands do not repay compiling a batch."""
    data_sets = [batch[index] for index in range(batch.batch_shape[0])]
    return pd.DataFrame(
        {
            name: [jbb.evidence(model, data).log_evidence for data in data_sets]
            for name, model in models.items()
        },
        dtype=float,
    )
