"""Panels, and the figures that hold them. Nothing here touches pyplot or matplotlib's settings."""

import io
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from jbb.errors import InputError
from jbb.text.wording import plural, printable

# Okabe and Ito's palette. Wherever two colours meet, so do two shapes or two kinds of line.
BLUE, ORANGE, GREEN, SKY = "#0072B2", "#D55E00", "#009E73", "#56B4E9"
COLOURS = (BLUE, ORANGE, GREEN, "#CC79A7", "#E69F00", SKY)
DASHES = ("-", "--", "-.", ":")
INK, GREY, FAINT = "#222222", "#666666", "#E4E4E4"
_WIDE = 5  # inches
SMALL, NORMAL = 8.5, 9.5  # points


class Panel(NamedTuple):
    """What goes on one pair of axes, and the inches that it needs; perhaps with a `narrow` form."""

    title: str
    draw: Callable[[Axes], None]
    width: float = 4.4
    height: float = 3.1
    arm: str | None = None
    narrow: Any = None


class Picture(Figure):
    """Unknown to pyplot, so that a notebook shows it once, as a cell's value."""

    def _repr_png_(self) -> bytes:
        stream = io.BytesIO()
        with one_font_warning():
            self.savefig(stream, format="png")
        return stream.getvalue()


def short(label: Any, most: int = 30) -> str:
    """A label on one line. Long ones lose their middle, as they tend to differ at an end."""
    text = printable(label)
    return text if len(text) <= most else f"{text[: most - 1 - most // 3]}…{text[-(most // 3) :]}"


def all_short(labels: Any, most: int = 30) -> list[str]:
    """Shortened only as far as different labels stay different."""
    full = [printable(label) for label in labels]
    while len({*(shortened := [short(label, most) for label in full])}) < len({*full}):
        most += 4
    return shortened


def line_style(place: int) -> dict[str, Any]:
    return {"color": COLOURS[place % len(COLOURS)], "linestyle": DASHES[place % len(DASHES)]}


def legend(ax: Axes, entries: dict[str, Any], room: int = 58) -> None:
    """Between the title and the data, where it can hide nothing. `room` is in characters."""
    sizes = [len(name) + 5 for name in entries]
    columns = len(sizes) if sum(sizes) <= room else max(1, room // max(sizes))
    made = ax.legend(
        entries.values(),
        [""] * len(entries),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        frameon=False,
        fontsize=SMALL,
        labelcolor=INK,
        borderpad=0,
        borderaxespad=0.4,
        columnspacing=1.2,
        handlelength=1.6,
        handletextpad=0.5,
        labelspacing=0.3,
    )
    for text, name in zip(made.get_texts(), entries, strict=True):
        text.set_text(name)  # afterwards, since matplotlib 3.9 drops names that start with "_"
    ax.set_title("", pad=8 + 1.35 * SMALL * -(-len(entries) // columns))


def say(ax: Axes, text: str) -> None:
    """Words in place of a picture, where there is nothing to draw."""
    lines = textwrap.fill(text, 42)
    ax.text(0.5, 0.5, lines, ha="center", va="center", color=GREY, transform=ax.transAxes)
    ax.set_axis_off()


@cache
def _family_with(character: str) -> str | None:
    """An installed font that has this character."""
    for entry in sorted(font_manager.fontManager.ttflist, key=lambda e: "Sans" not in e.name):
        if entry.style == "normal" and not entry.name.startswith("Last Resort"):
            with suppress(OSError, RuntimeError):  # the list outlives fonts that are removed
                if font_manager.get_font(entry.fname).get_char_index(ord(character)):
                    return entry.name
    return None


def _as_typed(text: Text) -> None:
    """Never as mathematics, and with further fonts for whatever the usual one lacks."""
    text.set(parse_math=False, usetex=False)
    if not text.get_text().isascii():
        font = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
        lacking = {c for c in text.get_text() if c != "\n" and not font.get_char_index(ord(c))}
        further = {family for c in lacking if (family := _family_with(c))}
        text.set_fontfamily([*text.get_fontfamily(), *sorted(further)])


@contextmanager
def one_font_warning() -> Iterator[None]:
    """In place of matplotlib's, of which there is one for each character that no font has."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph")
        yield
    about_fonts = [w for w in caught if str(w.message).startswith(("Glyph", "Matplotlib curr"))]
    for other in caught:
        if other not in about_fonts:
            warnings.warn(other.message, stacklevel=3)
    if about_fonts:
        warnings.warn(
            "no installed font has all the labels' characters, so some are drawn as boxes; "
            "install one that has (Noto Sans, say), or use `jbb report`, which keeps text as text",
            stacklevel=3,
        )


def draw(panel: Panel, ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY, labelcolor=INK, labelsize=SMALL, length=3)
    ax.set_axisbelow(True)
    for label in (ax.xaxis.label, ax.yaxis.label):
        label.set(fontsize=NORMAL, color=INK)
    panel.draw(ax)
    # A title that is not placed automatically saves measuring every tick label twice more.
    offset = ax.titleOffsetTrans.transform((0, 0))[1] * 72 / ax.figure.dpi  # type: ignore[attr-defined]
    title = panel.title
    if panel.arm is not None:
        fits = len(panel.arm) + len(title) < 8 * panel.width + 5
        title = f"{panel.arm}:{' ' if fits else chr(10)}{title[0].lower()}{title[1:]}"
    ax.set_title(title, loc="left", y=1, pad=offset, fontsize=10.5, weight="bold", color=INK)
    for text in ax.findobj(Text):
        _as_typed(text)


def new_figure(panels: Sequence[Panel], columns: int | None = None) -> Figure:
    """By default, wide panels go one under another and narrow ones side by side."""
    width = max(panel.width for panel in panels)
    if columns is None:
        columns = 1 if width > _WIDE else 2 if len(panels) == 4 else min(len(panels), 3)
    rows = [panels[first : first + columns] for first in range(0, len(panels), columns)]
    heights = [max(panel.height for panel in row) for row in rows]
    figure = Picture(
        (width * columns, sum(heights)), layout=ConstrainedLayoutEngine(w_pad=0.08, h_pad=0.07)
    )
    grid = figure.add_gridspec(len(rows), columns, height_ratios=heights, hspace=0.04, wspace=0.05)
    for place, panel in enumerate(panels):
        draw(panel, figure.add_subplot(grid[place]))
    return figure


def _make_room(ax: Axes) -> None:
    """Narrow the axes for the text beside them, where no layout engine will."""
    box, whole, margin = ax.bbox, ax.get_tightbbox() or ax.bbox, 0.25 * ax.figure.dpi
    left, right = max(box.x0 - whole.x0 - margin, 0), max(whole.x1 - box.x1 - margin, 0)
    if left + right < 0.85 * box.width:
        narrower = Bbox.from_extents(box.x0 + left, box.y0, box.x1 - right, box.y1)
        ax.set_position(narrower.transformed(ax.figure.transSubfigure.inverted()))
        ax.set_in_layout(True)


def on_axes(panels: Sequence[Panel], ax: Any) -> Figure:
    """Draw on the caller's axes: one for each panel, or one whose place the panels share."""
    axes = list(np.ravel(ax))
    if not axes or not all(isinstance(each, Axes) for each in axes):
        raise InputError(f"ax takes matplotlib axes, not {type(ax).__name__}")
    first = axes[0]
    if len(axes) == 1 < len(panels) and (place := first.get_subplotspec()):
        shape = (len(panels), 1) if panels[0].width > _WIDE else (1, len(panels))
        spaces = {} if first.figure.figure.get_layout_engine() else {"hspace": 0.7, "wspace": 0.3}
        grid = place.subgridspec(*shape, **spaces)
        first.set_subplotspec(grid[0])
        axes += [first.figure.add_subplot(grid[i]) for i in range(1, len(panels))]
    if len(axes) != len(panels):
        raise InputError(f"this plot has {plural(len(panels), 'panel')}, and ax has {len(axes)}")
    for panel, each in zip(panels, axes, strict=True):
        draw(panel, each)
        if panel.width > _WIDE and not each.figure.figure.get_layout_engine():
            _make_room(each)
    return first.figure.figure  # the whole, where the axes are in a subfigure
