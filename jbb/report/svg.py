"""Panels as SVG to put inside a page, and as files to save from it."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from jbb.report.canvas import Panel, new_figure

# Text stays text, so that the browser's fonts draw any script and a reader can search it.
_SETTINGS: Any = {"svg.fonttype": "none", "svg.image_inline": True, "text.usetex": False}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_AS_A_FILE = (
    '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" '
    'width="{:g}in" height="{:g}in" stroke-linejoin="round" font-family="sans-serif"'
)
_DOTS_AN_INCH = 200


class Drawn(NamedTuple):
    inline: str
    svg: bytes
    png: bytes


@contextmanager
def _own_style(name: str) -> Iterator[None]:
    """The same for everyone, whatever their matplotlib style. `name` keeps its ids apart."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_SETTINGS | {"svg.hashsalt": name})
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")
        yield


def _inline(figure: Any) -> str:
    stream = io.StringIO()
    figure.savefig(stream, format="svg", dpi=160, transparent=True, metadata=_NO_METADATA)
    text = stream.getvalue()
    box = re.findall(r'viewBox="[^"]*"', text)[0]
    body = text[text.index("</defs>") + len("</defs>") :]  # past a style that would reach the page
    return f'<svg {box} aria-hidden="true">' + re.sub(r"<[^>]*>\s*", _slimmed, body)


def inline_svg(panel: Panel, name: str) -> str:
    with _own_style(name):
        return _inline(new_figure([panel]))


def drawn(panel: Panel, name: str) -> Drawn:
    with _own_style(name):
        inline = _inline(figure := new_figure([panel]))
        figure.set(layout_engine="none", dpi=_DOTS_AN_INCH)  # it is laid out already
        (canvas := FigureCanvasAgg(figure)).draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    # With a palette the file is a third as large.
    image.quantize(64, Image.Quantize.FASTOCTREE).save(
        png := io.BytesIO(), "png", dpi=(_DOTS_AN_INCH,) * 2
    )
    svg = inline.replace("<svg", _AS_A_FILE.format(panel.width, panel.height), 1)
    return Drawn(inline, svg.replace("var(--face)", "sans-serif").encode(), png.getvalue())


def _slimmed(match: re.Match[str]) -> str:
    """One tag; labels lie between tags, and are left alone."""
    tag = re.sub(r"\s+", " ", match[0].rstrip())
    tag = re.sub(r'^<g id="[^"]*"', "<g", tag)
    tag = re.sub(r"(font: [^;\"]*?px) [^;\"]*", r"\1 var(--face)", tag)
    tag = re.sub(r"font-family: [^;\"]*", "font-family: inherit", tag)
    return tag if "matrix" in tag else re.sub(r"(\d\.\d\d)\d+(?=[ \")])", r"\1", tag)
